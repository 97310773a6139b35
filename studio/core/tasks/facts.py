"""What tasks are recognised from: a model's inputs and outputs, the operators that end it, and its metadata."""

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import onnx_ir as ir

from studio.core.data import ImageInput, Preprocessing, class_names_of, find_image_input, preprocessing_of
from studio.core.model import TensorSpec, real_inputs
from studio.core.runtime import Engine
from studio.core.runtime.ort.layers import OnnxModelEngine

# These change how values are laid out or stored, and not what they mean.
_TRANSPARENT = {
    *("Identity", "Dropout", "Cast", "QuantizeLinear", "DequantizeLinear"),
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"),
}
WEIGHTED = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul", "QLinearConv", "QLinearMatMul", "QGemm"})
_MAX_HEAD_NODES = 2000
_MAX_LITERAL_LENGTH = 4 << 20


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
    def head_operators(self) -> frozenset[str]:
        """The operators between the last layers with weights and this output, those layers included."""
        nodes = [self.last_node] if self.last_node else []
        seen = set(nodes)
        for node in nodes:
            if node.op_type not in WEIGHTED and len(nodes) < _MAX_HEAD_NODES:
                before = [found for found in dict.fromkeys(map(computing_node, node.inputs)) if found]
                nodes += [found for found in before if found not in seen and found.op_type != "Shape"]
                seen.update(before)
        return frozenset(node.op_type for node in nodes)


def computing_node(value: ir.Value | None) -> ir.Node | None:
    node = value.producer() if value else None
    while node and node.op_type in _TRANSPARENT and node.inputs and node.inputs[0]:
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
        known = cls.of(engine.model) if isinstance(engine, OnnxModelEngine) else cls(engine.inputs, [])
        values = {output.name: output.value for output in known.outputs}
        return replace(
            known,
            outputs=[replace(output, value=values.get(output.name)) for output in outputs],
            preprocessing=engine.preprocessing,
            class_names=engine.class_names or known.class_names,
            probed_size=image_size,
        )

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
        return _literal(self.metadata.get(key, ""))


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text) if 0 < len(text) <= _MAX_LITERAL_LENGTH else None
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None


def _exported_class_names(metadata: Mapping[str, str]) -> list[str]:
    names = _literal(metadata.get("names", ""))
    if isinstance(names, dict):
        numbered = {int(key): name for key, name in names.items() if re.fullmatch(r"[0-9]{1,9}", str(key))}
        names = [numbered.get(number) for number in range(len(names))]
    return [str(name) for name in names] if isinstance(names, list) and None not in names else []
