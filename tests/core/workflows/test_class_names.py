"""A classifier with a head of one's own takes its task and its class names from the class folders."""

import zipfile

import pytest

from studio.core import ConvertOptions, Document, TuneOptions, convert, open_model, save_model, tune
from studio.core.data import Preprocessing, class_names_of, set_preprocessing
from studio.core.steps.edit.task import SetTask
from studio.core.workflows.convert import ExportOptions, export_document
from tests.core.backends.library.libraries import build_model
from tests.core.project.colours import NAMES, save_classifier, save_pictures


@pytest.fixture
def source(tmp_path):
    model = open_model(save_classifier(tmp_path / "named.onnx"))
    model.metadata_props.clear()
    model.graph.outputs[0].name = "output"
    set_preprocessing(model, Preprocessing())
    return save_model(model, tmp_path / "tuned.onnx")[0]


@pytest.fixture
def photos(tmp_path):
    return save_pictures(tmp_path / "photos")


def labels_in(file):
    return zipfile.ZipFile(file).read("labels.txt").decode().split() if zipfile.is_zipfile(file) else None


def test_an_int8_tflite_file_gets_labels_and_the_open_model_stays(source, photos):
    document, out = Document.open(source), source.with_suffix(".tflite")
    outcome = export_document(document, ExportOptions(out=out, quant_bit="8bit", samples=photos))
    assert labels_in(out) == NAMES and any("in their order: blue, green, red" in note for note in outcome.notes)
    assert not class_names_of(document.model)


@pytest.mark.parametrize(
    "reason", ["another number of folders", "another order", "numbers, as the user says", "its own names"]
)
def test_folders_name_nothing_else(source, photos, reason):
    model, own = open_model(source), ["b", "g", "r"] if reason == "its own names" else None
    if reason == "another number of folders":
        save_pictures(photos / "others", 1, labelled=False)
    elif reason == "another order":
        (photos / "blue").rename(photos / "violet")
    else:
        (SetTask(class_names=own) if own else SetTask(task="numbers")).apply(model)
    told = save_model(model, source.with_name("told.onnx"))[0]
    convert(ConvertOptions(source=told, out=(out := source.with_suffix(".tflite")), inputs=photos))
    assert labels_in(out) == own


def test_a_library_gets_them_with_its_picture_function(source, photos, tmp_path):
    built = build_model(open_model(source), tmp_path, os="web", samples=str(photos))
    assert built.manifest.model.class_names == NAMES and "classify(image" in (built.folder / "net.mjs").read_text()


def test_the_best_version_gets_them(source, photos, tmp_path):
    tuned = tune(TuneOptions(source=source, dataset=photos, runtime=["onnx"], save=tmp_path / "best"))
    assert class_names_of(open_model(tuned.files[0])) == NAMES
