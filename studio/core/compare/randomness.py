"""Models that draw random numbers. Both sides draw the same ones only while their tensors have the same sizes."""

import onnx_ir as ir

from studio.core.model import all_nodes, copy_model
from studio.core.runtime import Engine
from studio.core.runtime.ort.engine import engine_beside
from studio.core.runtime.ort.layers import OnnxModelEngine

# In deviations from the mean. The mean itself would hide every fault in what scales or reads the noise.
FIXED_DRAWS = (1, -1)
_NEXT_TO_NONE = 1e-9  # a deviation must be positive


def _noise_nodes(model: ir.Model) -> list[ir.Node]:
    return [node for node in all_nodes(model) if node.op_type.startswith("RandomNormal")]


def adds_noise(engine: Engine) -> bool:
    return isinstance(engine, OnnxModelEngine) and bool(_noise_nodes(engine.model))


def with_fixed_draws(engine: Engine, deviations: float) -> Engine:
    """A new engine, in which every draw from a normal distribution is so many of its own deviations from its mean."""
    assert isinstance(engine, OnnxModelEngine)
    model = copy_model(engine.model)
    for node in _noise_nodes(model):
        draw = node.attributes.get_float("mean", 0.0) + deviations * node.attributes.get_float("scale", 1.0)
        node.attributes["mean"] = ir.AttrFloat32("mean", draw)
        node.attributes["scale"] = ir.AttrFloat32("scale", _NEXT_TO_NONE)
    fixed = engine_beside(engine, model)
    fixed.take_traits(engine.traits())
    return fixed
