"""Makes a model's random operators deterministic, so that their noise is not measured as quantization error."""

import numpy as np
import onnx_ir as ir

from studio.core.passes.matching import attribute, first_input
from studio.core.passes.rewriter import Match, Rewriter, rewriting, rule

_PERIOD = 65521  # a prime, so that the table never repeats in step with a tensor's rows
_RANDOM_OPS = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")


def freeze_random_ops(model: ir.Model) -> None:
    if any(node.op_type in _RANDOM_OPS for node in ir.traversal.RecursiveGraphIterator(model.graph)):
        with rewriting(model) as rewriter:
            rewriter.run([_replace_with_table], once=True)


@rule(*_RANDOM_OPS)
def _replace_with_table(node: ir.Node, rewriter: Rewriter) -> Match | None:
    def build() -> ir.Value:
        rng = rewriter.memory.setdefault("rng", np.random.default_rng(0))
        if "Normal" in node.op_type:
            table = rng.normal(attribute(node, "mean", 0.0), attribute(node, "scale", 1.0), _PERIOD)
        else:
            table = rng.uniform(attribute(node, "low", 0.0), attribute(node, "high", 1.0), _PERIOD)
        shape = rewriter.op("Shape", first_input(node)) if node.inputs else rewriter.constant(attribute(node, "shape"))
        indices = rewriter.op("Range", 0, rewriter.op("ReduceProd", shape, keepdims=0), 1)
        drawn = rewriter.op("Gather", rewriter.weight(table, node.outputs[0]), rewriter.op("Mod", indices, _PERIOD))
        return rewriter.op("Reshape", drawn, shape)

    return Match([node], build)
