"""A network as its files describe it, from which ONNX can be built at any input size."""

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import onnx_ir as ir

from studio.core.formats.caffe_mxnet.weights import NamedWeight
from studio.core.jobs import StudioError
from studio.core.model.builder import GraphBuilder, InvalidNode, shape_of
from studio.core.model.origins import Origin, set_origin
from studio.core.model.specs import Dimension, format_shape
from studio.core.runtime import Layer

Shape = tuple[int | str, ...]

LAYER_TYPE_KEY = "model_studio.layer_type"  # on the nodes that give a source layer's results
LARGEST_DESCRIPTION = 64 << 20
LARGEST_TENSOR = 1 << 32  # numbers
_DAMAGED = (ValueError, TypeError, IndexError, KeyError, ArithmeticError, MemoryError, NotImplementedError)


class Unsupported(InvalidNode):
    """A layer of a known type is used in a way that cannot be converted."""

    def __init__(self, what: str) -> None:
        super().__init__(f"{what} is not supported.", "To convert the part before it, choose other outputs.")


class NetworkDescription(ABC):
    def __init__(self, description: Path, weights: Path | None) -> None:
        self.description, self.weights_path = description, weights
        self.inputs: dict[str, Shape | None] = {}  # None where the files give no size
        self.likely_sides: list[int] = []  # of a picture, for such inputs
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
        """Says which layer a fault is in."""
        builder.scope = name
        where = f"Layer {name!r} ({kind}) of {self.description.name} cannot be converted."
        try:
            yield
        except InvalidNode as error:
            advice = error.advice or "Check the size of the model's input, and the layer's settings."
            raise InvalidNode(f"{where} {error.message}", advice) from error
        except _DAMAGED as error:
            raise InvalidNode(
                f"{where} Its settings do not suit its inputs.", "Check that layer in the file.", repr(error)
            ) from error


def convert_or_show(
    convert: Callable[[], ir.Value | list[ir.Value]] | None,
    inputs: Sequence[ir.Value],
    show: Callable[[], list[ir.Value]] | None,
) -> list[ir.Value]:
    """A network that is only viewed has `show`, which adds a layer as it is where it cannot be converted."""
    try:
        if convert is None or any(value.shape is None for value in inputs):
            raise Unsupported("An input of unknown shape")
        made = convert()
    except Unsupported:
        if show is None:
            raise
        return show()
    return made if isinstance(made, list) else [made]


def name_results(
    builder: GraphBuilder, results: Sequence[ir.Value], older: Sequence[ir.Value], kind: str, names: Sequence[str]
) -> list[ir.Value]:
    """Gives a layer's results their names in the source, and the node that makes the first the layer's."""
    named: list[ir.Value] = []
    for result, name in zip(results, names, strict=True):
        if result.shape is not None and any(isinstance(size, int) and size <= 0 for size in shape_of(result)):
            raise InvalidNode(f"Its output would be {format_shape(shape_of(result))}.", "Give a larger input size.")
        refuse_vast("Its output", shape_of(result) if result.shape is not None else ())
        if result.producer() is None or result in older or result in named:
            result = builder.op("Identity", result)
        named.append(builder.rename(result, name, "" if named else builder.scope))
        if node := result.producer():
            node.metadata_props[LAYER_TYPE_KEY] = kind
        set_origin(result, Origin(name))
    return named


def refuse_vast(subject: str, shape: Sequence[Dimension]) -> None:
    """Converters make constants to suit their inputs, so a mistyped size would take all the memory."""
    if math.prod(size for size in shape if isinstance(size, int)) > LARGEST_TENSOR:
        raise InvalidNode(
            f"{subject} would be {format_shape(tuple(shape))}, which is over {LARGEST_TENSOR:,} numbers.",
            "Check the sizes in the file, or give a smaller input size.",
        )


def read_description(path: Path) -> str:
    if path.stat().st_size > LARGEST_DESCRIPTION:
        raise StudioError(
            f"{path.name} is over {LARGEST_DESCRIPTION >> 20} MB, too large to be the description of a network.",
            "Check that it is the right file.",
        )
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise StudioError(f"{path.name} is not UTF-8 text.", "If it opens in a text editor, save it there as UTF-8.")
    return text
