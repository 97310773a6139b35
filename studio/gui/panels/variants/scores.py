"""Keeps what Evaluate finds of an open model in its project."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from studio.core.project.project_file import Project
from studio.core.tasks.metrics.base import Score
from studio.core.workflows.evaluate import Evaluation
from studio.core.workflows.project.measuring import accuracy_of
from studio.gui.editing.context import EditContext
from studio.gui.panels.variants.keeper import keeper_of


def keep_scores(evaluation: Evaluation, contexts: Sequence[EditContext | None]) -> None:
    for model, context in zip(evaluation.models, contexts, strict=False):
        if context and context.is_current:
            results = partial(_results, Path(evaluation.dataset).expanduser(), model.score)
            keeper_of(context.tab).record(context.document.version, results)


def _results(dataset: Path, score: Score, project: Project) -> dict[str, Any]:
    with project.changing() as contents:
        contents.dataset = project.relative(dataset)
    return {"accuracy": accuracy_of(project, dataset, score)}
