"""A model as Athos takes it: TensorFlow operators of fixed shapes, with their channels last."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from studio.core.data import Preprocessing
from studio.core.passes.padding import same_pads

Shape = tuple[int, ...]


@dataclass(eq=False)
class Node:
    name: str
    op: str
    inputs: tuple["Node", ...] = field(repr=False)
    shape: Shape
    settings: dict[str, Any] = field(default_factory=dict)
    value: np.ndarray | None = field(default=None, repr=False)  # of a weight or a constant
    dtype: str = "float32"
    layer: str = ""  # the model's layer that it is part of

    @property
    def array(self) -> np.ndarray:
        if self.value is None:  # as in a damaged file
            raise ValueError(f"{self.name} has no values")
        return self.value

    @property
    def label(self) -> str:
        return self.layer or self.name


@dataclass(frozen=True)
class Port:
    """One of the model's own tensors, and the node that holds it."""

    name: str
    node: Node
    axes: Shape  # transposing the node's tensor by these gives the model's layout
    shape: Shape
    dtype: str = "float32"

    def to_model_layout(self, held: np.ndarray) -> np.ndarray:
        return held.transpose(self.axes).reshape(self.shape)

    def to_node_layout(self, array: np.ndarray) -> np.ndarray:
        return array.reshape([self.node.shape[axis] for axis in self.axes]).transpose(np.argsort(self.axes))


@dataclass(frozen=True)
class Program:
    nodes: list[Node]  # in the order of the file, which is the order of computing and of reading
    inputs: list[Port]
    outputs: list[Port]
    layers: list[Port]
    preprocessing: Preprocessing | None = None
    records: dict[str, str] = field(default_factory=dict)  # the model's task, class names and the like

    @property
    def weights(self) -> list[Node]:
        return [node for node in self.nodes if node.op == "VariableV2"]

    @property
    def work(self) -> int:
        """About what one simulated run costs, in multiply-adds; a pass over a tensor costs about 100 a value."""
        products = [node for node in self.nodes if node.op in ("Conv2D", "Conv3D", "MatMul")]
        multiplied = sum(math.prod(node.shape) * math.prod(node.inputs[1].shape[:-1]) for node in products)
        return multiplied + sum(100 * math.prod(node.shape) + 300_000 for node in self.nodes)


def same_padding(sizes: Shape, kernel: Shape, strides: Shape) -> list[tuple[int, int]]:
    return [same_pads(*axis) for axis in zip(sizes, kernel, strides, strict=True)]
