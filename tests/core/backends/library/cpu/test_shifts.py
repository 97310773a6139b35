"""Layers whose sums become results by a shift give the very bytes that their scales define."""

import numpy as np
import pytest

from tests.core.backends.library.cpu.nets import PROCESSORS, Net, in_worker, require
from tests.core.steps.quantize.models import SHAPE, UNSEEN, quantized
from tests.support import parse_model, random_array, relative_error, run_onnx, sample_folder

SCALE, ZERO, RESULT_SCALE = np.float32(0.037), np.uint8(9), np.float32(0.21)
LAYERS = [  # inputs, outputs, kernel, stride, groups
    (16, 96, 1, 1, 1),
    (72, 24, 1, 1, 1),
    (8, 19, 1, 2, 1),
    (3, 32, 3, 2, 1),
    (16, 1, 1, 1, 1),
    (16, 40, 1, 1, 2),
    (48, 48, 3, 1, 48),
    (37, 37, 3, 2, 37),
    (20, 20, 5, 1, 20),
]


def add_layer(net, inputs, outputs, kernel, stride, groups, excess=2.0**-21, top=255):
    """The name of its result, and what that must be: ONNX Runtime's integer sums, rescaled in float64."""
    x = net.random.integers(0, 40, (1, inputs, 9, 11), "u1")
    weights = net.random.integers(-8, 9, (outputs, inputs // groups, kernel, kernel), "i1")
    weights[0].flat[0] = 127
    bias, factors = net.random.integers(-300, 300, outputs, "i4"), 2.0 ** (np.arange(outputs) % 7 - 6) * (1 + excess)
    scales = (factors * RESULT_SCALE / SCALE).astype("f4")
    window = {"pads": [kernel // 2] * 4, "strides": [stride] * 2, "group": groups}
    operands = [
        net("DequantizeLinear", net.feed(x), SCALE, ZERO),
        net("DequantizeLinear", weights, scales, axis=0),
        net("DequantizeLinear", bias, scales * SCALE, axis=0),
    ]
    clipped = net("Clip", net("Conv", *operands, **window), 0.0, top * RESULT_SCALE)
    exact = Net()
    name = exact("ConvInteger", exact.feed(x), weights.view("u1") ^ 128, ZERO, np.uint8(128), **window)
    results = (exact.expected()[name] + bias[:, None, None]) * factors[:, None, None]
    return net("QuantizeLinear", clipped, RESULT_SCALE, np.uint8(0)), np.rint(results).clip(0, top)


def shifts_in(model, folder):
    return in_worker("assembly_for", model, folder, "x86-64-v3").count("vpsravd")


@pytest.mark.parametrize("cpu", [*PROCESSORS, "cortex-a710"])
def test_each_kind_of_layer_is_exact_also_at_its_ties(cpu):
    require(cpu)
    net = Net()
    # Without a product of bytes, a depthwise layer is summed in floats, and SSE has no such shift.
    is_shifted = cpu in ("cortex-a76", "cortex-a710") or "avx512vnni" in in_worker("processor_for", cpu).features
    expected = [(*add_layer(net, *layer), layer[-1] < 3) for layer in LAYERS]
    expected.append((*add_layer(net, *LAYERS[0], top=100), True))
    outputs = in_worker("build_and_run", net.model(), net.feeds, cpu)[0]
    for name, wanted, is_dense in expected:
        assert ((wanted > 0) & (wanted < 100)).mean() > 0.1
        is_exact = is_shifted or (is_dense and cpu != "x86-64-v2")
        np.testing.assert_allclose(outputs[name], wanted, rtol=0, atol=0 if is_exact else 1, err_msg=name)


@pytest.mark.parametrize(("excess", "is_shifted"), [(2.0**-21, True), (-(2.0**-21), False), (1e-4, False)])
def test_only_factors_just_above_a_power_of_two_are_shifts(tmp_path, excess, is_shifted):
    require("x86-64-v3")
    add_layer(net := Net(), *LAYERS[0], excess=excess)
    assert bool(shifts_in(net.model(), tmp_path)) == is_shifted


def test_an_exact_power_of_two_still_rounds_its_ties_to_even():
    net = Net()
    x = net("DequantizeLinear", net.feed(np.arange(256, dtype="u1").reshape(64, 4)), 1.0)
    product = net("MatMul", x, net("DequantizeLinear", np.eye(4, 16, dtype="i1"), 0.5))
    net("QuantizeLinear", product, 1.0, np.uint8(0))
    net.check(tolerance=0)


@pytest.mark.parametrize(("runtime", "is_shifted"), [("library", True), ("onnxruntime", False)])
def test_the_quantizer_gives_a_library_such_scales(tmp_path, runtime, is_shifted):
    require("x86-64-v3")
    first = random_array(16, 3, 1, 1)
    first[5] = 0
    model = parse_model(
        "g (float[1,3,16,16] x) => (float[1,4,16,16] y) { a = Conv(x, w, b)  r = Relu(a)  y = Conv(r, v) }",
        w=first,
        b=random_array(16),
        v=random_array(4, 16, 1, 1),
    )
    samples = str(sample_folder(tmp_path / "samples", SHAPE))
    result = quantized(model, quant_bit="8bit", runtime=runtime, samples=samples)[0]
    assert bool(shifts_in(result, tmp_path)) == is_shifted
    for cpu in ("native", "x86-64-v3"):
        got = in_worker("build_and_run", result, UNSEEN, cpu)[0]["y"]
        assert relative_error(run_onnx(result, UNSEEN)["y"], got) < 1e-3
        assert relative_error(run_onnx(model, UNSEEN)["y"], got) < 0.03
