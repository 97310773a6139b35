import itertools
from collections import defaultdict

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from studio.core import QuantizeOptions, quantize
from studio.core.data.task_spec import TaskSpec, set_task
from studio.core.jobs import StudioError
from studio.core.model import all_nodes, copy_model, save_model
from studio.core.passes.rewriter import rewriting
from studio.core.runtime import OnnxEngine
from studio.core.steps.quantize import Quantize
from studio.core.steps.quantize.calibration import Observer
from studio.core.steps.quantize.evaluate import Evaluator
from studio.core.steps.quantize.layers import QuantSite
from studio.core.steps.quantize.ranges import ActivationRange, Histogram
from tests.support import parse_model, random_array, relative_error, run_onnx, sample_folder, small_cnn

SHAPE = (1, 3, 16, 16)
UNSEEN = {"x": random_array(*SHAPE, seed=999)}


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    return str(sample_folder(tmp_path_factory.mktemp("samples"), SHAPE))


def quantized(model, **options):
    result = copy_model(model)
    return result, Quantize(**options).apply(result)


def error_of(model, result, feeds=UNSEEN):
    expected, got = run_onnx(model, feeds), run_onnx(result, feeds)
    return max(relative_error(expected[name], got[name]) for name in expected)


def types_fed_to(model, operator, index):
    return {node.inputs[index].dtype for node in all_nodes(model) if node.op_type == operator}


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
    assert weights & {ir.DataType.INT8, ir.DataType.UINT8} == (activations & {ir.DataType.UINT8} or {ir.DataType.INT8})
    assert 0 < error_of(small_cnn(), result) < limit


def test_weights_get_a_scale_for_each_channel_and_an_old_opset_is_raised(samples):
    model = two_convolutions(random_array(8, 3, 1, 1), random_array(8, 8, 1, 1), opset=11)
    result, _ = quantized(model, quant_bit="8bit", samples=samples)
    assert result.opset_imports[""] == 13
    expected = np.abs(random_array(8, 3, 1, 1)).max((1, 2, 3)) / 127
    assert result.graph.initializers["w1_scale"].const_value.numpy() == pytest.approx(expected)


def test_a_depthwise_channel_of_nearly_zero_weights_keeps_its_bias(samples):
    depthwise = random_array(8, 1, 1, 1)
    depthwise[3], depthwise[5] = 1e-12, 0
    model = two_convolutions(random_array(8, 3, 1, 1), depthwise, group=8)
    assert error_of(model, quantized(model, quant_bit="8bit", samples=samples)[0]) < 0.05


def test_auto_raises_only_the_layers_that_need_it(samples):
    # One channel is a thousand times larger than the rest, and the next layer all but ignores it.
    first, second = random_array(8, 3, 1, 1), random_array(8, 8, 1, 1)
    first[0] *= 1000
    second[:, 0] /= 1000
    model = two_convolutions(first, second)
    assert error_of(model, quantized(model, quant_bit="8bit", samples=samples)[0]) > 0.3
    result, change = quantized(model, samples=samples, goal=5)
    precisions = {layer.node: layer.precision for layer in change.layers}
    assert error_of(model, result) < 0.05
    assert precisions["second"].activations != 8 and precisions["third"].weights == 8


def test_each_sites_sensitivity_is_measured_as_the_whole_model_would_show_it():
    depth, shape = 12, (1, 4, 6, 6)
    weights = {f"w{at}": random_array(4, 4, 1, 1, seed=at) * np.float32(0.4) for at in range(depth)}
    span, feeds = ActivationRange((-9.0, 9.0), (-4.0, 127 / 32), None), {"t0": random_array(*shape)}

    def residual(gated=None, **others):
        def read(at):
            return "gated" if at == gated else f"t{at}"

        gate = "q = QuantizeLinear({}, step, zero)  gated = DequantizeLinear(q, step, zero) "
        lines = [
            gate.format(f"t{at}") * (at == gated)
            + f"c{at} = Conv({read(at)}, w{at})  t{at + 1} = Add(c{at}, {read(at)})"
            for at in range(depth)
        ]
        text = f"g (float[1,4,6,6] t0) => (float[1,4,6,6] t{depth}, float[1,4,6,6] c2) {{ {' '.join(lines)} }}"
        return parse_model(text, 21, step=np.float32(1 / 32), zero=np.uint8(128), **weights | others)

    def rounded(weight, top):
        scales = np.abs(weight).max((1, 2, 3), keepdims=True) / np.float32(top)
        return np.rint(weight / scales) * scales

    expected = {QuantSite("activation", f"t{at}", 8): residual(at) for at in range(depth)}
    for at, (bits, top) in itertools.product(range(depth), ((8, 127), (16, 32767))):
        expected[QuantSite("weights", f"c{at}", bits)] = residual(**{f"w{at}": rounded(weights[f"w{at}"], top)})
    model = residual()
    with rewriting(model) as rewriter:
        rewriter.infer_all()
    found = Evaluator(model, defaultdict(lambda: span), [feeds]).sensitivities(list(expected), [0])
    truth = [error_of(model, each, feeds) for each in expected.values()]
    assert np.ravel(found) == pytest.approx(truth, rel=0.01, abs=1e-6)


def test_detections_in_another_order_are_no_error():
    def detector(order, task):
        text = "g (float[1,3,8,8] x) => (float[1,4,6] detections) { detections = Gather<axis=1>(rows, order) }"
        model = parse_model(text, rows=rows[None], order=np.array(order))
        set_task(model, task)
        return model

    rows = np.array([[at, at, at + 2, at + 3, 0.9 - at / 100, 1] for at in range(4)], "f4")
    task, feeds = (
        TaskSpec(kind="detection", decoder="yolo-end-to-end", evidence="the test"),
        {"x": random_array(1, 3, 8, 8)},
    )
    evaluator = Evaluator(detector([0, 1, 2, 3], task), {}, [feeds])
    assert evaluator.errors(detector([1, 0, 3, 2], task), [0], 1) == [0]
    assert evaluator.errors(detector([1, 2, 3, 3], task), [0], 1)[0] > 0.1
    assert Evaluator(detector([0, 1, 2, 3], None), {}, [feeds]).errors(detector([1, 0, 3, 2], None), [0], 1)[0] > 0.1


def test_a_models_random_numbers_do_not_count_as_error(samples):
    model = parse_model(
        "g (float[1,3,16,16] x) => (float[1,8,16,16] y) { c = Conv(x, w)  n = RandomNormalLike(c)  y = Add(c, n) }",
        w=random_array(8, 3, 1, 1),
    )
    result, change = quantized(model, samples=samples)
    assert [str(layer.precision) for layer in change.layers] == ["8-bit"]
    assert "RandomNormalLike" in {node.op_type for node in result.graph}


def test_a_sample_in_which_nothing_is_found_does_not_set_the_precision(tmp_path):
    np.save(sample_folder(tmp_path, SHAPE) / "0.npy", random_array(*SHAPE) * 1e-7)
    model = parse_model("g (float[1,3,16,16] x) => (float[1,8,16,16] y) { y = Conv(x, w) }", w=random_array(8, 3, 1, 1))
    result, change = quantized(model, samples=str(tmp_path), goal=5)
    assert [str(layer.precision) for layer in change.layers] == ["8-bit"] and error_of(model, result) < 0.05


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


def test_a_layer_is_kept_in_float(samples):
    result, change = quantized(small_cnn(), quant_bit="8bit", samples=samples, keep_float=["conv2"])
    assert [str(layer.precision) for layer in change.layers] == ["8-bit", "float", "8-bit"]
    (kept,) = [node for node in all_nodes(result) if node.name == "conv2"]
    assert kept.inputs[0].producer().op_type == "Relu"
    assert np.array_equal(kept.inputs[1].const_value.numpy(), random_array(32, 16, 3, 3) * 0.1)


def test_what_cannot_be_done_is_refused_with_the_reason(samples):
    with pytest.raises(StudioError, match="needs samples"):
        quantized(small_cnn(), quant_bit="8bit")
    with pytest.raises(StudioError, match="no layer called 'conv9'"):
        quantized(small_cnn(), samples=samples, keep_float=["conv9"])
    with pytest.raises(StudioError, match="quantized already"):
        quantized(quantized(small_cnn(), quant_bit="8bit", samples=samples)[0], samples=samples)
    with pytest.raises(StudioError, match="no float32 convolution"):
        quantized(parse_model("g (float[1,3,16,16] x) => (float[1,3,16,16] y) { y = Relu(x) }"), samples=samples)


def test_every_fifth_sample_is_held_out(samples):
    used, held_out = Quantize(samples=samples).split_samples(small_cnn())
    sums = [{float(sample.feeds["x"].sum()) for sample in part} for part in (used, held_out)]
    assert (len(sums[0]), len(sums[1])) == (16, 4) and sums[0].isdisjoint(sums[1])


@pytest.mark.parametrize("method", ["least-error", "percentile", "entropy"])
def test_calibration_clips_an_outlier_that_min_max_keeps(method):
    values = random_array(2_000_000)
    values[0] = 30
    histogram = Histogram(None)
    for part in np.split(values, 4):
        histogram.add(part)
    assert histogram.range("min-max", 99.99).clipped == (values.min(), 30)
    low, high = histogram.range(method, 99.99).clipped
    assert -6 < low < -2.5 and 2.5 < high < 25
    if method == "percentile":
        assert (low, high) == pytest.approx(np.percentile(values, [0.01, 99.99]), rel=0.01)


def test_large_activations_are_observed_in_groups_that_fit_the_memory():
    observer = Observer(small_cnn(), dict.fromkeys(["x", "c1", "r1", "c2", "r2"]))
    groups = observer.tensor_groups(UNSEEN, max_bytes=4 * 16 * 16 * 16)
    assert groups == [["x", "c1"], ["r1"], ["c2", "r2"]]
    for names in groups:
        observer.select(names)
        observer.observe(UNSEEN)
    assert observer.ranges("min-max", 100)["x"].clipped == (UNSEEN["x"].min(), UNSEEN["x"].max())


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
