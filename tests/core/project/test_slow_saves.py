"""What can happen while a large model is being saved."""

import functools
import os
import threading

import pytest

from studio.core.jobs import Cancelled, Job
from studio.core.model import open_model, save_model
from studio.core.project import document as documents
from studio.core.project.document import Document
from studio.core.steps import edit
from tests.core.steps.edit.models import W, X, assert_gives, chain, leaky


@pytest.fixture
def document(tmp_path, monkeypatch):
    """Its weights go into a side file, as those of a model over 2 GB do."""
    monkeypatch.setattr(documents, "save_model", functools.partial(save_model, single_file_limit=0))
    save_model(chain(), tmp_path / "m.onnx")
    made = Document.open(tmp_path / "m.onnx")
    made.apply(edit.AddInitializer(name="large", values=1.0, shape=(600, 600)))
    made.save()
    return Document.open(made.path)


def assert_whole(model):
    assert model.graph.initializers["large"].const_value.numpy().sum() == 360_000
    assert_gives(model, y=leaky(-X @ W))


def test_cancelling_one_of_two_saves_leaves_the_other_whole(document):
    second_has_begun = threading.Event()
    second = threading.Thread(target=Job(lambda *_: second_has_begun.set()).run, args=[document.save])

    def cancel_once_overtaken(stage, fraction):
        second.start()
        assert second_has_begun.wait(60)
        second.join(0.5)
        raise Cancelled

    with pytest.raises(Cancelled):
        Job(cancel_once_overtaken).run(document.save)
    second.join(60)
    assert_whole(open_model(document.path))


def test_the_copy_for_undo_on_another_drive_can_be_cancelled(document, monkeypatch):
    def refuse(source, name):
        raise OSError("another drive")

    monkeypatch.setattr(os, "link", refuse)
    before = sorted(document.path.parent.glob("*.onnx*"))
    job = Job(lambda stage, fraction: ".data, for Undo" in stage and job.cancel())
    with pytest.raises(Cancelled):
        job.run(document.save)
    assert sorted(document.path.parent.glob("*.onnx*")) == before
    document.save()
    for model in (document.model, open_model(document.path)):
        assert_whole(model)


def test_a_cancelled_edit_is_not_made(document):
    (job := Job()).cancel()
    with pytest.raises(Cancelled):
        job.run(document.apply, edit.RenameNode(node="neg", to="minus"))
    assert not document.can_undo
