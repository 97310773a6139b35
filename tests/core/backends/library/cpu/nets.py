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
    return set(call_in_worker("TVM", find, this_computer().triple, cpu).features)


def require(cpu):
    if cpu.startswith("cortex"):
        if not shutil.which("qemu-aarch64"):
            pytest.skip("qemu-user is not installed")
    elif cpu != "native" and (this_computer().host != "x86_64" or not _features(cpu) <= _features("native")):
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

    def integer_weights(self, *shape, axis=0, zero=np.int8(0), scale=0.01):  # noqa: B008
        limits = np.iinfo(zero.dtype)
        values = self.random.integers(limits.min, limits.max, shape, zero.dtype, endpoint=True)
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


def assert_matches(got, wanted, tolerance, step, label):
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), label
    got, wanted = got.astype("f8"), wanted.astype("f8")
    rounding = tolerance * np.abs(wanted[np.isfinite(wanted)]).max(initial=1e-3)
    np.testing.assert_allclose(got, wanted, rtol=0, atol=rounding + step, err_msg=label)
    if step:
        assert (np.abs(got - wanted) > rounding).sum() <= 2 + wanted.size // 50, label
