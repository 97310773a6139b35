"""Tiny detectors with random weights, built as their families build them, and a way to run them."""

import numpy as np
import onnx_ir as ir
import onnxruntime as ort

from studio.core.data import load_samples
from studio.core.data.placement import Placement
from studio.core.model.builder import GraphBuilder
from studio.core.runtime import OnnxEngine
from studio.core.tasks import Predictor, task_of
from studio.core.tasks.detection import Detections
from studio.core.tasks.detectors.decoder import decoded_name, decoder_model
from studio.core.tasks.facts import Output

SIZE = (64, 96)
STRIDES = (8, 16, 32)
ANCHORS = np.float32([[[6, 8], [9, 7], [12, 12]], [[15, 20], [22, 16], [25, 25]], [[30, 40], [45, 33], [50, 50]]])
IMAGE = np.random.default_rng(0).normal(size=(1, 3, *SIZE)).astype("f4")


class Net(GraphBuilder):
    def __init__(self, shape=(1, 3, *SIZE)):
        super().__init__("net", 17)
        self.x, self.rng = self.input("x", shape), np.random.default_rng(1)

    def head(self, stride, width, bias=0.0, kernel=1):
        weights = self.rng.normal(0, 0.5, (width, 3, kernel, kernel)).astype("f4")
        biases = np.full(width, bias, "f4")
        return self.op("Conv", self.x, weights, biases, strides=[stride] * 2, pads=[kernel // 2] * 4)

    def table(self, maps, width):
        return self.op("Concat", *(self.op("Reshape", each, [0, width, -1]) for each in maps), axis=2)

    def heads(self, width, bias=0.0):
        return self.table([self.head(stride, width, bias) for stride in STRIDES], width)

    def done(self, **outputs):
        for name, value in outputs.items():
            self.output(value, name)
        return self.finish()


def grid(stride):
    return np.float32([(x, y) for y in range(SIZE[0] // stride) for x in range(SIZE[1] // stride)])


def yolov8(classes=3, masks=False, keypoints=0, normalized=False, transposed=False):
    b = Net()
    cells = np.concatenate([grid(stride) for stride in STRIDES]).T
    steps = np.concatenate([np.full(len(grid(stride)), stride, "f4") for stride in STRIDES])
    chances = b.op(
        "Softmax", b.op("Transpose", b.op("Reshape", b.heads(64), [1, 4, 16, -1]), perm=[0, 2, 1, 3]), axis=1
    )
    distances = b.op("Conv", chances, np.arange(16, dtype="f4").reshape(1, 16, 1, 1))
    before, after = b.ops("Split", 2, b.op("Reshape", distances, [1, 4, -1]), axis=1)
    low, high = b.op("Sub", cells + 0.5, before), b.op("Add", cells + 0.5, after)
    boxes = b.op("Mul", b.op("Concat", b.op("Div", b.op("Add", low, high), 2.0), b.op("Sub", high, low), axis=1), steps)
    parts = [b.op("Div", boxes, np.float32(SIZE[::-1] * 2)[:, None]) if normalized else boxes]
    parts.append(b.op("Sigmoid", b.heads(classes, -2)))
    if masks:
        parts.append(b.heads(32))
    if keypoints:
        places, seen = b.ops(
            "Split", 2, b.op("Reshape", b.heads(3 * keypoints), [1, keypoints, 3, -1]), axis=2, split=[2, 1]
        )
        places = b.op("Mul", b.op("Add", b.op("Mul", places, 2.0), cells), steps)
        parts.append(b.op("Reshape", b.op("Concat", places, b.op("Sigmoid", seen), axis=2), [1, 3 * keypoints, -1]))
    table = b.op("Concat", *parts, axis=1)
    table = b.op("Transpose", table, perm=[0, 2, 1]) if transposed else table
    return b.done(output0=table, **({"output1": b.head(4, 32)} if masks else {}))


def yolov5(classes=3, masks=False):
    b, tables, width = Net(), [], 5 + classes + 32 * masks
    for stride, anchors in zip(STRIDES, ANCHORS, strict=True):
        raw = b.op("Transpose", b.op("Reshape", b.head(stride, 3 * width), [1, 3, width, -1]), perm=[0, 1, 3, 2])
        parts = b.ops("Split", 3 + masks, raw, axis=3, split=[2, 2, 1 + classes, *[32] * masks])
        shifts, roots, scores = (b.op("Sigmoid", part) for part in parts[:3])
        centres = b.op("Mul", b.op("Add", b.op("Mul", shifts, 2.0), grid(stride) - 0.5), float(stride))
        sizes = b.op("Mul", b.op("Pow", b.op("Mul", roots, 2.0), 2.0), anchors[:, None])
        tables.append(b.op("Reshape", b.op("Concat", centres, sizes, scores, *parts[3:], axis=3), [1, -1, width]))
    return b.done(output0=b.op("Concat", *tables, axis=1), **({"output1": b.head(4, 32)} if masks else {}))


def yolox(classes=3, decoded=False):
    b = Net()
    levels = [[b.head(stride, 4), *(b.op("Sigmoid", b.head(stride, n)) for n in (1, classes))] for stride in STRIDES]
    table = b.op("Transpose", b.table([b.op("Concat", *each, axis=1) for each in levels], 5 + classes), perm=[0, 2, 1])
    if decoded:
        cells = np.concatenate([grid(stride) for stride in STRIDES])
        steps = np.concatenate([np.full((len(grid(stride)), 1), stride, "f4") for stride in STRIDES])
        shifts, logs, scores = b.ops("Split", 3, table, axis=2, split=[2, 2, 1 + classes])
        centres, sizes = b.op("Mul", b.op("Add", shifts, cells), steps), b.op("Mul", b.op("Exp", logs), steps)
        table = b.op("Concat", centres, sizes, scores, axis=2)
    return b.done(output=table)


def run(model, feeds):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(ir.to_proto(model).SerializeToString(), options)
    arrays = session.run(None, {value.name: feeds[value.name] for value in session.get_inputs()})
    return dict(zip((value.name for value in session.get_outputs()), arrays, strict=True))


def decode(spec, outputs, size=SIZE):
    described = [Output(name, array.shape, array.dtype.name) for name, array in outputs.items()]
    decoded = run(decoder_model(spec, described, size), outputs)
    arrays = {name.removeprefix(decoded_name("")): array for name, array in decoded.items()}
    return Detections.of(arrays, Placement(size[::-1], size[::-1]))


def detect(model):
    return decode(task_of(model), run(model, {"x": IMAGE}))


def on_photo(model, path):
    with OnnxEngine(model, "the model") as engine:
        (sample,) = load_samples(path, engine.inputs, engine.preprocessing)
        return Predictor(engine).predict(engine.run(sample.feeds), sample)


def assert_same(found, expected, threshold=0.1):
    found, expected = (each.taken(each.scores > threshold) for each in (found, expected))
    assert len(expected) and found.labels.tolist() == expected.labels.tolist()
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-4)
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.02)
    if expected.keypoints is not None:
        np.testing.assert_allclose(found.keypoints, expected.keypoints, atol=0.02)
    if expected.masks:
        assert (found.mask(0) != expected.mask(0)).mean() < 0.001
