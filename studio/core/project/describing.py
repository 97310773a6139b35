"""Turns a source, steps or an export job into a variant, and a finished job into its results."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from studio.core.backends.library.manifest import is_manifest, read_manifest
from studio.core.compare import Verdict
from studio.core.formats.loading import LoadedModel
from studio.core.jobs import scratch_folder
from studio.core.jobs.options import Options
from studio.core.model.formatting import plural
from studio.core.project import cache
from studio.core.project.export_jobs import ExportJob
from studio.core.project.fingerprints import (
    THIS_COMPUTER,
    computer_fingerprint,
    data_fingerprint,
    device_fingerprint,
    model_fingerprint,
)
from studio.core.project.project_file import Project
from studio.core.project.recipe_entries import EntryWriter
from studio.core.project.variants import READ, STEPS, Time, Variant
from studio.core.steps import Step
from studio.core.steps.edit import Edit
from studio.core.steps.edit.attachments import Attachment
from studio.core.steps.quantize.runtimes import RUNTIMES

_MAX_TITLE = 100


class ProjectWriter(EntryWriter):
    """Notes in `reads` each file that the entries name."""

    def __init__(self, project: Project) -> None:
        super().__init__(project.path.parent, self._store)
        self._project, self.reads = project, dict[str, str]()

    def relative(self, path: Path) -> str:
        if (name := super().relative(path)) not in self.reads:
            self.reads[name] = data_fingerprint(path)
        return name

    def _store(self, attachment: Attachment) -> Path:
        with scratch_folder() as folder:
            attachment.write(written := folder / f"file{attachment.suffix}")
            named = written.rename(written.with_stem(model_fingerprint(written)))
            if not (kept := self._project.files_folder / named.name).exists():
                cache.copy_files([named], kept.parent)
        return kept


def source_variant(project: Project, loaded: LoadedModel) -> Variant:
    writer, source, used = ProjectWriter(project), loaded.source, loaded.reading.options
    stated = {name for name, value in used.given().items() if value not in (None, [])}
    sources = {project.relative(path): model_fingerprint(path) for path in source.paths}
    options = {"source": list(sources), **writer.options(used, stated)}
    reads = writer.reads | sources
    return Variant(title=source.title, workflow=READ, options=options, reads=reads, effect=loaded.reading.effect)


def steps_variant(project: Project, parent: Variant, steps: Sequence[Step], summaries: Sequence[str] = ()) -> Variant:
    writer = ProjectWriter(project)
    options = {"steps": [writer.step(step) for step in steps]}
    title = steps_title(steps, summaries)
    return Variant(parent=parent.id, title=title, workflow=STEPS, options=options, reads=writer.reads)


def steps_title(steps: Sequence[Step], summaries: Sequence[str]) -> str:
    """`summaries` say what each step did, if they have run."""
    last = summaries[-1] if summaries else steps[-1].title
    if len(steps) == 1:
        settings = _settings(steps[0], ("quant_bit", "calibration", "runtime"))
        title = f"{steps[0].title}: {', '.join(settings)}" if settings else last.partition(", and adapted")[0]
    elif all(isinstance(step, Edit) for step in steps):
        title = f"{plural(len(steps), 'edit')}, the last: {last}"
    else:
        title = ", ".join(step.title for step in steps)
    return title if len(title) <= _MAX_TITLE else f"{title[:_MAX_TITLE]}…"


def job_variant(project: Project, parent: Variant, job: ExportJob) -> Variant:
    writer, options = ProjectWriter(project), job.options_for(Path("model.onnx"))
    entry = {name: value for name, value in writer.export_job(job).items() if name not in ("kind", "overwrite")}
    target = [job.values.get("device") or options.target.title] if hasattr(options, "target") else []
    settings = ", ".join([*target, *_settings(options, ("to", "quant_bit", "scale"))])
    title = f"{job.title}: {settings}" if settings else job.title
    return Variant(parent=parent.id, title=title, workflow=job.kind, options=entry, reads=writer.reads)


def _settings(options: Options, names: Sequence[str]) -> list[str]:
    """The first of `names`, and those of the others that were given."""
    values = {name: getattr(options, name, None) for name in names if name in (names[0], *options.given())}
    if runtime := values.get("runtime"):
        values["runtime"] = RUNTIMES[runtime].title
    words = {"runtime": "for {}", "scale": "scale {}", "calibration": "{} calibration"}
    return [words.get(name, "{}").format(value) for name, value in values.items() if value not in (None, "none")]


def verdict_results(verdict: Verdict) -> dict[str, Any]:
    return {"verdict": verdict.kind, "evidence": verdict.sentence, "error": ""}


def file_results(job: ExportJob, files: Sequence[Path]) -> dict[str, Any]:
    """The size of what is shipped and, for a library, what its deploy file says."""
    if not (described := next(filter(is_manifest, files), None)):
        return {"size": sum(file.stat().st_size for file in files) or None}
    manifest = read_manifest(described)
    size = manifest.build.flash_bytes or described.with_name(manifest.model.path).stat().st_size
    results = {"size": size, "memory": manifest.build.memory_bytes}
    if (timing := manifest.check.timing) and (device := job.values.get("device")):
        return results | {"time": Time(device=device, seconds=timing.seconds, fingerprint=device_fingerprint(device))}
    return results | ({"time": time_here(timing.seconds)} if timing and manifest.target.is_this_computer else {})


def time_here(seconds: float) -> Time:
    return Time(device=THIS_COMPUTER, seconds=seconds, fingerprint=computer_fingerprint())
