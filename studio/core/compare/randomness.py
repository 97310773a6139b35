"""Models that draw random numbers. Both sides draw the same ones only while their tensors have the same sizes."""

import onnx_ir as ir

from studio.core.model import all_nodes, copy_model
from studio.core.runtime import Engine, OnnxEngine
from studio.core.runtime.ort.layers import OnnxModelEngine

_NEXT_TO_NONE = 1e-9  # a deviation must be positive


def _noise_nodes(model: ir.Model) -> list[ir.Node]:
    return [node for node in all_nodes(model) if node.op_type.startswith("RandomNormal")]


def adds_noise(engine: Engine) -> bool:
    return isinstance(engine, OnnxModelEngine) and bool(_noise_nodes(engine.model))


def without_noise(engine: Engine) -> Engine:
    """A new engine, in which every draw from a normal distribution is its mean."""
    assert isinstance(engine, OnnxModelEngine)
    model = copy_model(engine.model)
    for node in _noise_nodes(model):
        node.attributes["scale"] = ir.AttrFloat32("scale", _NEXT_TO_NONE)
    quiet = engine.sibling(model, engine.title) or OnnxEngine(model, engine.title)
    quiet.take_traits(engine.traits())
    return quiet
