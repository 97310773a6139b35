import ast
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

from studio.core import ConvertOptions, convert
from studio.core.data import class_names_of, preprocessing_of
from studio.core.data.task_spec import stored_task
from studio.core.formats.pytorch import yolo_layers
from studio.core.formats.pytorch.options import PyTorchOptions
from studio.core.formats.pytorch.planning import make_plan
from studio.core.jobs import StudioError, call_in_worker
from studio.core.jobs.extras import ULTRALYTICS
from studio.core.model import open_model
from tests.core.formats.pytorch.files import make_detector

needs_ultralytics = pytest.mark.skipif(not ULTRALYTICS.is_installed(), reason="Ultralytics is not installed")


def picture(height, width):
    return np.random.default_rng(0).random((1, 3, height, width), np.float32)


def run(path, x):
    return onnxruntime.InferenceSession(str(path)).run(None, {"images": x})


def test_yolov5_matches_its_authors_export(corpus, tmp_path):
    result = convert(ConvertOptions(source=corpus / "vision/yolov5n.pt", out=tmp_path / "m.onnx"))
    assert result.verdict.kind == "same"
    x = picture(640, 640)
    np.testing.assert_allclose(run(tmp_path / "m.onnx", x), run(corpus / "vision/yolov5n.onnx", x), atol=5e-3)
    model = open_model(tmp_path / "m.onnx")
    for entry in onnx.load(corpus / "vision/yolov5n.onnx").metadata_props:
        assert model.metadata_props[entry.key] == entry.value
    assert stored_task(model).kind == "detection" and stored_task(model).anchors[:4] == (10, 13, 16, 30)
    assert preprocessing_of(model).letterbox == "centre" and class_names_of(model)[62] == "tv"


def test_yolov5_takes_open_sizes_and_names_the_nearest_that_fits(tmp_path, studio_command):
    make_detector("save_yolov5", tmp_path / "m.pt")
    assert make_plan(tmp_path / "m.pt", PyTorchOptions()).default_inputs[0].shape == (1, 3, 32, 32)
    words = ("convert", tmp_path / "m.pt", "-o", tmp_path / "m.onnx", "--input")
    assert "images=1x3x48x24" in studio_command(*words, "images=1x3x50x24", status=2).err
    studio_command(*words, "images=batchx3xheightxwidth")
    (rows,) = run(tmp_path / "m.onnx", picture(16, 24))
    cells = [[x, y] for y in (4, 12) for x in (4, 12, 20)]
    assert np.abs(rows[0, :, :2] - cells).max() < 4 and rows.shape == (1, 6, 6)
    assert open_model(tmp_path / "m.onnx").graph.outputs[0].shape[2] == 6


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("class", "not converted here: SPPCSPC"),
        ("part", "nothing here uses model.0.attention"),
        ("missing", "no attribute 'act'"),
        ("forward", "forward was replaced"),
        ("hook", "with a hook"),
    ],
)
def test_a_changed_network_is_refused_rather_than_converted_as_another(tmp_path, change, words):
    make_detector("save_yolov5", tmp_path / "m.pt", change)
    with pytest.raises(StudioError, match=words) as raised:
        convert(ConvertOptions(source=tmp_path / "m.pt"))
    assert "export.py" in raised.value.advice


@given(st.sampled_from(["os", "torch", "torch.nn.modules", "ultralytics.nn.modules", "models.common"]), st.text())
def test_a_class_is_allowed_only_by_its_name(module, name):
    known = yolo_layers.TORCH_LAYERS | yolo_layers.ULTRALYTICS_LAYERS | yolo_layers.YOLOV5_LAYERS
    allowed = any(yolo_layers.is_allowed(f"{module}.{name}", family) for family in ("ultralytics", "yolov5"))
    assert not allowed or name.rpartition(".")[2] in known
    assert not yolo_layers.is_allowed(f"{name}os.Conv", "yolov5")


@needs_ultralytics
def test_every_allowed_layer_exists_and_ultralytics_is_offline():
    assert call_in_worker("Ultralytics", "tests.core.formats.pytorch.detector_makers:missing_layers") == []
    script = (
        "import sys, torch\n"
        "sys.addaudithook(lambda event, _: event in ('socket.connect', 'socket.getaddrinfo') and sys.exit(event))\n"
        "import studio.core.formats.pytorch.worker.ultralytics\n"
        "from ultralytics.utils import AUTOINSTALL, ONLINE, SETTINGS\n"
        "sys.exit(ONLINE or AUTOINSTALL or SETTINGS['sync'])"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@needs_ultralytics
@pytest.mark.parametrize(("config", "task"), [("yolo11n-seg", "segment"), ("yolo11n-cls", "classify")])
def test_ultralytics_gives_its_own_answers_from_the_saved_layers_and_not_the_yaml(tmp_path, config, task):
    x = picture(64, 64)
    expected = make_detector("save_ultralytics", tmp_path / "best.pt", config, x)
    assert convert(ConvertOptions(source=tmp_path / "best.pt", out=tmp_path / "m.onnx")).verdict.kind == "same"
    for got, wanted in zip(run(tmp_path / "m.onnx", x), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-3)
    model = open_model(tmp_path / "m.onnx")
    assert (model.metadata_props["task"], model.metadata_props["imgsz"]) == (task, "[64, 64]")
    assert list(ast.literal_eval(model.metadata_props["names"]).values()) == ["cat", "it's a dog"]
    assert class_names_of(model) == ["cat", "it's a dog"]
    assert preprocessing_of(model).letterbox == ("centre" if task == "segment" else None)
    with pytest.raises(StudioError, match="no NMS-free head"):
        make_plan(tmp_path / "best.pt", PyTorchOptions(nms_free=True))


@needs_ultralytics
def test_the_nms_free_head_of_a_pose_model(tmp_path):
    x = picture(64, 64)
    (expected,) = make_detector("save_ultralytics", tmp_path / "best.pt", "yolo26n-pose", x, nms_free=True)
    convert(ConvertOptions(source=tmp_path / "best.pt", out=tmp_path / "m.onnx", nms_free=True, no_check=True))
    (got,) = run(tmp_path / "m.onnx", x)
    # Rows whose scores tie can come in either order.
    np.testing.assert_allclose(np.sort(got, 1), np.sort(expected, 1), rtol=1e-3, atol=1e-2)
    metadata = open_model(tmp_path / "m.onnx").metadata_props
    assert (metadata["end2end"], metadata["kpt_shape"]) == ("True", "[17, 3]")
