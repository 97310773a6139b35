"""Anything that can run: a model in any format, a built library, or results that were written elsewhere."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import onnx_ir as ir

from studio.core.formats.loading import LoadedModel, load
from studio.core.jobs.options import Options
from studio.core.jobs.wire import resolve
from studio.core.model.io.file_checks import check_model_file
from studio.core.project.document import Document, with_declared_types
from studio.core.runtime import Engine, OnnxEngine

_OPENERS = {
    ".deploy.json": "studio.core.backends.library.running:open_runnable",
    ".results.npz": "studio.core.backends.library.running:open_runnable",
    ".athos.json": "studio.core.backends.athos.manifest:open_export",
    ".xml": "studio.core.backends.openvino.engine:OpenVinoEngine",
    ".param": "studio.core.backends.ncnn.engine:NcnnEngine",
    ".npz": "studio.core.runtime.recorded:open_recording",
}
LIBRARY_SUFFIXES = (".so", ".dll", ".dylib")
SUFFIXES = tuple(_OPENERS)  # of what runs without being a model


@dataclass(frozen=True)
class Runnable:
    title: str
    open: Callable[[], Engine]
    loaded: LoadedModel | None = None  # if it was read from a file just now
    model: ir.Model | None = None  # its graph, where it has one
    deploy_file: Path | None = None  # if it is a built library


def is_result(path: Path) -> bool:
    return _manifest_for(path).name.lower().endswith(SUFFIXES)


def _manifest_for(path: Path) -> Path:
    """A library is run through the file that describes it."""
    return path.with_suffix(".deploy.json") if path.suffix.lower() in LIBRARY_SUFFIXES else path


def runnable(paths: Path | str | Sequence[Path | str], options: Options | None = None) -> Runnable:
    """Reads the source now. Each call of `open` then gives a new engine."""
    named = [Path(paths)] if isinstance(paths, Path | str) else [Path(path) for path in paths]
    if len(named) == 1 and is_result(path := _manifest_for(named[0])):
        check_model_file(path)
        opener = next(resolve(name) for suffix, name in _OPENERS.items() if path.name.lower().endswith(suffix))
        is_library = path.name.lower().endswith(".deploy.json")
        return Runnable(path.name, partial(opener, path), deploy_file=path if is_library else None)
    loaded = load(named, options)
    return Runnable(loaded.source.title, loaded.any_engine, loaded, loaded.model)


def runnable_of_document(document: Document) -> Runnable:
    """An open model, with the edits that it has at this moment."""
    model, title, folder = document.model, document.title, document.loaded.source.path.absolute().parent

    def open_engine() -> Engine:
        engine = OnnxEngine(with_declared_types(model), title)
        engine.hints.tokenizer_folders += [str(document.loaded.source.path), str(folder)]
        return engine

    return Runnable(title, open_engine, model=model)


def runnable_of_source(document: Document) -> Runnable:
    """The file that an open model came from."""
    return Runnable(document.loaded.source.title, document.loaded.any_engine, model=document.loaded.model)
