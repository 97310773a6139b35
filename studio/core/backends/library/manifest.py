"""The manifest, which users call the deploy file: a library's inputs, outputs, target and check."""

import hashlib
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, BaseModel, Field, ValidationError, model_serializer, model_validator

from studio.core.backends.library.compiled import KernelInfo
from studio.core.compare.verdict import VerdictKind
from studio.core.data import Preprocessing
from studio.core.devices.target import Target
from studio.core.jobs import StudioError
from studio.core.jobs.files import read_json
from studio.core.model.channel_scales import ChannelScales
from studio.core.model.io.file_checks import check_model_file
from studio.core.model.origins import Origin
from studio.core.runtime.timing import KernelTime, Timing, slowest_kernels

FORMAT_VERSION = 1
SUFFIX = ".deploy.json"


def _numeric_type(name: str) -> str:
    if name not in np.sctypeDict or np.dtype(name).kind not in "biuf":
        raise ValueError("it is not the name of a number type")
    return name


Shape = tuple[Annotated[int, Field(ge=0)], ...]


class Tensor(BaseModel):
    name: str
    shape: Shape
    dtype: Annotated[str, AfterValidator(_numeric_type)]
    scale: float | None = None  # of quantized integers: each stands for (integer - zero_point) * scale
    zero_point: int | None = None
    offset: int | None = Field(None, ge=0)  # in a microcontroller's arena

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize


class ImageInputSpec(BaseModel):
    """The library takes (pixel - mean) / std, with pixels from 0 to 255."""

    layout: Literal["NCHW", "NHWC", "NonImage"]
    channel_order: Literal["RGB", "BGR"]
    mean: tuple[float, ...]
    std: tuple[float, ...]


class Input(ImageInputSpec, Tensor):
    table_size: int | None = None  # of token numbers and the like: they must be under it


class Output(Tensor):
    counts: dict[int, str] | None = None  # for each axis that the data sizes, the output that says how much is used


class LayerEntry(Tensor):
    """Its other fields are those of a comparison's `Layer`."""

    operator: str = ""
    node: str = ""
    inputs: tuple[str, ...] = ()
    step: float = 0.0
    origin: Origin | None = None
    channel_scales: ChannelScales | None = None  # that quantizing divided its channels by

    @property
    def recorded_as(self) -> str:
        """In a self-test's results, which do not have the scales."""
        return f"{'equalized' if self.channel_scales else 'layer'}:{self.name}"


class PictureEntry(BaseModel):
    """The functions that take an image, and the sizes of their answers."""

    functions: list[Literal["classify", "detect", "keypoints", "mask", "segment"]]
    class_count: int  # 0 if it is not known
    max_boxes: int | None = None
    keypoint_count: int | None = None


class SizeEntry(BaseModel):
    """The shapes of the inputs and the outputs at one of a library's sizes."""

    inputs: list[Shape]
    outputs: list[Shape]


class ModelEntry(BaseModel):
    name: str = Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
    accelerator: str
    path: str = Field(pattern=r"^[^/\\:\x00]{1,200}$")  # the library, beside this file
    checksum: str = ""
    domain: str
    inputs: list[Input]
    outputs: list[Output]
    sizes: list[SizeEntry] | None = None  # if there are several; the first is that of `inputs` and `outputs`
    size: int = Field(0, exclude=True)  # the one that `inputs` and `outputs` are of, after `at_size`
    output_layout: str | None = None
    preprocessing: Preprocessing | None = None
    class_names: list[str] = []
    pictures: PictureEntry | None = None
    records: dict[str, str] = {}  # the model's task, tokenizer and sound features, as its metadata holds them

    @model_validator(mode="after")
    def _counts_are_outputs(self) -> Self:
        scalars = {output.name for output in self.outputs if output.size == 1 and output.dtype == "int64"}
        for output in self.outputs:
            if any(
                name not in scalars or not 0 <= at < len(output.shape) for at, name in (output.counts or {}).items()
            ):
                raise ValueError(f"the counts of {output.name} do not fit it")
        return self

    @model_validator(mode="after")
    def _sizes_have_every_tensor(self) -> Self:
        if self.size or any(
            (len(x.inputs), len(x.outputs)) != (len(self.inputs), len(self.outputs)) for x in self.sizes or ()
        ):
            raise ValueError("its sizes do not fit its inputs and outputs")
        return self

    def at_size(self, size: int) -> Self:
        if self.sizes is None:
            return self
        sides: dict[str, Sequence[Tensor]] = {"inputs": self.inputs, "outputs": self.outputs}
        resized = {
            side: [
                x.model_copy(update={"shape": shape})
                for x, shape in zip(tensors, getattr(self.sizes[size], side), strict=True)
            ]
            for side, tensors in sides.items()
        }
        return self.model_copy(update={**resized, "size": size})

    @property
    def at_each_size(self) -> list[Self]:
        return [self.at_size(size) for size in range(len(self.sizes or [0]))]

    @property
    def own_outputs(self) -> list[Output]:
        """The model's, without the counts that the library adds."""
        counts = {name for output in self.outputs for name in (output.counts or {}).values()}
        return [output for output in self.outputs if output.name not in counts]


class BuildEntry(BaseModel):
    source: str
    source_id: str = ""
    opt_level: int
    quant_bit: str
    quantized: bool
    narrowest_float: str
    processor: str
    instructions: tuple[str, ...]
    linked_with: str = ""
    memory_bytes: int
    flash_bytes: int | None = None  # these two are a microcontroller's; the RAM is its arena, without the stack
    ram_bytes: int | None = None
    versions: dict[str, str]
    kernels: tuple[KernelInfo, ...]
    layers: list[LayerEntry]  # those that a debug build can show


class InstructionCount(BaseModel):
    """Of one run in an emulated microcontroller."""

    instructions: int
    kernel_instructions: list[int]
    stack_bytes: int


class CheckEntry(BaseModel):
    verdict: VerdictKind = "not checked"
    summary: str = "Not checked, as asked."
    method: str = "none"
    samples: str = "none"
    timing: Timing | None = None
    count: InstructionCount | None = None  # in the file it is the `timing`, but nothing may take it for a time

    @model_validator(mode="before")
    @classmethod
    def _read_count(cls, fields: Any) -> Any:
        is_count = (
            isinstance(fields, dict) and isinstance(fields.get("timing"), dict) and "instructions" in fields["timing"]
        )
        return {**fields, "timing": None, "count": fields["timing"]} if is_count else fields

    @model_serializer(mode="wrap")
    def _write_count(self, write: Callable[[Self], dict[str, Any]]) -> dict[str, Any]:
        fields = write(self)
        count = fields.pop("count", None)
        return fields | ({"timing": count} if count else {})


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    model: ModelEntry
    target: Target
    build: BuildEntry
    check: CheckEntry = CheckEntry()
    dataset: dict[str, Any] | None = None  # these two are carried over from a model JSON
    metric: dict[str, Any] | None = None

    @property
    def program_name(self) -> str:
        """That of the ready program, which a library with picture functions has."""
        return f"{self.model.name}_try{self.target.program_suffix}"

    @property
    def page_name(self) -> str:
        """That of the page, which a library for the browser has."""
        return f"{self.model.name}.html"

    def checksum_of(self, library: Path) -> str:
        """Ties this file to one library, which takes the sizes of its buffers on trust."""
        with library.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        tensors = (*self.model.inputs, *self.model.outputs, *self.build.layers)
        tensors += tuple(x for each in self.model.at_each_size[1:] for x in (*each.inputs, *each.outputs))
        forms = [f"{tensor.dtype} {'x'.join(map(str, tensor.shape))}" for tensor in tensors]
        forms += [f"at {x.offset} of {self.build.memory_bytes}" for x in tensors if x.offset is not None]
        digest.update("\n".join([*forms, str(len(self.build.kernels))]).encode())
        return digest.hexdigest()

    def slowest_kernels(self, timing: Timing) -> list[KernelTime]:
        return slowest_kernels(((each.description, each.nodes, each.operations) for each in self.build.kernels), timing)

    def write(self, folder: Path) -> Path:
        path = folder / f"{self.model.name}{SUFFIX}"
        path.write_text(self.model_dump_json(indent=2, exclude_none=True) + "\n", encoding="utf-8")
        return path


def is_manifest(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIX)


def read_manifest(path: Path) -> Manifest:
    check_model_file(path)
    content = read_json(path)
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise StudioError(
            f"{path.name} was not written by Model Studio, so its library cannot be run here.",
            "A library from sdnn_build runs only in SemiDrive's runtime. Build the model here to run it here.",
        )
    if version > FORMAT_VERSION:
        raise StudioError(
            f"{path.name} comes from a newer Model Studio (format {version}).",
            "Update this program, or build the model again with it.",
        )
    try:
        return Manifest.model_validate(content)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"]))
        raise StudioError(f"{path.name} is damaged ({place}: {problem['msg']}).", "Build the model again.") from error
    except StudioError as error:
        raise StudioError(f"{path.name} is damaged: {error.message}", "Build the model again.") from error
