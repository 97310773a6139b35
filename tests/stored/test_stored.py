"""What users stored with a release opens whole. Each folder here was written by that release, and never changes."""

import json
import platform
import shutil
from pathlib import Path

import numpy as np
import pytest

from studio.core import Recipe, open_model
from studio.core.backends.semidrive.model_json import read_model_json
from studio.core.data import Preprocessing, class_names_of, preprocessing_of
from studio.core.formats.any_format import AnyFormatOptions
from studio.core.jobs import user_folder
from studio.core.jobs.options import choices
from studio.core.project.export_jobs import ExportJob
from studio.core.project.recovery import UnsavedWork
from studio.core.steps import step_named
from studio.core.workflows.build import BuildSettings
from studio.gui.app.window import MainWindow
from studio.gui.settings import recent_files
from studio.gui.wizards.library.form import BuildForm
from studio.gui.wizards.pytorch.presets import Preset, saved_presets
from tests.support import run_onnx

RELEASES = sorted(Path(__file__).parent.glob("[0-9]*"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def assert_edited(model, stored):
    got = run_onnx(model, {"image": np.load(stored / "x.npy")})
    np.testing.assert_allclose(*got.values(), np.load(stored / "edited-y.npy"), rtol=1e-5)


def test_a_recipe_replays(stored, studio_command):
    recipe, out = stored / "net.recipe.json", stored / "out.onnx"
    studio_command("apply", stored / "net.onnx", "-o", out, "--recipe", recipe, "--no-deliver")
    assert_edited(out, stored)
    export, fixed, build = (delivery.options_for(out) for delivery in Recipe.read(recipe).deliver)
    assert (export.to, fixed.scale, build.host, build.name) == ("mxnet", 12, "aarch64", "edited")


def test_every_word_that_a_recipe_could_hold_is_still_known(stored):
    for part, words in json.loads((stored / "recipe-words.json").read_text()).items():
        kind, _, name = part.partition(" ")
        options = (
            step_named(name) if kind == "step" else ExportJob(name, {}).options_class if name else AnyFormatOptions
        )
        fields = options.model_fields
        known = {*fields, *(f"{name}={choice}" for name, field in fields.items() for choice in choices(field))}
        assert not set(words) - known, part


def test_unsaved_work_is_restored_with_what_was_undone(stored):
    document = UnsavedWork.at(stored / "unsaved").restore()
    assert len(document.steps) == 4 and len(document.export_jobs) == 3
    document.redo()
    assert_edited(document.finished_model(), stored)
    document.go_to(1)
    assert [node.name for node in document.model.graph] == ["conv", "relu", "flatten", "dense"]


def test_a_model_keeps_its_records(stored):
    model = open_model(stored / "net.onnx")
    assert preprocessing_of(model) == Preprocessing(mean=(104, 117, 123), std=(58,), channel_order="BGR", crop=0.875)
    assert class_names_of(model) == ["cat", "dog"]


@pytest.mark.parametrize(
    ("made", "verdict"),
    [("athos/manifest.athos.json", "close"), ("built/net.deploy.json", "same"), ("built/net.so", "same")],
)
def test_an_export_and_a_library_run(stored, studio_command, made, verdict):
    if "built" in made and (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        pytest.skip("the library is for Linux on x86-64")
    said = studio_command("compare", stored / "net.onnx", stored / made, "--inputs", stored / "x.npy", "--json").out
    assert json.loads(said)["verdict"] == verdict


def test_build_settings_load(stored):
    saved = read_model_json(stored / "net.model.json", BuildSettings)
    settings = BuildSettings(**saved.values)
    assert (settings.name, settings.os, settings.quant_bit, settings.opt_level) == ("small", "android", "8bit", 2)
    assert [*saved.paths, Path(settings.samples)] == [stored / "net.onnx", stored / "x.npy"]


def test_the_window_takes_its_settings(stored, qtbot, monkeypatch, tmp_path):
    monkeypatch.setenv("MODEL_STUDIO_HOME", str(tmp_path / "home"))
    user_folder("config").mkdir(parents=True, exist_ok=True)
    shutil.copy(stored / "settings.ini", user_folder("config"))
    qtbot.addWidget(window := MainWindow())
    qtbot.addWidget(form := BuildForm(window))
    assert recent_files() == [Path("/models/net.onnx")] and saved_presets() == [Preset(["input"], 1, [], 11)]
    assert window.action("theme-dark").isChecked() and form.target.values()["host"] == "aarch64"
