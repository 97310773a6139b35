"""8-bit TFLite models in which every operator has an output of its own."""

import numpy as np

from tests.core.formats.tflite.nets import RELU, RELU6, SAME, VALID, Data, Net, ints, result


class IntegerNet(Net):
    def __init__(self, seed):
        super().__init__()
        self.random, self.results = np.random.default_rng(seed), []

    def bytes(self, *shape, role="input", scale=None):
        array = self.random.integers(-128, 128, shape).astype("i1")
        return Data(array, role, scale or self.random.uniform(0.01, 0.05), int(self.random.integers(-20, 20)))

    def out(self, scale):
        return result("int8", scale * self.random.uniform(0.8, 1.2), int(self.random.integers(-100, 20)))

    def kept(self, kind, *inputs, **settings):
        self.results.append(self.op(kind, *inputs, **settings))
        self.graph.outputs = list(self.results)
        return self.results[-1]

    def weighted(self, kind, x, shape, axis=0, gain=1.0, per_channel=True, **settings):
        """With `gain` over 1, the weights are small integers and their factors large."""
        count, depth = shape[axis], np.prod(shape) // shape[axis]
        scales = self.random.uniform(0.002, 0.006, count if per_channel else 1).astype("f4") * gain
        weights = np.round(self.random.integers(-127, 128, shape) / gain * (1 + gain / 200)).clip(-127, 127)
        if per_channel and count > 4:
            scales[1] = 1e-12  # a dead channel
        bias = Data(self.random.integers(-3000, 3000, count).astype("i4") // int(gain), "constant", scales * x.scale)
        out = self.out(x.scale * 0.4 * np.sqrt(depth))
        return self.kept(kind, x, Data(weights.astype("i1"), "constant", scales, 0, axis), bias, out=out, **settings)

    def window(self, stride=(1, 1), padding=SAME, activation=0, dilation=None):
        settings = {"strideH": stride[0], "strideW": stride[1], "padding": padding}
        settings |= {"dilationHFactor": dilation, "dilationWFactor": dilation} if dilation else {}
        return settings | {"fusedActivationFunction": activation}

    def convolution(self, shape, outputs, kernel, gain=1.0, groups=1, **window):
        filters = (outputs, *kernel, shape[2] // groups)
        x = self.bytes(1, *shape)
        return self.weighted("CONV_2D", x, filters, gain=gain, options="Conv2D", **self.window(**window))

    def depthwise(self, shape, kernel, gain=1.0, multiplier=1, **window):
        settings = {"options": "DepthwiseConv2D", "depthMultiplier": multiplier, **self.window(**window)}
        filters = (1, *kernel, shape[2] * multiplier)
        return self.weighted("DEPTHWISE_CONV_2D", self.bytes(1, *shape), filters, 3, gain, **settings)

    def dense(self, rows, depth, outputs, **more):
        return self.weighted(
            "FULLY_CONNECTED", self.bytes(rows, depth), (outputs, depth), options="FullyConnected", **more
        )


def every_kernel(seed=0):
    net = IntegerNet(seed)
    net.convolution((7, 5, 3), 5, (3, 3), activation=RELU)
    net.convolution((6, 6, 20), 8, (1, 1), stride=(2, 2))
    net.convolution((7, 8, 4), 6, (2, 3), dilation=2, activation=RELU6)
    net.convolution((3, 3, 1), 3, (1, 2), gain=400, padding=VALID)
    net.depthwise((5, 7, 11), (3, 3), activation=RELU)
    net.depthwise((9, 8, 8), (5, 2), stride=(1, 2), gain=400)
    net.depthwise((5, 4, 3), (3, 3), multiplier=2, stride=(2, 2))
    net.dense(1, 37, 7, per_channel=False)
    net.dense(5, 16, 6)
    x = net.bytes(1, 5, 6, 3)
    own, x = result("int8", x.scale, x.zero_point), net.add(x)
    for kind, other in (("ADD", (1, 5, 6, 3)), ("SUB", (3,)), ("MUL", (1, 1, 6, 1))):
        given = net.bytes(*other, role="constant" if kind == "SUB" else "input")
        net.kept(
            kind, x, given, out=net.out(0.05), options=kind.title(), fusedActivationFunction=RELU * (kind == "ADD")
        )
    for kind in ("MAX_POOL_2D", "AVERAGE_POOL_2D"):
        net.kept(kind, x, out=own, options="Pool2D", filterHeight=2, filterWidth=3, **net.window((2, 2)))
    net.kept("MEAN", x, ints(1, 2), out=own, options="Reducer", keepDims=True)
    net.kept("MEAN", x, ints(2), out=net.out(0.02), options="Reducer")
    net.kept("SOFTMAX", net.bytes(9, 11, scale=0.11), out=result("int8", 1 / 256, -128), options="Softmax", beta=1.0)
    net.kept("LOGISTIC", x, out=result("int8", 1 / 256, -128))
    bytes_ = net.add(Data(np.arange(-128, 128).astype("i1"), "input", 0.07, 9))
    net.kept("HARD_SWISH", bytes_, out=net.out(0.03))
    net.kept("LEAKY_RELU", bytes_, out=net.out(0.05), options="LeakyRelu", alpha=0.1)
    net.kept("QUANTIZE", x, out=net.out(0.03))
    net.kept("DEQUANTIZE", x)
    net.kept("QUANTIZE", Data(net.random.normal(0, 2, (3, 9)).astype("f4")), out=net.out(0.03))
    net.kept("PAD", x, ints(0, 0, 1, 2, 3, 0, 0, 0).reshape(4, 2), out=own)
    turned = net.op("TRANSPOSE", x, ints(0, 2, 1, 3), out=own)
    net.kept("CONCATENATION", turned, turned, out=own, options="Concatenation", axis=2)
    net.kept("RESIZE_NEAREST_NEIGHBOR", x, ints(10, 18), out=own, options="ResizeNearestNeighbor")
    return net


def random_windows(seed, count=12):
    net = IntegerNet(seed)

    def pick(*choices):
        return choices[net.random.integers(len(choices))]

    for _ in range(count):
        kernel, channels = (pick(1, 2, 3, 5), pick(1, 2, 3, 4, 7)), pick(1, 2, 3, 4, 8, 13, 16, 36)
        shape = (kernel[0] + pick(0, 1, 4, 7), kernel[1] + pick(0, 1, 2, 9), channels)
        window = {"stride": (pick(1, 2, 3), pick(1, 2, 3)), "padding": pick(SAME, VALID), "gain": pick(1, 1, 400)}
        net.convolution(shape, pick(1, 2, 3, 4, 9), kernel, activation=pick(0, RELU, RELU6), **window)
        net.depthwise(shape, kernel, activation=pick(0, RELU, RELU6), **window)
    return net
