"""A network as its files describe it, from which ONNX can be built at any input size."""

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import onnx_ir as ir

from studio.core.formats.caffe_mxnet.weights import NamedWeight
from studio.core.jobs import StudioError
from studio.core.jobs.files import read_text
from studio.core.model.builder import GraphBuilder, InvalidNode, shape_of
from studio.core.model.origins import Origin, set_origin
from studio.core.model.specs import Dimension, format_shape
from studio.core.runtime import Layer

Shape = tuple[int | str, ...]

LAYER_TYPE_KEY = "model_studio.layer_type"  # on the nodes that give a source layer's results
MAX_TEXT_BYTES = 64 << 20
MAX_ELEMENTS = 1 << 32  # elements
_DAMAGE_ERRORS = (ValueError, TypeError, IndexError, KeyError, ArithmeticError, MemoryError, NotImplementedError)


class Unsupported(InvalidNode):
    """A layer of a known type is used in a way that cannot be converted."""

    def __init__(self, what: str) -> None:
        super().__init__(f"{what} is not supported.", "To convert the part before it, choose other outputs.")


class NetworkReader(ABC):
    def __init__(self, description: Path, weights: Path | None) -> None:
        self.description, self.weights_path = description, weights
        self.inputs: dict[str, Shape | None] = {}  # None where the files give no size
        self.likely_sides: list[int] = []  # image sizes to try first for such inputs
        self.outputs: list[str] = []
        self.layers: list[Layer] = []  # the tensors that the outputs need, in order
        self.tensor_names: list[str] = []  # what can be chosen as an output
        self.unsupported: list[tuple[str, str]] = []  # name and type
        self.notes: list[str] = []
        self.parameters: list[NamedWeight] = []  # of the last build

    @abstractmethod
    def build(self, shapes: dict[str, Shape], opset: int) -> ir.Model: ...

    @contextlib.contextmanager
    def converting(self, builder: GraphBuilder, name: str, kind: str) -> Iterator[None]:
        """Name new nodes after the layer, and name the layer in any error raised inside the block."""
        builder.scope = name
        where = f"Layer {name!r} ({kind}) of {self.description.name} cannot be converted."
        try:
            yield
        except InvalidNode as error:
            advice = error.advice or "Check the size of the model's input, and the layer's settings."
            raise InvalidNode(f"{where} {error.message}", advice) from error
        except _DAMAGE_ERRORS as error:
            raise InvalidNode(
                f"{where} Its settings do not suit its inputs.", "Check that layer in the file.", repr(error)
            ) from error


def convert_layer(
    convert: Callable[[], ir.Value | list[ir.Value]] | None,
    inputs: Sequence[ir.Value],
    add_foreign: Callable[[], list[ir.Value]] | None,
) -> list[ir.Value]:
    """Convert a layer. In a view-only network, `add_foreign` adds an unsupported one as a foreign node instead."""
    try:
        if convert is None or any(value.shape is None for value in inputs):
            raise Unsupported("An input of unknown shape")
        results = convert()
    except Unsupported:
        if add_foreign is None:
            raise
        return add_foreign()
    return results if isinstance(results, list) else [results]


def name_results(
    builder: GraphBuilder, results: Sequence[ir.Value], inputs: Sequence[ir.Value], kind: str, names: Sequence[str]
) -> list[ir.Value]:
    """Give a layer's results their source names, and name the node that produces the first one after the layer."""
    named: list[ir.Value] = []
    for result, name in zip(results, names, strict=True):
        if result.shape is not None and any(isinstance(size, int) and size <= 0 for size in shape_of(result)):
            raise InvalidNode(f"Its output would be {format_shape(shape_of(result))}.", "Give a larger input size.")
        check_tensor_size("Its output", shape_of(result) if result.shape is not None else ())
        if result.producer() is None or result in inputs or result in named:
            result = builder.op("Identity", result)
        named.append(builder.rename(result, name, "" if named else builder.scope))
        if node := result.producer():
            node.metadata_props[LAYER_TYPE_KEY] = kind
        set_origin(result, Origin(name))
    return named


def check_tensor_size(subject: str, shape: Sequence[Dimension]) -> None:
    """Refuse a huge shape: converters size constants by their inputs, so a mistyped size would exhaust memory."""
    if math.prod(size for size in shape if isinstance(size, int)) > MAX_ELEMENTS:
        raise InvalidNode(
            f"{subject} would be {format_shape(tuple(shape))}, which is over {MAX_ELEMENTS:,} numbers.",
            "Check the sizes in the file, or give a smaller input size.",
        )


def read_description(path: Path) -> str:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise StudioError(
            f"{path.name} is over {MAX_TEXT_BYTES >> 20} MB, too large to be the description of a network.",
            "Check that it is the right file.",
        )
    return read_text(path, MAX_TEXT_BYTES)
