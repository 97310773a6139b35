"""Adding a detector's decoding, and cutting it off."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from flatbuffers import flexbuffers

from studio.core.data.task_spec import TaskSpec, set_task
from studio.core.formats.loading import load
from studio.core.jobs import StudioError
from studio.core.model import copy_model, open_model, save_model
from studio.core.passes.boxes import decode_boxes
from studio.core.steps.optimize import AddDecoding, CutToHeads
from studio.core.tasks import task_of
from studio.core.tasks.detection import Detections
from tests.core.formats.tflite import nets
from tests.core.tasks.detectors import (
    ANCHORS,
    IMAGE,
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


def ssd(size_factor=None):
    b = Net()

    def joined(width):
        maps = [b.op("Transpose", b.head(stride, 2 * width), perm=[0, 2, 3, 1]) for stride in (16, 32)]
        return b.op("Concat", *(b.op("Reshape", each, [1, -1, width]) for each in maps), axis=1)

    centres, sizes = (b.constant(b.rng.uniform(0.1, most, (60, 2)).astype("f4")) for most in (0.9, 0.4))
    offsets = b.op("Mul", joined(4), [0.1, 0.1, 0.2, 0.2])
    offsets = b.op(size_factor, offsets) if size_factor else offsets
    return b.done(boxes=decode_boxes(b, offsets, centres, sizes), scores=b.op("Softmax", joined(3), axis=2))


MODELS = {
    "v5": yolov5,
    "v5 masks": lambda: yolov5(masks=True),
    "v8 normalized": lambda: yolov8(normalized=True),
    "v8 masks": lambda: yolov8(32, masks=True),
    "v8 pose": lambda: yolov8(1, keypoints=4),
    "yolox": lambda: yolox(4, decoded=True),
    "ssd": ssd,
}


@pytest.mark.parametrize("steps", [(AddDecoding, CutToHeads), (CutToHeads, AddDecoding)])
@pytest.mark.parametrize("name", MODELS)
def test_the_boxes_stay_the_same(name, steps):
    model = MODELS[name]()
    expected, kind = detect(model), task_of(model).kind
    for step in steps:
        assert step().matches(model)
        step().apply(model)
        assert not step().matches(model) and task_of(model).kind == kind
        onnx.checker.check_model(ir.to_proto(model), full_check=True)
        assert_same(detect(model), expected)


def test_the_cut_leaves_convolutions_and_records_the_anchors():
    CutToHeads().apply(model := yolov5())
    assert {node.op_type for node in model.graph} == {"Conv"}
    assert task_of(model).anchors == tuple(ANCHORS.ravel())


def test_the_limits_of_the_decoding():
    AddDecoding(min_score=0.6, max_detections=50, iou_threshold=0.2).apply(model := yolov8())
    outputs = run(model, {"x": IMAGE})
    (scores,) = outputs["scores"]
    assert outputs["boxes"].shape == (1, 50, 4) and (np.diff(scores) <= 0).all()
    assert scores[-1] == 0 and scores[scores > 0].min() > 0.6


def test_what_cannot_be_read_afterwards_is_refused():
    with pytest.raises(StudioError, match="does not decode its boxes as SSD does"):
        CutToHeads().apply(ssd("Abs"))
    b = Net()
    set_task(plain := b.done(y=b.head(1, 2)), TaskSpec())
    for step in (AddDecoding(), CutToHeads()):
        assert not step.matches(plain)
        with pytest.raises(StudioError):
            step.apply(plain)


@pytest.mark.parametrize("step", ["add-decoding", "cut-to-heads"])
def test_the_verdict_is_edited(step, studio_command, tmp_path):
    save_model(yolov5(), tmp_path / "m.onnx")
    printed = studio_command("optimize", tmp_path / "m.onnx", "--step", step, "-o", tmp_path / "out.onnx")
    assert "edited:" in printed.out
    assert task_of(open_model(tmp_path / "out.onnx")).decoder in ("boxes-labels-scores", "yolov5-heads")


def test_a_caffe_ssd_keeps_its_boxes_and_labels(corpus):
    model, photo = load(corpus / "caffe/wechat_qr_detect/detect.caffemodel").model, corpus / "photos/text/text.png"
    CutToHeads().apply(cut := copy_model(model))
    assert_same(on_photo(cut, photo).taken([0]), on_photo(model, photo).taken([0]), 0)


def test_tflite_post_processing_is_read_and_cut(tmp_path):
    net = nets.Net()
    picture = net.add(nets.fed(1, 8, 8, 3), "x")

    def joined(width):
        maps = [net.conv(picture, 3, width, 1, stride, activation=0) for stride in (2, 4)]
        tables = [net.op("RESHAPE", each, nets.ints(1, -1, width)) for each in maps]
        return net.op("CONCATENATION", *tables, options="Concatenation", axis=1)

    settings = {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0, "num_classes": 2}
    settings |= {"max_detections": 6, "max_classes_per_detection": 1, "use_regular_nms": True}
    options = flexbuffers.Dumps(settings | {"nms_score_threshold": 0.1, "nms_iou_threshold": 0.4})
    operands = joined(4), net.op("LOGISTIC", joined(3)), nets.values(20, 4, low=0.2, high=0.6)
    net.op("TFLite_Detection_PostProcess", *operands, out=[nets.result()] * 4, custom=options)
    model = load(net.save(tmp_path / "ssd.tflite")).model
    boxes, labels, scores, _ = net.run_in_litert(tmp_path / "ssd.tflite").values()
    expected = Detections(8 * boxes[0][:, [1, 0, 3, 2]].clip(0, 1), scores[0], labels[0].astype(int), (8, 8))
    assert_same(decode(task_of(model), run(model, net.feeds), (8, 8)), expected)
    CutToHeads().apply(model)
    assert_same(decode(task_of(model), run(model, net.feeds), (8, 8)).taken(np.arange(6)), expected)
