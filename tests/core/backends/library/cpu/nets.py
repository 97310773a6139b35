"""Many small cases in one model, since linking takes longer than compiling, checked against ONNX Runtime."""

import functools
import shutil

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import helper

from studio.core.devices.target import this_computer
from studio.core.jobs import StudioError, call_in_worker, store_path
from studio.core.model import open_model

HELPERS = "tests.core.backends.library.cpu.in_worker"
# One of each kind of vector unit and dot product.
PROCESSORS = ["native", "skylake-avx512", "x86-64-v3", "x86-64-v2", "cortex-a76", "cortex-a72"]


def in_worker(function, *arguments, **keywords):
    try:
        return call_in_worker("TVM", f"{HELPERS}:{function}", *arguments, **keywords)
    except StudioError as error:
        error.add_note(error.details[-700:])
        raise


@functools.cache
def _features(cpu):
    find = "studio.core.backends.library.cpu.toolchain:find_processor"
    name, _, half = cpu.partition(":")
    return set(call_in_worker("TVM", find, this_computer().triple, name, bool(half)).features)


def require(cpu):
    if cpu.startswith("cortex"):
        if not shutil.which("qemu-aarch64"):
            pytest.skip("qemu-user is not installed")
    elif not cpu.startswith(("native", "opencl")) and (
        this_computer().host != "x86_64" or not _features(cpu) <= _features("native:half")
    ):
        pytest.skip(f"this computer cannot run code for {cpu}")


class Net:
    """Arrays among a node's inputs become constants. Every value that no node reads is an output."""

    def __init__(self, opset=21):
        self.opset = opset
        self.random = np.random.default_rng(0)
        self.feeds, self.constants, self.nodes = {}, {}, []

    def normal(self, *shape, scale=1.0):
        return (self.random.standard_normal(shape) * scale).astype("f4")

    def feed(self, array):
        self.feeds[f"in{len(self.feeds)}"] = np.asarray(array)
        return f"in{len(self.feeds) - 1}"

    def input(self, *shape):
        return self.feed(self.normal(*shape))

    def channels_last_input(self, batch, channels, *sizes):
        order = [0, len(sizes) + 1, *range(1, len(sizes) + 1)]
        return self("Transpose", self.input(batch, *sizes, channels), perm=order)

    def __call__(self, op_type, *inputs, outputs=1, **attributes):
        names = []
        for item in inputs:
            if not isinstance(item, str):
                array = np.asarray(item)
                is_python_float = array.dtype == "f8" and not isinstance(item, np.ndarray)
                item = f"constant{len(self.constants)}"
                self.constants[item] = array.astype("f4") if is_python_float else array
            names.append(item)
        results = [f"{op_type}{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(op_type, names, results, results[0], **attributes))
        return results[0] if outputs == 1 else results

    def quantized(self, value, scale, zero):
        return self("DequantizeLinear", self("QuantizeLinear", value, scale, zero), scale, zero)

    def integer_weights(self, *shape, axis=0, zero=np.int8(0), scale=0.01, bits=8):  # noqa: B008
        limits = np.iinfo(zero.dtype)
        values = self.random.integers(limits.min, limits.max, shape, zero.dtype, endpoint=True) >> 8 - bits
        scales = (self.random.uniform(0.5, 1, shape[axis]) * scale).astype("f4")
        return self("DequantizeLinear", values, scales, np.full(shape[axis], zero), axis=axis)

    def proto(self):
        read = {name for node in self.nodes for name in node.input}
        graph = helper.make_graph(
            self.nodes,
            "cases",
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
                for name, x in self.feeds.items()
            ],
            [onnx.ValueInfoProto(name=name) for node in self.nodes for name in node.output if name not in read],
            [onnx.numpy_helper.from_array(array, name) for name, array in self.constants.items()],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)

    def model(self):
        path = store_path(".onnx")
        onnx.save(self.proto(), path)
        return open_model(path)

    def expected(self, every_layer=False):
        proto, options = self.proto(), ort.SessionOptions()
        if every_layer:
            del proto.graph.output[:]
            proto.graph.output.extend(onnx.ValueInfoProto(name=name) for node in self.nodes for name in node.output)
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        session = ort.InferenceSession(proto.SerializeToString(), options)
        return dict(zip([output.name for output in session.get_outputs()], session.run(None, self.feeds), strict=True))

    def check(self, cpu="native", tolerance=2e-5, step=0.0, **options):
        """Values agree within `tolerance` of the largest, but for a few that are a `step` off. Gives the kernels."""
        require(cpu)
        expected = self.expected()
        outputs, kernels = in_worker("build_and_run", self.model(), self.feeds, cpu, **options)
        for name, wanted in expected.items():
            node = next(node for node in self.nodes if name in node.output)
            assert_matches(outputs[name], wanted, tolerance, step, helper.printable_node(node))
        return kernels


def edge_cases():
    """NaN, infinity, shifts past the width, divisors that trap and ties. Gives the net, and NumPy's answers."""
    net, expected, nan, inf = Net(), {}, np.nan, np.inf
    a, b = (np.tile(np.float32(row), 5) for row in ([nan, 1, -1, 2, nan, inf, -inf, 0], [1, nan, nan, 3, nan, 1, 1, 5]))
    x, y = net.feed(a), net.feed(b)
    for op_type, function in (("Max", np.maximum), ("Min", np.minimum)):
        expected[net(op_type, x, y)] = expected[net(op_type, x, b)] = function(a, b)
    expected[net("Relu", x)], expected[net("Clip", x, 0.0, 6.0)] = np.maximum(a, 0), a.clip(0, 6)
    expected[net("Sign", x)], expected[net("ThresholdedRelu", x)] = np.sign(a), np.where(a > 1, a, 0)
    maps = net.normal(1, 20, 6, 6)
    maps[0, range(18), np.arange(18) // 6, np.arange(18) % 6] = nan
    fed = net.feed(maps)
    expected[net("MaxPool", fed, kernel_shape=[2, 2], strides=[2, 2])] = maps.reshape(1, 20, 3, 2, 3, 2).max((3, 5))
    expected[net("ReduceMax", fed, [1])] = maps.max(1, keepdims=True)
    expected[net("ReduceMin", fed, [2, 3])] = maps.min((2, 3), keepdims=True)
    for dtype in (np.dtype("u1"), np.dtype("u8")):
        bits, amounts = np.full(4, 201, dtype), np.array([1, 8 * dtype.itemsize, 8 * dtype.itemsize + 1, 200], dtype)
        for direction, function in (("LEFT", np.left_shift), ("RIGHT", np.right_shift)):
            expected[net("BitShift", net.feed(bits), net.feed(amounts), direction=direction)] = function(bits, amounts)
    floats = np.float32([[3, -3, inf, 5, 7.5], [inf, inf, 2, -inf, -2]])
    integers = np.int64([[7, -7, 7, 7, -(2**63)], [3, 3, -3, 0, -1]])
    with np.errstate(all="ignore"):
        for pair, fmod in ((floats, 1), (integers, 1), (integers, 0)):
            expected[net("Mod", *map(net.feed, pair), fmod=fmod)] = (np.fmod if fmod else np.mod)(*pair)
    halves, zeros = np.arange(-20, 20, 0.5, "f4"), np.resize(np.uint8([101, 100, 99]), 80)
    expected[net("QuantizeLinear", net.feed(halves), 1.0, np.uint8(101))] = np.rint(halves) + 101
    expected[net("QuantizeLinear", net.feed(halves), np.ones(80, "f4"), zeros, axis=0)] = np.rint(halves) + zeros
    quarters = net("DequantizeLinear", net.feed(np.arange(256, dtype="u1")), 0.25, np.uint8(0))
    expected[net("QuantizeLinear", quarters, 0.5, np.uint8(3))] = np.rint(np.arange(256) / 2) + 3
    return net, expected


def assert_matches(got, wanted, tolerance, step, label):
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), label
    got, wanted = got.astype("f8"), wanted.astype("f8")
    rounding = tolerance * np.abs(wanted[np.isfinite(wanted)]).max(initial=1e-3)
    np.testing.assert_allclose(got, wanted, rtol=0, atol=rounding + step, err_msg=label)
    if step:
        assert (np.abs(got - wanted) > rounding).sum() <= 2 + wanted.size // 50, label
