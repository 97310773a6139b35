import itertools

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from studio.core import QuantizeOptions, quantize
from studio.core.jobs import StudioError
from studio.core.model import all_nodes, save_model
from studio.core.runtime import OnnxEngine
from studio.core.steps.optimize.simplify import Simplify
from studio.core.steps.quantize import Quantize
from studio.core.steps.quantize.observer import Observer
from studio.core.steps.quantize.ranges import Histogram, RangeRequest
from tests.core.steps.quantize.models import SHAPE, UNSEEN, error_of, quantized, types_fed_to
from tests.support import parse_model, random_array, run_onnx, sample_folder, small_cnn


def two_convolutions(first, second, opset=17, **attributes):
    return parse_model(
        f"""g (float[1,3,16,16] x) => (float[1,8,16,16] y) {{
            [first] a = Conv(x, w1, b1)
            [second] b = Conv<group={attributes.get("group", 1)}>(a, w2, b2)
            [third] y = Conv(b, w3)
        }}""",
        opset,
        w1=first,
        b1=np.zeros(8, "f4"),
        w2=second,
        b2=random_array(8),
        w3=random_array(8, 8, 1, 1),
    )


@pytest.mark.parametrize(
    ("kind", "activations", "limit"),
    [
        ("8bit", {ir.DataType.UINT8}, 0.03),
        ("16bit", {ir.DataType.UINT16}, 0.01),
        ("auto", {ir.DataType.UINT8}, 0.03),
        ("weights", set(), 0.02),
    ],
)
def test_each_kind_is_valid_qdq_that_the_runtime_loads(kind, activations, limit, samples, tmp_path):
    result, _ = quantized(small_cnn(), quant_bit=kind, samples=None if kind == "weights" else samples)
    onnx.checker.check_model(save_model(result, tmp_path / "q.onnx")[0], full_check=True)
    assert types_fed_to(result, "QuantizeLinear", 2) == activations
    weights = {value.dtype for value in result.graph.initializers.values() if len(value.shape) > 1}
    assert weights & {ir.DataType.INT8, ir.DataType.UINT8}
    assert 0 < error_of(small_cnn(), result) < limit


def test_weights_get_a_scale_for_each_channel_and_an_old_opset_is_raised():
    model = two_convolutions(random_array(8, 3, 1, 1), random_array(8, 8, 1, 1), opset=11)
    result, _ = quantized(model, quant_bit="weights", runtime="library")
    assert result.opset_imports[""] == 13
    expected = np.abs(random_array(8, 3, 1, 1)).max((1, 2, 3)) / 127
    assert result.graph.initializers["w1_scale"].const_value.numpy() == pytest.approx(expected)


def test_a_depthwise_channel_of_nearly_zero_weights_keeps_its_bias(samples):
    depthwise = random_array(8, 1, 1, 1)
    depthwise[3], depthwise[5] = 1e-12, 0
    model = two_convolutions(random_array(8, 3, 1, 1), depthwise, group=8)
    assert error_of(model, quantized(model, quant_bit="8bit", samples=samples)[0]) < 0.05


def test_a_residual_beside_a_dense_layer_stays_exact(samples):
    text = "g (float[1,3,16,16] x) => (float[1,3,16,16] y) { h = MatMul(x, w)  y = Add(h, x) }"
    model = parse_model(text, w=random_array(16, 16) * np.float32(1e-4))
    assert error_of(model, quantized(model, quant_bit="8bit", samples=samples)[0]) < 1e-4


def tied_embedding():
    return parse_model(
        "g (int64[1,N] ids) => (float[1,N,2048] y) { e = Gather(table, ids)  t = Transpose(table)  y = MatMul(e, t) }",
        table=random_array(2048, 32),
    )


def test_a_table_that_the_last_layer_shares_leaves_no_float_copy():
    model = tied_embedding()
    result, _ = quantized(model, quant_bit="weights")
    assert sum(value.const_value.nbytes for value in result.graph.initializers.values()) < 0.55 * 2048 * 32 * 4
    assert error_of(model, result, {"ids": np.arange(9)[None]}) < 0.02


@pytest.mark.parametrize("place", ["model", "elsewhere"])
def test_sentences_are_samples_with_the_tokenizer_beside_the_model_or_named(tmp_path, place):
    for folder in ("model", "elsewhere", "data"):
        (tmp_path / folder).mkdir()
    (vocabulary := tmp_path / place / "vocab.txt").write_text("[UNK]\n[CLS]\n[SEP]\ncat\n")
    (lines := tmp_path / "data" / "lines.txt").write_text("cat\na cat\n")
    source = save_model(tied_embedding(), tmp_path / "model" / "m.onnx")
    tokenizer = None if place == "model" else vocabulary
    result = quantize(QuantizeOptions(source=source, quant_bit="8bit", samples=lines, tokenizer=tokenizer))
    assert result.verdict.kind == "close" and result.comparison.sample_count == 2


@pytest.mark.parametrize("runtime", ["onnxruntime", "library"])
@pytest.mark.parametrize(("operator", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
def test_recurrent_weights_are_quantized(operator, gates, runtime, tmp_path):
    model = parse_model(
        f"""g (float[5,1,64] x) => (float[2,1,48] y) {{
            "", y = {operator}<hidden_size=48, direction="bidirectional">(x, w, r) }}""",
        w=random_array(2, gates * 48, 64) / 8,
        r=random_array(2, gates * 48, 48) / 8,
    )
    result, change = quantized(model, quant_bit="weights", runtime=runtime)
    sizes = [save_model(each, tmp_path / "m.onnx")[0].stat().st_size for each in (model, result)]
    assert change.weight_share == 1 and change.work_share == 0 and sizes[1] < 0.3 * sizes[0]
    assert 0 < error_of(model, result, {"x": random_array(5, 1, 64)}) < 0.03


def test_weights_that_layers_share_are_stored_once(samples):
    steps = " ".join(f"m{at} = MatMul(t{at}, w)  t{at + 1} = Tanh(m{at})" for at in range(6)).replace("(t0,", "(x,")
    model = parse_model(f"g (float[1,3,16,16] x) => (t6) {{ {steps} }}", w=random_array(16, 16) / 4)
    result = quantized(model, quant_bit="8bit", samples=samples)[0]
    assert [value.shape for value in result.graph.initializers.values() if len(value.shape) == 2] == [(16, 16)]
    assert error_of(model, result) < 0.06


def test_bodies_that_give_their_own_weights_the_same_name_keep_them_apart():
    def body(name, values):
        return f"{name} () => (float[1,2] {name}_y) <float[2,2] w = {{{values}}}> {{ {name}_y = MatMul(x, w) }}"

    branches = f"then_branch = {body('a', '1, 2, 3, 4')}, else_branch = {body('b', '-4, 3, -2, 1')}"
    model = parse_model(f"g (float[1,2] x, bool flag) => (float[1,2] y) {{ y = If<{branches}>(flag) }}")
    result = quantized(model, quant_bit="weights")[0]
    for flag in (True, False):
        assert error_of(model, result, {"x": np.float32([[1, 2]]), "flag": np.array(flag)}) < 0.02


def test_simplifying_leaves_the_weights_in_eight_bits():
    model = parse_model("g (float[1,256] x) => (y) { y = MatMul(x, w) }", w=random_array(256, 256))
    Simplify().apply(result := quantized(model, quant_bit="weights")[0])
    assert sum(value.const_value.nbytes for value in result.graph.initializers.values()) < 0.3 * 4 * 256 * 256


def test_the_shares_count_what_stays_float(samples):
    model = parse_model(
        "g (float[1,3,16,16] x) => (y) { h = MatMul(x, w)  s = Mul(h, gain)  y = MatMul(s, x) }",
        w=random_array(16, 16),
        gain=random_array(3, 16, 16),
    )
    change = quantized(model, quant_bit="8bit", samples=samples)[1]
    assert (change.weight_share, change.work_share) == (0.25, 0.5)
    assert change.notes[0] == "25% of the weights, and 50% of the work, are now in integers."


def test_a_float16_model_is_quantized_and_keeps_its_types(tmp_path):
    model = parse_model(
        """g (float16[1,3,16,16] x) => (float16[1,8,16,16] y) {
            a = Conv(x, w)  wide = Cast<to=1>(a)  r = Relu(wide)  b = Cast<to=10>(r)  y = Conv(b, v) }""",
        w=random_array(8, 3, 1, 1).astype("f2"),
        v=random_array(8, 8, 1, 1).astype("f2"),
    )
    result, change = quantized(model, quant_bit="8bit", samples=str(sample_folder(tmp_path, SHAPE)))
    feeds = {"x": UNSEEN["x"].astype("f2")}
    assert change.work_share == 1 and run_onnx(result, feeds)["y"].dtype == np.float16
    assert error_of(model, result, feeds) < 0.03


def test_a_layer_is_kept_in_float(samples):
    result, change = quantized(small_cnn(), quant_bit="8bit", samples=samples, keep_float=["conv2"])
    assert [str(layer.precision) for layer in change.layers] == ["8-bit", "float", "8-bit"]
    (kept,) = [node for node in all_nodes(result) if node.name == "conv2"]
    assert np.array_equal(kept.inputs[1].const_value.numpy(), random_array(32, 16, 3, 3) * 0.1)


def test_what_cannot_be_done_is_refused_with_the_reason(samples):
    with pytest.raises(StudioError, match="needs samples"):
        quantized(small_cnn(), quant_bit="8bit")
    with pytest.raises(StudioError, match="no layer called 'conv9'"):
        quantized(small_cnn(), samples=samples, keep_float=["conv9"])
    with pytest.raises(StudioError, match="quantized already"):
        quantized(quantized(small_cnn(), quant_bit="8bit", samples=samples)[0], samples=samples)
    with pytest.raises(StudioError, match="no convolution, dense or recurrent"):
        quantized(parse_model("g (float[1,3,16,16] x) => (float[1,3,16,16] y) { y = Relu(x) }"), samples=samples)


def test_every_fifth_sample_is_held_out(samples):
    used, held_out = Quantize(samples=samples).split_samples(small_cnn())
    sums = [{float(sample.feeds["x"].sum()) for sample in part} for part in (used, held_out)]
    assert (len(sums[0]), len(sums[1])) == (16, 4) and sums[0].isdisjoint(sums[1])


@pytest.mark.parametrize("method", ["least-error", "percentile", "entropy"])
def test_calibration_clips_an_outlier_that_min_max_keeps(method):
    values = random_array(2_000_000)
    values[0] = 30
    plain, chosen = (Histogram(RangeRequest(each)) for each in ("min-max", method))
    for histogram, part in itertools.product((plain, chosen), np.split(values, [10, 1_000_000])):
        histogram.add(part)
    assert plain.result().clipped == (values.min(), 30)
    low, high = chosen.result().clipped
    assert -6 < low < -2.5 and 2.5 < high < 29
    if method == "percentile":
        assert (low, high) == pytest.approx(np.percentile(values, [0.01, 99.99]), rel=0.01)


def test_large_activations_are_observed_in_groups_that_fit_the_memory():
    observer = Observer(small_cnn(), [(name, RangeRequest("min-max")) for name in ("x", "c1", "r1", "c2", "r2")], 1)
    groups = observer.tensor_groups(UNSEEN, max_bytes=4 * 16 * 16 * 16)
    assert groups == [["x", "c1"], ["r1"], ["c2", "r2"]]
    for names in groups:
        observer.select(names)
        observer.observe(UNSEEN)
    assert observer.results()[0].clipped == (UNSEEN["x"].min(), UNSEEN["x"].max())


@pytest.mark.parametrize("groups", [1, 2, 16])
def test_the_largest_products_do_not_saturate_in_a_default_session(tmp_path, groups):
    """On x86 without VNNI, 255 times 127 twice over is more than the kernels for int8 weights can add."""
    model = parse_model(
        f"""g (float[1,16,4,4] x) => (float[1,4] y) {{
            a = Conv<group={groups}>(x, w) b = Conv(a, v) f = Flatten(b) y = MatMul(f, u) }}""",
        w=np.ones((16, 16 // groups, 3, 3), "f4"),
        v=np.ones((16, 16, 1, 1), "f4"),
        u=np.ones((64, 4), "f4"),
    )
    feeds = {"x": np.ones((1, 16, 4, 4), "f4")}
    np.save(tmp_path / "ones.npy", feeds["x"])
    result = quantized(model, quant_bit="8bit", samples=str(tmp_path), calibration="min-max")[0]
    assert error_of(model, result, feeds) < 0.01
    with OnnxEngine(result, "the result") as engine:
        np.testing.assert_array_equal(engine.run(feeds)["y"], run_onnx(result, feeds)["y"])


def test_a_file_with_signed_weights_is_run_as_a_default_session_runs_it():
    model = parse_model(
        "g (uint8[1,64] x) => (int32[1,4] y) { y = MatMulInteger(x, w) }", w=np.full((64, 4), 127, "i1")
    )
    feeds = {"x": np.full((1, 64), 255, "u1")}
    with OnnxEngine(model, "the model") as engine:
        np.testing.assert_array_equal(engine.run(feeds)["y"], run_onnx(model, feeds)["y"])
