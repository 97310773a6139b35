"""Options that several tasks share."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from studio.core.formats import all_formats
from studio.core.formats.any_format import AnyFormatOptions
from studio.core.jobs import StudioError
from studio.core.jobs.options import FilePicker, Flag, Hidden, Positional


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | Path) else value


def named_as_onnx(out: Path | None) -> Path | None:
    """Under another format's ending, an ONNX file would pass for a conversion that was never made."""
    for known in all_formats():
        if out and known.name != "onnx" and out.name.lower().endswith(known.suffixes):
            raise StudioError(
                f"{out.name} is a name for {known.title}, but what is written is ONNX.", "End the name in .onnx."
            )
    return out


Paths = Annotated[list[Path], BeforeValidator(_as_list)]
OnnxOut = Annotated[Path | None, Flag("-o"), FilePicker("save", "ONNX (*.onnx)"), AfterValidator(named_as_onnx)]


class SourceOptions(AnyFormatOptions):
    source: Annotated[Paths, Positional(), Hidden(), FilePicker("either")] = Field(
        min_length=1, title="Model", description="A model in any format. Of a pair of files, name either or both."
    )
