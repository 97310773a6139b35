"""A built library and its peers as calls with bound buffers, which can be timed and scored alike."""

import ctypes
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnxruntime as ort

from studio.core.runtime import Engine, OnnxEngine
from studio.core.workflows.evaluate import ScoringOptions
from studio.core.workflows.evaluate.scoring import score_engines
from tests.benchmarks import built_models as models


@dataclass
class Call:
    """`inputs` can be written to, and have the shapes of the ONNX model's. `read` gives the last call's outputs."""

    run: Callable[[], object]
    inputs: list[np.ndarray]
    read: Callable[[], list[np.ndarray]]


def library_call(path, reference, threads, seconds=None):
    """Through the C interface, with ends like those of `reference`. The array `seconds` gets each kernel's time."""
    library, handle = ctypes.CDLL(str(path)), ctypes.c_void_p()
    assert library.net_open(threads, ctypes.byref(handle)) == 0
    inputs, outputs = ([array.copy() for array in side] for side in (reference.inputs, reference.read()))
    pointers = [(ctypes.c_void_p * len(xs))(*(x.ctypes.data for x in xs)) for xs in (inputs, outputs)]
    run = partial(library.net_run, handle, *pointers)
    if seconds is not None:
        run = partial(library.net_profile, handle, *pointers, ctypes.c_void_p(seconds.ctypes.data))
    assert run() == 0
    return Call(run, inputs, lambda: outputs)


def runtime_call(source, feeds, threads):
    """With bound buffers, which leaves out most of what its Python wrapper costs."""
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = ort.InferenceSession(source, options)
    binding, outputs = session.io_binding(), session.run(None, feeds)
    inputs = [feeds[entry.name].copy() for entry in session.get_inputs()]
    for entry, array in zip(session.get_inputs(), inputs, strict=True):
        binding.bind_cpu_input(entry.name, array)
    for output, array in zip(session.get_outputs(), outputs, strict=True):
        binding.bind_ortvalue_output(output.name, ort.OrtValue.ortvalue_from_numpy(array))
    return Call(partial(session.run_with_iobinding, binding), inputs, lambda: outputs)


def openvino_call(source, feeds, threads, hint):
    """`hint` is f32 or bf16."""
    from studio.core.backends.openvino.worker import openvino  # without its telemetry

    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": hint, "ENABLE_CPU_PINNING": False}
    model = openvino.Core().read_model(source)
    model.reshape({name: x.shape for name, x in feeds.items()})
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    request.infer(feeds)
    inputs, outputs = ([tensor.data for tensor in side] for side in (request.input_tensors, request.output_tensors))
    return Call(partial(request.infer, share_outputs=True), inputs, lambda: outputs)


def litert_call(source, feeds, threads):
    """With its default delegate, XNNPACK. A picture's channels are moved last before the call, and so for nothing."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter, inputs = Interpreter(str(source), num_threads=threads), []
    interpreter.allocate_tensors()
    for entry in interpreter.get_input_details():
        # Its `invoke` refuses to run while one of its own arrays is held.
        address = interpreter.tensor(entry["index"])().ctypes.data
        memory = (np.ctypeslib.as_ctypes_type(entry["dtype"]) * int(entry["shape"].prod())).from_address(address)
        array, feed = np.ctypeslib.as_array(memory).reshape(entry["shape"]), feeds[entry["name"]]
        inputs.append(array if array.shape == feed.shape else np.moveaxis(array, -1, 1))
        inputs[-1][...] = feed
    interpreter.invoke()
    ends = interpreter.get_output_details()
    return Call(interpreter.invoke, inputs, lambda: [interpreter.get_tensor(entry["index"]) for entry in ends])


def ncnn_call(source, feeds, threads, half):
    """With `half`, it stores and multiplies in bfloat16."""
    import ncnn

    net, inputs, outputs = ncnn.Net(), [x.copy() for x in feeds.values()], []
    net.opt.use_vulkan_compute, net.opt.num_threads, net.opt.use_bf16_storage = False, threads, half
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    assert not net.load_param(str(source)) and not net.load_model(str(source.with_suffix(".bin")))

    def run():
        with net.create_extractor() as extractor:
            for index, x in enumerate(inputs):
                extractor.input(f"in{index}", ncnn.Mat(x[0]))
            outputs[:] = [extractor.extract(f"out{index}")[1] for index in range(len(net.output_names()))]

    run()
    return Call(run, inputs, lambda: [np.array(each)[None] for each in outputs])


class _CallEngine(Engine):
    def __init__(self, call, like):
        super().__init__(like.title, like.inputs, like.outputs)
        self.take_traits(like.traits())
        self.call = call

    def run(self, feeds):
        for spec, array in zip(self.inputs, self.call.inputs, strict=True):
            array[...] = feeds[spec.name]
        self.call.run()
        return {name: array.copy() for name, array in zip(self.outputs, self.call.read(), strict=True)}


def accuracy(source, call, key):
    """Top-1 or mAP, as `evaluate` works it out. It is kept under `key`, beside the float model `source`."""
    kept = source.with_name("scores.json")
    scores = json.loads(kept.read_text()) if kept.exists() else {}
    if key not in scores:
        with OnnxEngine(models.fixed(source), key) as like, _CallEngine(call, like) as engine:
            options = ScoringOptions(dataset=models.labelled_set(source), gallery=0)
            scores[key] = 100 * score_engines([engine], options, False).score.value
        kept.write_text(json.dumps(scores))
    return scores[key]
