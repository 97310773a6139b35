import numpy as np
import pytest

from studio.core.jobs import StudioError
from studio.core.model import open_model
from studio.core.steps.optimize import FlattenAttention, Simplify
from tests.core.steps.optimize.checks import rewritten, with_output
from tests.support import infer_shapes, random_array, small_cnn

KEYS = {
    "one transpose": "kt = Transpose<perm=[0,2,3,1]>(kr)",
    "through three dimensions": "k4 = Transpose<perm=[0,2,1,3]>(kr) k3 = Reshape(k4, stacked) "
    "k5 = Transpose<perm=[0,2,1]>(k3) kt = Reshape(k5, unstacked)",
}
FEEDS = {"x": random_array(2, 6, 8), "mask": np.float32([[0] * 6, [0] * 4 + [-1e4] * 2]).reshape(2, 1, 1, 6)}
EAGER = "s = MatMul(qt, kt) d = Div(s, two) m = Add(d, mask) p = Softmax<axis=-1>(m) c = MatMul(p, vt)"


def encoder(attention=f"{KEYS['one transpose']} {EAGER}", sizes="B,S", opset=17):
    projections = " ".join(f"{n}m = MatMul(x, {n}w) {n}a = Add({n}m, bias) {n}r = Reshape({n}a, heads)" for n in "qkv")
    body = f"""{projections} qt = Transpose<perm=[0,2,1,3]>(qr) vt = Transpose<perm=[0,2,1,3]>(vr) {attention}
        ct = Transpose<perm=[0,2,1,3]>(c) cr = Reshape(ct, merged) o = MatMul(cr, qw) r = Add(o, x)
        y = LayerNormalization(r, bias, bias)"""
    shapes = {"heads": [0, 0, 2, 4], "merged": [0, 0, 8], "stacked": [4, 6, 4], "unstacked": [2, 2, 4, 6]}
    weights = {f"{name}w": random_array(8, 8, seed=seed) for seed, name in enumerate("qkv")}
    batch, length = sizes.split(",")
    inputs = f"float[{sizes},8] x, float[{batch},1,{length if opset > 22 else 1},{length}] mask"
    return with_output(inputs, body, opset, bias=random_array(8), two=np.float32(2), **weights, **shapes)


def assert_flat(model, rows, layers=1):
    infer_shapes(model)
    products = [node for node in model.graph if node.op_type in ("MatMul", "Gemm")]
    assert sum(node.outputs[0].shape[:-1] == (rows,) for node in products) >= 4 * layers
    assert sum(node.attributes.get_ints("perm") == (0, 1, 3, 2) for node in model.graph) == layers
    for node in model.graph:
        if node.op_type == "Softmax":
            add = node.inputs[0].producer()
            batch, _, length, _ = node.inputs[0].shape
            assert add.inputs[1].shape == [batch, 1, length, length]
            assert add.inputs[0].producer().op_type != "Div"


@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
def test_each_spelling_of_the_key(key):
    assert_flat(rewritten(FlattenAttention(), encoder(f"{key} {EAGER}", "2,6"), FEEDS), 12)


def test_the_fused_operator():
    model = encoder("kt = Transpose<perm=[0,2,1,3]>(kr) c = Attention(qt, kt, vt, mask)", "2,6", 23)
    assert_flat(rewritten(FlattenAttention(), model, {**FEEDS, "mask": FEEDS["mask"].repeat(6, 2)}), 12)


def test_the_fused_operator_with_sizes_that_are_computed():
    text = "s = Shape(qr)  whole = Abs(s)  kn = Reshape(kr, whole)  kt = Transpose<perm=[0,2,1,3]>(kn)"
    model = encoder(f"{text}  c = Attention(qt, kt, vt, mask)", opset=23)
    assert_flat(
        rewritten(FlattenAttention(batch=2, length=6), model, {**FEEDS, "mask": FEEDS["mask"].repeat(6, 2)}), 12
    )


def test_open_sizes_are_asked_for():
    with pytest.raises(StudioError, match="leaves its length open"):
        FlattenAttention(batch=2).apply(encoder())
    assert_flat(rewritten(FlattenAttention(batch=2, length=6), encoder(), FEEDS), 12)


@pytest.mark.parametrize("asked", [{"batch": 3}, {"length": 7}])
def test_a_size_that_the_model_has_fixed_otherwise_is_refused(asked):
    with pytest.raises(StudioError, match=r"is fixed, and is not [37]"):
        FlattenAttention(**asked).apply(encoder(sizes="2,6"))


def test_no_match_is_said():
    with pytest.raises(StudioError, match="No attention layer"):
        FlattenAttention().apply(small_cnn())


@pytest.mark.parametrize("simplified", [False, True])
@pytest.mark.parametrize("name", ["classifier_opset17", "dynamo_opset20", "qa_opset11", "sdpa_opset17"])
def test_real_exports(corpus, name, simplified):
    model = open_model(corpus / "attention" / f"bert_{name}.onnx")
    if simplified:
        Simplify().apply(model)
    ids = np.random.default_rng(0).integers(3, 90, (2, 12))
    feeds = {"input_ids": ids, "attention_mask": np.array([[1] * 12, [1] * 7 + [0] * 5])}
    assert len(FlattenAttention().matches(model)) == 2
    assert_flat(rewritten(FlattenAttention(), model, feeds), 24, layers=2)
