import itertools

import numpy as np
import pytest

from studio.core.data.task_spec import TaskSpec, set_task
from studio.core.passes.rewriter import rewriting
from studio.core.steps.quantize.evaluate import Evaluator
from studio.core.steps.quantize.goal import Goal
from studio.core.steps.quantize.layers import find_layers
from studio.core.steps.quantize.placement import Placer
from studio.core.steps.quantize.planner import Planner
from studio.core.steps.quantize.qparams import QParams, quantize_weights
from studio.core.steps.quantize.runtimes import INT8, RUNTIMES, WIDE_ACTIVATIONS
from studio.core.steps.quantize.sites import QuantSite
from studio.core.tasks.drift import class_drift
from tests.core.steps.quantize.models import SHAPE, error_of, quantized, with_a_fragile_layer
from tests.support import parse_model, random_array, relative_error, run_onnx, sample_folder

ERRORS = Goal(1.0)  # a loss is then the square of the relative error


def precisions(change):
    return {layer.node: str(layer.precision) for layer in change.layers}


@pytest.mark.parametrize("runtime", ["onnxruntime", "library"])
def test_auto_raises_only_the_layers_that_need_it(samples, runtime):
    model = with_a_fragile_layer()
    assert error_of(model, quantized(model, quant_bit="8bit", samples=samples, runtime=runtime)[0]) > 0.3
    result, change = quantized(model, samples=samples, goal=8, runtime=runtime)
    assert error_of(model, result) < 0.08
    assert precisions(change)["fragile"] != "8-bit" and precisions(change)["layer2"] == "8-bit"
    assert any("16" in each for each in precisions(change).values()) == (runtime == "library")


@pytest.mark.parametrize(("runtime", "reader"), [("library", INT8), ("qualcomm", WIDE_ACTIVATIONS)])
def test_a_wide_layer_widens_its_reader_only_where_it_must_write_wide_results(runtime, reader):
    with rewriting(model := with_a_fragile_layer()) as rewriter:
        rewriter.infer_all()
    placer = Placer(model, RUNTIMES[runtime])
    plan = {layer.name: INT8 for layer in placer.layers} | {"a": WIDE_ACTIVATIONS}
    assert list(placer.effective(plan).values()) == [WIDE_ACTIVATIONS, reader, INT8, INT8, INT8]


def test_auto_turns_to_an_output_that_the_answer_does_not_use_if_the_verdict_refuses_it(tmp_path):
    """Each of the embedding's layers loses a little, which halving its loss would chase to no end."""
    model = with_a_fragile_layer()
    weights = {f"v{at}": np.linalg.qr(random_array(16, 16, seed=at))[0][..., None, None] for at in range(12)}
    with rewriting(model) as rewriter:
        rewriter.insert_at(model.graph[0])
        value = rewriter.op("Conv", model.graph.inputs[0], rewriter.constant(random_array(16, 3, 1, 1), "widening"))
        for name, each in weights.items():
            value = rewriter.op("Conv", value, rewriter.constant(each, f"{name}_weights"), name=name)
        model.graph.outputs.append(rewriter.op("Flatten", rewriter.op("GlobalMaxPool", value), out="embedding"))
    set_task(model, TaskSpec(kind="embedding", output="embedding"))
    samples = saved(tmp_path, [random_array(*SHAPE, seed=seed) * (1 + seed % 5) for seed in range(40)])
    result, change = quantized(model, samples=samples, runtime="library")
    assert error_of(model, result) < 0.1
    # Even 16 bits are too few for the fragile layer's input, which is no reason to widen all the others.
    assert precisions(change)["fragile"] == "float" and "8-bit" in {precisions(change)[name] for name in weights}


@pytest.mark.parametrize("runtime", ["library", "library-avx2", "onnxruntime"])
def test_a_library_rounds_a_convolution_only_with_its_shortcut(samples, runtime):
    model = parse_model(
        """g (float[1,3,16,16] x) => (y) {
            shortcut = Conv(x, w0)  branch = Conv(x, w1)  total = Add(branch, shortcut)  y = Conv(total, w2)
        }""",
        **{f"w{at}": random_array(3, 3, 1, 1, seed=at) for at in range(3)},
    )
    result = quantized(model, quant_bit="8bit", samples=samples, runtime=runtime)[0]
    rounded = {node.inputs[0].name for node in result.graph if node.op_type == "QuantizeLinear"}
    assert rounded == {"x", "shortcut", "total"} | ({"branch"} if runtime == "onnxruntime" else set())
    assert error_of(model, result) < 0.05


def test_8bit_spares_one_layer_in_25_if_that_saves_the_model(samples):
    """The difference that the last layer takes is lost in its input, and nowhere before."""
    depth, close = 24, np.eye(4, dtype="f4")
    close[1, :2], difference = (1, 0.004), np.float32([[-250, 250, 0, 0]])
    rotations = {f"w{at}": np.eye(4, 4 if at else 3, dtype="f4")[..., None, None] for at in range(depth - 1)}
    rest = " ".join(f"t{at + 1} = Conv(t{at}, w{at})" for at in range(depth - 1)).replace("(t0,", "(x,")
    model = parse_model(
        f"g (float[1,3,16,16] x) => (y) {{ {rest}  c = Conv(t{depth - 1}, close)  [fragile] y = Conv(c, difference) }}",
        close=close[..., None, None],
        difference=difference[..., None, None],
        **rotations,
    )
    change = quantized(model, quant_bit="8bit", samples=samples, runtime="library")[1]
    assert [name for name, each in precisions(change).items() if each != "8-bit"] == ["fragile"]


def after_many_layers(ending, channels=3, **constants):
    """Its `ending` makes y from t24, which 24 layers have copied from x."""
    copies = " ".join(f"t{at + 1} = Conv(t{at}, w{at})" for at in range(24)).replace("(t0,", "(x,")
    constants |= {f"w{at}": np.eye(channels, dtype="f4")[..., None, None] for at in range(24)}
    return parse_model(f"g (float[1,{channels},16,16] x) => (y) {{ {copies}  {ending} }}", **constants)


def saved(folder, arrays):
    for number, array in enumerate(arrays):
        np.save(folder / f"{number:02}.npy", array)
    return str(folder)


def test_8bit_clips_the_large_values_that_only_confirm_a_sure_answer(tmp_path):
    """Three layers on, the Tanh is flat for all but the smallest values."""
    ones = np.eye(3, dtype="f4")[..., None, None]
    model = after_many_layers("u = Mul(t24, t24)  c = Conv(u, v)  d = Conv(c, v)  e = Conv(d, v)  y = Tanh(e)", v=ones)
    *pictures, unseen = np.random.default_rng(0).integers(0, 256, (21, *SHAPE)).astype("f4") / 32
    errors = {
        method: error_of(
            model,
            quantized(model, quant_bit="8bit", samples=saved(tmp_path, pictures), calibration=method)[0],
            {"x": unseen},
        )
        for method in ("least-error", "min-max")
    }
    assert errors["least-error"] < 0.6 * errors["min-max"]


def test_8bit_gives_sensitive_weights_their_eighth_bit_as_uint8(tmp_path):
    """They are whole steps of 8 bits, and lie between those of 7. The two large ones cancel."""
    random = np.random.default_rng(0)
    weight = random.choice(np.float32([-1, 1]), (8, 64, 1, 1))
    *pictures, unseen = arrays = random.integers(0, 2, (11, 1, 64, 16, 16)).astype("f4")
    weight[:, 0], weight[:, 1], arrays[:, :, 0] = 127, -127, arrays[:, :, 1]
    model = after_many_layers("u = Abs(t24)  y = Conv(u, v)", 64, v=weight)
    result, change = quantized(model, quant_bit="8bit", samples=saved(tmp_path, pictures))
    assert set(precisions(change).values()) == {"8-bit"} and error_of(model, result, {"x": unseen}) < 0.03
    assert result.graph.initializers["v_quantized"].dtype.name == "UINT8"


def classifier(margin):
    """Its first class wins by about `margin`, and the scores of the others are fragile."""
    first, close = random_array(2, 768) / 28, np.float32([[1, 1], [0, 0.01]])
    model = parse_model(
        "g (float[1,3,16,16] x) => (float[1,3] y) { f = Flatten(x)  h = MatMul(f, w)  y = Gemm(h, v, b) }",
        w=first.T @ close,
        v=np.float32([[0, -100, 1], [1, 100, 0]]),
        b=np.float32([margin, 0, 0]),
    )
    set_task(model, TaskSpec(kind="classification", evidence="the test"))
    return model


def test_auto_goes_by_the_answers_and_not_by_the_tensors(samples):
    sure, unsure = (
        quantized(classifier(margin), samples=samples, max_drop=0.2, runtime="library")[1] for margin in (12, 0)
    )
    assert set(precisions(sure).values()) == {"8-bit"} != set(precisions(unsure).values())
    assert set(precisions(quantized(classifier(12), samples=samples, goal=1, runtime="library")[1]).values()) != {
        "8-bit"
    }


def test_drift_is_the_accuracy_that_a_well_calibrated_model_loses():
    random = np.random.default_rng(0)
    logits = random.normal(0, 3, (200_000, 5))
    noisy = logits + random.normal(0, 0.4, logits.shape)
    p, q = (np.exp(each) / np.exp(each).sum(1, keepdims=True) for each in (logits, noisy))
    lost = (p.max(1) - p[np.arange(len(p)), q.argmax(1)]).mean()
    assert class_drift(p, q).mean() == pytest.approx(lost, rel=0.25)


def detector(rows, kind="detection"):
    text = "g (float[1,3,8,8] x) => (float[1,4,6] detections) { detections = Identity(rows) }"
    model = parse_model(text, rows=np.float32(rows)[None])
    set_task(model, kind and TaskSpec(kind=kind, decoder="yolo-end-to-end", evidence="the test"))
    return model


@pytest.mark.parametrize("goal", [ERRORS, Goal(1.0, points=100)])
def test_detections_in_another_order_are_no_loss(goal):
    rows, feeds = (
        np.array([[at, at, at + 2, at + 3, 0.9 - at / 100, 1] for at in range(4)]),
        {"x": random_array(1, 3, 8, 8)},
    )

    def loss(changed, kind="detection"):
        evaluator = Evaluator(detector(rows, kind), [feeds], goal)
        evaluator.open(detector(changed, kind))
        return evaluator.loss_on(feeds)

    assert loss(rows[[1, 0, 3, 2]]) == 0 and loss(rows[[1, 2, 3, 3]]) > 0.005 and loss(rows[[1, 0, 3, 2]], None) > 0.01
    small, large = (loss(rows + np.array([shift, 0, shift, 0, 0, 0])) for shift in (0.01, 0.02))
    assert large == pytest.approx(4 * small, rel=0.05) and small > 0


def test_each_sites_sensitivity_is_measured_as_the_whole_model_would_show_it():
    depth, shape = 12, (1, 4, 6, 6)
    weights = {f"w{at}": random_array(4, 4, 1, 1, seed=at) * np.float32(0.4) for at in range(depth)}
    feeds = {"t0": random_array(*shape)}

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

    with rewriting(model := residual()) as rewriter:
        rewriter.infer_all()
    # The last sum feeds no convolution, so it reads floats.
    expected = {QuantSite("activation", f"t{at}", 8): residual(at) for at in range(depth - 1)}
    sites = dict.fromkeys(expected, QParams(1 / 32, 128, "uint8"))
    for (at, layer), (bits, top) in itertools.product(enumerate(find_layers(model)), ((8, 127), (16, 32767))):
        site, weight = QuantSite("weights", f"c{at}", bits), weights[f"w{at}"]
        expected[site], sites[site] = (
            residual(**{f"w{at}": rounded(weight, top)}),
            [quantize_weights(layer, weight, bits)],
        )
    found = Evaluator(model, [feeds], ERRORS).sensitivities(sites, [0], RUNTIMES["onnxruntime"], ())
    truth = [error_of(model, each, feeds) for each in expected.values()]
    assert np.sqrt(found).ravel() == pytest.approx(truth, rel=0.01, abs=1e-6)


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


def test_a_regressor_is_held_to_how_much_it_varies_and_not_to_its_offset(samples):
    model = with_a_fragile_layer()
    with rewriting(model) as rewriter:
        rewriter.insert_at(model.graph[-1])
        model.graph.outputs[0] = rewriter.op("Add", model.graph.outputs[0], 1000.0, out="y")
    model.graph.sort()
    feeds = {"x": random_array(*SHAPE, seed=999)}
    expected, got = (run_onnx(each, feeds)["y"] for each in (model, quantized(model, samples=samples)[0]))
    assert relative_error(expected - 1000, got - 1000) < 0.05


@pytest.mark.parametrize(("delays", "in_integers"), [([0], range(26)), ([0.1, 0], (23, 24)), ([0.5] * 4, ())])
def test_auto_keeps_integers_only_in_as_many_last_layers_as_cost_no_time(samples, monkeypatch, delays, in_integers):
    found = iter(delays)
    monkeypatch.setattr(Planner, "_delay", lambda *_: next(found))
    weights = {f"w{at}": np.eye(3, dtype="f4")[..., None, None] for at in range(26)}
    layers = " ".join(f"t{at + 1} = Conv(t{at}, w{at})" for at in range(26)).replace("(t0,", "(x,")
    change = quantized(
        parse_model(f"g (float[1,3,16,16] x) => (t26) {{ {layers} }}", **weights), samples=samples, goal=50
    )[1]
    assert [*precisions(change).values()] == ["8-bit" if at in in_integers else "8-bit weights" for at in range(26)]
    assert ("slower than float in ONNX Runtime" in change.notes[-1]) == (len(in_integers) < 26)
