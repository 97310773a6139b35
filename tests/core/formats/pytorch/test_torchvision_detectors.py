import numpy as np
import onnxruntime
import pytest

from studio.core import ConvertOptions, convert
from studio.core.data import class_names_of
from studio.core.data.task_spec import stored_task
from studio.core.formats.pytorch.architecture_index import match_shapes
from studio.core.formats.pytorch.torchvision_detectors import current_names
from studio.core.jobs import StudioError
from studio.core.model import open_model
from tests.core.formats.pytorch.files import make_detector


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("maskrcnn_resnet50_fpn", {"num_classes": 4}),
        ("keypointrcnn_resnet50_fpn", {"num_classes": 3, "num_keypoints": 5}),
        ("retinanet_resnet50_fpn", {"num_classes": 91}),
        ("fcos_resnet50_fpn", {"num_classes": 7}),
    ],
)
def test_weights_under_their_published_names_are_recognised_with_their_counts(name, arguments):
    old = make_detector("old_shapes", name, **arguments)
    shapes = dict(zip(current_names(old), old.values(), strict=True))
    (found,) = match_shapes(shapes).fits
    assert (found.name, found.ends.counts(shapes)) == (f"torchvision:{name}", arguments)


def test_a_detector_gives_torchvisions_boxes_with_cocos_names(tmp_path):
    x, name = np.random.default_rng(0).random((1, 3, 96, 128), np.float32), "fasterrcnn_mobilenet_v3_large_320_fpn"
    small = {"min_size": 96, "rpn_post_nms_top_n_test": 10, "box_detections_per_img": 5, "box_score_thresh": 0.0}
    expected = make_detector("save_torchvision", tmp_path / "m.pth", name, x, num_classes=91, **small)
    arguments = [f"{key}={value}" for key, value in small.items()]
    options = ConvertOptions(source=tmp_path / "m.pth", arch=f"torchvision:{name}", arch_arguments=arguments)
    with pytest.raises(StudioError, match="batch must be 1"):
        convert(options.replace(input_shapes=["input=2x3x96x128"]))
    result = convert(options.replace(out=tmp_path / "m.onnx", input_shapes=["input=1x3x96x128"]))
    # With a threshold of 0, no input leads NMS into its branch for a picture without boxes.
    assert result.verdict.kind == "not checked" and "_branch of" in result.verdict.sentence
    names = ["boxes", "labels", "scores"]
    got = onnxruntime.InferenceSession(str(tmp_path / "m.onnx")).run(names, {"input": x})
    assert len(expected["boxes"]) == 5
    for output, array in zip(names, got, strict=True):
        np.testing.assert_allclose(array, expected[output], rtol=1e-3, atol=1e-2)
    model = open_model(tmp_path / "m.onnx")
    assert stored_task(model).kind == "detection" and class_names_of(model)[1] == "person"
