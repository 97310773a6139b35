"""The options of a fixed-point export."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from studio.core.backends.outcome import CheckOptions
from studio.core.data import SampleOptions
from studio.core.jobs.options import Advanced, ChoiceLabels, FilePicker, Flag, Options

MAX_SCALE = 31  # a product has twice the scale, and must fit in 64 bits

_BITS = {64: "64 bits (precise, and the usual choice)", 32: "32 bits (faster, but numbers overflow sooner)"}
_PARTS = {"all": "The graph, the input and the weights", "input": "The input alone", "weights": "The weights alone"}


class FixedPointSettings(Options):
    scale: Annotated[int | None, Advanced()] = Field(
        None,
        ge=1,
        le=MAX_SCALE,
        title="Scale",
        description="Each number is multiplied by 2 to this power, and its fraction is dropped. If left out, scales "
        "are tried and the recommended one is used.",
    )
    bits: Annotated[Literal[32, 64], ChoiceLabels(_BITS)] = Field(
        64, title="Integer size", description="The size of the whole numbers that Athos will compute with."
    )
    goal: Annotated[float, Advanced()] = Field(
        0.1,
        gt=0,
        le=25,
        title="Error goal (%)",
        description="The recommended scale is the smallest that keeps the outputs this close to the model's own.",
    )
    original_layout: Annotated[bool, Advanced()] = Field(
        False,
        title="Keep the weight layout of Athos' own script",
        description="For a program that is already compiled: four tensors for each batch norm, in the original order.",
    )
    write: Annotated[Literal["all", "input", "weights"], ChoiceLabels(_PARTS), Advanced()] = Field(
        "all", title="Write", description="The input alone is for further pictures: it makes a file for each."
    )
    one_file: Annotated[bool, Advanced()] = Field(
        False, title="Input and weights in one file", description="The input comes first, as Athos reads them."
    )
    floats: Annotated[bool, Advanced()] = Field(
        False, title="Write decimal numbers", description="Unscaled, for reading. Athos itself takes only integers."
    )
    weights: Annotated[list[str], Flag("--weight"), Advanced()] = Field(
        [],
        title="Only these weights",
        description="Writes these weights alone, in this order. The manifest names them.",
    )
    append_to: Annotated[Path | None, FilePicker("open", "Text (*.txt *.inp);;All files (*)"), Advanced()] = Field(
        None, title="Append to", description="Adds the numbers to the end of this file, in place of files of their own."
    )

    @property
    def part(self) -> Literal["all", "input", "weights"]:
        return "weights" if self.weights else self.write


class FixedPointOptions(FixedPointSettings, SampleOptions, CheckOptions):
    out: Annotated[Path | None, Flag("-o"), FilePicker("folder")] = Field(
        None, title="Save in", description="The folder to write the files into."
    )
