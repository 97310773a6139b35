import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from studio.core.model import open_model
from studio.core.steps.optimize import FoldBatchNorm, Simplify
from tests.core.steps.optimize.checks import operators, rewritten, with_output
from tests.support import random_array, stored_reference

NORM = {"g": random_array(4), "b": random_array(4, seed=1), "m": random_array(4, seed=2), "v": np.abs(random_array(4))}
WEIGHTS = {
    **NORM,
    **{name: np.array(value, "i8") for name, value in {"i0": 0, "l0": [0], "l1": [1], "l2": [2], "l3": [3], "l4": [4],
       "l6": [6], "rest": [-1], "pads": [0, 0, 1, 2, 0, 0, 1, 0], "flat": [-1, 36], "big": [500, 500]}.items()},
    "zero": np.float32(0), "one": np.float32(1), "yes": np.array(True), "w": random_array(4, 4, 3, 3),
    "half": random_array(4, 2, 3, 3), "dense": random_array(144, 4), "channels": random_array(4, 1, 1),
    "square": random_array(6, 6), "row": random_array(6),
}  # fmt: skip

CASES = {
    "no-ops": ("a = Identity(x) d = Dropout(a) c = Cast<to=1>(d) e = Add(zero, c) f = Mul(e, one) y = Relu(f)", "Relu"),
    "an output keeps its name": ("a = Relu(x) y = Identity(a)", "Relu"),
    "an input cannot be the output": ("y = Identity(x)", "Identity"),
    "dead nodes": ("a = Conv(x, w) d = Relu(a) y = Neg(x)", "Neg"),
    "constants": ("a = Neg(channels) c = Exp(a) y = Mul(x, c)", "Mul"),
    "no bloat": ("a = Expand(one, big) c = ReduceMax<keepdims=0>(x) y = Add(a, c)", "Expand ReduceMax Add"),
    "batch stays open": (
        "s = Shape(x) n = Gather(s, i0) u = Unsqueeze(n, l0) t = Concat<axis=0>(u, rest) y = Reshape(x, t)", "Reshape"),
    "duplicates": ("a = Tanh(x) c = Tanh(x) y = Add(a, c)", "Tanh Add"),
    "different attributes": ("a = Elu<alpha=1.0>(x) c = Elu<alpha=2.0>(x) y = Add(a, c)", "Elu Elu Add"),
    "transposes": ("a = Transpose<perm=[0,2,3,1]>(x) c = Transpose<perm=[0,1,3,2]>(a) y = Relu(c)", "Transpose Relu"),
    "transposes around arithmetic": (
        "a = Transpose<perm=[0,2,3,1]>(x) c = Mul(a, g) d = Relu(c) y = Transpose<perm=[0,3,1,2]>(d)", "Mul Relu"),
    "exact casts": ("a = Cast<to=11>(x) c = Cast<to=1>(a) y = Relu(c)", "Relu"),
    "rounding casts": ("a = Cast<to=6>(x) y = Cast<to=1>(a)", "Cast Cast"),
    "reshapes": ("a = Flatten(x) c = Unsqueeze(a, l1) y = Reshape(c, flat)", "Reshape"),
    "slices": ("a = Slice(x, l1, l6, l2) c = Slice(a, l1, l3, l2) y = Slice(c, l0, l2, l3)", "Slice"),
    "concats": ("n = Neg(x) a = Concat<axis=1>(x, n) y = Concat<axis=-3>(a, x)", "Neg Concat"),
    "rejoined slices": ("a = Slice(x, l0, l1, l1) c = Slice(x, l1, l4, l1) d = Concat<axis=1>(a, c) y = Neg(d)", "Neg"),
    "pad": ("a = Pad(x, pads) y = Conv<pads=[1,0,0,1]>(a, w)", "Conv"),
    "pad with ones": ("a = Pad(x, pads, one) y = Conv(a, w)", "Pad Conv"),
    "scale and bias": ("a = Conv(x, w) c = Mul(a, channels) y = Add(channels, c)", "Conv"),
    "gemm": ("a = Flatten(x) c = MatMul(a, dense) y = Add(c, g)", "Flatten Gemm"),
    "known branch": (
        "y = If(yes) <then_branch = t () => (float[N,4,6,6] r) { r = Relu(x) }, "
        "else_branch = e () => (float[N,4,6,6] r) { r = Neg(x) }>", "Relu"),
}  # fmt: skip


def model_of(body, batch="N"):
    return with_output(f"float[{batch},4,6,6] x", body, **WEIGHTS)


@pytest.mark.parametrize(("body", "left"), CASES.values(), ids=CASES)
def test_simplify(body, left):
    assert operators(rewritten(Simplify(), model_of(body))) == left.split()


def test_parts_are_chosen_one_by_one():
    model = model_of("a = Identity(x) c = Tanh(a) d = Tanh(a) y = Add(c, d)")
    assert operators(rewritten(Simplify(parts=["no-ops"]), model)) == ["Tanh", "Tanh", "Add"]
    assert operators(rewritten(Simplify(parts=["duplicates"]), model)) == ["Identity", "Tanh", "Add"]


def test_shapes_left_over_from_another_batch_are_not_believed():
    model = model_of("a = Relu(x) s = Shape(a) y = ConstantOfShape(s)")
    model.graph[0].outputs[0].shape = type(model.graph.inputs[0].shape)([1, 4, 6, 6])
    assert "ConstantOfShape" in operators(rewritten(Simplify(), model))


def test_a_run_of_dense_layers_on_rows_becomes_gemms():
    layers = " ".join(f"m{n} = MatMul(r{n}, square) a{n} = Add(m{n}, row) r{n + 1} = Tanh(a{n})" for n in range(3))
    result = rewritten(Simplify(), model_of(f"r0 = Neg(x) {layers} y = Neg(r3)", batch=2))
    assert operators(result) == ["Reshape", "Neg", *["Gemm", "Tanh"] * 3, "Neg", "Reshape"]


def test_counting_matches_changes_nothing():
    model = model_of("a = Identity(x) y = Relu(a)")
    assert Simplify().matches(model) == [["a"]]
    assert operators(model) == ["Identity", "Relu"]


@pytest.mark.parametrize(
    ("before", "left"),
    [
        ("a = Conv(x, w, b)", "Conv"),
        ("a = Conv<group=2>(x, half)", "Conv"),
        ("a = ConvTranspose<group=2>(x, half, b)", "ConvTranspose"),
        ("f = Flatten(x) a = Gemm<alpha=2.0, beta=0.5>(f, dense, b)", "Flatten Gemm"),
        ("f = Flatten(x) a = MatMul(f, dense)", "Flatten Gemm"),
        ("a = Relu(x)", "Relu Mul Add"),
        ("f = Conv<pads=[1,1,1,1]>(x, w) a = Conv(f, w)", "Conv Conv"),  # the weights are shared
    ],
)
def test_fold_batch_norm(before, left):
    model = model_of(f"{before} y = BatchNormalization<epsilon=0.3>(a, g, b, m, v)")
    assert operators(rewritten(FoldBatchNorm(), model)) == left.split()


def test_a_convolution_that_others_read_is_not_changed():
    model = model_of("a = Conv(x, w) c = BatchNormalization(a, g, b, m, v) y = Add(a, c)")
    assert operators(rewritten(FoldBatchNorm(), model)) == ["Conv", "Mul", "Add", "Add"]


SAME_SHAPE = [
    "{y} = Identity({x})", "{y} = Relu({x})", "{y} = Add({x}, {z})", "{y} = Mul({x}, channels)", "{y} = Add({x}, zero)",
    "{y} = Transpose<perm=[0,1,3,2]>({x})", "{y} = Conv<pads=[1,1,1,1]>({x}, w)", "{y} = Sub({x}, row)",
    "{y} = BatchNormalization({x}, g, b, m, v)", "{y}s = Shape({z}) {y}f = Flatten({x}) {y} = Reshape({y}f, {y}s)",
    "{y}c = Concat<axis=1>({x}, {z}) {y} = Slice({y}c, l2, l6, l1)", "{y}m = MatMul({x}, square) {y} = Add({y}m, row)",
]  # fmt: skip


@given(st.data(), st.sampled_from(["N", 2]))
def test_any_graph_keeps_its_results_and_does_not_grow(data, batch):
    names, lines = ["x"], []
    for number in range(data.draw(st.integers(1, 9))):
        x, z = data.draw(st.sampled_from(names[-2:])), data.draw(st.sampled_from(names))
        lines.append(data.draw(st.sampled_from(SAME_SHAPE)).format(x=x, z=z, y=f"t{number}"))
        names.append(f"t{number}")
    model = model_of(f"{' '.join(lines)} y = Identity({names[-1]})", batch)
    assert len(operators(rewritten(Simplify(), model))) <= len(operators(model))


@pytest.mark.parametrize("name", ["mnist_cntk", "qlstm_scan", "silero_vad_if", "ultraface_rfb320", "yunet_dynamic"])
def test_public_models(corpus, name):
    model = open_model(next((corpus / "onnx" / name).glob("*.onnx")))
    result = rewritten(Simplify(), model, stored_reference(corpus / "onnx" / name)[0])
    assert len(operators(result)) < len(operators(model))
