"""Applies rewrites, checks them, and rolls back any that changes the results."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import onnx_ir as ir

from studio.core.backends.outcome import refuse_if_broken
from studio.core.compare import Comparison, check
from studio.core.compare.verdict import DEFAULT_MAX_DROP, combined_effect
from studio.core.data import SampleOptions
from studio.core.jobs import StudioError, report
from studio.core.model import copy_model
from studio.core.passes.rewriter import rewriting
from studio.core.project.document import Document, Version, with_declared_types
from studio.core.runtime import OnnxEngine
from studio.core.steps import Step
from studio.core.steps.optimize import STEPS
from studio.core.steps.optimize.base import MatchedNames, Rewrite
from studio.core.steps.optimize.image_input import with_known_preprocessing
from studio.core.steps.optimize.narrowing import with_test_data
from studio.core.workflows.model_stats import ModelStats, model_stats


@dataclass(frozen=True)
class Optimized:
    versions: list[Version]  # one for each step that was kept
    comparison: Comparison | None  # of the last of them with the model before; None if none was kept
    figures: tuple[ModelStats, ModelStats] | None
    dropped: list[str]  # a sentence on each step that was not kept

    def commit(self, document: Document) -> None:
        """Call it on the thread that owns the document."""
        if self.versions and self.comparison:
            document.commit_checked(self.versions, self.comparison)


def rewrites_for(model: ir.Model) -> dict[type[Rewrite], list[MatchedNames]]:
    """Every rewrite, with the places where it would act."""
    found = {}
    with rewriting(copy_model(model)) as rewriter:
        rewriter.infer_all(for_good=True)
        for number, kind in enumerate(STEPS):
            report("Looking for rewrites", number / len(STEPS))
            found[kind] = kind().find(rewriter)
    return found


def optimize(
    document: Document, steps: Sequence[Step], samples: SampleOptions | None = None, max_drop: float = DEFAULT_MAX_DROP
) -> Optimized:
    """The document is not changed until the result's `commit` is called."""
    samples, base = samples or SampleOptions(), document.version
    steps = [with_known_preprocessing(step, base.model, samples) for step in steps]
    steps = [with_test_data(step, samples) for step in steps]
    compare = partial(_compare, samples=samples, max_drop=max_drop)
    versions, dropped = _applied(document, base, steps, None)
    comparison = compare(base, versions) if versions else None
    if comparison and comparison.verdict.kind == "different":
        # Checking each step is slow, so it is done only now that one is known to be at fault.
        versions, dropped = _applied(document, base, steps, compare)
        comparison = compare(base, versions) if versions else None
    refuse_if_broken(comparison)
    figures = model_stats(with_declared_types(base.model), versions[-1].model, samples) if versions else None
    return Optimized(versions, comparison, figures, dropped)


def _applied(
    document: Document,
    base: Version,
    steps: Sequence[Step],
    compare: Callable[[Version, list[Version]], Comparison] | None,
) -> tuple[list[Version], list[str]]:
    kept, dropped = [base], []
    for step in steps:
        report(step.title)
        try:
            version = document.prepare(step, kept[-1])
        except StudioError as error:
            dropped.append(f"{step.title} was not applied. {error}")
            continue
        if compare and (verdict := compare(kept[-1], [version]).verdict).kind == "different":
            dropped.append(f"{step.title} was rolled back, because it changed the results. {verdict}")
        else:
            kept.append(version)
    return kept[1:], dropped


def _compare(base: Version, versions: list[Version], samples: SampleOptions, max_drop: float) -> Comparison:
    """One step that changes the results on purpose would excuse any difference, so the others are checked apart."""
    whole, before, data = _check(base, versions, samples, max_drop), base, samples
    spans = [list(span) for _, span in itertools.groupby(versions, _changes_results)]
    for span in spans if len(spans) > 1 and whole.verdict.kind != "different" else ():
        if _changes_results(span[0]):
            data = samples.replace(inputs=None)  # the test data suits the first model, whose inputs may be gone
        elif (found := _check(before, span, data, max_drop)).verdict.kind == "different":
            return found
        before = span[-1]
    return whole


def _changes_results(version: Version) -> bool:
    return version.step is not None and version.step.effect == "changes"


def _check(base: Version, versions: list[Version], samples: SampleOptions, max_drop: float) -> Comparison:
    before, after = with_declared_types(base.model), versions[-1].model
    effect = combined_effect(version.step.effect for version in versions if version.step)
    return check(
        lambda: OnnxEngine(before, "the model before"),
        lambda: OnnxEngine(after, "the rewritten model"),
        effect,
        samples,
        max_drop=max_drop,
    )
