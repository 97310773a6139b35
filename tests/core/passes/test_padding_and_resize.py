"""Padding and Resize coordinates, in every mode, against ONNX Runtime."""

import itertools

import numpy as np
import pytest

from studio.core.backends.library.opencl.rules import RULES as OPENCL_RULES
from studio.core.passes.decompose import decompose
from studio.core.passes.padding import same_pads, window_axes
from studio.core.passes.resize import COORDINATE_MODES, resize_taps, resized_axes
from tests.core.passes.test_decompose import one_node
from tests.support import random_array, run_onnx

AUTO_PADS = ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
NEAREST_MODES = ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]


def run(op_type, x, *constants, opset=17, **attributes):
    model = one_node(op_type, {"x": x}, ["x", *constants], ["y"], **attributes)
    model.opset_imports[""] = opset
    return run_onnx(model, {"x": x})["y"]


def cases(auto_pad, dilations):
    for size, kernel, stride, dilation in itertools.product((7, 8), (1, 2, 3), (1, 2, 3), dilations):
        attributes = {"kernel_shape": [kernel], "strides": [stride], "dilations": [dilation], "auto_pad": auto_pad}
        pads = {"pads": [kernel // 2, kernel - 1]} if auto_pad == "NOTSET" else {}
        yield random_array(1, 1, size), random_array(1, 1, kernel, seed=1), attributes | pads


def windows_of(x, window, pads, fill):
    padded = np.pad(x.ravel(), pads, constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(padded, window.extent)[:: window.stride, :: window.dilation]


@pytest.mark.parametrize("auto_pad", AUTO_PADS)
def test_convolution(auto_pad):
    for x, weight, attributes in cases(auto_pad, (1,) if "SAME" in auto_pad else (1, 2)):  # the runtime's limit
        (window,), expected = (
            window_axes(attributes.get, weight.shape[2:]),
            run("Conv", x, weight, **attributes).ravel(),
        )
        assert window.output_size(x.size) == expected.size
        got = windows_of(x, window, window.pads(x.size), 0) @ weight.ravel()
        np.testing.assert_allclose(got, expected, atol=1e-5, err_msg=str(attributes))


@pytest.mark.parametrize("ceil_mode", [0, 1])
@pytest.mark.parametrize("auto_pad", AUTO_PADS)
def test_pool(auto_pad, ceil_mode):
    for x, weight, attributes in cases(auto_pad, (1,) if "SAME" in auto_pad else (1, 2)):
        attributes["ceil_mode"] = ceil_mode
        (window,) = window_axes(attributes.get, weight.shape[2:])
        if window.is_same and window.extent < window.stride:  # the runtime pads by a negative amount, unlike its Conv
            continue
        expected = run("MaxPool", x, **attributes).ravel()
        assert window.output_size(x.size) == expected.size, attributes
        got = windows_of(x, window, window.covering_pads(x.size, expected.size), -np.inf).max(1)
        np.testing.assert_array_equal(got[: expected.size], expected, str(attributes))


@pytest.mark.parametrize("extra", [{}, {"output_padding": [1]}, {"output_shape": [13]}])
@pytest.mark.parametrize("auto_pad", AUTO_PADS)
def test_transposed_convolution(auto_pad, extra):
    for x, weight, attributes in cases(auto_pad, (1, 2)):
        if extra and attributes["strides"] != [2]:
            continue
        (window,) = window_axes((attributes | extra).get, weight.shape[2:])
        full = np.zeros(40)
        for tap, factor in enumerate(weight.ravel()):
            full[tap * window.dilation :: window.stride][: x.size] += x.ravel() * factor
        got = full[window.transposed_pads(x.size)[0] :][: window.transposed_size(x.size)]
        expected = run("ConvTranspose", x, weight, **attributes, **extra).ravel()
        np.testing.assert_allclose(got, expected, atol=1e-5, err_msg=str(attributes))


def test_same_pads_default_to_tensorflows():
    assert (same_pads(8, 3, 2), same_pads(8, 3, 2, "SAME_LOWER")) == ((0, 1), (1, 0))


@pytest.mark.parametrize(
    "attributes",
    [
        *({"nearest_mode": nearest_mode} for nearest_mode in NEAREST_MODES),
        {"mode": "linear"},
        {"mode": "cubic"},
        {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1},
        {"mode": "linear", "antialias": 1, "exclude_outside": 1},
    ],
    ids=str,
)
@pytest.mark.parametrize("coordinates", COORDINATE_MODES)
def test_resize(coordinates, attributes):
    attributes = attributes | {"coordinate_transformation_mode": coordinates}
    for old, target in [(5, 10), (6, 1), (6, 9), (10, 6), (14, 3), (20, 6), (3, 1), (7, 0.6), (5, 1.7), (4, 1.1)]:
        x = random_array(3, old)
        scales, sizes = ([], [3, target]) if isinstance(target, int) else ([1, target], [])
        inputs = [None, None, np.array(sizes)] if sizes else [None, np.array(scales, "f4")]
        expected = run("Resize", x, *inputs, opset=19, **attributes)
        got = x
        for axis, (new, scale) in resized_axes(attributes, x.shape, scales, sizes).items():
            indices, weights = resize_taps(attributes, old, new, scale)
            got = (x.take(indices, axis) * (1 if weights is None else weights)).sum(-1)
        np.testing.assert_allclose(got, expected, atol=1e-4, err_msg=f"{old} {target}")


@pytest.mark.parametrize(
    "attributes",
    [
        {"nearest_mode": "round_prefer_ceil"},
        {"mode": "linear", "coordinate_transformation_mode": "align_corners"},
        {"mode": "linear", "antialias": 1},
        {"mode": "cubic"},
        {"mode": "linear", "keep_aspect_ratio_policy": "not_larger"},
    ],
    ids=str,
)
def test_resize_for_opencl(attributes):
    feeds = {"x": random_array(1, 2, 10, 5)}
    model = one_node("Resize", feeds, ["x", None, None, np.array([6, 8])], ["y"], axes=[2, 3], **attributes)
    model.opset_imports[""] = 19
    expected = run_onnx(model, feeds)["y"]
    assert decompose(model, OPENCL_RULES) == (1, {})
    np.testing.assert_allclose(run_onnx(model, feeds)["y"], expected, atol=1e-5)
