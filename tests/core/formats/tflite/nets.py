"""Writes small TFLite files with LiteRT's schema, and runs them in LiteRT."""

from dataclasses import dataclass

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from studio.core.formats.loading import load
from studio.core.formats.tflite import LITERT
from studio.core.formats.tflite.engine import RUNNER
from studio.core.formats.tflite.options import TFLiteOptions
from studio.core.jobs import worker

SAME, VALID = 0, 1
RELU, RELU1, RELU6, TANH = 1, 2, 3, 4


@dataclass
class Data:
    """A tensor: an input of the model, a constant, a recurrent layer's memory, or (with no array) a result."""

    array: np.ndarray | None = None
    role: str = "input"
    scale: object = None
    zero_point: object = 0
    axis: int = 0
    dtype: str = "float32"
    shape: tuple = ()


def values(*shape, low=-2.0, high=2.0, dtype="f4"):
    return np.asarray(np.random.default_rng([*shape, int(abs(high) * 7)]).uniform(low, high, shape)).astype(dtype)


def fed(*shape, **limits):
    return Data(values(*shape, **limits))


def given(numbers, dtype="i4"):
    return Data(np.asarray(numbers, dtype))


def weights(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-0.6, 0.6, shape).astype("f4")


def ints(*numbers):
    return np.array(numbers, "i4")


def state(*shape):
    return Data(np.zeros(shape, "f4"), "state")


def result(dtype="float32", scale=None, zero_point=0, shape=()):
    return Data(None, "result", scale, zero_point, dtype=dtype, shape=shape)


def quantized(*shape, dtype="int8", scale=0.02, zero_point=3, role="input", axis=0):
    limits = np.iinfo(dtype)
    low, high = (-300, 300) if dtype in ("int32", "int64") else (limits.min + 1, limits.max)
    return Data(values(*shape, low=low, high=high, dtype=dtype), role, scale, zero_point, axis)


def _filled(record, **fields):
    for name, value in fields.items():
        assert hasattr(record, name), name
        setattr(record, name, value)
    return record


class Net:
    """One graph of a file. `Net(parent)` is a further graph, such as a loop's body."""

    def __init__(self, parent=None):
        self.file = parent.file if parent else _filled(schema.ModelT(), version=3, operatorCodes=[], subgraphs=[])
        self.file.buffers = self.file.buffers or [schema.BufferT()]
        self.index, self.feeds = len(self.file.subgraphs), {}
        self.graph = _filled(schema.SubGraphT(), tensors=[], inputs=[], outputs=[], operators=[])
        self.file.subgraphs.append(self.graph)

    def name(self, index):
        return self.graph.tensors[index].name

    def buffer(self, data):
        self.file.buffers.append(_filled(schema.BufferT(), data=np.frombuffer(data, np.uint8)))
        return len(self.file.buffers) - 1

    def add(self, data, name="", **fields):
        """A plain array is a constant, and an int is a tensor that was added before."""
        if data is None or type(data) is int:
            return -1 if data is None else data
        data = data if isinstance(data, Data) else Data(np.asarray(data), "constant")
        index, array = len(self.graph.tensors), data.array
        tensor = _filled(
            schema.TensorT(),
            name=name or f"graph{self.index}/tensor{index}",
            shape=list(data.shape if array is None else array.shape),
            type=getattr(schema.TensorType, (data.dtype if array is None else array.dtype.name).upper()),
            isVariable=data.role == "state",
            buffer=self.buffer(array.tobytes()) if data.role == "constant" else 0,
        )
        if data.scale is not None:
            scale = np.array(data.scale, "f4").reshape(-1)
            zero_point = np.full(scale.shape, data.zero_point, "i8")
            settings = {"scale": scale, "zeroPoint": zero_point, "quantizedDimension": data.axis}
            tensor.quantization = _filled(schema.QuantizationParametersT(), **settings)
        self.graph.tensors.append(_filled(tensor, **fields))
        if data.role == "input":
            self.graph.inputs.append(index)
            self.feeds[tensor.name] = array
        return index

    def op(self, kind, *inputs, out=None, options="", custom=None, version=1, **settings):
        """Gives the number of its first output. The model's outputs are those of the last operator."""
        number = schema.BuiltinOperator.CUSTOM if custom is not None else getattr(schema.BuiltinOperator, kind)
        code = _filled(schema.OperatorCodeT(), builtinCode=number, deprecatedBuiltinCode=min(number, 127))
        self.file.operatorCodes.append(_filled(code, version=version, customCode=kind if custom is not None else None))
        operator = _filled(schema.OperatorT(), opcodeIndex=len(self.file.operatorCodes) - 1)
        operator.inputs = [self.add(data) for data in inputs]
        operator.outputs = [self.add(data) for data in (out if isinstance(out, list) else [out or result()])]
        if custom:
            operator.customOptions = list(custom)
        if options:
            second = "" if hasattr(schema.BuiltinOptions, f"{options}Options") else "2"
            union = getattr(schema, f"BuiltinOptions{second}")
            setattr(operator, f"builtinOptions{second}Type", getattr(union, f"{options}Options"))
            setattr(operator, f"builtinOptions{second}", _filled(getattr(schema, f"{options}OptionsT")(), **settings))
        self.graph.operators.append(operator)
        self.graph.outputs = list(operator.outputs)
        return next(iter(operator.outputs), None)

    def conv(self, x, channels, outputs, size=3, stride=1, activation=RELU):
        kernel, bias = weights(outputs, size, size, channels, seed=len(self.graph.tensors)), weights(outputs)
        settings = {"strideH": stride, "strideW": stride, "fusedActivationFunction": activation}
        return self.op("CONV_2D", x, kernel, bias, options="Conv2D", **settings)

    def sign(self, key):
        signature = _filled(schema.SignatureDefT(), signatureKey=key, subgraphIndex=self.index)
        for side in ("inputs", "outputs"):
            ends = getattr(self.graph, side)
            setattr(signature, side, [_filled(schema.TensorMapT(), name=f"{side}{at}", tensorIndex=at) for at in ends])
        self.file.signatureDefs = [*(self.file.signatureDefs or []), signature]

    def save(self, path):
        builder = flatbuffers.Builder()
        builder.Finish(self.file.Pack(builder), file_identifier=b"TFL3")
        path.write_bytes(builder.Output())
        return path

    def run_in_litert(self, path, feeds=None, delegate=False):
        feeds, inputs, outputs = feeds or self.feeds, self.graph.inputs, self.graph.outputs
        with worker(LITERT) as process:
            runner = process.create(RUNNER, path, 0, None, inputs, outputs, delegate)
            got = runner.call("outputs", {index: feeds[self.name(index)] for index in inputs}, outputs)
        return dict(zip(map(self.name, outputs), got, strict=True))

    def stream_in_litert(self, path, runs):
        """The first output of each of several runs, between which LiteRT keeps its variables."""
        inputs, outputs = self.graph.inputs, self.graph.outputs
        with worker(LITERT) as process:
            runner = process.create(RUNNER, path, 0, None, inputs, outputs, False)
            feeds = {index: self.feeds[self.name(index)] for index in inputs}
            return [runner.call("outputs", feeds, outputs)[0] for _ in range(runs)]


def classifier():
    net = Net()
    x = net.conv(net.conv(net.add(fed(1, 8, 8, 3), "picture"), 3, 4), 4, 4, stride=2)
    x = net.op("CONCATENATION", x, net.op("ADD", x, net.conv(x, 4, 4), options="Add"), options="Concatenation", axis=3)
    pooled = net.op("MEAN", x, ints(1, 2), options="Reducer")
    net.op("FULLY_CONNECTED", pooled, weights(5, 8), weights(5), options="FullyConnected")
    return net


def with_custom_ending():
    net = Net()
    net.op("MaxUnpooling2D", net.conv(net.add(fed(1, 8, 8, 3), "picture"), 3, 4), custom=b"")
    return net


def converted(path, **options):
    return load(path, TFLiteOptions(**options)).model


def run_without_reset(path, inputs, runs):
    """The first output of each of several runs, as a program that uses LiteRT gets them. It runs in a worker."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter, outputs = Interpreter(str(path)), []
    interpreter.allocate_tensors()
    for _ in range(runs):
        for details, array in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(details["index"], array)
        interpreter.invoke()
        outputs.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))
    return outputs
