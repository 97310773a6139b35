"""A small network of the usual layers, the faults that conversions make in it, and comparing two models."""

import numpy as np
import onnx_ir as ir

from studio.core.compare import CompareSettings, Sides, compare_sides
from studio.core.data import SampleOptions
from studio.core.runtime import Engine, OnnxEngine
from studio.core.runtime.ort.local_engine import LocalEngine
from tests.support import parse_model, random_array

_NETWORK = """net (float[1,3,20,20] x) => (float[1,10] logits) {
    [conv1] c1 = Conv<pads=[1,1,1,1]>(x, w1, b1)
    [relu1] r1 = Relu(c1)
    [pool1] p1 = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(r1)
    [conv2] c2 = Conv<pads=[0,0,1,1], strides=[2,2]>(p1, w2)
    [norm2] n2 = BatchNormalization<epsilon=0.00001>(c2, gamma, beta, mean, variance)
    [relu2] r2 = Relu(n2)
    [conv3] c3 = Conv<pads=[1,1,1,1]>(r2, w3)
    [sum] s = Add(c3, r2)
    [pool2] p2 = GlobalAveragePool(s)
    [flatten] flat = Flatten(p2)
    [dense] logits = Gemm<transB=1>(flat, w4)
}"""
WEIGHTS = {
    "w1": random_array(8, 3, 3, 3) * 0.3,
    "b1": random_array(8),
    "w2": random_array(16, 8, 3, 3) * 0.1,
    "gamma": 1 + random_array(16) * 0.1,
    "beta": random_array(16, seed=1),
    "mean": random_array(16, seed=2),
    "variance": 0.05 + np.abs(random_array(16, seed=3)),
    "w3": random_array(16, 16, 3, 3) * 0.1,
    "w4": random_array(10, 16) * 0.3,
}


def network(old="", new="", **weights):
    """With `old` in its text replaced by `new`, and with other `weights`."""
    assert old in _NETWORK
    return parse_model(_NETWORK.replace(old, new, 1), **(WEIGHTS | weights))


# The model, the tensor to blame, and words of the reason.
FAULTS = {
    "weight": (lambda: network(w3=WEIGHTS["w3"] * np.float32(1.01)), "c3", "its weights differ"),
    "bias": (lambda: network(b1=WEIGHTS["b1"] + np.float32(0.01)), "c1", "its biases differ"),
    "pad": (lambda: network("pads=[0,0,1,1]", "pads=[1,1,0,0]"), "c2", "pads is 0, 0, 1, 1 in A and 1, 1, 0, 0 in B"),
    "epsilon": (lambda: network("0.00001", "0.001"), "n2", "epsilon is 1e-05 in A and 0.001 in B"),
    "channel order": (lambda: network(w1=WEIGHTS["w1"][:, ::-1].copy()), "c1", "BGR against RGB"),
    "pool rounding": (lambda: network("ceil_mode=1", "ceil_mode=0"), "p1", "ceil_mode is 1 in A and 0 in B"),
    "operator": (lambda: network("Relu(n2)", "Elu(n2)"), "r2", "it is Relu in A and Elu in B"),
}


def anonymous(model):
    """With no node names, and other names for every inner tensor."""
    for index, node in enumerate(model.graph):
        node.name = ""
        for value in node.outputs:
            if not value.is_graph_output():
                value.name = f"t{index}_{value.index()}"
    return model


def compared(a, b, effect=None, every_layer=True, samples=None, **settings):
    def opener(side, title):
        return (lambda: OnnxEngine(side, title)) if isinstance(side, ir.Model) else side

    sides = Sides(opener(a, "a.onnx"), opener(b, "b.onnx"), effect, samples or SampleOptions())
    return compare_sides(sides, CompareSettings(every_layer, **settings))


def checked(a, b, effect="preserves", **settings):
    """As a job checks its result."""
    return compared(a, b, effect, every_layer=False, **settings)


class Foreign(OnnxEngine):
    """Tells no more of its layers than a source framework does, and runs in a worker of its own."""

    def layers(self):
        return [type(layer)(layer.name, layer.operator, layer.inputs, layer.node) for layer in super().layers()]


def foreign(model):
    return lambda: Foreign(model, "source")


class Opaque(Engine):
    """A framework that shows no graph. It runs in this process."""

    def __init__(self, model):
        self._inner = LocalEngine(model, "source")
        super().__init__("source", self._inner.inputs, self._inner.outputs)

    def run(self, feeds):
        return self._inner.run(feeds)
