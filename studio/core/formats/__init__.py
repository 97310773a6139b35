"""The formats that models come in, and telling which one a file is."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import studio.core.model  # noqa: F401 - before onnx_ir, which it imports in half the time
from studio.core.formats.base import Format, Proposal, ReadOptions, ReadResult, Source
from studio.core.formats.foreign import refuse_foreign, refuse_likely_foreign
from studio.core.jobs import StudioError
from studio.core.jobs.wire import resolve
from studio.core.model.io.file_checks import check_model_file

__all__ = ["Format", "Proposal", "ReadOptions", "ReadResult", "Source", "all_formats", "format_named", "identify"]

# Asked in this order. Each is imported when it is first needed, so that opening ONNX imports no other.
_FORMATS = {
    "onnx": "studio.core.formats.onnx:Onnx",
    "tflite": "studio.core.formats.tflite.format:TFLite",
    "tensorflow": "studio.core.formats.tensorflow.format:TensorFlow",
    "caffe": "studio.core.formats.caffe.format:Caffe",
    "mxnet": "studio.core.formats.mxnet.format:Mxnet",
    "pytorch": "studio.core.formats.pytorch.format:PyTorch",
}


@functools.cache
def format_named(name: str) -> Format:
    found: Format = resolve(_FORMATS[name])()
    return found


def all_formats() -> Iterator[Format]:
    return map(format_named, _FORMATS)


def identify(paths: Path | str | Sequence[Path | str]) -> Source:
    """The model that a file, a folder or a pair of files holds."""
    named = [Path(paths)] if isinstance(paths, Path | str) else [Path(path) for path in paths]
    if not named:
        raise StudioError("No model was named.", "Choose a model file.")
    refuse_foreign(named)
    for path in named:
        if not path.is_dir():
            check_model_file(path)
    _refuse_mixed(named)
    for candidate in all_formats():
        if source := candidate.recognise(named):
            return source
    refuse_likely_foreign(named)
    if len(named) > 1:
        raise StudioError(
            f"{' and '.join(path.name for path in named)} are not the files of one model.",
            "Name the model alone. A picture to run it on is test data (--inputs).",
        )
    known = ", ".join(f"{known.title} ({' '.join(known.suffixes)})" for known in all_formats())
    raise StudioError(
        f"{named[0].name or named[0]} is not a model of a kind that can be read.",
        f"These can: {known}.",
    )


def _refuse_mixed(paths: Sequence[Path]) -> None:
    """Beside its weights, a format takes a file of any name for the description."""
    titles: dict[str, str] = {}
    for path in paths if len(paths) > 1 else ():
        with contextlib.suppress(StudioError):
            titles.setdefault(identify(path).format.title, path.name)
    if len(titles) > 1:
        listed = " and ".join(f"{name} ({title})" for title, name in titles.items())
        raise StudioError(f"{listed} are not parts of one model.", "Choose one of them.")
