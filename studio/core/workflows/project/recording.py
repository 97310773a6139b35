"""Keeps what is done to an open model as variants of its project. All of it suits any thread."""

import itertools
from collections.abc import Sequence
from typing import Any

from studio.core.project import cache
from studio.core.project.describing import file_results, job_variant, source_variant, steps_variant, verdict_results
from studio.core.project.document import Document, Export, with_declared_types
from studio.core.project.project_file import Project
from studio.core.project.variants import STEPS, Variant, digest
from studio.core.project.versions import Version
from studio.core.steps import Step
from studio.core.steps.edit import Edit
from studio.core.steps.optimize.base import Rewrite
from studio.core.workflows.model_stats import model_size


def record_version(project: Project, document: Document, version: Version, **results: Any) -> Variant:
    """The variant that `version` is. Edits in a row are one, and so are the rewrites that were checked together."""
    project.refresh()
    lineage = version.lineage()
    known = {variant.id: variant for variant in project.contents.variants}
    if lineage[0].variant_id not in known:
        root = _record_source(project, document, lineage[0])
        known[root.id] = root
    ends = [index for index, each in enumerate(lineage) if each.variant_id in known]
    grown = None
    if version is not lineage[ends[-1]] and _can_grow(project, lineage, ends, known):
        grown = lineage[ends.pop()].variant_id
    for index in ends:
        _note_verdict(project, known[lineage[index].variant_id or ""], lineage[index])
    variant = known[lineage[ends[-1]].variant_id or ""]
    for run in _runs(lineage[ends[-1] + 1 :]):
        steps, summaries = [each.step for each in run if each.step], [each.summary for each in run]
        variant = project.add(steps_variant(project, variant, steps, summaries), grown)
        adopt(project, variant, run[-1], is_slow=is_slow(steps))
    return project.note(variant, **results)


def record_export(project: Project, document: Document, export: Export) -> Variant:
    parent, files = record_version(project, document, export.version), export.result.files
    variant = project.add(job_variant(project, parent, export.job))
    if files:
        cache.clear([variant.id])
        cache.keep_files(variant.id, files)
    results = verdict_results(export.result.verdict) | file_results(export.job, files)
    return project.note(variant, files=[project.relative(file) for file in files], **results)


def adopt(project: Project, variant: Variant, version: Version, is_slow: bool) -> None:
    """Say that `version` is this variant, and keep its model if making it again would take long."""
    version.variant_id, size = variant.id, model_size(version.model)
    if is_slow and size <= cache.MAX_MODEL_BYTES:
        cache.keep_model(variant.id, with_declared_types(version.model))
    _note_verdict(project, project.note(variant, size=size), version)


def is_slow(steps: Sequence[Step]) -> bool:
    return len(steps) == 1 and not isinstance(steps[0], Edit)


def _record_source(project: Project, document: Document, first: Version) -> Variant:
    variant = source_variant(project, document.loaded)
    if document.has_source_changed:  # what was read is no longer there to be told apart from what is
        variant.reads |= dict.fromkeys(variant.options["source"], digest(document.source_stamps))
    variant = project.add(variant)
    adopt(project, variant, first, is_slow=not document.loaded.source.format.is_native)
    return variant


def _note_verdict(project: Project, variant: Variant, version: Version) -> None:
    if version.comparison and version.comparison.verdict.sentence != variant.evidence:
        project.note(variant, **verdict_results(version.comparison.verdict))


def _can_grow(project: Project, lineage: list[Version], ends: list[int], known: dict[str, Variant]) -> bool:
    """Whether the last variant is a row of edits that nothing was done with, and the next step is one more."""
    last, variant = lineage[ends[-1]], known[lineage[ends[-1]].variant_id or ""]
    is_bare = not (variant.verdict or variant.accuracy or variant.times or project.contents.shipped == variant.id)
    is_leaf = all(each.parent != variant.id for each in known.values())
    are_edits = isinstance(last.step, Edit) and isinstance(lineage[ends[-1] + 1].step, Edit)
    return variant.workflow == STEPS and is_bare and is_leaf and are_edits and not last.comparison


def _runs(versions: list[Version]) -> list[list[Version]]:
    """A run ends at a check, and where the kind of step changes."""
    runs = [versions[:1]] if versions else []
    for before, version in itertools.pairwise(versions):
        is_alike = any(isinstance(before.step, kind) and isinstance(version.step, kind) for kind in (Edit, Rewrite))
        if is_alike and not before.comparison:
            runs[-1].append(version)
        else:
            runs.append([version])
    return runs
