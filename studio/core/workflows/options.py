"""Options that several workflows share."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from studio.core.backends.onnx import check_onnx_name
from studio.core.formats.any_format import AnyFormatOptions
from studio.core.jobs.options import FilePicker, Flag, Hidden, Positional


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | Path) else value


Paths = Annotated[list[Path], BeforeValidator(_as_list)]
OnnxOut = Annotated[Path | None, Flag("-o"), FilePicker("save", "ONNX (*.onnx)"), AfterValidator(check_onnx_name)]


class SourceOptions(AnyFormatOptions):
    source: Annotated[Paths, Positional(), Hidden(), FilePicker("either")] = Field(
        min_length=1, title="Model", description="A model in any format. Of a pair of files, name either or both."
    )
