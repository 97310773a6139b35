"""Random graphs, in which operators meet each other's views, fusions and quantized tensors."""

import math
import random

import numpy as np
from onnx import TensorProto

from tests.core.backends.library.cpu.nets import Net

MAX_ELEMENTS = 20000
UNARY = ["Relu", "Sigmoid", "Tanh", "Abs", "Neg", "Erf", "HardSwish", "Softplus", "LeakyRelu", "Identity", "Sin"]


class RandomGraph:
    """Each method adds nodes on `x`, an earlier value of that shape, and gives their result, or None if none fits."""

    def __init__(self, seed, net=None):
        self.draw, self.net = random.Random(seed), net or Net()
        shape = [self.size() for _ in range(self.draw.choice([1, 2, 3, 4, 4, 4]))]
        shape[0] = self.draw.choice([1, 1, 2, 3]) if len(shape) > 2 else shape[0]
        self.shapes = {self.net.input(*shape): tuple(shape)}

    def grow(self, count, kinds):
        """Steps that ONNX Runtime refuses are taken back."""
        while len(self.shapes) <= count:
            names, before = list(self.shapes), len(self.net.nodes)
            x = self.draw.choice([names[-1], names[-1], self.draw.choice(names)])
            y = getattr(self, self.draw.choice(kinds))(x, self.shapes[x])
            found = self.net.expected()[y] if y else None
            if y and found.ndim and 0 < found.size <= MAX_ELEMENTS and 1e-2 < np.abs(found).max() < 1e3:
                self.shapes[y] = found.shape
            else:
                del self.net.nodes[before:]
        return self.net

    def size(self):
        return self.draw.choice([1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 17, 32])

    def axis(self, shape):
        return self.draw.randrange(-len(shape), len(shape))

    def operand(self, *shape):
        """An earlier value, a new input or a constant."""
        earlier = [name for name, other in self.shapes.items() if other == shape]
        if earlier and self.draw.random() < 0.7:
            return self.draw.choice(earlier)
        return self.draw.choice([self.net.input, self.net.normal, self.net.normal])(*shape)

    def broadcasting(self, shape):
        if self.draw.random() < 0.5:
            return self.operand(*shape)
        sizes = [self.draw.choice([1, size if size > 1 else self.draw.choice([1, 1, 3])]) for size in shape]
        return self.operand(*sizes[self.draw.randint(0, len(sizes)) :])

    def unary(self, x, shape):
        return self.net(self.draw.choice(UNARY), x) if self.draw.random() < 0.8 else self.net("Clip", x, -0.5, 1.0)

    def binary(self, x, shape):
        operands = self.draw.sample([x, self.broadcasting(shape)], 2)
        return self.net(self.draw.choice(["Add", "Add", "Sub", "Mul", "Max", "Min"]), *operands)

    def choose(self, x, shape):
        condition = self.net("Less", self.net.input(*shape[self.draw.randrange(len(shape)) :]), 0.0)
        if self.draw.random() < 0.3:
            return self.net("Mul", x, self.net("Cast", condition, to=TensorProto.FLOAT))
        return self.net("Where", condition, x, self.broadcasting(shape))

    def transpose(self, x, shape):
        return self.net("Transpose", x, perm=self.draw.sample(range(len(shape)), len(shape)))

    def reshape(self, x, shape):
        left, sizes = math.prod(shape), []
        for _ in range(self.draw.randrange(4)):
            sizes.append(self.draw.choice([size for size in range(1, 40) if left % size == 0]))
            left //= sizes[-1]
        return self.net("Reshape", x, self.draw.sample([*sizes, left], len(sizes) + 1))

    def slice(self, x, shape):
        axis, step = self.axis(shape), self.draw.choice([1, 1, 2, 3, -1, -2])
        start, end = sorted((self.draw.randint(-1, shape[axis] + 1) for _ in range(2)), reverse=step < 0)
        return self.net("Slice", x, [start], [self.draw.choice([end, 99 * step])], [axis], [step])

    def concat(self, x, shape):
        axis, other = self.axis(shape), list(shape)
        other[axis] = self.draw.choice([shape[axis], self.size()])
        parts = [x, self.operand(*other), *[x] * self.draw.randrange(2)]
        return self.net("Concat", *self.draw.sample(parts, len(parts)), axis=axis)

    def pad(self, x, shape):
        if (mode := self.draw.choice(["constant", "constant", "reflect", "edge"])) == "constant":
            pads = [self.draw.choice([0, 0, 1, 2, -(size > 2)]) for size in shape * 2]
            return self.net("Pad", x, pads, self.draw.choice([0.0, 0.5]))
        return self.net("Pad", x, [self.draw.randrange(min(size, 3)) for size in shape * 2], mode=mode)

    def repeat(self, x, shape):
        if self.draw.random() < 0.5:
            return self.net("Tile", x, [self.draw.choice([1, 1, 2, 3]) for _ in shape])
        return self.net("Expand", x, [self.size() if size == 1 else 1 for size in (1, *shape)[-4:]])

    def gather(self, x, shape):
        axis = self.axis(shape)
        indices = self.net.random.integers(-shape[axis], shape[axis], self.draw.choice([(), (2,), (5,), (2, 3)]))
        return self.net("Gather", x, self.draw.choice([self.net.feed, np.asarray])(indices), axis=axis)

    def reduce(self, x, shape):
        axes = self.draw.sample(range(len(shape)), self.draw.randint(1, min(2, len(shape))))
        function = self.draw.choice(["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2"])
        return self.net(function, x, axes, keepdims=self.draw.randrange(2))

    def along(self, x, shape):
        axis = self.axis(shape)
        match self.draw.randrange(5):
            case 0:
                return self.net("LayerNormalization", x, self.net.normal(*shape[axis:]), axis=axis, epsilon=0.1)
            case 1:
                return self.net("CumSum", x, axis, reverse=self.draw.randrange(2), exclusive=self.draw.randrange(2))
        return self.net(self.draw.choice(["Softmax", "LogSoftmax"]), x, axis=axis)

    def weights(self, *shape, axis=0):
        scale = (math.prod(shape) / shape[axis]) ** -0.5
        if self.draw.random() < 0.5:
            return self.net.integer_weights(*shape, axis=axis, scale=scale / 50)
        return self.net.normal(*shape, scale=scale)

    def product(self, x, shape):
        match self.draw.randrange(4):
            case 0:
                return self.net("MatMul", x, self.operand(*shape[:-2], shape[-1], self.size()))
            case 1 if len(shape) > 1:
                return self.net("MatMul", self.operand(self.size(), shape[-2]), x)
        return self.net("MatMul", x, self.weights(shape[-1], self.size(), axis=1))

    def window(self, x, shape):
        if not 3 <= len(shape) <= 4:
            return None
        channels, size = shape[1], self.draw.choice([1, 2, 3, 3])
        kernel = [min(size, extent + 1) for extent in shape[2:]]
        pads = [self.draw.randrange(side > extent, side) for side, extent in zip(kernel, shape[2:], strict=True)] * 2
        steps = {"kernel_shape": kernel, "pads": pads, "strides": [self.draw.choice([1, 1, 2])] * len(kernel)}
        groups = self.draw.choice([1, 1, channels, math.gcd(channels, 2)])
        outputs = groups * (self.size() if groups <= 2 else 1)
        match self.draw.randrange(7):
            case 0:
                return self.net(self.draw.choice(["MaxPool", "AveragePool"]), x, **steps)
            case 1:
                steps["pads"] = [0] * len(pads)
                weights = self.weights(channels, outputs // groups, *kernel, axis=1)
                return self.net("ConvTranspose", x, weights, group=groups, **steps)
            case 2:
                mode = self.draw.choice(["nearest", "linear"][: len(shape) - 2])
                return self.net("Resize", x, "", [1.0, 1.0, *[2.0] * len(kernel)], mode=mode)
        weights = self.weights(outputs, channels // groups, *kernel)
        return self.net("Conv", x, weights, self.net.normal(outputs), group=groups, **steps)

    def quantized_input(self, x, shape):
        """Integers that come from outside, since rounding a computed value could go either way."""
        zero = self.draw.choice([np.uint8(0), np.uint8(120), np.int8(-9), np.int16(100)])
        limits = np.iinfo(zero.dtype)
        integers = self.net.feed(self.net.random.integers(limits.min, limits.max, shape, zero.dtype))
        if self.draw.random() < 0.8:
            return self.net("DequantizeLinear", integers, 2.0 / limits.max, zero)
        axis = self.axis(shape)
        scales = (self.net.random.uniform(1, 2, shape[axis]) / limits.max).astype("f4")
        return self.net("DequantizeLinear", integers, scales, np.full(shape[axis], zero), axis=axis)


KINDS = [
    *["unary", "binary", "binary", "choose", "transpose", "transpose", "reshape", "slice", "concat", "pad", "repeat"],
    *["gather", "reduce", "along", "product", "product", "window", "window", "window", "quantized_input"],
]
