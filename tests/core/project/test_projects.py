"""Variants, their file, and what makes them out of date."""

import json
import os
import shutil
import subprocess
import sys
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from studio.core import (
    ApplyOptions,
    Document,
    Project,
    ProjectOptions,
    StudioError,
    apply,
    open_model,
    run_project,
    save_model,
)
from studio.core.data.preprocessing import CLASS_NAMES_KEY
from studio.core.devices.target import this_computer
from studio.core.jobs import scratch_folder, worker
from studio.core.jobs.locks import locked
from studio.core.project import fingerprints
from studio.core.project.describing import steps_title
from studio.core.project.variants import Accuracy, Variant
from studio.core.steps import edit
from studio.core.steps.quantize import Quantize
from studio.core.workflows.project import measuring
from studio.core.workflows.project.making import Maker, NeedsConsent
from studio.core.workflows.project.recording import record_version
from studio.core.workflows.project.redo_warnings import warnings_of
from studio.core.workflows.project.redoing import Redone
from tests.core.project.colours import NAMES, save_classifier, save_pictures, top1
from tests.core.steps.edit.models import saved_bytes


@pytest.fixture(autouse=True)
def _own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("MODEL_STUDIO_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(measuring, "_TIMING_SECONDS", 0.01)


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """A model, its pictures, and a project of it and a variant with 8-bit weights, both measured."""
    folder = tmp_path_factory.mktemp("work")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(measuring, "_TIMING_SECONDS", 0.01)
        run(save_classifier(folder / "net.onnx"), step=["quantize quant_bit=weights"])
        run(folder / "net.onnx", dataset=save_pictures(folder / "photos"), save_as=folder / "net.project.json")
    return folder


@pytest.fixture
def work(prepared, tmp_path):
    return shutil.copytree(prepared, tmp_path / "work")


@pytest.fixture
def saved(work):
    return work / "net.project.json"


def run(project, **options):
    return run_project(ProjectOptions(project=project, **options))


def reasons(project):
    return [row.stale.reasons for row in run(project).rows]


def test_editing_after_undo_keeps_both_branches_and_edits_in_a_row_are_one(work):
    document, project = Document.open(work / "net.onnx"), Project.of_source(work / "net.onnx")
    for step in (edit.RenameNode(node="relu1", to="a"), edit.AddInitializer(name="w", file=np.ones((40, 40), "f4"))):
        record_version(project, document, document.apply(step))
    abandoned = saved_bytes(document.model)
    document.undo()
    record_version(project, document, document.apply(edit.RenameNode(node="relu2", to="b")))
    again = Project.of_source(work / "net.onnx")
    source, first, second = again.contents.variants
    assert first.parent == second.parent == source.id and first.title.startswith("2 edits")
    assert [saved_bytes(Maker(again).version(each)[1].model) for each in (first, second)] == [
        abandoned,
        saved_bytes(document.model),
    ]


def test_a_moved_project_is_current_and_makes_its_models_again(saved, work, tmp_path):
    before = run(saved)
    assert before.rows[0].variant.accuracy.value == top1(work / "net.onnx", work.glob("photos/*/*")) == 23 / 24
    quantized = before.rows[1].variant
    kept = saved_bytes(Maker(before.project).version(quantized)[1].model)
    assert str(tmp_path) not in saved.read_text() and run(saved, clear_cache=True).freed
    shutil.copytree(work, moved := tmp_path / "elsewhere" / "deeper", copy_function=shutil.copyfile)
    shutil.rmtree(work)
    assert reasons(moved / saved.name) == [[], []]
    (file,) = run(moved / saved.name, variant=quantized.id[:6], ship=tmp_path / "out").files
    assert saved_bytes(open_model(file)) == kept


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda work: save_classifier(work / "net.onnx", noise=0.02), "net.onnx has changed."),
        (lambda work: (work / "net.onnx").unlink(), "net.onnx is missing."),
        (lambda work: (work / "photos/red/red7.png").rename(work / "photos/green/red7.png"), "photos has changed."),
        (lambda work: shutil.copy(work / "photos/red/red1.png", work / "photos/red/red2.png"), "photos has changed."),
        (lambda work: (os.utime(work / "net.onnx", (1, 1)), (work / "photos/notes.md").write_text("x")), None),
    ],
)
def test_results_go_out_of_date_with_the_contents(saved, work, change, reason):
    change(work)
    assert reasons(saved) == [[reason] if reason else []] * 2


def test_a_time_is_out_of_date_on_another_computer_and_all_is_after_an_edit_of_the_file(saved, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(fingerprints.platform, "node", lambda: "another")
        assert reasons(saved) == [["It was timed on another computer."]] * 2
    saved.write_text(saved.read_text().replace('"quant_bit": "weights"', '"quant_bit": "4bit"'))
    assert reasons(saved) == [[], ["Its options were changed in the project's file."]]
    with pytest.raises(StudioError, match="cannot be made as it was"):
        Maker(project := Project.open(saved)).version(project.contents.variants[1])


def test_a_new_checkpoint_redoes_the_tree_and_shows_the_differences(saved, work, studio_command):
    worse = save_classifier(work / "next.onnx", swapped=True)
    printed = studio_command("project", saved, "--checkpoint", worse).out
    score, (*_, changed, warning) = f"{top1(worse, work.glob('photos/*/*')):.1%}", printed.splitlines()
    assert f"top-1 from 95.8% to {score}" in changed
    assert warning == f"The new checkpoint scores worse: its top-1 is {score}, and was 95.8%."
    assert [row.variant.title for row in run(saved).rows] == ["next.onnx", "Quantize: weights"]
    run(saved, checkpoint=[work / "net.onnx"])
    assert [row.variant.accuracy.value for row in run(saved).rows] == [23 / 24] * 2


def test_a_checkpoint_that_is_worse_only_on_the_held_out_half_is_called_worse(saved):
    def scored(name, on_all):
        half = Accuracy(metric="top-1", value=0.8, samples=26, dataset="sounds", fingerprint="0")
        overall = half.model_copy(update={"value": 0.7, "original": on_all, "samples": 52})
        return Variant(id=name * 12, title=name, workflow="build", accuracy=half, overall=overall)

    contents, old = Project.open(saved).contents, scored("a", 0.79)
    assert warnings_of(contents, [Redone(old, scored("b", 0.78))]) == []
    assert warnings_of(contents, [Redone(old, scored("b", 0.73))]) == [
        "The new checkpoint scores worse: its top-1 is 73.0%, and was 79.0%."
    ]


def test_a_variant_that_is_redone_and_shipped_at_once_is_that_of_the_new_checkpoint(saved, work):
    worse, photos = save_classifier(work / "next.onnx", swapped=True), list(work.glob("photos/*/*"))
    quantized = run(saved).rows[1].variant
    (file,) = run(saved, variant=quantized.id, checkpoint=[worse], ship=work / "release").files
    assert file.name == "next.onnx" and top1(file, photos) == top1(worse, photos) < 0.5


def test_a_library_keeps_its_name_with_a_new_checkpoint(tmp_path):
    here, model = this_computer(), save_classifier(tmp_path / "best.onnx")
    run(model, deliver=[f"build host={here.host} os={here.os}"])
    built = run(model, checkpoint=[save_classifier(tmp_path / "last.onnx", swapped=True)]).redone[-1].after
    assert tmp_path / "out" / "best.h" in run(model, variant=built.id, ship=tmp_path / "out").files


def test_a_variant_that_was_measured_alone_is_still_held_against_the_source_after_a_redo(tmp_path, monkeypatch):
    monkeypatch.setattr(measuring, "_TIMING_SECONDS", 0.01)
    model, photos = save_classifier(tmp_path / "net.onnx"), save_pictures(tmp_path / "photos")
    run(model, step=["quantize quant_bit=weights"], dataset=photos)
    originals, scored = [], measuring.Scorer.accuracy
    monkeypatch.setattr(
        measuring.Scorer, "accuracy", lambda self, *each: originals.append(self.original.title) or scored(self, *each)
    )
    run(model, checkpoint=[save_classifier(tmp_path / "next.onnx", noise=0.02)])
    assert originals == ["next.onnx"]


def test_the_report_says_what_was_shipped_and_keeps_text_as_text(saved, work):
    saved.write_text(saved.read_text().replace("Quantize: weights", "<script>small</script>"))
    run(saved, variant=run(saved).rows[1].variant.id, ship=work / "out", report=work / "report.html")
    page = (work / "report.html").read_text()
    assert "Shipped: &lt;script&gt;small" in page and "<script" not in page and "95.8% on 24 samples of photos" in page
    assert "source: net.onnx" in page and "step: quantize, quant_bit: weights" in page
    with pytest.raises(StudioError, match="holds files already"):
        run(saved, variant=run(saved).rows[0].variant.id, ship=work / "out")


@pytest.mark.parametrize(
    "options", [{"qnx_compiler": "evil"}, {"samples": "http://127.0.0.1:9/a.png"}, {"device": "board"}]
)
def test_a_project_runs_no_code_and_contacts_nothing_unasked(saved, options):
    project = Project.open(saved)
    built = project.add(Variant(parent=project.contents.variants[0].id, title="x", workflow="build", options=options))
    with pytest.raises(NeedsConsent):
        Maker(project).files(built)


def test_two_writers_of_one_project_lose_nothing(saved):
    def add(writer):
        project = Project.open(saved)
        for number in range(10):
            options = {"steps": [{"step": "rename-node", "node": "relu1", "to": f"{writer}{number}"}]}
            project.add(Variant(parent=project.contents.variants[0].id, title="x", workflow="steps", options=options))

    threads = [threading.Thread(target=add, args=[writer]) for writer in "ab"]
    for act in (threading.Thread.start, threading.Thread.join):
        list(map(act, threads))
    assert len(Project.open(saved).contents.variants) == 22


def test_two_applies_on_one_file_keep_both_edits(work):
    file = work / "net.onnx"
    command = [sys.executable, "-m", "studio", "apply", file, "-o", file, "--step", "rename-node node=relu1 to=theirs"]
    with locked(file):
        other = subprocess.Popen([*command, "--no-check"], stdout=subprocess.DEVNULL)
        with pytest.raises(subprocess.TimeoutExpired):
            other.wait(2)
        apply(ApplyOptions(source=file, out=file, step=["rename-node node=relu2 to=ours"], no_check=True))
    assert other.wait(120) == 0 and {"ours", "theirs"} <= {node.name for node in open_model(file).graph}


_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["id", "step", "a"]), inner),
    max_leaves=4,
)


@settings(max_examples=25)
@given(st.integers(0, 1), st.sampled_from(sorted(Variant.model_fields)), _VALUES)
def test_a_damaged_project_opens_or_is_refused_with_a_reason(number, field, value):
    root = {"id": "a" * 12, "title": "net", "workflow": "read", "options": {"source": ["net.onnx"]}}
    variants = [root, {"id": "b" * 12, "parent": "a" * 12, "title": "x", "workflow": "steps"}]
    variants[number][field] = value
    with scratch_folder() as folder:
        (path := folder / "a.project.json").write_text(json.dumps({"version": 1, "variants": variants}))
        try:
            assert len(run(path, report=folder / "report.html").rows) in (1, 2)
        except StudioError as error:
            assert "a.project.json" in error.message


def test_damaged_projects_are_shown_or_refused_within_a_cap_on_memory_and_time(saved):
    with worker("Fuzzing", reuse=False) as process:
        counts, faults = process.call("tests.core.project.fuzzing:fuzz_project", saved, 300)
    assert not faults, "\n".join(faults)
    assert counts["refused"] > 30 and counts["accepted"] > 30


@pytest.mark.parametrize("change", ["a class has no pictures", "the folders are in another order"])
def test_class_names_that_are_given_later_hold_for_the_original_and_a_new_checkpoint(tmp_path, change):
    model, photos = open_model(save_classifier(tmp_path / "named.onnx")), save_pictures(tmp_path / "photos")
    pictures, names = sorted(photos.glob("[br]*/*")), NAMES
    if change == "a class has no pictures":
        shutil.rmtree(photos / "green")
        expected = top1(model, pictures)
    else:
        expected, names = top1(model, sorted(photos.glob("*/*"))), ["violet", *NAMES[1:]]
        (photos / "blue").rename(photos / "violet")
    del model.metadata_props[CLASS_NAMES_KEY]
    (labels := tmp_path / "labels.txt").write_text("\n".join(names))
    run(source := save_model(model, tmp_path / "net.onnx")[0], step=[f"set-task labels={labels}"])
    scores = [row.variant.accuracy for row in run(source, dataset=photos).rows]
    assert [(each.value, each.change) for each in scores] == [(pytest.approx(expected), 0)] * 2

    model.doc_string = "trained again"
    rows = run(source, checkpoint=save_model(model, tmp_path / "next.onnx")[0]).rows
    assert rows[-2].variant.title == "next.onnx"
    assert [row.variant.accuracy.value for row in rows[-2:]] == [pytest.approx(expected)] * 2


def test_what_was_shipped_is_marked_among_the_variants_of_later_checkpoints(saved, work):
    run(saved, variant=run(saved).rows[1].variant.id, ship=work / "out")
    for noise in (0.02, 0.03):
        rows = run(saved, checkpoint=[save_classifier(work / f"{noise}.onnx", noise)]).rows
        assert [row.status for row in rows] == ["", "chosen before"]


def test_a_title_names_the_runtime_as_the_form_does():
    step = Quantize(quant_bit="8bit", runtime="litert")
    assert steps_title([step], []) == "Quantize: 8bit, for LiteRT (TFLite, microcontrollers)"
