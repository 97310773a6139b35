"""Each kind of kernel against ONNX Runtime, over random shapes, strides, padding and groups."""

import math
import random
from functools import partial

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.core.backends.library.cpu.nets import PROCESSORS, Net, require
from tests.core.backends.library.cpu.random_graphs import KINDS, RandomGraph

CASES_PER_BUILD = 6
ZERO_POINTS = [np.uint8(0), np.uint8(131), np.int8(-128), np.int8(5), np.uint16(30000), np.int16(0)]


def draw_window(draw, dilated=True):
    rank = draw.choice([2, 2, 2, 2, 1, 3])
    kernel = [draw.choice([1, 3, 3, 3, 2, 5] if rank < 3 else [1, 2, 3]) for _ in range(rank)]
    if draw.random() < 0.5:
        kernel = kernel[:1] * rank
    attributes = {"kernel_shape": kernel, "strides": [draw.choice([1, 1, 1, 2, 2, 3]) for _ in kernel]}
    attributes["dilations"] = [draw.choice([1, 1, 1, 2]) if dilated else 1 for _ in kernel]
    attributes["pads"] = [draw.randrange(size) for size in kernel * 2]
    spans = [(size - 1) * step + 1 for size, step in zip(kernel, attributes["dilations"], strict=True)]
    return attributes, [span + draw.randrange(14 if rank < 3 else 4) for span in spans]


def draw_input(draw, net, channels, sizes):
    return draw.choice([net.input, net.channels_last_input])(draw.choice([1, 1, 2]), channels, *sizes)


def draw_groups(draw):
    """Groups, and the inputs and outputs of each."""
    return draw.choice(
        [
            (1, draw.randint(1, 40), draw.randint(1, 80)),
            (1, draw.choice([1, 3, 16, 32]), draw.choice([8, 16, 48])),
            (draw.randint(2, 40), 1, draw.choice([1, 1, 2])),
            (draw.randint(2, 8), draw.randint(1, 9), draw.randint(1, 20)),
        ]
    )


def convolution(draw, net):
    (attributes, sizes), (groups, inputs, outputs) = draw_window(draw), draw_groups(draw)
    x, kernel = draw_input(draw, net, groups * inputs, sizes), attributes["kernel_shape"]
    if draw.random() < 0.25:
        attributes["output_padding"] = [draw.randrange(stride) for stride in attributes["strides"]]
        weights = net.normal(groups * inputs, outputs, *kernel)
        return net("ConvTranspose", x, weights, net.normal(groups * outputs), group=groups, **attributes)
    weights = net.normal(groups * outputs, inputs, *kernel)
    y = net("Conv", x, weights, net.normal(groups * outputs), group=groups, **attributes)
    return net("PRelu", y, net.normal(groups * outputs, *[1] * len(sizes)))


def winograd(draw, net):
    inputs, outputs = draw.randint(24, 70), draw.randint(24, 70)
    groups, size = draw.choice([1, 1, 3]), draw.choice([3, 3, 5])
    x = draw_input(draw, net, groups * inputs, [draw.randint(5, 22), draw.randint(5, 22)])
    weights, pads = net.normal(groups * outputs, inputs, size, size), [draw.randrange(size) for _ in range(4)]
    return net("Relu", net("Conv", x, weights, pads=pads, group=groups))


def pooling(draw, net):
    attributes, sizes = draw_window(draw, dilated=False)
    x = draw_input(draw, net, draw.randint(1, 70), sizes)
    if draw.random() < 0.5:
        return net("MaxPool", x, ceil_mode=draw.randrange(2), **attributes)
    return net("AveragePool", x, ceil_mode=draw.randrange(2), count_include_pad=draw.randrange(2), **attributes)


def matrix_product(draw, net):
    rows, depth, columns = (draw.choice([1, draw.randint(1, 40), draw.randint(1, 200)]) for _ in range(3))
    left = net.input(*draw.choice([(), (2,), (2, 3)]), rows, depth)
    right = draw.choice(
        [
            lambda: net.normal(depth, columns),
            lambda: net.input(depth, columns),
            lambda: net("Transpose", net.input(2, 1, columns, depth), perm=[0, 1, 3, 2]),
        ]
    )()
    return net("Add", net("MatMul", left, right), net.normal(draw.choice([1, rows]), draw.choice([1, columns])))


def along_axes(draw, net):
    shape = [draw.choice([1, 2, draw.randint(1, 9), draw.randint(1, 40)]) for _ in range(draw.randint(1, 4))]
    order = draw.sample(range(len(shape)), len(shape))
    x, axis = net("Transpose", net.input(*shape), perm=order), draw.randrange(len(shape))
    shape = [shape[index] for index in order]
    match draw.randrange(6):
        case 0:
            return net(draw.choice(["Softmax", "LogSoftmax"]), x, axis=axis)
        case 1:
            return net(
                "LayerNormalization", x, net.normal(*shape[axis:]), net.normal(*shape[axis:]), axis=axis, epsilon=0.1
            )
        case 2:
            return net("Gather", x, net.feed(net.random.integers(-shape[axis], shape[axis], (2, 3))), axis=axis)
        case 3:
            joined = net("Concat", net("Relu", x), net.input(*shape), x, axis=axis)
            return net("Mul", net("Reshape", joined, [3, -1]), net.input(3, 1))
    reduction = draw.choice(["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2"])
    return net(reduction, x, order[: axis + 1], keepdims=draw.randrange(2))


def resizing(draw, net):
    x = draw_input(draw, net, draw.randint(1, 40), [draw.randint(2, 9), draw.randint(2, 9)])
    mode = draw.choice(["nearest", "linear", "cubic"])
    coordinates = draw.choice(["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"])
    rounding = draw.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
    scales = [1.0, 1.0, draw.choice([0.5, 2.0, 4.0]), draw.choice([0.5, 1.0, 2.0])]
    return net("Resize", x, "", scales, mode=mode, coordinate_transformation_mode=coordinates, nearest_mode=rounding)


def integer_layer(draw, net):
    """Its result has steps of one, whatever its type."""
    zero = draw.choice(ZERO_POINTS)
    scale = 0.02 if zero.itemsize == 1 else 1e-4
    weight_zero = draw.choice([np.int8(0), np.int8(0), np.uint8(128), np.uint8(100)])
    weights_of = partial(net.integer_weights, zero=weight_zero, bits=8 if weight_zero else draw.choice([7, 8]))
    if draw.random() < 0.25:
        depth = draw.choice([draw.randint(1, 70), 1500])
        x = net.quantized(net.input(draw.randint(1, 30), depth), scale, zero)
        y = net(
            "MatMul",
            x,
            weights_of(depth, draw.randint(1, 70), axis=1, scale=0.3 / depth**0.5),
        )
    else:
        (attributes, sizes), (groups, inputs, outputs) = draw_window(draw), draw_groups(draw)
        x = net.quantized(draw_input(draw, net, groups * inputs, sizes), scale, zero)
        shape = (groups * outputs, inputs, *attributes["kernel_shape"])
        weights = weights_of(*shape, scale=0.3 / math.prod(shape[1:]) ** 0.5)
        y = net("Conv", x, weights, net.normal(groups * outputs), group=groups, **attributes)
    return net("QuantizeLinear", net("Relu", y) if draw.random() < 0.5 else y, 1.0, draw.choice(ZERO_POINTS))


def integer_depthwise(draw, net):
    kernel, channels = [draw.choice([2, 3, 3, 5, 7]), draw.choice([1, 3, 3, 5])], draw.randint(2, 50)
    x = draw_input(draw, net, channels, [size + draw.randrange(14) for size in kernel])
    weights = net.integer_weights(channels, 1, *kernel, scale=0.1)
    attributes = {"strides": [draw.randint(1, 2) for _ in kernel], "pads": [draw.randrange(n) for n in kernel * 2]}
    y = net("Conv", net.quantized(x, 0.02, draw.choice(ZERO_POINTS[:4])), weights, group=channels, **attributes)
    return net("QuantizeLinear", y, 1.0, draw.choice(ZERO_POINTS))


def whole_steps(net, x, zero):
    """Quantized with no value near a tie, which could go either way."""
    return net.quantized(net("Round", net("Mul", x, 32.0)), 1.0, zero)


def small_window(draw, net):
    """Some are wider than a strip's run, and some have fewer rows than a strip."""
    kernel, channels = [draw.choice([2, 3, 3]) for _ in range(2)], draw.choice([draw.randint(2, 40), 96])
    sizes = [2 * kernel[0] - 1 + draw.randrange(9), draw.choice([draw.randint(5, 20), 117])]
    x = draw_input(draw, net, channels, sizes)
    attributes = {"strides": [draw.choice([1, 1, 2]) for _ in kernel], "pads": [draw.randrange(n) for n in kernel * 2]}
    x = whole_steps(net, x, draw.choice(ZERO_POINTS[:4])) if (is_integer := draw.random() < 0.5) else x
    if draw.random() < 0.25:
        return net(draw.choice(["MaxPool", "AveragePool"]), x, kernel_shape=kernel, **attributes)
    shape = (channels, 1, *kernel)
    weights = net.integer_weights(*shape, bits=draw.choice([7, 8])) if is_integer else net.normal(*shape)
    return net("Relu", net("Conv", x, weights, group=channels, dilations=[draw.choice([1, 1, 1, 2]), 1], **attributes))


def narrow_layer(draw, net):
    """Its outputs leave half a vector empty."""
    inputs, outputs = 8 * draw.randint(8, 20), draw.choice([0, 16, 32]) + draw.randint(1, 8)
    size, groups = draw.choice([1, 1, 3]), draw.choice([1, 1, 2])
    x, shape = draw_input(draw, net, groups * inputs, [draw.randint(3, 9)] * 2), (groups * outputs, inputs, size, size)
    if draw.random() < 0.4:
        return net("Conv", x, net.normal(*shape), group=groups, strides=[size, size])
    x = whole_steps(net, x, draw.choice(ZERO_POINTS))
    return net("Conv", x, net.integer_weights(*shape, bits=draw.choice([7, 8])), group=groups, strides=[size, size])


def check_cases(cpu, builds, kinds, **limits):
    require(cpu)

    @settings(max_examples=builds, phases=[Phase.generate])
    @given(st.integers(1, 1 << 30))
    def check(seed):
        draw, net = random.Random(f"{seed} {cpu}"), Net()
        for kind in (kinds * CASES_PER_BUILD)[: max(CASES_PER_BUILD, len(kinds))]:
            kind(draw, net)
        net.check(cpu, **limits)

    check()


@pytest.mark.parametrize(("seed", "cpu"), [(0, "native"), (1, "native"), (2, "x86-64-v3"), (3, "cortex-a76")])
def test_random_graphs(seed, cpu):
    RandomGraph(seed).grow(30, KINDS).check(cpu, tolerance=1e-4)


FLOAT_KINDS = [convolution, winograd, pooling, matrix_product, along_axes, resizing]


@pytest.mark.parametrize("kind", FLOAT_KINDS)
def test_float_kernels(kind):
    check_cases("native", 8 if kind in (convolution, along_axes) else 3, [kind])


@pytest.mark.parametrize("cpu", PROCESSORS[2:5])
def test_float_kernels_for_other_processors(cpu):
    check_cases(cpu, 2, FLOAT_KINDS + [convolution] * 3)


@pytest.mark.parametrize("cpu", PROCESSORS)
def test_integer_kernels(cpu):
    check_cases(cpu, 6 if cpu == "native" else 2, [integer_layer] * 5 + [integer_depthwise] * 2, tolerance=0, step=1)


@pytest.mark.parametrize("cpu", ["native", "skylake-avx512", "x86-64-v3", "cortex-a76"])
def test_small_windows_and_narrow_layers(cpu):
    check_cases(cpu, 4 if cpu == "native" else 2, [small_window, small_window, narrow_layer], tolerance=1e-4)
