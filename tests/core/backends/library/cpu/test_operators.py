"""Operators one by one against ONNX Runtime, through our own kernels and through TVM's library."""

import numpy as np
import onnx_ir as ir
import pytest
from onnx import TensorProto

from studio.core.jobs import StudioError, call_in_worker
from tests.core.backends.library.cpu.nets import Net, in_worker

FUNCTIONS = (
    "Abs Ceil Celu Cos Elu Erf Exp Floor Gelu HardSigmoid HardSwish LeakyRelu Mish Neg Reciprocal Relu Round Selu "
    "Sigmoid Sign Sin Sinh Cosh Softplus Softsign Tanh ThresholdedRelu"
)


@pytest.mark.parametrize("cpu", ["native", "cortex-a76"])
def test_unary_functions(cpu):
    net = Net()
    for spread in (0.01, 3):
        x = net.feed(net.normal(5, 203, scale=spread))
        for function in FUNCTIONS.split():
            if spread > 1 or function in ("Tanh", "Sinh", "Gelu", "Sigmoid", "Exp"):
                net(function, x)
    positive = net.feed(np.exp(net.normal(1001, scale=4)))
    (
        net("Gelu", x, approximate="tanh"),
        net("Log", positive),
        net("Sqrt", positive),
        net("Pow", positive, x := net.input(1)),
    )
    for exponent in (2.0, 3.0, 0.5, -0.5, -1.0, 0.3):
        net("Pow", positive, exponent)
    net.check(cpu, tolerance=3e-6)


def test_extreme_numbers_give_what_they_should():
    net = Net()
    x = net.feed(np.array([-np.inf, -1e30, -200, -1, -0.0, 0, 1e-42, 1, 200, 1e30, np.inf, np.nan], "f4"))
    for function in ("Exp", "Log", "Sigmoid", "Tanh", "Erf", "Relu", "IsNaN", "Sqrt"):
        net(function, x)
    net("Softmax", net.feed(np.array([[1e4, 1e4 - 1, -np.inf], [-3e38, 0, -3e38]], "f4")))
    net.check()


def test_bit_cast():
    net = Net(opset=26)
    floats, integers = net.normal(3, 11), net.random.integers(-(2**62), 2**62, 5)
    names = (
        net("BitCast", net.feed(floats), to=TensorProto.INT32),
        net("BitCast", net.feed(integers), to=TensorProto.DOUBLE),
    )
    outputs, _ = in_worker("build_and_run", net.model(), net.feeds)
    assert [outputs[name].tobytes() for name in names] == [floats.tobytes(), integers.tobytes()]
    assert [outputs[name].dtype for name in names] == ["int32", "float64"]


def test_integers_and_bools():
    net = Net()
    a, b = (net.feed(net.random.integers(1, 1 << 40, (3, 21)) * sign) for sign in (-1, 1))
    net("Div", a, 7)
    small = net.feed(net.random.integers(-100, 100, 21, "i4"))
    for function in ("Add", "Sub", "Div", "Max", "Min", "Equal", "GreaterOrEqual"):
        net(function, a, net("Add", b, 1))
    less = net("Less", net.input(3, 1), net.input(21))
    net("Where", net("And", less, net("Not", net.feed(net.normal(21) > 0))), a, b)
    net("Abs", net.feed(np.uint8([0, 1, 200])))
    net("Abs", small), net("Mul", small, small), net("Clip", small, np.int32(-3), np.int32(50))
    for to in (TensorProto.BOOL, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.INT8):
        net("Cast", small, to=to), net("Cast", net.feed(net.normal(19, scale=20)), to=to)
    net("Cast", less, to=TensorProto.FLOAT), net("Relu", net.feed(net.normal(9).astype("f2")))
    net.check(tolerance=0)


def test_rearrangements():
    net = Net()
    x, planes = net.channels_last_input(2, 8, 6, 4), net.input(2, 8, 6, 4)
    for source in (x, planes):
        net("Slice", source, [5, -1], [0, -100], [1, 3], [-2, -1]), net("Split", source, [3, 5], axis=1, outputs=2)
        net("DepthToSpace", source, blocksize=2), net("DepthToSpace", source, blocksize=2, mode="CRD")
        net("SpaceToDepth", source, blocksize=2), net("Tile", source, [1, 2, 1, 3]), net("Flatten", source, axis=2)
        net("Pad", source, [0, 1, -1, 2, 0, 0, 3, 1], 1.5), net("Gather", source, [3, 0, 1], axis=1)
        for mode in ("reflect", "edge", "wrap"):
            net("Pad", source, [0, 0, 2, 1, 0, 0, 1, 3], mode=mode)
    net("Expand", net("Unsqueeze", net.input(3), [0, -1]), [2, 1, 5]), net("Squeeze", net.input(1, 3, 1))
    (
        net("Identity", planes),
        net("Shape", x),
        net("Gather", planes, 1, axis=2),
        net("Split", x, num_outputs=3, axis=1, outputs=3),
    )
    net("Concat", net.normal(2, 8, 1, 4), x, net.input(2, 8, 0, 4), planes, axis=2)
    net.check(tolerance=0)


def test_normalizations_and_matrices():
    net = Net()
    for x in (net.channels_last_input(2, 12, 5, 7), net.input(2, 12, 5, 7)):
        gain, bias = net.normal(12), net.normal(12)
        net("BatchNormalization", x, gain, bias, net.normal(12), abs(net.normal(12)) + 0.1)
        net("InstanceNormalization", x, gain, bias), net("GroupNormalization", x, gain, bias, num_groups=3)
        net("LRN", x, size=5, alpha=0.1), net("LpNormalization", x, axis=1)
        net("GlobalAveragePool", x), net("GlobalMaxPool", x), net("ReduceL1", x), net("ReduceSumSquare", x, [1])
    net("Gemm", net.input(7, 5), net.normal(9, 7), net.normal(9), transA=1, transB=1, alpha=0.5, beta=2.0)
    net("MatMul", net.input(7), net.normal(2, 7, 5)), net("MatMul", net.normal(3, 7), net.input(7))
    net("MatMul", net.input(70, 4099), net.normal(4099, 70)), net("MatMul", net.input(70, 4096), net.normal(4096, 70))
    net.check()


def test_pooling_and_resizing_that_other_compilers_get_wrong():
    net = Net()
    net("AveragePool", net.input(1, 2, 17, 17), kernel_shape=[2, 2], strides=[2, 2], pads=[0, 0, 1, 1], ceil_mode=1)
    net("AveragePool", net.input(1, 1, 2, 2), kernel_shape=[3, 3], strides=[3, 3], pads=[1] * 4, ceil_mode=1)
    net("Resize", net.input(1, 1, 3, 3), "", [1, 1, 1.5, 1.5], mode="nearest")
    net("Resize", net.input(1, 3, 20, 17), "", "", [1, 3, 7, 6], mode="linear", antialias=1)
    net("Resize", net.feed(net.random.integers(0, 256, (1, 2, 4, 5), "u1")), "", [1.0, 1, 2, 2], mode="linear")
    for mode in ("SAME_UPPER", "SAME_LOWER", "VALID"):
        x = net.input(1, 5, 8, 9)
        net("Conv", x, net.normal(4, 5, 3, 2), auto_pad=mode, strides=[2, 1])
        net("ConvTranspose", x, net.normal(5, 4, 3, 4), auto_pad=mode, strides=[2, 2])
    net.check()


def test_einsum():
    net = Net()
    sizes = {"b": 2, "y": 3, "h": 5, "w": 7, "c": 19, "k": 4}
    products = ["byhwc,hkc->byhwk", "byhwc,wkc->kbyhw", "bhc,bkc->bhk", "hc, ck -> kh", "h,k->hk", "c,c->", "bc,bc->b"]
    for equation in products:
        left, right = ([sizes[name] for name in term.strip()] for term in equation.split("->")[0].split(","))
        for other in (net.input(*right), net.normal(*right)):
            net("Einsum", net.input(*left), other, equation=equation)
    net("Einsum", net.input(3, 4), net.input(4, 5), equation="ij,jk->k")
    assert sum(kernel.operations > 0 for kernel in net.check()) == 2 * len(products)


def test_old_opsets():
    net = Net(opset=9)
    x = net.input(2, 3, 4, 5)
    net("Softmax", x), net("Clip", x, min=-0.5, max=0.5), net("Slice", x, starts=[1], ends=[3], axes=[2])
    net("Upsample", x, [1.0, 1, 2, 2]), net("Pad", x, pads=[0, 0, 1, 1] * 2), net("ReduceMean", x, axes=[1, 3])
    net.check()


def test_the_long_tail():
    net = Net(opset=18)
    x, indices = net.input(3, 8, 16), net.feed(net.random.integers(-8, 8, (3, 2, 16)))
    net("ArgMax", x, axis=1), net("ArgMin", x, axis=2, keepdims=0), net("CumSum", x, 2), net("Trilu", x)
    net("CumSum", indices, 1), net("ReduceSum", indices, [2]), net("ReduceProd", x, [1]), net("Mod", indices, 3)
    net("GatherElements", x, indices, axis=1), net("Einsum", x, x, equation="bik,bjk->bij"), net("Atan", x)
    net("GatherND", x, net.feed(np.array([[0, 7], [2, 1]]))), net("IsInf", x), net("ReduceLogSumExp", x, [2])
    net("ScatterND", x, net.feed(np.array([[2], [0]])), net.input(2, 8, 16))
    net("Conv", net.input(1, 3, 8, 8), net.input(4, 3, 3, 3), pads=[1] * 4)
    net("GridSample", net.input(1, 2, 5, 5), net.input(1, 3, 3, 2))
    regions = net.feed(np.float32([[0, 1, 5, 6], [2.5, 2, 7, 9]]))
    net("RoiAlign", net.input(1, 2, 5, 5), regions, [0, 0], spatial_scale=0.5, output_height=2, output_width=3)
    net("TopK", x, [5], outputs=2), net("TopK", x, [3], axis=1, largest=0, outputs=2)
    net.check()


def test_decomposed_operators():
    net = Net()
    odd, x = net.feed(np.array([-np.inf, np.nan, 0, np.inf], "f4")), net.feed(net.normal(2, 3, 7, 6).round())
    net("IsInf", odd, detect_negative=0), net("IsInf", odd, detect_positive=0)
    for axis in (0, 1, -1):
        net("OneHot", net.feed(np.array([[0, -1, 7], [3, 2, -5]])), 4, [0.5, 2.0], axis=axis)
    net("ReduceMax", net("Greater", x, 1.0), [1]), net("ReduceMin", net("Less", x, 1.0), [2], keepdims=0)
    net("MaxPool", x, kernel_shape=[3, 2], strides=[2, 1], pads=[1, 0, 1, 1], dilations=[1, 2], ceil_mode=1, outputs=2)
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    net("MaxUnpool", *net("MaxPool", net.input(2, 3, 4, 6), outputs=2, **window), **window)
    net.check(tolerance=0)


def test_float16_stays_float16():
    net = Net()
    x, weights = net.feed(net.normal(1, 4, 6, 6).astype("f2")), net.normal(4, 4, 3, 3).astype("f2")
    net("Conv", x, weights), net("MatMul", x, x), net("Softmax", x), net("ReduceMean", x, [2])
    net("MaxPool", x, kernel_shape=[2, 2]), net("Resize", x, "", [1.0, 1, 2, 2], mode="linear")
    net.check(tolerance=2e-3)


def test_empty_reductions():
    net = Net()
    nothing = net("Slice", net.input(3, 4), [0], [0], [1])
    net("ReduceSum", nothing, [1]), net("ReduceProd", nothing, [1]), net("MatMul", nothing, net.normal(0, 5))
    net.check(tolerance=0)


def test_what_tvm_would_silently_get_wrong_is_refused():
    net = Net()
    x, channel = net.input(1, 2, 6, 6), np.ones(2, "f4")
    net("BatchNormalization", x, channel, channel, channel, channel, training_mode=1, outputs=3)
    net("RoiAlign", x, net.feed(np.float32([[0, 0, 4, 4]])), [0], mode="max")
    net("Cast", x, to=TensorProto.BFLOAT16), net("Dropout", x, 0.5, True), net("Atan", x)
    net.nodes[-1].domain = "com.example"
    proto = net.proto()
    proto.opset_import.add(domain="com.example", version=1)
    _, nodes = call_in_worker("TVM", "studio.core.backends.library.legalize:legalize", ir.from_proto(proto), "cpu")
    assert [node.op_type for node in nodes] == ["BatchNormalization", "RoiAlign", "Cast", "Dropout", "Atan"]


def test_an_output_that_c_has_no_type_for_is_refused():
    net = Net()
    net("QuantizeLinear", net.input(6), 0.5, output_dtype=TensorProto.INT4)
    with pytest.raises(StudioError, match="of the type int4"):
        in_worker("build_and_run", net.model(), net.feeds)


@pytest.mark.parametrize("op_type", ["Gather", "GatherElements"])
def test_an_index_out_of_range_fails_the_run(op_type):
    net = Net()
    net(op_type, net.normal(4, 3), net.feed(np.array([[0, 4, 1]])))
    with pytest.raises(StudioError, match="out of range"):
        in_worker("build_and_run", net.model(), net.feeds)


def test_every_node_that_cannot_be_built_is_listed():
    net = Net()
    x = net("Relu", net.input(3, 3))
    net("Mystery", net("Det", x)), net("Reshape", x, net.feed([9]))
    nodes = call_in_worker("TVM", "studio.core.backends.library.cpu.entry:unsupported_nodes", net.model())
    assert [node.op_type for node in nodes] == ["Det", "Mystery", "Reshape"]
