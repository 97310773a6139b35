"""Recipes as users write and save them, replayed with `apply`."""

import json
import os

import numpy as np
import pytest

from studio.core.data import SampleOptions
from studio.core.jobs import worker
from studio.core.model import open_model, save_model
from studio.core.project.document import Document
from studio.core.project.recipe import Recipe
from studio.core.project.recipe_entries import EntryReader
from studio.core.steps import edit
from tests.core.steps.edit.models import W, X, assert_gives, chain, fork, leaky

REMOVE = {"step": "remove-node", "node": "neg"}
CLEAN = json.dumps({"version": 1, "steps": [REMOVE]}, indent=2)
# One of each edit, for `chain`.
STEPS = [
    {"step": "add-node", "operator": "Split", "inputs": ["a", {"values": [1, 1]}], "outputs": 2, "graph": []},
    {"step": "insert-node", "before": "act", "input": 0, "position": 1, "operator": "Mul", "inputs": [{"values": 2}]},
    {"step": "insert-node", "value": "a", "operator": "Cast", "attributes": {"to": "float32"}, "name": "cast"},
    {"step": "replace-operator", "node": "neg", "operator": "Transpose", "domain": "", "attributes": {"perm": [0, 1]}},
    {"step": "set-attribute", "node": {"graph": [], "output": "y"}, "name": "alpha", "value": 0.5},
    {"step": "connect", "node": "mul", "input": 1, "value": {"values": 1, "shape": [4, 4], "dtype": "float32"}},
    {"step": "connect-output", "output": "y", "value": {"graph": [], "name": "a"}},
    REMOVE | {"through": 0},
    {"step": "remove-nodes", "nodes": ["neg", "act"]},
    {"step": "remove-branch", "nodes": ["act"]},
    {"step": "duplicate", "nodes": ["mul", "neg"]},
    {"step": "paste", "file": "m.onnx", "links": {"x": "a"}},
    {"step": "rename-node", "node": "neg", "to": "minus"},
    {"step": "rename-value", "value": "w", "to": "weights"},
    {"step": "set-metadata", "doc_string": "text", "model_version": 2, "entries": {"key": "value"}},
    {"step": "set-task", "task": "classification", "multi_label": True, "class_names": ["a", "b", "c", "d"]},
    {"step": "set-preprocessing", "scaling": "unit", "picture_crop": 0.9},
    {"step": "add-input", "input": "mask=2x4"},
    {"step": "remove-input", "value": "x", "constant": 1},
    {"step": "add-output", "value": "a", "name": "features"},
    {"step": "remove-output", "value": "y", "keep_nodes": True},
    {"step": "reorder", "side": "inputs", "order": ["x"]},
    {"step": "set-type", "value": "x", "dtype": "float16", "shape": "2x4"},
    {"step": "set-input-shapes", "inputs": ["x=3x4"]},
    {"step": "set-batch", "size": 3},
    {"step": "add-initializer", "name": "k", "values": [1, 2], "dtype": "int32", "shape": [2, 1]},
    {"step": "set-cell", "value": "w", "at": [0, 1], "to": 2, "only_for": "mul"},
    {"step": "replace-initializer", "value": "w", "file": "w.npy", "new_shape": True},
    {"step": "fill-initializer", "value": "w", "to": 1},
    {"step": "scale-initializer", "value": "w", "factor": 2, "offset": 1},
    {"step": "invert-initializer", "value": "w"},
    {"step": "cast-initializer", "value": "w", "dtype": "float16"},
    {"step": "reshape-initializer", "value": "w", "shape": [2, -1]},
    {"step": "transpose-initializer", "value": "w", "perm": [1, 0]},
    {"step": "extract", "inputs": ["a"], "outputs": ["b"]},
    {"step": "join", "file": "m.onnx", "position": "after", "links": {"x": "y"}},
    {"step": "several", "steps": [REMOVE], "summary": "Tidied"},
    {"step": "everywhere", "steps": [REMOVE], "reach": 0, "skip": ["act"]},
]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(chain(), tmp_path / "m.onnx")
    return tmp_path


@pytest.fixture
def replay(folder, studio_command):
    def run(recipe, *more, status=0):
        (folder / "r.json").write_bytes(recipe if isinstance(recipe, bytes) else json.dumps(recipe).encode())
        printed = studio_command("apply", "m.onnx", "-o", "out.onnx", "--recipe", "r.json", *more, status=status)
        assert status == 0 or sorted(os.listdir()) == ["m.onnx", "r.json"]
        return printed

    return run


def test_damaged_recipes_replay_or_are_refused_in_our_words(folder):
    assert {step["step"] for step in STEPS} == {step.id for step in edit.STEPS}
    np.save("w.npy", W)
    with worker("Fuzzing", reuse=False) as process:
        counts, faults = process.call("tests.core.project.fuzzing:fuzz", STEPS, folder / "m.onnx", 1000)
    assert not faults, "\n".join(faults)
    assert counts["refused"] > 300 and counts["accepted"] > 150


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "\n\n" + CLEAN.replace("\n", "\r").replace("  ", "\t") + "\n\n",
        '{"Steps": [{"Node": "neg", "Step": "Remove_Node"}], "Version": "1"}',
    ],
)
def test_a_recipe_as_editors_save_it(replay, text):
    replay(text.encode(), "--no-check")
    assert_gives(open_model("out.onnx"), y=leaky(X @ W))


@pytest.mark.parametrize(
    ("recipe", "words"),
    [
        (CLEAN.replace('"neg"', '"neg",').encode(), "not valid JSON at line 7"),
        (b"\0\1", "not a text file"),
        (b"[" * 100_000, "nested too deeply"),
        (b'{"version": 1, "steps": [], "steps": [1]}', "given twice"),
        ({"version": 2, "steps": []}, "version 2"),
        ({"version": 1, "steps": [REMOVE, {"step": "remove-nod"}]}, "step 2"),
        ({"version": 1, "steps": [REMOVE, REMOVE]}, "Step 2 (remove-node) does not fit this model"),
        (
            {"version": 1, "steps": [REMOVE, STEPS[-6]]},
            "Step 2 (reshape-initializer) does not fit this model. It leaves",
        ),
        ({"version": 1, "steps": [], "source": {"arch": "net.py:build"}}, "--allow-code"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_what_does_not_fit_is_named_and_nothing_is_written(replay, recipe, words):
    assert words in replay(recipe, status=2).err


def test_a_recipe_moves_with_its_arrays_and_the_command_line_adds_steps(folder, studio_command):
    document = Document.open("m.onnx")
    document.apply(edit.ReplaceInitializer(value="w", file=W.T))
    document.recipe().save(folder / "old" / "r.json")
    (folder / "old").rename("new")
    steps = "--step", "remove-node node=neg", "--step", "rename-value value=y to=模型"
    printed = studio_command("apply", "m.onnx", "-o", "m.onnx", "--recipe", "new/r.json", *steps)
    assert "edited" in printed.out
    assert_gives(open_model("m.onnx"), 模型=leaky(X @ W.T))


def test_a_folder_goes_on_past_a_model_that_does_not_fit(folder, studio_command):
    save_model(fork(), folder / "a.onnx")
    (folder / "cut.onnx").write_bytes((folder / "m.onnx").read_bytes()[:60])
    printed = studio_command("apply", ".", "-o", "results", "--step", "remove-node node=neg", status=2)
    assert "1 of 3 models" in printed.out and "a.onnx: Step 1" in printed.err and "cut short" in printed.err
    assert os.listdir("results") == ["m.onnx"]


def test_the_conversion_and_the_exports_replay_too(folder, replay):
    replay({"version": 1, "source": {"opset": 13}, "steps": [REMOVE], "deliver": [{"kind": "convert", "opset": 15}]})
    Recipe.read("r.json").save("again.json")
    assert json.loads((folder / "again.json").read_text()) == json.loads((folder / "r.json").read_text())
    for path, opset in (("out.onnx", 13), (*folder.glob("out-export*"), 15)):
        assert open_model(path).opset_imports[""] == opset
        assert_gives(open_model(path), y=leaky(X @ W))


def test_a_path_outside_the_recipes_folder_is_given_plainly(tmp_path):
    (folder := tmp_path / "deep" / "recipes").mkdir(parents=True)
    (tmp_path / "photos").mkdir()
    (link := tmp_path / "link").symlink_to(folder)
    values = EntryReader(link).values(SampleOptions, {"inputs": "../../photos"})
    assert values == {"inputs": str(tmp_path.resolve() / "photos")}
