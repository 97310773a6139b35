"""The formats that release 0.1.0 did not have open whole, from each release that wrote them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from studio.core import EvaluateOptions, ProjectOptions, RunOptions, evaluate, open_model, run, run_project
from studio.core.backends.library.manifest import read_manifest
from studio.core.data.audio.record import sound_features_in
from studio.core.data.task_spec import stored_task
from studio.core.devices.saved import saved_devices
from studio.core.jobs import user_folder
from studio.core.jobs.extras import NCNN, OPENVINO
from studio.core.project.recovery import UnsavedWork
from tests.stored.test_stored import RELEASES
from tests.support import run_onnx

NEEDS = {
    "ncnn/net.param": NCNN.is_installed,
    "openvino/net.xml": OPENVINO.is_installed,
    "micro/net.deploy.json": lambda: shutil.which("qemu-system-arm"),
}


@pytest.fixture(params=RELEASES[1:], ids=lambda folder: folder.name)
def stored(request, tmp_path, monkeypatch):
    monkeypatch.setenv("MODEL_STUDIO_HOME", str(tmp_path / "home"))
    return shutil.copytree(request.param, tmp_path / "stored")


@pytest.mark.parametrize("made", ["net.onnx", "quantized.onnx", "net.tflite", "web/net.deploy.json", *NEEDS])
def test_what_was_made_still_knows_its_task_its_classes_and_its_preprocessing(stored, made):
    """The photos lie in the folder of the class that the model gives them."""
    if made in NEEDS and not NEEDS[made]():
        pytest.skip("its runtime is not installed")
    assert evaluate(EvaluateOptions(source=stored / made, dataset=stored / "photos")).score.value == 1
    answer = run(RunOptions(source=stored / made, inputs=str(min(stored.glob("photos/dog/*"))))).first
    assert answer.answer.ranking(answer.names)[0][0] == "dog"


def test_a_model_keeps_its_task_its_sound_features_and_its_tokenizer(stored):
    task = stored_task(open_model(stored / "net.onnx"))
    assert (task.kind, task.class_count, task.evidence) == ("classification", 2, "its class names")
    sound = sound_features_in(open_model(stored / "sound.onnx").metadata_props)
    assert (sound.kind, sound.rate, sound.bands) == ("mfcc", 8000, 20)
    outputs = run(RunOptions(source=stored / "text.onnx", text="A cats")).first.outputs
    assert outputs["y"].tolist() == [[2, 5, 6, 7, 3, 0]]


@pytest.mark.parametrize("folder", ["built", "web", "micro"])
def test_a_deploy_file_is_read_whole(stored, folder):
    def is_within(written, read):
        if isinstance(written, dict):
            return all(key in read and is_within(value, read[key]) for key, value in written.items())
        if isinstance(written, list):
            return len(written) == len(read) and all(map(is_within, written, read))
        return written == read

    written = json.loads((file := stored / folder / "net.deploy.json").read_text("utf-8"))
    assert is_within(written, read_manifest(file).model_dump(mode="json", by_alias=True))


def test_a_tab_keeps_its_verdict_its_view_and_its_project(stored):
    document = (work := UnsavedWork.at(stored / "unsaved")).restore()
    assert work.shown["view"] == "variants" and document.project_path == Path("/models/net.project.json")
    assert document.versions[-1].comparison.verdict.kind == "edited"


def test_a_project_is_current_and_its_variants_are_made_again(stored, tmp_path):
    rows = run_project(ProjectOptions(project=(path := stored / "net.project.json"))).rows
    assert [row.variant.workflow for row in rows] == ["read", "steps", "convert"]
    assert not any(row.stale.variant or row.stale.accuracy for row in rows)
    assert "shipped, recommended" in rows[0].status and rows[0].variant.held_out.samples == 12
    quantized = run_project(ProjectOptions(project=path, variant=rows[1].variant.id, ship=tmp_path / "out")).files[0]
    feeds = {"x": np.load(stored / "x.npy")}
    np.testing.assert_allclose(run_onnx(quantized, feeds)["y"], run_onnx(stored / "net.onnx", feeds)["y"], atol=0.5)


def test_the_devices_are_listed_with_their_facts(stored):
    user_folder("config").mkdir(parents=True, exist_ok=True)
    shutil.copy(stored / "devices.json", user_folder("config"))
    board, phone = saved_devices()
    assert (board.name, board.address, board.key) == ("Pi", "ssh://pi@board.invalid:2222", Path("/keys/board"))
    assert (board.own_folder, board.uses_keyring) == ("~/work/.model-studio", True)
    assert (board.facts.target.cpu, board.facts.core_count, phone.facts.os) == ("cortex-a76", 4, "android")
