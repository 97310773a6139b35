"""Checkpoints, TorchScript, torch.export programs and Hugging Face folders."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import cast

from studio.core.data import SampleOptions
from studio.core.formats.base import Format, Proposal, ReadResult, Source
from studio.core.formats.contents import Contents
from studio.core.formats.pytorch import hub
from studio.core.formats.pytorch.architecture_doubts import check_accuracy
from studio.core.formats.pytorch.checkpoint import open_checkpoint
from studio.core.formats.pytorch.containers import looks_like_pytorch
from studio.core.formats.pytorch.conversion import PyTorchReadResult, convert
from studio.core.formats.pytorch.hub_records import record_folder
from studio.core.formats.pytorch.listing import list_contents
from studio.core.formats.pytorch.options import PyTorchOptions
from studio.core.formats.pytorch.proposal import propose
from studio.core.formats.pytorch.scripts import split_script
from studio.core.runtime import Engine

_SHARED_SUFFIXES = (".ckpt", ".bin")  # other frameworks use these too


class PyTorch(Format):
    name = "pytorch"
    title = "PyTorch"
    suffixes = (".pth", ".pt", ".pth.tar", ".th", ".ckpt", ".bin", ".safetensors", ".pt2", ".torchscript")
    options = PyTorchOptions
    declares_inputs = False

    def recognise(self, paths: Sequence[Path]) -> Source | None:
        path = paths[0]
        folder = path.absolute() if path.is_dir() else path.absolute().parent
        if all(one.absolute() == folder or hub.is_hub_file(one) for one in paths) and (
            weights := hub.weight_files(folder)
        ):
            if hub.is_transformers(folder):
                return Source(self, (folder,))
            if path.is_dir() or len(paths) > 1 or path.name == hub.CONFIG:
                return Source(self, (weights[0],))
        if len(paths) > 1 or not path.is_file():
            return None
        by_name = self.has_suffix(path) and path.suffix.lower() not in _SHARED_SUFFIXES
        return Source(self, (path,)) if by_name or looks_like_pytorch(path) else None

    def contents(self, source: Source) -> Contents:
        return list_contents(source.path)

    def consent(self, source: Source, options: PyTorchOptions) -> str:
        if script := split_script(options.arch or ""):
            return f"Converting {source.title} runs the Python file {script[0]}. Run it only if you trust its author."
        if options.arch or source.path.is_dir() or (kind := open_checkpoint(source.path).kind) == "checkpoint":
            return ""
        return f"{source.title} is a {kind} program, and converting it runs it. Run it only if you trust its author."

    def inspect(self, source: Source, options: PyTorchOptions) -> Proposal:
        return propose(source.path, options)

    def read(self, source: Source, options: PyTorchOptions) -> ReadResult:
        reading = convert(source.path, options)
        if source.path.is_dir():
            reading.notes.extend(record_folder(reading.model, source.path, reading.model.graph.outputs[0].name))
        return reading

    def check_assumptions(self, open_engine: Callable[[], Engine], reading: ReadResult, data: SampleOptions) -> None:
        assumed = cast(PyTorchReadResult, reading).assumption
        if not assumed or not assumed.usual_size or cast(PyTorchOptions, reading.options).trust_arch:
            return
        if Path(data.inputs or "").exists():  # a URL is one picture
            with open_engine() as engine:
                check_accuracy(assumed, engine, data)

    def engine(self, source: Source, reading: ReadResult) -> Engine:
        return cast(PyTorchReadResult, reading).engine()
