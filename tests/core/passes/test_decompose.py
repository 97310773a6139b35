"""Each lowered operator gives what ONNX Runtime gives for the original."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from studio.core.model import copy_model
from studio.core.passes.decompose import RULES, decompose, inline_functions
from tests.support import infer_shapes, parse_model, random_array, run_onnx


def lowered(model):
    model = copy_model(model)
    while True:
        infer_shapes(model)
        changed, reasons = decompose(model)
        if not changed:
            return model, reasons


def assert_lowers(model, feeds, tolerance=2e-5, truth=None):
    result, reasons = lowered(model)
    assert not reasons
    assert {node.op_type for node in result.graph if any(rule.accepts(node) for rule in RULES)} <= {
        "ReduceMax",
        "ReduceMin",
    }
    expected, got = truth or run_onnx(model, feeds), run_onnx(result, feeds)
    assert list(got) == list(expected)
    for name, wanted in expected.items():
        assert (got[name].shape, got[name].dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(got[name].astype("f8"), wanted, atol=tolerance)


def one_node(op_type, feeds, inputs, outputs, domain="", **attributes):
    """`inputs` are names of feeds, constant arrays, or None."""
    names = [x if isinstance(x, str) else "" if x is None else f"c{at}" for at, x in enumerate(inputs)]
    constants = [
        onnx.numpy_helper.from_array(np.asarray(x), f"c{at}") for at, x in enumerate(inputs) if f"c{at}" in names
    ]
    kind = onnx.helper.np_dtype_to_tensor_dtype
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(op_type, names, outputs, domain=domain, **attributes)],
        "g",
        [onnx.helper.make_tensor_value_info(name, kind(x.dtype), x.shape) for name, x in feeds.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs if name],
        constants,
    )
    opsets = [onnx.helper.make_opsetid("", 17), onnx.helper.make_opsetid("com.microsoft", 1)]
    return ir.serde.deserialize_model(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=9))


@settings(max_examples=30)
@given(st.data())
def test_recurrent_layers(data):
    op_type = data.draw(st.sampled_from(["LSTM", "GRU", "RNN"]))
    direction = data.draw(st.sampled_from(["forward", "reverse", "bidirectional"]))
    steps, batch, size = (data.draw(st.integers(1, 4)) for _ in range(3))
    sides, width = 1 + (direction == "bidirectional"), size * {"LSTM": 4, "GRU": 3, "RNN": 1}[op_type]

    def maybe(value):
        return value if data.draw(st.booleans()) else None

    feeds = {"x": random_array(steps, batch, 3), "lengths": np.arange(batch, dtype="i4") % steps + 1}
    inputs = ["x", random_array(sides, width, 3), random_array(sides, width, size, seed=1)]
    inputs += [maybe(random_array(sides, 2 * width)), maybe("lengths"), maybe(random_array(sides, batch, size))]
    attributes = {}
    if op_type == "LSTM":
        inputs += [maybe(random_array(sides, batch, size, seed=2)), maybe(random_array(sides, 3 * size))]
        attributes = {"input_forget": maybe(1), "activations": maybe(["HardSigmoid", "Tanh", "Softsign"] * sides)}
        if attributes["activations"]:
            attributes |= {"activation_alpha": [0.3] * sides, "activation_beta": [0.4] * sides}
    if op_type == "GRU":
        attributes = {"linear_before_reset": maybe(1)}
    outputs = [maybe("y") or "", "h", *["c"] * (op_type == "LSTM")]
    model = one_node(op_type, feeds, inputs, outputs, direction=direction, hidden_size=size, **attributes)
    assert_lowers(model, feeds)


def test_batch_first_lstm():
    from onnx.reference import ReferenceEvaluator  # ONNX Runtime has no such layout

    feeds = {"x": random_array(2, 5, 3)}
    weights = [random_array(1, 16, 3), random_array(1, 16, 4)]
    model = one_node("LSTM", feeds, ["x", *weights], ["y", "h"], hidden_size=4, layout=1)
    truth = ReferenceEvaluator(ir.serde.serialize_model(model)).run(None, feeds)
    assert_lowers(model, feeds, truth=dict(zip("yh", truth, strict=True)))


def bytes_of(*shape, dtype="u1"):
    return np.random.default_rng(shape).integers(0, 255, shape).astype(dtype)


X, Y = (np.float32(0.02), np.uint8(120)), (np.float32(0.05), np.uint8(110))
PER_CHANNEL = (np.float32([0.002, 0.001, 0.003, 0.002]), np.zeros(4, "i1"))
BIAS = np.int32([900, -4000, 0, 77])
PICTURE, ROWS = {"x": bytes_of(1, 3, 6, 6)}, {"x": bytes_of(2, 5)}


@pytest.mark.parametrize(
    ("op_type", "feeds", "inputs", "attributes"),
    [
        (
            "QLinearConv",
            PICTURE,
            ["x", *X, bytes_of(4, 3, 3, 3, dtype="i1"), *PER_CHANNEL, *Y, BIAS],
            {"pads": [1] * 4},
        ),
        ("QLinearMatMul", ROWS, ["x", *X, bytes_of(5, 4, dtype="i1"), *PER_CHANNEL, *Y], {}),
        ("ConvInteger", PICTURE, ["x", bytes_of(4, 3, 3, 3), X[1], Y[1]], {"strides": [2, 2]}),
        ("MatMulInteger", ROWS, ["x", bytes_of(5, 4), X[1], bytes_of(4)], {}),
        # Seven-bit weights, since ONNX Runtime's kernel saturates on x86 processors without VNNI.
        (
            "QGemm",
            ROWS,
            ["x", *X, bytes_of(4, 5, dtype="i1") // 2, *PER_CHANNEL, BIAS, *Y],
            {"transB": 1, "alpha": 2.0},
        ),
        ("QLinearAdd", ROWS, ["x", *X, bytes_of(5), *Y, *Y], {}),
        ("QLinearMul", ROWS, ["x", *X, bytes_of(5), *X, *Y], {}),
        ("QLinearConcat", ROWS, [*Y, "x", *X, "x", *Y], {"axis": 1}),
        ("QLinearWhere", ROWS, [bytes_of(2, 5) > 100, "x", *X, "x", *Y, *Y], {}),
        ("QLinearSigmoid", ROWS, ["x", *X, np.float32(1 / 256), np.uint8(0)], {}),
        ("QLinearLeakyRelu", ROWS, ["x", *X, *Y], {"alpha": 0.2}),
        ("QLinearSoftmax", ROWS, ["x", *X, np.float32(1 / 256), np.uint8(0)], {"opset": 13, "axis": 0}),
        ("QLinearSoftmax", PICTURE, ["x", *Y, np.float32(1 / 256), np.uint8(0)], {"opset": 11, "axis": 2}),
        ("QLinearAveragePool", PICTURE, ["x", *X, *X], {"kernel_shape": [2, 2]}),
        ("QLinearGlobalAveragePool", PICTURE, ["x", *X, *X], {"channels_last": 1}),
    ],
)
def test_integer_operators(op_type, feeds, inputs, attributes):
    domain = "" if onnx.defs.has(op_type) else "com.microsoft"
    model = one_node(op_type, feeds, inputs, ["y"], domain=domain, **attributes)
    assert_lowers(model, feeds, tolerance=0 if op_type.endswith("Integer") else 1)


@pytest.mark.parametrize(("spread", "middle"), [(3, 0), (1, 9), (1, -9), (0, 0)])
def test_dynamic_quantization(spread, middle):
    feeds = {"x": (np.random.default_rng(0).standard_normal((7, 33)) * spread + middle).astype("f4")}
    assert_lowers(one_node("DynamicQuantizeLinear", feeds, ["x"], ["y", "scale", "zero"]), feeds, tolerance=0)


@pytest.mark.parametrize("weight_zero", [None, np.uint8(128), bytes_of(4)])
def test_a_computed_zero_point_leaves_the_product_in_integers(weight_zero):
    feeds = {"x": bytes_of(2, 3, 50), "zero": np.array(77, "u1")}
    model = one_node("MatMulInteger", feeds, ["x", bytes_of(50, 4), "zero", weight_zero], ["y"])
    assert_lowers(model, feeds, tolerance=0)
    readers = [node for node in lowered(model)[0].graph if node.op_type == "DequantizeLinear"]
    assert not any(value and value.name == "zero" for node in readers for value in node.inputs)


@pytest.mark.parametrize(
    ("op_type", "shape", "more", "attributes"),
    [
        ("STFT", (2, 40, 1), [np.int64(4), np.hanning(16).astype("f4")], {}),
        ("STFT", (1, 30, 1), [np.int64(7), None, np.int64(10)], {"onesided": 0}),
        ("DFT", (2, 6, 5, 2), [], {"axis": 1, "inverse": 1}),
        ("DFT", (2, 6, 1), [np.int64(8)], {"onesided": 1}),
        ("DFT", (2, 6, 2), [np.int64(4)], {}),
        ("LpNormalization", (3, 4), [], {"axis": 0}),
        ("LpNormalization", (3, 4), [], {"p": 1}),
        ("ReverseSequence", (4, 3, 2), [np.int64([4, 1, 3])], {}),
        ("ReverseSequence", (3, 4), [np.int64([4, 1, 3])], {"time_axis": 1, "batch_axis": 0}),
    ],
)
def test_signal_operators(op_type, shape, more, attributes):
    feeds = {"x": random_array(*shape)}
    assert_lowers(one_node(op_type, feeds, ["x", *more], ["y"], **attributes), feeds, tolerance=1e-4)


COUNTED_LOOP = """g (float[2,3] x) => (float[2,3] y, float[N,2,3] all) {
    count, y, all = Loop(, yes, zero, x) <body = turn (int64 i, bool go, int64 n, float[2,3] state)
        => (bool again, int64 next, float[2,3] new, float[2,3] seen) <float half = {0.5}, int64 one = {1}> {
        next = Add(n, one)  again = Less(next, %s)
        scaled = Mul(state, half)  new = Add(scaled, x)  seen = Tanh(new)
    }> }"""


def test_loop_with_a_counter():
    model = parse_model(COUNTED_LOOP % "four", yes=True, zero=0, four=4)
    assert_lowers(model, {"x": random_array(2, 3)})


def test_loop_that_the_input_ends_says_so():
    text = (COUNTED_LOOP % "limit").replace("(float[2,3] x)", "(float[2,3] x, int64 limit)")
    model, feeds = parse_model(text, yes=True, zero=0), {"x": random_array(2, 3), "limit": np.array(3)}
    result, reasons = lowered(model)
    assert list(reasons.values()) == ["its number of turns depends on the input"]
    np.testing.assert_array_equal(run_onnx(result, feeds)["all"], run_onnx(model, feeds)["all"])


def test_scan_backwards_with_a_branch_inside():
    model = parse_model(
        """g (float[3] start, float[3,4] x) => (float[3] last, float[3,4] y) {
        last, y = Scan(start, x) <num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
            scan_output_axes=[1], body = turn (float[3] state, float[3] item) => (float[3] new, float[3] seen) {
            top = ReduceMax<keepdims=0>(item)  high = Greater(top, limit)
            new = If(high) <then_branch = a () => (float[3] sum) { sum = Add(state, item) },
                            else_branch = b () => (float[3] less) { less = Sub(state, item) }>
            seen = Identity(new)
        }> }""",
        limit=np.float32(0.7),
    )
    assert_lowers(model, {"start": random_array(3), "x": random_array(3, 4)})


def test_operators_that_onnx_defines_by_others():
    model, feeds = parse_model("g (float[5] x) => (float[5] y) { y = Celu<alpha=2.0>(x) }"), {"x": random_array(5)}
    spelled = inline_functions(model, ["Celu", "Conv"])
    assert "Celu" not in [node.op_type for node in spelled.graph]
    np.testing.assert_allclose(run_onnx(spelled, feeds)["y"], run_onnx(model, feeds)["y"], atol=1e-6)
