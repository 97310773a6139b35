"""A network as its files describe it, from which ONNX can be built at any input size."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path

import onnx_ir as ir

from studio.core.compare import Layer, Origin, set_origin
from studio.core.formats.layered.weights import NamedWeight
from studio.core.jobs import StudioError
from studio.core.model.builder import DoesNotFit, GraphBuilder, shape_of
from studio.core.model.specs import format_shape

Shape = tuple[int | str, ...]

LARGEST_DESCRIPTION = 64 << 20
_DAMAGED = (ValueError, TypeError, IndexError, KeyError, ArithmeticError)


class Blueprint(ABC):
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
        except DoesNotFit as error:
            advice = error.advice or "Check the size of the model's input, and the layer's settings."
            raise DoesNotFit(f"{where} {error.message}", advice) from error
        except _DAMAGED as error:
            raise DoesNotFit(
                f"{where} Its settings do not suit its inputs.", "Check that layer in the file.", repr(error)
            ) from error


def name_results(
    builder: GraphBuilder, results: Sequence[ir.Value], older: Sequence[ir.Value], layer: str, names: Sequence[str]
) -> list[ir.Value]:
    """Gives a layer's results their names in the source, and the node that makes the first the layer's."""
    named: list[ir.Value] = []
    for result, name in zip(results, names, strict=True):
        if result.shape is not None and any(isinstance(size, int) and size <= 0 for size in shape_of(result)):
            raise DoesNotFit(f"Its output would be {format_shape(shape_of(result))}.", "Give a larger input size.")
        if result.producer() is None or result in older or result in named:
            result = builder.op("Identity", result)
        named.append(builder.rename(result, name, "" if named else layer))
        set_origin(result, Origin(name))
    return named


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
