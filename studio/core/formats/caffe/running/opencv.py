"""Runs a Caffe network in OpenCV's dnn, from the layers' own settings and blobs. Runs in a worker.

Each layer is a network of its own. That way any layer can be traced or fed alone, memory holds one large layer at
a time, and one layer that OpenCV lacks does not stop it from running the others.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np

from studio.core.formats.caffe.dialects import CaffeLayer
from studio.core.formats.caffe.prototxt import Message
from studio.core.formats.caffe.running.numpy_reference import numpy_reference
from studio.core.formats.caffe.running.to_opencv import OUTPUT, OpenCvLayer
from studio.core.formats.caffe_mxnet.weights import Weight, reshaped, rows_of
from studio.core.jobs import check_cancelled
from studio.core.runtime import Arrays, CannotRun

_MAX_CHUNK_BYTES = 32 << 20  # bytes of weights in one OpenCV network, which holds them several times over
_MAX_CACHED_BYTES = 256 << 20  # bytes of weights in the networks that are cached for the next sample
_MAX_CACHED_INPUT = 1 << 20  # a cached network also holds its input and output


class Runner:
    def __init__(self, layers: list[CaffeLayer]) -> None:
        self._layers = layers
        self._last_read = {bottom: index for index, layer in enumerate(layers) for bottom in layer.bottoms}
        self._nets: dict[tuple[str, str, bytes], Any] = {}
        self._caches = sum(blob.nbytes for layer in layers for blob in layer.blobs) <= _MAX_CACHED_BYTES

    def trace(self, feeds: Arrays, names: list[str]) -> Iterator[tuple[str, np.ndarray]]:
        values, wanted = dict(feeds), set(names)
        for index, layer in enumerate(self._layers):
            if not wanted:
                return
            check_cancelled()
            values.update(zip(layer.tops, self._compute(layer, values), strict=True))
            yield from ((top, values[top]) for top in layer.tops if top in wanted)
            wanted.difference_update(layer.tops)
            values = {name: value for name, value in values.items() if self._last_read.get(name, 0) > index}

    def run_layer(self, name: str, values: Arrays) -> np.ndarray:
        layer = next(layer for layer in self._layers if name in layer.tops)
        return self._compute(layer, values)[layer.tops.index(name)]

    def _compute(self, layer: CaffeLayer, values: Arrays) -> list[np.ndarray]:
        inputs = [np.ascontiguousarray(values[bottom], np.float32) for bottom in layer.bottoms]
        if compute := numpy_reference(layer):
            return [np.asarray(result, np.float32) for result in compute(layer, inputs)]
        if layer.kind == "split" or (layer.kind in ("concat", "slice") and len(inputs) == len(layer.tops) == 1):
            return inputs * len(layer.tops)
        try:
            if "convolution" in layer.kind:
                return [self._forward(dataclasses.replace(layer, tops=layer.tops[:1]), [x])[0] for x in inputs]
            if layer.kind == "innerproduct" and layer.blobs[0].nbytes > _MAX_CHUNK_BYTES:
                return [np.concatenate([self._forward(chunk, inputs)[0] for chunk in _chunks(layer)], axis=-1)]
            if layer.kind == "axpy":  # OpenCV's own takes one image at a time
                factor, x, y = inputs
                scale = dataclasses.replace(layer, type="Scale", settings=Message({"axis": ["0"]}))
                scaled = self._forward(scale, [x, factor.reshape(len(x), -1)])
                return self._forward(dataclasses.replace(layer, type="Eltwise"), [*scaled, y])
            results = self._forward(layer, inputs)
            return self._forward(layer.scale, results) if layer.scale else results
        except cv2.error as error:
            reason = " ".join(str(getattr(error, "err", error)).split())[:200].rstrip(".")
            raise CannotRun(f"OpenCV cannot run layer {layer.name!r} ({layer.type}): {reason}.") from error

    def _forward(self, layer: CaffeLayer, inputs: list[np.ndarray]) -> list[np.ndarray]:
        adapted = OpenCvLayer(layer, inputs)
        text = adapted.prototxt()
        key = layer.name, layer.tops[0], text
        net = self._nets.get(key)
        if net is None:
            net = cv2.dnn.readNetFromCaffe(np.frombuffer(text, np.uint8), np.frombuffer(adapted.caffemodel(), np.uint8))
            net.enableWinograd(False)
            if self._caches and layer.blobs and inputs[0].nbytes < _MAX_CACHED_INPUT:
                self._nets[key] = net
        for index, x in enumerate(adapted.inputs):
            net.setInput(cv2.Mat(np.ascontiguousarray(x), wrap_channels=False), f"in{index}")
        return [np.array(result) for result in net.forwardAndRetrieve([OUTPUT])[0][: len(layer.tops)]]


def _chunks(layer: CaffeLayer) -> Iterator[CaffeLayer]:
    """Split a large InnerProduct into several, each with some of its outputs."""
    outputs, weight = layer.settings.integer("num_output"), layer.blobs[0]
    rows = max(1, outputs * _MAX_CHUNK_BYTES // weight.nbytes)
    for start in range(0, outputs, rows):
        part = slice(start, min(start + rows, outputs))
        if layer.settings.flag("transpose"):
            weights: Weight = np.asarray(weight).reshape(-1, outputs)[:, part]
        else:
            weights = rows_of(reshaped(weight, [outputs, weight.size // outputs]), part)
        biases = [np.asarray(bias).ravel()[part] for bias in layer.blobs[1:]]
        settings = Message({**layer.settings.fields, "num_output": [str(part.stop - start)]})
        yield dataclasses.replace(layer, tops=[f"piece {start}"], settings=settings, blobs=[weights, *biases])
