"""Float graphs in LiteRT, beside ONNX Runtime."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from studio.core.backends.unsupported import UnsupportedModel
from studio.core.jobs import StudioError
from studio.core.model import TensorSpec, real_inputs
from tests.core.backends.tflite.litert import assert_as_onnx_runtime, write
from tests.support import parse_model, random_array

WEIGHTS = {
    "w": random_array(6, 4, 3, 3), "w1": random_array(6, 4, 3), "w3": random_array(6, 4, 2, 2, 2), "b": random_array(6),
    "grouped": random_array(6, 2, 3, 3), "depthwise": random_array(8, 1, 3, 3), "up": random_array(4, 3, 4, 4),
    "flat": random_array(5, 4 * 6 * 8), "m": random_array(4, 7), "g": random_array(4), "slope": random_array(4, 1, 1),
    "lw": random_array(2, 12, 4), "lr": random_array(2, 12, 3), "lb": random_array(2, 24),
    "gw": random_array(1, 9, 4), "gr": random_array(1, 9, 3), "gb": random_array(1, 18),
    "twice": np.array([1, 1, 2, 2], "f4"), "odd": np.array([1, 1, 1.5, 0.7], "f4"), "half": np.float32(0.5),
}  # fmt: skip
MAP, OPEN_MAP, TOKENS = "float[N,4,6,8] x", "float[N,4,H,W] x", "float[N,T,4] x"
ON_MAPS = [
    "y = Conv<pads=[1,1,1,1]>(x, w, b)",
    "y = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w)",
    "y = Conv<pads=[2,0,1,2], dilations=[2,1], group=2>(x, grouped, b)",
    'y = Conv<auto_pad="SAME_LOWER", strides=[2,2], group=4>(x, depthwise)',
    "y = ConvTranspose<strides=[2,2], pads=[1,1,1,1]>(x, up)",
    "y = ConvTranspose<strides=[3,2], pads=[0,2,0,1], output_padding=[2,0], group=2, dilations=[1,2]>(x, up, b)",
    "y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)",
    "y = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(x)",
    "y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)",
    "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(x)",
    "y = LRN<size=3>(x)",
    'y = DepthToSpace<blocksize=2, mode="CRD">(x)',
    "y = SpaceToDepth<blocksize=2>(x)",
]
AFTER_A_POOL = [
    'y = Resize<mode="linear">(p, , twice)',
    'y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(p, , twice)',
    'y = Resize<mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor">(p, , twice)',
    'y = Resize<mode="nearest">(p, , odd)',
    'y = Resize<mode="cubic">(p, , odd)',
    "f = Flatten(p)  y = Gemm<transB=1>(f, flat)",
    "t = Transpose<perm=[0,2,3,1]>(p)  d = MatMul(t, m)  y = Transpose<perm=[0,3,1,2]>(d)",
    "y = InstanceNormalization(p, g, g)",
    "y = PRelu(p, slope)",
    "y = Softmax<axis=1>(p)",
    "y = ArgMax<axis=1, keepdims=0>(p)",
    "y = ReduceMean<axes=[2,3], keepdims=0>(p)",
    "a, c = Split<axis=1>(p)  y = Concat<axis=1>(c, a)",
    'k = Constant<value_ints=[0,0,1,2,0,0,2,1]>()  y = Pad<mode="reflect">(p, k)',
    'k = Constant<value_ints=[0,0,2,2,0,0,-1,1]>()  y = Pad<mode="edge">(p, k)',
    "a = HardSigmoid(p)  c = Erf(p)  d = Softplus(c)  e = Selu(d)  f = Atan(e)  y = Mul(a, f)",
    "k = Constant<value_ints=[2,1,1,2]>()  y = Tile(p, k)",
    "i = Constant<value_ints=[-1,0]>()  y = Gather<axis=1>(p, i)",
]
ON_TOKENS = [
    "y = LayerNormalization(x, g, g)",
    "t = Transpose<perm=[0,2,1]>(x)  s = MatMul(x, t)  a = Softmax(s)  y = MatMul(a, x)",
    "t = Transpose<perm=[0,2,1]>(x)  y = Conv<pads=[1,1], strides=[2]>(t, w1, b)",
    "t = Transpose<perm=[0,2,1]>(x)  s = MatMul(x, t)  y = Trilu<upper=0>(s)",
    "k = Constant<value_ints=[2]>()  v, i = TopK<axis=1>(x, k)  e = GatherElements<axis=1>(x, i)  y = Add(e, v)",
    "s = Shape(x)  o = ConstantOfShape(s)  a = Constant<value_int=1>()  c = CumSum(x, a)  y = Sub(o, c)",
    "c = Greater(x, half)  n = Neg(x)  y = Where(c, x, n)",
    "c = Greater(x, half)  y = NonZero(c)",
    't = Transpose<perm=[1,0,2]>(x)  y = LSTM<hidden_size=3, direction="bidirectional">(t, lw, lr, lb)',
    "t = Transpose<perm=[1,0,2]>(x)  a, y = GRU<hidden_size=3, linear_before_reset=1>(t, gw, gr, gb)",
    """s = ReduceSum<keepdims=0>(x)  c = Greater(s, half)
       y = If(c) <then_branch = a () => (r) {r = Relu(x)}, else_branch = e () => (n) {n = Neg(x)}>""",
    """s = Shape<start=1, end=2>(x)  n = Squeeze(s)
       z, y = Loop(n, , half) <body = turn (int64 i, bool on, float v) => (bool go, float u, float row) {
           go = Identity(on)  u = Add(v, v)  row = Mul(u, half)}>""",
]


def model_of(inputs, body):
    return parse_model(f"g ({inputs}) => (y) {{ {body} }}", **{k: v for k, v in WEIGHTS.items() if k in body})


def two_sizes(model):
    def feeds(sizes):
        specs = map(TensorSpec.of, real_inputs(model))
        return {spec.name: random_array(*(sizes.get(size, size) for size in spec.shape)) for spec in specs}

    return feeds({"N": 1, "T": 5, "H": 6, "W": 8}), feeds({"N": 3, "T": 4, "H": 9, "W": 11})


def check(tmp_path, inputs, body):
    model = model_of(inputs, body)
    return assert_as_onnx_runtime(model, tmp_path / "m.tflite", *two_sizes(model))


@pytest.mark.parametrize("body", ON_MAPS)
def test_a_layer_of_a_convolutional_network_needs_no_transpose(tmp_path, body):
    assert "TRANSPOSE" not in check(tmp_path, MAP, body)


@pytest.mark.parametrize("body", AFTER_A_POOL)
def test_what_follows_such_a_layer_keeps_the_channels_last(tmp_path, body):
    assert "TRANSPOSE" not in check(tmp_path, MAP, f"p = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)  {body}")


@pytest.mark.parametrize("body", [*ON_MAPS[:3], *ON_MAPS[4:7], f"p = Conv(x, w)  {AFTER_A_POOL[0]}"])
def test_height_and_width_may_be_open(tmp_path, body):
    check(tmp_path, OPEN_MAP, body)


@pytest.mark.parametrize("body", ON_TOKENS)
def test_a_sequence_may_have_any_length(tmp_path, body):
    check(tmp_path, TOKENS, body)


@pytest.mark.parametrize("body", ON_TOKENS[8:10])
def test_a_short_recurrent_layer_is_unrolled_with_its_batch_open(tmp_path, body):
    assert "WHILE" not in check(tmp_path, "float[N,3,4] x", body)


def test_three_dimensions(tmp_path):
    check(tmp_path, "float[N,4,3,4,5] x", "y = Conv<pads=[1,0,0,1,1,0]>(x, w3, b)")


def test_nms_selects_the_same_boxes(tmp_path):
    model = parse_model(
        """g (float[1,30,4] boxes, float[1,2,30] scores) => (y) {
            y = NonMaxSuppression<center_point_box=1>(boxes, scores, most, iou, least)}""",
        most=[5], iou=np.float32([0.3]), least=np.float32([0.1]),
    )  # fmt: skip
    assert_as_onnx_runtime(
        model, tmp_path / "m.tflite", {"boxes": abs(random_array(1, 30, 4)), "scores": random_array(1, 2, 30)}
    )


def test_plain_bytes_are_not_taken_for_quantized_ones(tmp_path):
    model = parse_model(
        """g (float[2,3] x) => (y) {
            a = QuantizeLinear(x, fine, zero)  b = QuantizeLinear(x, coarse, zero)
            c = Concat<axis=0>(a, b)  y = Pad(c, pads)}""",
        fine=np.float32(0.02), coarse=np.float32(0.1), zero=np.uint8(100), pads=[1, 0, 0, 0],
    )  # fmt: skip
    assert_as_onnx_runtime(model, tmp_path / "m.tflite", {"x": random_array(2, 3)})


@st.composite
def rearrangements(draw):
    """A pool, so that the channels are last, and then nodes that move, join and split axes."""
    shape, lines = [2, 4, 6, 3], ["v0 = MaxPool<kernel_shape=[1,2], pads=[0,0,0,1]>(x)"]
    for number in range(draw(st.integers(1, 5))):
        old, new, axis = f"v{number}", f"v{number + 1}", draw(st.integers(0, len(shape) - 1))
        kind = draw(st.sampled_from(["Transpose", "join", "split", "Softmax", "Add", "ReduceMax"]))
        if kind == "Transpose":
            perm = draw(st.permutations(range(len(shape))))
            shape, line = [shape[at] for at in perm], f"Transpose<perm={perm}>({old})"
        elif kind == "Add":
            lines.append(f"m{number} = ReduceMean<axes=[0], keepdims=0>({old})")
            line = f"Add({old}, m{number})"
        elif kind in ("Softmax", "ReduceMax"):
            line = f"Softmax<axis={axis}>({old})" if kind == "Softmax" else f"ReduceMax<axes=[{axis}]>({old})"
            shape[axis] = shape[axis] if kind == "Softmax" else 1
        else:
            factor = draw(st.sampled_from([each for each in (1, 2, 3) if shape[axis] % each == 0]))
            if kind == "split" and len(shape) < 5:
                shape[axis : axis + 1] = [factor, shape[axis] // factor]
            else:
                shape[axis : axis + 2] = [math.prod(shape[axis : axis + 2])]
            lines.append(f"s{number} = Constant<value_ints={shape}>()")
            line = f"Reshape({old}, s{number})"
        lines.append(f"{new} = {line}")
    return "  ".join([*lines, f"y = Neg({new})"])


@settings(max_examples=80)
@given(rearrangements())
def test_any_rearrangement_keeps_every_element_in_its_place(tmp_path_factory, body):
    model = parse_model(f"g (float[2,4,6,3] x) => (y) {{ {body} }}")
    assert_as_onnx_runtime(model, tmp_path_factory.getbasetemp() / "moved.tflite", {"x": random_array(2, 4, 6, 3)})


def test_everything_that_cannot_be_written_is_listed_at_once(tmp_path):
    body = "[first] a = Hardmax(x)  r = Relu(a)  [second] y = MaxPool<kernel_shape=[2,2], dilations=[2,2]>(r)"
    with pytest.raises(UnsupportedModel, match="pools have no dilation") as refusal:
        write(model_of(MAP, body), tmp_path / "m.tflite")
    assert [(node.node, node.output) for node in refusal.value.nodes] == [("first", "a"), ("second", "y")]


@pytest.mark.parametrize(
    "body",
    [
        "y = Attention<is_causal=1>(x, x, x, seen)",
        "bias = Where(seen, zero, hidden)  t = Transpose<perm=[0,1,3,2]>(x)  s = MatMul(x, t)  m = Add(s, bias) "
        "p = Softmax(m)  is_nan = IsNaN(p)  safe = Where(is_nan, zero, p)  y = MatMul(safe, x)",
    ],
)
def test_a_query_that_sees_no_key_gives_zeros(tmp_path, body):
    weights = {"zero": np.float32(0), "hidden": np.float32(-np.inf)}
    model = parse_model(f"g (float[1,2,2,8] x, bool[2,2] seen) => (float[1,2,2,8] y) {{ {body} }}", opset=24, **weights)
    feeds = {"x": random_array(1, 2, 2, 8), "seen": np.array([[True, False], [False, False]])}
    assert_as_onnx_runtime(model, tmp_path / "m.tflite", feeds)


def test_a_rotary_embedding_of_the_whole_head(tmp_path):
    weights = {"cos": np.cos(angles := random_array(1, 3, 4)), "sin": np.sin(angles)}
    model = parse_model("g (float[1,2,3,8] x) => (y) { y = RotaryEmbedding(x, cos, sin) }", opset=23, **weights)
    assert_as_onnx_runtime(model, tmp_path / "m.tflite", {"x": random_array(1, 2, 3, 8)})


def test_a_product_over_nothing_is_refused(tmp_path):
    model = parse_model("g (float[2,0] x) => (y) { y = Gemm(x, w, b) }", w=random_array(0, 3), b=random_array(3))
    with pytest.raises(UnsupportedModel, match="its input is empty"):
        write(model, tmp_path / "m.tflite")


def test_the_batch_axis_of_the_first_scan_is_never_dropped(tmp_path):
    body = "y = Scan<num_scan_inputs=1, body=b (float[2] s, float[2] e) => (float[2] t) { t = Add(s, e) }>(, start, x)"
    model = parse_model(f"g (float[1,2] start, float[1,3,2] x) => (float[1,2] y) {{ {body} }}", opset=8)
    with pytest.raises(StudioError, match="Scan has a batch axis"):
        write(model, tmp_path / "m.tflite")
