"""Small nets with every kind of layer that can be exported. Each function adds its cases to a `Net`."""

import numpy as np


def convolutions(net):
    x = net.input(1, 4, 9, 8)
    net("Conv", x, net.normal(5, 4, 3, 3), net.normal(5), pads=[1, 1, 1, 1])
    net("Conv", x, net.normal(5, 4, 3, 3), pads=[1, 1, 1, 1], strides=[2, 2])  # not TensorFlow's SAME
    net("Conv", x, net.normal(5, 4, 3, 2), pads=[0, 2, 1, 0], dilations=[2, 3])
    net("Conv", x, net.normal(3, 4, 2, 2), auto_pad="SAME_LOWER")
    net("Conv", x, net.normal(3, 4, 3, 3), auto_pad="SAME_UPPER", strides=[2, 1])
    net("Conv", x, net.normal(8, 1, 3, 3), net.normal(8), group=4, pads=[1, 1, 1, 1])
    net("Conv", x, net.normal(6, 2, 1, 1), group=2, strides=[2, 2])
    net("Conv", net.input(2, 3, 11), net.normal(4, 3, 3), pads=[2, 0], strides=[2])
    net("Conv", net.input(1, 2, 4, 5, 4), net.normal(3, 2, 2, 3, 2), net.normal(3))
    net("ConvTranspose", x, net.normal(4, 3, 3, 3), net.normal(3), strides=[2, 2], pads=[1, 0, 1, 1])
    net("ConvTranspose", x, net.normal(4, 1, 2, 3), strides=[3, 2], output_padding=[1, 1], group=2)


def pools(net):
    x = net.input(1, 3, 9, 8)
    negative = net("Add", x, -5.0)  # padding with zeros would win
    for source in (negative, net("Relu", x)):
        net("MaxPool", source, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1])
        net("MaxPool", source, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1)
    for counted in (0, 1):
        net("AveragePool", x, kernel_shape=[3, 3], pads=[1, 1, 1, 1], count_include_pad=counted)
        net("AveragePool", x, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1, count_include_pad=counted)
    net("GlobalAveragePool", x)
    net("GlobalMaxPool", negative)
    net("ReduceMean", x, np.array([2, 3]), keepdims=0)
    net("ReduceSum", x, np.array([1]))
    net("ReduceSum", x, np.array([0, 2]), keepdims=0)
    net("ReduceMax", x, np.array([-1]), keepdims=0)


def products(net):
    x = net.input(3, 6)
    net("Gemm", x, net.normal(4, 6), net.normal(4), transB=1, alpha=0.5, beta=2.0)
    net("Gemm", x, net.normal(3, 2), transA=1)
    net("Gemm", net.normal(2, 3), x, net.normal(2, 1))
    net("MatMul", net.input(2, 3, 6), net.normal(6, 4))
    net("MatMul", x, net.normal(6))
    picture = net("Conv", net.input(1, 2, 4, 3), net.normal(5, 2, 1, 1))
    net("Gemm", net("Flatten", picture), net.normal(60, 3))


def arithmetic(net):
    x, y = net("Conv", net.input(1, 2, 4, 5), net.normal(3, 2, 1, 1) * 3), net.input(1, 3, 4, 5)
    net("Clip", x, 0.0, 6.0)
    net("Clip", x, -1.0, 0.5)
    net("PRelu", x, net.normal(3, 1, 1))
    for operator in ("Abs", "Neg", "HardSigmoid", "HardSwish", "LeakyRelu"):
        net(operator, x)
    for operator in ("Add", "Sub", "Mul", "Max", "Min"):
        net(operator, x, y)
        net(operator, net.normal(3, 1, 1), x)
    net("Mul", x, net("GlobalAveragePool", y))
    net("Div", x, np.abs(net.normal(5)) + 1)
    net("Pow", y, 3.0)
    net("BatchNormalization", y, net.normal(3), net.normal(3), net.normal(3), np.full(3, 0.002, "f4"), epsilon=1e-3)


def curves(net):
    x = net.input(1, 3, 4, 5)
    net("Sigmoid", x)
    net("Tanh", x)
    net("Sqrt", net("Add", net("Abs", x), 0.5))
    root = net("Sqrt", net("Add", net("Mul", x, x), 1.0))
    net("Div", x, root)
    net("LayerNormalization", x, net.normal(5), net.normal(5))
    net("InstanceNormalization", x, net.normal(3), net.normal(3))


def moves(net):
    x = net("Conv", net.input(1, 2, 4, 6), net.normal(8, 2, 1, 1))
    net("Concat", x, net("Relu", x), x, axis=1)
    net("Concat", net.input(2, 3, 4), net.input(2, 1, 4), axis=-2)
    net("Split", x, np.array([3, 5]), axis=1, outputs=2)
    net("Slice", x, np.array([5, 1]), np.array([0, 3]), np.array([3, 2]), np.array([-2, 1]))
    net("Gather", x, np.array([[7, -2], [0, 3]]), axis=1)
    net("Transpose", x, perm=[0, 3, 1, 2])
    net("Reshape", x, np.array([2, -1, 3]))
    net("Tile", x, np.array([1, 1, 2, 1]))
    net("Pad", x, np.array([0, 1, 2, 0, 0, 0, -1, 1]), 1.5)
    net("Pad", x, np.array([0, 0, 2, 1, 0, 0, 1, 1]), mode="reflect")
    net("SpaceToDepth", x, blocksize=2)
    for mode in ("DCR", "CRD"):
        net("DepthToSpace", x, blocksize=2, mode=mode)
    for mode in ("nearest", "linear"):
        net("Resize", x, "", np.array([1, 1, 2, 2.5], "f4"), mode=mode)


CASES = [convolutions, pools, products, arithmetic, curves, moves]
