"""Smoke tests of the engines that run source models. Each runs in its worker and returns the engine's version."""

import numpy as np

from studio.core.jobs import StudioError

_INPUT = np.array([[[[-1.0, 2.0]]]], np.float32)


def _expect_relu(result: object) -> None:
    if np.asarray(result).ravel().tolist() != [0.0, 2.0]:
        raise StudioError(f"It gave {np.asarray(result).ravel()} for the ReLU of {_INPUT.ravel()}.")


def opencv() -> str:
    import cv2

    net = cv2.dnn.readNetFromCaffe(
        np.frombuffer(b'input: "x" layer {name: "y" type: "ReLU" bottom: "x" top: "y"}', "u1")
    )
    net.setInput(_INPUT)
    _expect_relu(net.forward())
    return str(cv2.__version__)


def litert() -> str:
    import ai_edge_litert
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema
    from ai_edge_litert.interpreter import Interpreter

    relu = schema.BuiltinOperator.RELU
    graph = schema.SubGraphT(
        tensors=[schema.TensorT(shape=list(_INPUT.shape), name=name) for name in "xy"],
        inputs=[0],
        outputs=[1],
        operators=[schema.OperatorT(inputs=[0], outputs=[1])],
    )
    codes = [schema.OperatorCodeT(builtinCode=relu, deprecatedBuiltinCode=relu)]
    model = schema.ModelT(version=3, operatorCodes=codes, subgraphs=[graph], buffers=[schema.BufferT()])
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    interpreter = Interpreter(model_content=bytes(builder.Output()))
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, _INPUT)
    interpreter.invoke()
    _expect_relu(interpreter.get_tensor(1))
    return str(ai_edge_litert.__version__)


def tensorflow() -> str:
    import studio.core.formats.tensorflow.worker  # noqa: F401 - sets what TensorFlow reads as it is imported

    # isort: split
    import tensorflow as tf
    import tf2onnx
    import tf_keras

    _expect_relu(tf_keras.layers.ReLU()(_INPUT))
    return f"{tf.__version__}, with tf2onnx {tf2onnx.__version__}"


def transformers() -> str:
    import studio.core.formats.pytorch.worker.hub  # noqa: F401 - switches the Hub off before transformers is imported

    # isort: split
    import torch
    import transformers

    _expect_relu(transformers.activations.ACT2FN["relu"](torch.from_numpy(_INPUT)))
    return str(transformers.__version__)


def ultralytics() -> str:
    from studio.core.formats.pytorch.worker.ultralytics import layer_class  # switches its network use off first

    # isort: split
    import torch
    import ultralytics

    _expect_relu(layer_class("Concat")()([torch.from_numpy(_INPUT).relu()]))
    return str(ultralytics.__version__)
