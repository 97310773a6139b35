"""Options that several workflows share."""

from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from studio.core.backends.onnx import check_onnx_name
from studio.core.data import PreprocessingOptions, preprocessing_of
from studio.core.formats.any_format import AnyFormatOptions
from studio.core.formats.loading import LoadedModel
from studio.core.jobs.options import FilePicker, Flag, Hidden, Positional

OptionsT = TypeVar("OptionsT", bound=PreprocessingOptions)


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | Path) else value


Paths = Annotated[list[Path], BeforeValidator(_as_list)]
OnnxOut = Annotated[Path | None, Flag("-o"), FilePicker("save", "ONNX (*.onnx)"), AfterValidator(check_onnx_name)]


class SourceOptions(AnyFormatOptions):
    source: Annotated[Paths, Positional(), Hidden(), FilePicker("either")] = Field(
        min_length=1, title="Model", description="A model in any format. Of a pair of files, name either or both."
    )


def without_recorded(options: OptionsT, loaded: LoadedModel) -> OptionsT:
    """Leave out the preprocessing that the reader has taken into the record, perhaps with changes such as a swap."""
    if loaded.source.format.is_native or preprocessing_of(loaded.model) is None:
        return options
    given = options.given()
    return type(options)(**{name: given[name] for name in given.keys() - PreprocessingOptions.model_fields.keys()})
