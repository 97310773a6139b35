"""PyTorch's two ONNX exporters. Both write inputs named input.0, input.1 and so on."""

import contextlib
import re
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from studio.core.formats.pytorch.worker_messages import ExportError
from studio.core.jobs import StudioError, store_path
from studio.core.jobs.errors import first_line

DynamicAxes = list[dict[int, str]]  # for each input, the names of its dynamic dimensions by axis


def trace(wrapper: Any, examples: tuple[Any, ...], dynamic_axes: DynamicAxes, opset: int) -> Path:
    names = _input_names(examples)
    path = _new_file()
    with as_export_error():
        if any(isinstance(child, torch.jit.ScriptModule) for child in wrapper.modules()):
            wrapper = torch.jit.trace(wrapper, examples, check_trace=False)  # the exporter cannot call into a script
        dynamic = {name: sizes for name, sizes in zip(names, dynamic_axes, strict=True) if sizes}
        torch.onnx.export(
            wrapper, examples, str(path), input_names=names, dynamic_axes=dynamic, opset_version=opset, dynamo=False
        )
    return _move_to_store(path)


def capture(wrapper: Any, examples: tuple[Any, ...], dynamic_axes: DynamicAxes, opset: int) -> tuple[Path, bool]:
    """Also returns whether the program holds only up to some size."""
    path = _new_file()
    with as_export_error():
        program = torch.onnx.export(
            wrapper,
            examples,
            input_names=_input_names(examples),
            dynamic_shapes=(tuple(dynamic_axes),) if any(dynamic_axes) else None,
            opset_version=opset,
            dynamo=True,
            verbose=False,
        )
        program.save(path)
    ranges = program.exported_program.range_constraints
    return _move_to_store(path), any(str(size).startswith("s") and ranges[size].upper.is_Integer for size in ranges)


def _input_names(examples: tuple[Any, ...]) -> list[str]:
    return [f"input.{index}" for index in range(len(examples))]


def _new_file() -> Path:
    """Return a path in a new folder, because past 2 GB the weights are written beside the model."""
    folder = store_path()
    folder.mkdir()
    return folder / "model.onnx"


def _move_to_store(path: Path) -> Path:
    if any(other != path for other in path.parent.iterdir()):
        return path
    moved = path.rename(store_path(".onnx"))
    path.parent.rmdir()
    return moved


@contextlib.contextmanager
def as_export_error() -> Iterator[None]:
    try:
        yield
    except (StudioError, MemoryError, OSError):
        raise
    except Exception as error:
        text = str(error)
        operator = re.search(r"the operator '([^']+)'", text) or re.search(r"op='(\w+\.\w+)'", text)
        reason = f"it uses the operator {operator[1]}" if operator else first_line(error.__cause__ or error)
        failure = ExportError(f"{reason.partition(' Please ')[0].rstrip('.')}.", details=traceback.format_exc())
        if needed := re.search(r"(?:added in|Please try opset) version (\d+)", text):
            failure.needs_opset = int(needed[1])
        raise failure from error
