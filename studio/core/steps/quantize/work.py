"""How much work each node of a model is, at the sizes of a real input."""

import math
from dataclasses import dataclass

import onnx_ir as ir

from studio.core.model import copy_model, real_inputs
from studio.core.model.analysis.macs import count_macs, has_macs
from studio.core.model.formatting import declared_type
from studio.core.passes.matching import static_shape
from studio.core.passes.rewriter import rewriting
from studio.core.runtime import Arrays
from studio.core.steps.quantize.layers import layer_of

_MACS_PER_ELEMENT = 16  # that fit in the time of reading or writing one


@dataclass(frozen=True)
class Work:
    macs: int
    elements: int  # of its input and its result

    @property
    def cost(self) -> float:
        return self.macs + _MACS_PER_ELEMENT * self.elements


def measure_work(model: ir.Model, feeds: Arrays) -> dict[str, Work]:
    """For each node that multiplies, by its output's name. Where a size is unknown, its weights count once."""
    model = copy_model(model)
    for value in real_inputs(model):
        value.shape = ir.Shape(feeds[value.name or ""].shape)
    found = {}
    with rewriting(model) as rewriter:
        rewriter.infer_all()
        for node in filter(has_macs, ir.traversal.RecursiveGraphIterator(model.graph)):
            layer, result = layer_of(node), next(value for value in node.outputs if value.name)
            macs = count_macs(node, declared_type) or (layer.weight_count if layer else 0)
            elements = sum(math.prod(static_shape(value) or (0,)) for value in (node.inputs[0], result))
            found[result.name or ""] = Work(macs, elements)
    return found
