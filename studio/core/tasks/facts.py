"""What tasks are recognised from: a model's inputs and outputs, the operators that end it, and its metadata."""

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import onnx_ir as ir

from studio.core.data import ImageInput, Preprocessing, class_names_of, find_image_input, preprocessing_of
from studio.core.model import TensorSpec, copy_model, real_inputs
from studio.core.model.shapes.tracker import ShapeTracker
from studio.core.runtime import Engine
from studio.core.runtime.ort.layers import OnnxModelEngine

# These change how values are laid out or stored, and not what they mean.
TRANSPARENT = {
    *("Identity", "Dropout", "Cast", "QuantizeLinear", "DequantizeLinear"),
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"),
}
WEIGHTED = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul", "QLinearConv", "QLinearMatMul", "QGemm"})
_MAX_HEAD_NODES = 2000
_MAX_LITERAL_LENGTH = 4 << 20
_USUAL_SIZE = (640, 640)
_MAX_PROBED_NODES = 5000  # so that opening a model stays quick


@dataclass(frozen=True)
class Output:
    name: str
    shape: tuple[int | None, ...]  # None for a dynamic dimension; empty if even the rank is unknown
    dtype: str = "float32"
    value: ir.Value | None = None  # None where there is no graph, as for a built library

    @classmethod
    def of(cls, spec: TensorSpec, value: ir.Value | None = None) -> Self:
        shape = tuple(size if isinstance(size, int) and size >= 0 else None for size in spec.shape or ())
        return cls(spec.name, shape, spec.dtype, value)

    @property
    def is_real(self) -> bool:
        """Whether it holds real numbers, as floats or quantized."""
        return "float" in self.dtype or self.dtype in ("int8", "uint8", "int16", "uint16")

    @cached_property
    def last_node(self) -> ir.Node | None:
        """The node that computes it, looking through reshapes, casts and quantization."""
        return computing_node(self.value)

    @property
    def last_operator(self) -> str:
        return self.last_node.op_type if self.last_node else ""

    @cached_property
    def head_nodes(self) -> list[ir.Node]:
        """The nodes from this output back to the last layers with weights, those included; first inputs first."""
        nodes: dict[ir.Node, None] = {}
        waiting = [self.last_node]
        while waiting and len(nodes) < _MAX_HEAD_NODES:
            if (node := waiting.pop()) and node not in nodes and node.op_type != "Shape":
                nodes[node] = None
                waiting += [] if is_last_layer(node) else map(computing_node, node.inputs[::-1])
        return list(nodes)

    @cached_property
    def head_operators(self) -> frozenset[str]:
        return frozenset(node.op_type for node in self.head_nodes if node.op_type != "Constant")


def is_last_layer(node: ir.Node) -> bool:
    """Whether it has learnt weights. One that reads a Softmax takes the mean of a distribution, as in YOLOv8's DFL."""
    before = computing_node(node.inputs[0]) if node.op_type in WEIGHTED and node.inputs else None
    return node.op_type in WEIGHTED and not (before and before.op_type.endswith("Softmax"))


def computing_node(value: ir.Value | None) -> ir.Node | None:
    node = value.producer() if value else None
    while node and node.op_type in TRANSPARENT and node.inputs and node.inputs[0]:
        node = node.inputs[0].producer()
    return node


@dataclass(frozen=True)
class ModelFacts:
    """Gathering them reads no weights and runs nothing, so a model's task never depends on a sample."""

    inputs: Sequence[TensorSpec]
    outputs: Sequence[Output]
    preprocessing: Preprocessing | None = None
    class_names: Sequence[str] = ()
    metadata: Mapping[str, str] = field(default_factory=dict)
    model: ir.Model | None = None
    probed_size: tuple[int, int] | None = None  # the height and width of the input that the outputs' shapes are for

    @classmethod
    def of(cls, model: ir.Model) -> Self:
        """Where the declared shapes of an image model's outputs leave sizes open, they are worked out."""
        facts = cls._declared(model)
        is_open = any(not output.shape or None in output.shape[1:] for output in facts.outputs)
        return facts._probed(model) if is_open and facts.image and len(model.graph) <= _MAX_PROBED_NODES else facts

    @classmethod
    def _declared(cls, model: ir.Model) -> Self:
        return cls(
            [TensorSpec.of(value) for value in real_inputs(model)],
            [Output.of(TensorSpec.of(value), value) for value in model.graph.outputs],
            preprocessing_of(model),
            class_names_of(model) or _exported_class_names(model.metadata_props),
            model.metadata_props,
            model,
        )

    @classmethod
    def of_engine(cls, engine: Engine, outputs: Sequence[Output], image_size: tuple[int, int] | None) -> Self:
        """The facts of one run, whose `outputs` have concrete shapes, with the graph's if the engine has one."""
        known = cls._declared(engine.model) if isinstance(engine, OnnxModelEngine) else cls(engine.inputs, [])
        values = {output.name: output.value for output in known.outputs}
        return replace(
            known,
            outputs=[replace(output, value=values.get(output.name)) for output in outputs],
            preprocessing=engine.preprocessing,
            class_names=engine.class_names or known.class_names,
            probed_size=image_size,
        )

    def _probed(self, model: ir.Model) -> Self:
        """With the outputs' shapes inferred for one image of the size that the model records, or of a usual one."""
        assert self.image
        size = self.image_size or (self.preprocessing and self.preprocessing.size) or self._exported_size()
        copy, outputs = at_image_size(model, self.image, size), []
        for declared, value in zip(self.outputs, copy.graph.outputs, strict=True):
            inferred = Output.of(TensorSpec.of(value)).shape
            if len(inferred) == len(declared.shape):
                inferred = tuple(old or new for old, new in zip(declared.shape, inferred, strict=True))
            outputs.append(replace(declared, shape=inferred or declared.shape))
        return replace(self, outputs=outputs, probed_size=None if self.image_size else size)

    def _exported_size(self) -> tuple[int, int]:
        match self.literal("imgsz"):
            case [int(height), int(width)] if 0 < min(height, width) <= max(height, width) <= 8192:
                return height, width
        return _USUAL_SIZE

    @cached_property
    def image(self) -> ImageInput | None:
        return find_image_input(self.inputs, self.preprocessing)

    @property
    def image_size(self) -> tuple[int, int] | None:
        """The input's height and width, if they are known."""
        _, height, width = self.image.fixed_sizes if self.image else (None, None, None)
        return (height, width) if height and width else self.probed_size

    @property
    def takes_tokens(self) -> bool:
        return any(spec.dtype in ("int32", "int64") and len(spec.shape or ()) == 2 for spec in self.inputs)

    def candidates(self, name: str | None) -> Sequence[Output]:
        """The output called `name`, or all outputs if there is none of that name."""
        return [output for output in self.outputs if output.name == name] or self.outputs

    def literal(self, key: str) -> Any:
        """A metadata entry that is a Python literal, as Ultralytics' are. None if it is missing or not one."""
        return parse_literal(self.metadata.get(key, ""))


def set_image_size(model: ir.Model, image: ImageInput, size: tuple[int, int]) -> None:
    """Declare the sizes that the image input leaves open: a batch of one, and that height and width."""
    batch, height, width = image.fixed_sizes
    sides = [height or size[0], width or size[1]]
    shape = [image.channels, *sides] if image.layout == "NCHW" else [*sides, image.channels]
    value = next(value for value in model.graph.inputs if value.name == image.spec.name)
    value.shape = ir.Shape([batch or 1, *shape] if image.batched else shape)


def at_image_size(model: ir.Model, image: ImageInput, size: tuple[int, int]) -> ir.Model:
    """A copy with the image's open sizes set, and the shape of every tensor inferred."""
    copy = copy_model(model)
    set_image_size(copy, image, size)
    tracker = ShapeTracker(copy)
    for node in copy.graph:
        tracker.infer(node)
    return copy


def parse_literal(text: str) -> Any:
    try:
        return ast.literal_eval(text) if 0 < len(text) <= _MAX_LITERAL_LENGTH else None
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None


def _exported_class_names(metadata: Mapping[str, str]) -> list[str]:
    names = parse_literal(metadata.get("names", ""))
    if isinstance(names, dict):
        numbered = {int(key): name for key, name in names.items() if re.fullmatch(r"[0-9]{1,9}", str(key))}
        names = [numbered.get(number) for number in range(len(names))]
    return [str(name) for name in names] if isinstance(names, list) and None not in names else []
