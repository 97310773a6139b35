"""Graphs to lay out."""

import numpy as np
import onnx_ir as ir
from hypothesis import strategies as st
from onnx.helper import make_node
from onnx.numpy_helper import from_array

from tests.core.model.odd_models import model_of, tensor, weight
from tests.support import parse_model

OPERATORS = ("Conv", "Add", "Concat", "Split", "Reshape", "BatchNormalization", "Relu")
SCOPES = ("", "", "/a", "/a/x", "/a/y", "/b", "/b/x/deep", "/c.1", "/c.2")


@st.composite
def tangled_models(draw, valid=True):
    """Any wiring, with scopes scattered over it. If not `valid`, nodes also read later and missing values."""
    count = draw(st.integers(1, 40))
    results = [[f"t{n}_{k}" for k in range(draw(st.sampled_from((1, 1, 1, 3))))] for n in range(count)]
    known, nodes, scope = ["x", "mask", "w"], [], ""
    for number, outputs in enumerate(results):
        choices = known if valid else [*known, "ghost", *(name for later in results for name in later)]
        inputs = draw(st.lists(st.sampled_from(choices[-3:]) | st.sampled_from(choices), max_size=4))
        scope = draw(st.sampled_from((scope, scope, *SCOPES)) | st.just(scope))
        nodes.append(
            make_node(draw(st.sampled_from(OPERATORS)), inputs, outputs, f"{scope}/n{number}" if scope else "")
        )
        known += outputs
    outputs = draw(st.lists(st.sampled_from(known), min_size=1, max_size=3, unique=True))
    return ir.serde.deserialize_model(model_of(nodes, ["x", "mask"], outputs, [weight("w")]))


@st.composite
def quantized_models(draw):
    """A tangled model with pairs, lone halves, equalizers and integer weights on its inputs, and perhaps unsorted."""
    proto = ir.serde.serialize_model(draw(st.booleans().flatmap(tangled_models)))
    nodes, made = [], {}

    def add(op_type, *inputs, **attributes):
        key = (op_type, *inputs)
        if key not in made or draw(st.booleans()):  # an earlier node is often shared
            made[key] = f"q{len(nodes)}"
            nodes.append(make_node(op_type, inputs, [made[key]], **attributes))
            if op_type == "Mul" and "s" not in inputs:
                nodes[-1].metadata_props.add(key="model_studio.equalizes", value="")
        return made[key]

    steps = {
        "Q": lambda x: add("QuantizeLinear", x, "s", "z"),
        "D": lambda x: add("DequantizeLinear", x, "s"),
        "E": lambda x: add("Mul", "w", x),
        "I": lambda _: "integers",
        "C": lambda x: add("Mul", add("Cast", x, to=1), "s"),
    }

    def quantized(name):
        for step in draw(st.sampled_from(("", "QD", "QD", "QDQD", "EQDE", "Q", "D", "ID", "IC", "IDQD"))):
            name = steps[step](name)
        return name

    for node in proto.graph.node:
        node.input[:] = [quantized(name) for name in node.input]
        nodes.append(node)
    outputs = list(dict.fromkeys(quantized(output.name) for output in proto.graph.output))
    constants = {"s": np.float32(0.5), "z": np.int8(0), "integers": np.ones((1, 4), "i1")}
    weights = [weight("w"), *(from_array(np.asarray(array), name) for name, array in constants.items())]
    nodes = nodes[:: draw(st.sampled_from((1, 1, -1)))]
    return ir.serde.deserialize_model(model_of(nodes, ["x", "mask"], outputs, weights))


def quantized_fork():
    """y = -q(relu(x)) + 3 * q(relu(x)), where q rounds to halves for each reader, and 3 is stored as an integer."""
    return parse_model(
        """g (float[4] x) => (float[4] y) {
            [relu] a = Relu(x)
            [quantize] q = QuantizeLinear(a, s, z)
            [to_neg] a1 = DequantizeLinear(q, s, z)
            [to_mul] a2 = DequantizeLinear(q, s, z)
            [neg] b = Neg(a1)
            [weight] w = DequantizeLinear(stored, ws)
            [mul] c = Mul(w, a2)
            [add] y = Add(b, c) }""",
        s=np.float32(0.5),
        z=np.uint8(10),
        stored=np.full(4, 12, "i1"),
        ws=np.float32(0.25),
    )


def transformer(layers, named=True):
    """Blocks of 14 nodes, with two skip edges each and one mask that feeds them all."""
    nodes, scope = [], ""

    def add(op_type, *inputs, part=""):
        name = f"{scope}{part}/{op_type}_{len(nodes)}" if named else ""
        nodes.append(make_node(op_type, inputs, [f"t{len(nodes)}"], name))
        return nodes[-1].output[0]

    x = "x"
    for layer in range(layers):
        scope = f"/encoder/layer.{layer}"
        query, key, value = (add("MatMul", x, "w", part="/attention") for _ in range(3))
        scores = add("MatMul", query, add("Transpose", key, part="/attention"), part="/attention")
        shares = add("Softmax", add("Add", scores, "mask", part="/attention"), part="/attention")
        x = add("Add", x, add("MatMul", shares, value, part="/attention"))
        hidden = add("Erf", add("MatMul", add("Tanh", x, part="/mlp"), "w", part="/mlp"), part="/mlp")
        x = add("Add", x, add("MatMul", hidden, "w", part="/mlp"))
    square = [tensor(name, (4, 4)) for name in ("x", "mask", x)]
    return ir.serde.deserialize_model(model_of(nodes, square[:2], square[2:], [weight("w", (4, 4))]))


def with_skips(count, source_of):
    """A chain in which node n also reads node `source_of(n)`."""
    nodes = [make_node("Add", [f"t{n - 1}", f"t{source_of(n)}"], [f"t{n}"]) for n in range(1, count + 1)]
    return ir.serde.deserialize_model(model_of(nodes, ["t0"], [f"t{count}"]))
