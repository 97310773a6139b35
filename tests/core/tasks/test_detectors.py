"""Recognising detectors and decoding them."""

import json
import zipfile
from functools import partial
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from studio.core.data import preprocessing_of, set_class_names
from studio.core.data.task_spec import TaskSpec
from studio.core.formats.loading import load
from studio.core.formats.tflite.metadata import export_metadata
from studio.core.jobs import StudioError
from studio.core.model import TensorSpec, open_model, save_model
from studio.core.tasks import ClassNames, fit_task, record_task, task_of
from studio.core.tasks.agreement import Agreement
from studio.core.tasks.detection import Detections
from studio.core.tasks.detectors import FORMATS
from studio.core.tasks.facts import ModelFacts, Output
from studio.core.tasks.recognition import resolve_task
from tests.core.tasks.detectors import (
    IMAGE,
    SIZE,
    STRIDES,
    Net,
    assert_same,
    decode,
    detect,
    on_photo,
    run,
    yolov5,
    yolov8,
    yolox,
)


def suppressed_by_opencv(centres, scores, iou):
    rows, labels = np.nonzero(scores > 0.001)
    boxes = np.hstack([centres[:, :2] - centres[:, 2:] / 2, centres[:, 2:]])[rows]
    kept = cv2.dnn.NMSBoxesBatched(boxes.tolist(), scores[rows, labels].tolist(), labels.tolist(), 0.001, iou)[:300]
    corners = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]).clip(0, SIZE[::-1] * 2)
    return Detections(corners[kept], scores[rows, labels][kept], labels[kept], SIZE[::-1])


def test_yolo_gives_what_opencv_keeps():
    (rows,) = run(yolov5(), {"x": IMAGE})["output0"]
    assert_same(detect(yolov5()), suppressed_by_opencv(rows[:, :4], rows[:, 4:5] * rows[:, 5:], 0.6))
    (columns,) = run(yolov8(), {"x": IMAGE})["output0"]
    assert_same(detect(yolov8()), suppressed_by_opencv(columns[:4].T, columns[4:].T, 0.7))
    (rows,) = run(yolox(decoded=True), {"x": IMAGE})["output"]
    for model in (yolox(), yolox(decoded=True)):
        assert_same(detect(model), suppressed_by_opencv(rows[:, :4], rows[:, 4:5] * rows[:, 5:], 0.6))


@pytest.mark.parametrize("form", [{"normalized": True}, {"transposed": True}])
def test_the_form_of_a_table_does_not_change_the_boxes(form):
    assert_same(detect(yolov8(**form)), detect(yolov8()))


@pytest.mark.parametrize(
    ("make", "kind", "decoder", "classes", "keypoints"),
    [
        (lambda: yolov5(1), "detection", "yolov5", 1, None),
        (lambda: yolov5(2, masks=True), "instance-segmentation", "yolov5", 2, None),
        (lambda: yolov8(200), "detection", "yolov8", 200, None),
        (lambda: yolov8(2, masks=True), "instance-segmentation", "yolov8", 2, None),
        (lambda: yolov8(1, keypoints=5), "keypoints", "yolov8", 1, (5, 3)),
        (lambda: yolox(1), "detection", "yolox", 1, None),
    ],
)
def test_structure_alone_tells_the_task(make, kind, decoder, classes, keypoints):
    spec = record_task(model := make())
    assert (spec.kind, spec.decoder, spec.class_count, spec.keypoint_shape) == (kind, decoder, classes, keypoints)
    assert preprocessing_of(model).letterbox == ("top-left" if decoder == "yolox" else "centre")


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize("normalized", [False, True])
def test_a_table_that_others_quantized_keeps_its_scale(tmp_path, form, normalized):
    from onnxruntime.quantization import QuantFormat, quantize_static

    save_model(yolov8(normalized=normalized), tmp_path / "m.onnx")
    reader = SimpleNamespace(get_next=partial(next, iter([{"x": IMAGE}]), None))
    quantize_static(tmp_path / "m.onnx", tmp_path / "q.onnx", reader, QuantFormat[form])
    spec = task_of(open_model(tmp_path / "q.onnx"))
    assert (spec.decoder, spec.normalized) == ("yolov8", normalized)


def test_oriented_boxes_stay_plain_numbers():
    model = yolov8(4)
    model.metadata_props.update(stride="32", task="obb", names="{0: 'a', 1: 'b', 2: 'c'}")
    assert task_of(model).kind == "numbers"


def heads(widths, layout=None, shape=(1, 3, *SIZE), strides=STRIDES, kernel=1):
    b = Net(shape)
    maps = [b.head(stride, width, kernel=kernel) for stride in strides for width in widths]
    return b.done(**{f"y{at}": b.op("Transpose", m, perm=layout) if layout else m for at, m in enumerate(maps)})


@pytest.mark.parametrize(
    ("widths", "decoder", "classes"),
    [
        ([24], "yolov5-heads", 3),
        ([64, 5], "yolov8-heads", 5),
        ([4, 64], "yolov8-heads", 4),
        ([64, 64], "yolov8-heads", 64),
        ([64, 7, 1], "yolov8-heads", 7),
        ([4, 1, 6], "yolox-heads", 6),
        ([64, 1, 51], "yolov8-heads", 1),
    ],
)
def test_raw_heads_are_read_in_either_layout_and_at_any_size(widths, decoder, classes):
    spec = task_of(heads(widths))
    assert (spec.decoder, spec.class_count) == (decoder, classes)
    assert ("usual" in spec.evidence) == (decoder == "yolov5-heads")
    assert_same(detect(heads(widths, [0, 2, 3, 1])), detect(heads(widths)))
    assert_same(detect(heads(widths, shape=("n", 3, "h", "w"))), detect(heads(widths)))


def test_maps_that_cannot_be_decoded_surely_stay_plain_numbers():
    assert task_of(heads([24], kernel=3)).kind == "numbers"  # a feature pyramid
    tiny = heads([24], strides=(16, 32))
    assert task_of(tiny).kind == "numbers"
    stated = TaskSpec(kind="detection", anchors=tuple(range(10, 22)))
    assert fit_task(stated, ModelFacts.of(tiny)).decoder == "yolov5-heads"
    with pytest.raises(StudioError, match="no output format called 'yolo99'"):
        fit_task(stated.replace(decoder="yolo99"), ModelFacts.of(tiny))
    with pytest.raises(StudioError, match="are not BlazeFace's"):
        fit_task(stated.replace(decoder="blazeface"), ModelFacts.of(tiny))


def without_graph(outputs, stated=None):
    described = [Output(name, array.shape, array.dtype.name) for name, array in outputs.items()]
    return resolve_task(stated, ModelFacts([TensorSpec("x", (1, 3, *SIZE), "float32")], described))


BOX, FRACTIONS = [12.0, 16.0, 48.0, 32.0], [0.125, 0.25, 0.5, 0.5]
Y_FIRST = [0.25, 0.125, 0.5, 0.5]


@pytest.mark.parametrize(
    ("decoder", "outputs"),
    [
        ("caffe-ssd", {"y": [[[[1, 1, 0.9, *FRACTIONS], [0, 2, 0.8, *FRACTIONS], [0] * 7]]]}),
        ("mxnet-ssd", {"y": [[[2, 0.8, *FRACTIONS], [-1] * 6]]}),
        ("yolov7-nms", {"y": [[0, *BOX, 2, 0.8]]}),
        ("yolo-end-to-end", {"y": [[[0] * 6, [*BOX, 0.8, 2]]]}),
        ("rt-detr-rows", {"y": [[[0.3125, 0.375, 0.375, 0.25, 0.8, 2]]]}),
        ("rt-detr", {"y": [[[0.3125, 0.375, 0.375, 0.25, 0, 0, 0.8]]]}),
        ("tflite-ssd", {"a": [[Y_FIRST] * 2], "b": [[2, 1]], "c": [[0.8, 0.7]], "d": [1]}),
        ("torchvision", {"boxes": [BOX], "labels": [2], "scores": [0.8]}),
        ("boxes-labels-scores", {"a": [[[2], [-1]]], "b": [[[0.8], [-1]]], "c": [[BOX, [-1] * 4]]}),
        ("corners-and-scores", {"scores": [[[0, 0, 0.8], [0, 0, 0.7]]], "boxes": [[BOX, BOX]]}),
    ],
)
def test_final_detections_in_every_form(decoder, outputs):
    outputs = {name: np.float32(array) for name, array in outputs.items()}
    spec = without_graph(outputs, TaskSpec(kind="detection", decoder=decoder))
    assert spec.decoder == decoder
    assert_same(decode(spec, outputs), Detections(np.float32([BOX]), np.float32([0.8]), np.array([2]), SIZE[::-1]))


@pytest.mark.parametrize("count", [0, 1, 4])
def test_torchvision_masks_and_keypoints_for_any_number_of_objects(count):
    masks = np.zeros((count, 1, *SIZE), "f4")
    masks[..., 20:30, 20:40] = 0.9
    outputs = {
        "boxes": np.tile(np.float32(BOX), (count, 1)),
        "labels": np.ones(count, np.int64),
        "scores": np.full(count, 0.9, "f4"),
        "masks": masks,
        "keypoints": np.ones((count, 4, 3), "f4"),
        "keypoints_scores": np.ones((count, 4), "f4"),
    }
    spec = without_graph(outputs)
    found = decode(spec, outputs)
    assert (spec.kind, spec.decoder, found.keypoints.shape) == ("instance-segmentation", "torchvision", (count, 4, 3))
    assert all((found.mask(row) == (masks[row, 0] > 0.5)).all() for row in range(count))


@pytest.mark.parametrize(("names", "activation"), [("", "softmax"), ("ab", "softmax"), ("abc", "sigmoid")])
def test_detr_and_its_sigmoid_relatives(names, activation):
    b = Net()
    queries = b.op("Reshape", b.head(32, 8), [1, 6, 8])
    logits, boxes = (b.op("MatMul", queries, b.rng.normal(size=(8, width)).astype("f4")) for width in (3, 4))
    set_class_names(model := b.done(a=logits, b=b.op("Sigmoid", boxes)), list(names))
    outputs, found = run(model, {"x": IMAGE}), detect(model)
    powers = np.exp(outputs["a"][0])
    scores = (powers / powers.sum(1, keepdims=True))[:, :-1] if activation == "softmax" else powers / (1 + powers)
    assert_same(found, suppressed_by_opencv(outputs["b"][0] * (SIZE[::-1] * 2), scores, 1.0))


def test_heat_maps_give_their_peaks():
    spec = task_of(heads([17], strides=[4]))
    maps = np.zeros((1, 17, 16, 24), "f4")
    maps[0, :, 5, 9], maps[0, :, 5, 10], maps[0, :, 4, 9] = 0.9, 0.5, 0.5
    assert spec.kind == "keypoints" and task_of(heads([19], strides=[4])).kind != "keypoints"
    np.testing.assert_allclose(decode(spec, {"y0": maps}).keypoints[0], [[37, 19, 0.9]] * 17)


@given(st.lists(st.lists(st.sampled_from([None, 0, 1, 2, 3, 4, 6, 7, 8, 12, 17, 24, 64, 126]), max_size=5), max_size=4))
def test_no_shapes_break_a_format(shapes):
    facts = ModelFacts(
        [TensorSpec("x", (1, 3, *SIZE), "float32")], [Output(f"y{at}", tuple(s)) for at, s in enumerate(shapes)]
    )
    for name in FORMATS:
        spec = resolve_task(TaskSpec(kind="detection", decoder=name), facts)
        assert (spec.decoder in FORMATS) == (spec.kind in ("detection", "instance-segmentation", "keypoints"))


def test_an_answer_is_listed_drawn_and_compared():
    boxes = np.float32([[10, 20, 50, 40], [10, 20, 50, 40], [60, 10, 90, 60]])
    found, names = (
        Detections(boxes, np.float32([0.9, 0.6, 0.31]), np.array([0, 1, 1]), (100, 80)),
        ClassNames(["a", "b"]),
    )
    assert [name for name, _ in found.ranking(names)] == ["a", "b"]
    assert found.lines(names, 0.5) == [" 90.0%  a  from (10, 20) to (50, 40)"]
    photo = Image.new("RGB", (200, 160))
    assert found.draw(photo, names).getpixel((180, 100)) != (0, 0, 0) == photo.getpixel((180, 100))
    assert found.draw(photo, names, 0.5).getpixel((180, 100)) == (0, 0, 0)
    weaker = Detections(boxes, found.scores - 0.05, found.labels, (100, 80))
    for other, share in ((weaker, 1), (found.taken([0]), 0.5)):
        for first, second in ((found, other), (other, found)):
            first.count_agreement(second, agreement := Agreement())
            assert agreement.boxes == share


@pytest.mark.parametrize("write", [json.dumps, str])
def test_ultralytics_metadata_in_a_tflite_file(tmp_path, write):
    with zipfile.ZipFile(tmp_path / "m.tflite", "w") as archive:
        archive.writestr("metadata.json", write({"stride": 32, "task": "detect", "names": {0: "a", 1: "b", 2: "c"}}))
    model = yolov8()
    model.metadata_props.update(export_metadata(tmp_path / "m.tflite"))
    assert ModelFacts.of(model).class_names == ["a", "b", "c"]


@pytest.mark.parametrize(
    "file",
    [
        "onnx/yunet_dynamic/yunet_n_dynamic.onnx",
        "onnx/ultraface_rfb320/version-RFB-320.onnx",
        "tflite/ultraface_slim320/version-slim-320_without_postprocessing.tflite",
        "tflite/blazeface_short_fp16/face_detection_short_range.tflite",
        "tflite/blazeface_full_sparse/face_detection_full_range_sparse.tflite",
    ],
)
def test_face_detectors_find_the_astronaut(corpus, file):
    found = on_photo(load(corpus / file).model, corpus / "photos/astronaut/astronaut.png").shown(0.6)
    assert len(found) == 1 and np.abs(found.boxes[0] - [178, 68, 272, 175]).max() < 16
    if found.keypoints is not None:
        assert np.abs(found.keypoints[0, :2, :2] - [[203, 101], [247, 104]]).max() < 7  # the eyes


def test_movenet_finds_her_eyes(corpus):
    found = on_photo(load(corpus / "vision/movenet_int8.tflite").model, corpus / "photos/astronaut/astronaut.png")
    assert np.abs(found.keypoints[0, 1:3, :2] - [[247, 104], [203, 101]]).max() < 10


def test_unknown_anchors_stay_plain_numbers(corpus):
    for file in ("tflite/facemask/face_mask_detection.tflite", "caffe/yoloface_50k/yoloface-50k.caffemodel"):
        assert task_of(load(corpus / file).model).kind == "numbers"
