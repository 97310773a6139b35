"""Has a model draw the same random numbers on every run, so that two versions of it can be told apart."""

import numpy as np
import onnx_ir as ir

from studio.core.passes.matching import attribute, first_input
from studio.core.passes.rewriter import Match, Rewriter, rewriting, rule

_PERIOD = 65521  # a prime fits no row
_DRAWS = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")


def hold_noise_still(model: ir.Model) -> None:
    if any(node.op_type in _DRAWS for node in ir.traversal.RecursiveGraphIterator(model.graph)):
        with rewriting(model) as editor:
            editor.run([_from_table], once=True)


@rule(*_DRAWS)
def _from_table(node: ir.Node, editor: Rewriter) -> Match | None:
    def build() -> ir.Value:
        numbers = editor.memory.setdefault("numbers", np.random.default_rng(0))
        if "Normal" in node.op_type:
            table = numbers.normal(attribute(node, "mean", 0.0), attribute(node, "scale", 1.0), _PERIOD)
        else:
            table = numbers.uniform(attribute(node, "low", 0.0), attribute(node, "high", 1.0), _PERIOD)
        shape = editor.op("Shape", first_input(node)) if node.inputs else editor.constant(attribute(node, "shape"))
        places = editor.op("Range", 0, editor.op("ReduceProd", shape, keepdims=0), 1)
        drawn = editor.op("Gather", editor.weight(table, node.outputs[0]), editor.op("Mod", places, _PERIOD))
        return editor.op("Reshape", drawn, shape)

    return Match([node], build)
