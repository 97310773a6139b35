"""Options that several tasks share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from studio.core.formats import ReadOptions, all_formats
from studio.core.jobs import StudioError
from studio.core.jobs.options import Advanced, Flag, Hidden, Options, Pick, Positional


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
OnnxOut = Annotated[Path | None, Flag("-o"), Pick("save", "ONNX (*.onnx)"), AfterValidator(named_as_onnx)]

if TYPE_CHECKING:

    class AnyFormatOptions(ReadOptions): ...

else:
    _all = list(dict.fromkeys(known.options for known in all_formats()))
    _most_derived = [each for each in _all if not any(each in other.__mro__[1:] for other in _all)]

    class AnyFormatOptions(*_most_derived):
        """The options of every format together; each format takes its own from them."""


class SourceOptions(AnyFormatOptions):
    source: Annotated[Paths, Positional(), Hidden(), Pick("either")] = Field(
        min_length=1, title="Model", description="A model in any format. Of a pair of files, name either or both."
    )


class CheckOptions(Options):
    no_check: Annotated[bool, Advanced()] = Field(
        False, title="Skip the check", description="Do not run the result beside its source."
    )
    keep: Annotated[bool, Advanced()] = Field(
        False, title="Keep a result that differs", description="Write the result even if its answers are different."
    )
