"""Graphs to lay out."""

import onnx_ir as ir
from hypothesis import strategies as st
from onnx.helper import make_node

from tests.core.model.odd_models import model_of, tensor, weight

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
