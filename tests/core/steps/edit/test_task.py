"""Correcting a model's task, class names and preprocessing."""

import pytest

from studio.core.data import class_names_of, preprocessing_of
from studio.core.data.metadata import input_hints
from studio.core.data.tokenizer import open_tokenizer
from studio.core.jobs import StudioError
from studio.core.model import open_model, save_model
from studio.core.project.document import Document
from studio.core.steps.edit import SetPreprocessing, SetTask
from studio.core.tasks import task_of
from tests.support import parse_model

TWO_HEADS = """g (float[1,3,8,8] x) => (float[1,3] colour, float[1,192] flat) {
    m = GlobalMaxPool(x)  colour = Flatten(m)  flat = Flatten(x)
}"""


@pytest.fixture
def document(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(parse_model(TWO_HEADS), tmp_path / "m.onnx")
    return Document.open("m.onnx")


def test_a_task_is_set_amended_and_undone(document):
    assert task_of(document.model).kind == "numbers"
    document.apply(SetTask(task="classification", output="colour", multi_label=True))
    document.apply(SetTask(class_names=["red", "green", "blue"]))
    task = task_of(document.model)
    assert (task.kind, task.class_count, task.multi_label, task.evidence) == ("classification", 3, True, "your setting")
    assert class_names_of(document.model) == ["red", "green", "blue"]
    document.apply(SetTask(output="flat", class_names=[]))
    assert task_of(document.model).class_count == 192 and not class_names_of(document.model)
    document.go_to(0)
    assert task_of(document.model).kind == "numbers"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"task": "next-token"}, "does not fit this model"),
        ({"task": "classification", "output": "nose"}, "no output called 'nose'"),
        ({"task": "classification", "blank": 1}, "blank is no setting"),
        ({"task": "classification", "class_names": ["Colours", "r", "g", "b"]}, "4 names, and the model has 3"),
    ],
)
def test_what_does_not_fit_is_refused(document, options, words):
    with pytest.raises(StudioError, match=words):
        document.apply(SetTask(**options))


def test_a_guess_is_not_recorded_as_known(document):
    with pytest.raises(StudioError, match="No preprocessing was given"):
        document.apply(SetPreprocessing())
    document.apply(SetPreprocessing(picture_crop=0.5))
    assert preprocessing_of(document.model).is_guess
    document.apply(SetPreprocessing(scaling="signed"))
    document.apply(SetPreprocessing(picture_crop=0.9))
    record = preprocessing_of(document.model)
    assert (record.mean, record.crop, record.is_guess) == ((127.5,), 0.9, False)


def test_a_tokenizer_and_sound_features_are_kept_in_the_model(document, tmp_path):
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\ncat")
    document.apply(SetTask(tokenizer="vocab.txt"))
    document.apply(SetPreprocessing(sound_features="whisper", sound_rate=8000))
    (tmp_path / "vocab.txt").unlink()
    hints = input_hints(document.model)
    assert open_tokenizer(hints.tokenizer).encode("cat").ids == [2, 4, 3] and hints.sound.rate == 8000
    assert preprocessing_of(document.model) is None


def test_both_replay_from_a_recipe_and_from_the_command_line(document, studio_command, tmp_path):
    (tmp_path / "names.txt").write_text("red\ngreen\nblue")
    document.apply(SetTask(task="classification", labels="names.txt"))
    document.apply(SetPreprocessing(scaling="caffe"))
    document.recipe().save("r.json")
    steps = ["--step", "set-task task=classification labels=names.txt", "--step", "set-preprocessing scaling=caffe"]
    for how in (["--recipe", "r.json"], steps):
        studio_command("apply", "m.onnx", "-o", "out.onnx", *how)
        assert open_model("out.onnx").metadata_props == document.model.metadata_props
