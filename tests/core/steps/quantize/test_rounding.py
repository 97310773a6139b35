import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from studio.core.model import save_model
from studio.core.steps.quantize.layers import find_layers
from studio.core.steps.quantize.qparams import quantize_weights
from studio.core.steps.quantize.ranges import Histogram, RangeRequest
from studio.core.steps.quantize.statistics import PatchCovariance, Window
from tests.core.steps.quantize.models import error_of, quantized
from tests.support import parse_model, random_array, run_onnx, sample_folder


def correlated(*shape, seed=0):
    """Smooth along every axis but the first, as real activations are."""
    values = random_array(*shape, seed=seed)
    return 0.1 * values + values.mean(tuple(range(1, len(shape))), keepdims=True) * np.sqrt(values[0].size, dtype="f4")


@pytest.mark.parametrize(
    ("node", "weight", "shape", "window"),
    [
        ("Conv<pads=[1,1,1,1]>", (6, 40, 3, 3), (40, 9, 9), Window(1, (3, 3), (1, 1), True)),
        ("Conv<group=4, dilations=[2,1]>", (4, 1, 3, 5), (4, 12, 12), Window(4, (3, 5), (2, 1))),
        ("Conv<group=2>", (6, 7, 3), (14, 30), Window(2, (3,), (1,))),
        ("ConvTranspose<strides=[2,2]>", (40, 3, 2, 2), (40, 9, 9), Window(1, (1, 1), (1, 1))),
        ("MatMul", (301, 5), (20, 301), Window()),
    ],
)
@pytest.mark.parametrize("bits", [8, 12])
def test_rounding_against_the_inputs_beats_rounding_to_the_nearest_on_new_ones(node, weight, shape, window, bits):
    def model_with(values):
        return parse_model(f"g (float[N,{','.join(map(str, shape))}] x) => (y) {{ y = {node}(x, w) }}", w=values)

    values, covariance = random_array(*weight), PatchCovariance(window, 1)
    covariance.add(correlated(100, *shape))
    (layer,), feeds = find_layers(model_with(values)), {"x": correlated(30, *shape, seed=1)}
    plain, fitted = (quantize_weights(layer, values, bits, inputs) for inputs in (None, covariance.result()))
    errors = [
        error_of(model_with(values), model_with(each.dequantize(layer.channel_axis)), feeds) for each in (plain, fitted)
    ]
    assert errors[1] < 0.6 * errors[0] and np.abs(fitted.integers).max() < 2 ** (bits - 1)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(1, 3), st.integers(1, 4), st.integers(1, 2), st.booleans())
def test_the_covariance_is_that_of_the_patches_which_a_convolution_reads(channels, size, dilation, is_padded):
    size += is_padded and size % 2 == 0
    image, pad = random_array(2, channels, 9, 8), is_padded * (size - 1) * dilation // 2
    one_tap_each = np.eye(channels * size * size, dtype="f4").reshape(-1, channels, size, size)
    node = f"Conv<dilations=[{dilation},{dilation}], pads={[pad] * 4}>"
    text = f"g (float[2,{channels},9,8] x) => (y) {{ y = {node}(x, w) }}"
    patches = np.moveaxis(run_onnx(parse_model(text, w=one_tap_each), {"x": image})["y"], 1, 0).reshape(
        len(one_tap_each), -1
    )
    covariance = PatchCovariance(Window(1, (size, size), (dilation, dilation), is_padded), 1)
    covariance.add(image)
    np.testing.assert_allclose(covariance.result().blocks[0, 0], patches @ patches.T / patches.shape[1], atol=1e-5)


def pooled_convolution_calibrated_on(pictures, folder):
    """The float model and its 8-bit form."""
    for number, picture in enumerate(pictures):
        np.save(folder / f"{number}.npy", picture)
    model = parse_model(
        "g (float[1,2,16,16] x) => (float[1,4,1,1] y) { a = Conv(x, w, b)  y = GlobalAveragePool(a) }",
        w=np.abs(random_array(4, 2, 1, 1)),
        b=np.zeros(4, "f4"),
    )
    result, _ = quantized(model, quant_bit="8bit", samples=str(folder))
    return model, result


def test_each_channel_keeps_its_mean_though_the_rounding_before_it_is_biased(tmp_path):
    """Most inputs lie under half a step, and so are rounded to zero."""
    pictures = np.full((12, 1, 2, 16, 16), 0.15, "f4")
    pictures[:, 0, :, 0, 0] = 100
    model, result = pooled_convolution_calibrated_on(pictures, tmp_path)
    assert error_of(model, result, {"x": pictures[0]}) < 0.01


def test_a_bias_correction_that_harms_other_samples_is_not_kept(tmp_path):
    """As above in every second sample, to which the biases are fitted. In the others, rounding changes nothing."""
    pictures = np.zeros((8, 1, 2, 16, 16), "f4")
    pictures[::2], pictures[:, 0, :, 0, 0] = 0.15, 100
    model, result = pooled_convolution_calibrated_on(pictures, tmp_path)
    assert error_of(model, result, {"x": pictures[1]}) < 0.01


@pytest.mark.parametrize(("clamp", "expected"), [(100, 1.5), (2, 1)])
def test_a_range_from_few_values_has_room_for_larger_ones_unless_they_are_clamped(clamp, expected):
    histogram, values = Histogram(RangeRequest()), random_array(1000).clip(0, clamp)
    histogram.add(values)
    assert histogram.result().clipped == pytest.approx((0, expected * values.max()), rel=0.07)


@pytest.mark.parametrize("has_samples", [False, True])
@pytest.mark.parametrize("product", ["MatMul(x, w)", "Gemm<transB=1>(x, t)"])
def test_large_dense_layers_get_four_bits_in_blocks(tmp_path, product, has_samples):
    weight = random_array(256, 320) * np.repeat(np.float32([1, 0.01] * 4), 32)[:, None]
    model = parse_model(
        f"g (float[4,256] x) => (float[4,3] y) {{ [large] h = {product}  [small] y = MatMul(h, v) }}",
        w=weight,
        t=weight.T.copy(),
        v=random_array(320, 3),
    )
    (tmp_path / "samples").mkdir()
    samples = str(sample_folder(tmp_path / "samples", (4, 256))) if has_samples else None
    result, change = quantized(model, quant_bit="4bit", samples=samples)
    (file,) = save_model(result, tmp_path / "q.onnx")
    onnx.checker.check_model(file, full_check=True)
    assert [str(layer.precision) for layer in change.layers] == ["4-bit weights", "8-bit weights"]
    assert file.stat().st_size < weight.nbytes / 5.5
    # Without samples, only the faint blocks are fed: with one scale for each channel, they would be rounded to zero.
    feeds = {"x": random_array(4, 256, seed=99) * np.repeat(np.float32([has_samples, 1] * 4), 32)}
    assert error_of(model, result, feeds) < 0.15
