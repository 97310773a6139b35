import json
import shlex
import threading
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from studio.core import Cancelled, EvaluateOptions, Job, StudioError, evaluate
from studio.core.compare.scoring.runner import in_parallel
from studio.core.data import Preprocessing, set_preprocessing
from studio.core.tasks.metrics.base import Score
from studio.core.workflows.evaluate import charts
from tests.core.tasks.models import COLOURS, GREYS, class_folders, nearest_colour, picture, saved
from tests.support import parse_model

SIGNED_BGR = Preprocessing(mean=(127.5,), std=(127.5,), channel_order="BGR")
# Dark and light shades tell the scalings apart, and the colours the order of the channels.
SHADES = {"coal": (30, 30, 30), "ash": (90, 90, 90), "dove": (150, 150, 150), "snow": (230, 230, 230), **COLOURS}


@pytest.fixture
def model(tmp_path):
    return saved(nearest_colour(), tmp_path / "colours.onnx")


@pytest.fixture
def data(tmp_path):
    """Twelve pictures with the right label, and a blue one among the red."""
    picture(tmp_path / "data" / "red" / "odd.png", COLOURS["blue"])
    return class_folders(tmp_path / "data")


def test_the_command_prints_the_contracts_object(studio_command, model, data):
    found = json.loads(studio_command("evaluate", model, "--dataset", data, "--json").out)
    assert [found[key] for key in ("task", "metric", "samples", "value")] == ["classification", "top-1", 13, 12 / 13]
    assert found["interval"][0] < 12 / 13 < found["interval"][1]
    assert found["worst"][0] == "red/odd.png"
    assert {"truth": "red", "answer": "blue", "count": 1} in found["confusion"]
    assert "Accuracy (top-1): 92.3% (likely between" in studio_command("evaluate", model, "--dataset", data).out


def test_two_models_give_their_difference_and_the_changed_answers(tmp_path, model, data):
    swapped = saved(nearest_colour(record=Preprocessing(channel_order="BGR")), tmp_path / "swapped.onnx")
    found = evaluate(EvaluateOptions(source=model, against=swapped, dataset=data, gallery=3))
    assert [each.score.value for each in found.models] == [12 / 13, 5 / 13]
    assert (found.difference.value, found.difference.is_clear, found.changed) == (pytest.approx(-7 / 13), True, 9)
    assert [[panel.title[0] for panel in item.panels] for item in found.gallery] == [["T", "A", "B"]] * 3
    assert all({item.panels[1].title[-1], item.panels[2].title[-1]} == {"✓", "✗"} for item in found.gallery)


def test_two_models_that_number_their_classes_differently_still_agree(tmp_path, model, data):
    reordered = saved(nearest_colour(dict(reversed(COLOURS.items()))), tmp_path / "reordered.onnx")
    found = evaluate(EvaluateOptions(source=model, against=reordered, dataset=data))
    assert (found.difference.value, found.changed, found.gallery) == (0, 0, [])


def test_the_report_holds_everything_and_names_stay_text(tmp_path):
    colours = dict(zip(["<script>x", "a&b", "'c'"], COLOURS.values(), strict=True))
    model, report = saved(nearest_colour(colours), tmp_path / "m.onnx"), tmp_path / "report.html"
    rows = [f"{picture(tmp_path / f'{at}.png', rgb).name}\t{name}" for at, (name, rgb) in enumerate(colours.items())]
    (tmp_path / "list.tsv").write_text("\n".join(rows[:2]))
    evaluate(EvaluateOptions(source=model, dataset=tmp_path / "list.tsv", report=report), draw=False)
    page = report.read_text("utf-8")
    assert (page.count("<svg"), page.count('src="data:image/jpeg'), page.count("src=")) == (1, 2, 2)
    assert "&lt;script&gt;x" in page
    assert "<script" not in page


def test_a_damaged_picture_is_left_out_and_named(studio_command, model, data):
    cut = data / "blue" / "0.png"
    Image.effect_noise((64, 64), 50).save(cut)
    cut.write_bytes(cut.read_bytes()[:300])
    (data / "green" / "empty.png").write_bytes(b"")
    found = json.loads(studio_command("evaluate", model, "--dataset", data, "--json").out)
    assert found["samples"] == 12
    assert all(name in " ".join(found["notes"]) for name in ("0.png", "empty.png"))


def test_mostly_damaged_data_is_not_scored(tmp_path, model):
    for path in sorted(class_folders(tmp_path / "d").rglob("*.png"))[:7]:
        Image.effect_noise((64, 64), 50).save(path)
        path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(StudioError, match="Too many samples cannot be used"):
        evaluate(EvaluateOptions(source=model, dataset=tmp_path / "d"))


def test_labels_find_unknown_preprocessing_and_the_printed_command_keeps_it(studio_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = saved(nearest_colour(SHADES, None, trained_with=SIGNED_BGR), tmp_path / "m.onnx")
    data = class_folders(tmp_path / "data", SHADES, each=10)
    printed = studio_command("evaluate", model, "--dataset", data).out
    assert "clearly the best, and was used: BGR, stretched; from -1 to 1" in printed
    assert "(top-1): 100.0%" in printed
    studio_command(*shlex.split(printed.partition("model-studio ")[2].splitlines()[0]))
    kept = evaluate(EvaluateOptions(source="prepared.onnx", dataset=data), draw=False)
    assert (kept.score.value, kept.models[0].found_preprocessing) == (1, {})


def test_without_a_clear_winner_nothing_is_scored(studio_command, tmp_path):
    model = saved(nearest_colour(GREYS, None), tmp_path / "m.onnx")  # grey looks the same in RGB and BGR
    printed = studio_command("evaluate", model, "--dataset", class_folders(tmp_path / "d", GREYS), "--json", status=2)
    assert not printed.out
    assert all(f"--scaling unit --channel-order {order}" in printed.err for order in ("RGB", "BGR"))
    assert "100.0%" in studio_command("evaluate", model, "--dataset", tmp_path / "d", "--scaling", "unit").out


def test_class_names_come_from_a_file_that_fits(tmp_path, data):
    model, names = saved(nearest_colour(names=False), tmp_path / "m.onnx"), tmp_path / "names.txt"
    names.write_text("red\ngreen\nblue")
    assert evaluate(EvaluateOptions(source=model, dataset=data, labels=names), draw=False).score.value == 12 / 13
    names.write_text("red\ngreen")
    with pytest.raises(StudioError, match="holds 2 names"):
        evaluate(EvaluateOptions(source=model, dataset=data, labels=names))


def test_data_without_fitting_labels_is_refused(tmp_path, model, data):
    for dataset, words in ((tmp_path / "none", "does not exist"), (data / "red" / "0.png", "no class labels")):
        with pytest.raises(StudioError, match=words):
            evaluate(EvaluateOptions(source=model, dataset=dataset))
    with pytest.raises(StudioError, match="not among the model's 3 classes"):
        evaluate(EvaluateOptions(source=model, dataset=class_folders(tmp_path / "greys", GREYS, 1)))


def with_record(graph, path, **weights):
    set_preprocessing(model := parse_model(graph, **weights), Preprocessing())
    return saved(model, path)


def test_masks_tell_the_task_of_a_model_that_could_be_either(tmp_path, data):
    graph = "g (float[1,3,8,8] x) => (float[1,3,8,8] y) { y = Conv(x, w) }"
    model = with_record(graph, tmp_path / "m.onnx", w=np.eye(3, dtype=np.float32)[..., None, None])
    (tmp_path / "set" / "masks").mkdir(parents=True)
    for at, colour in enumerate(COLOURS.values()):
        picture(tmp_path / "set" / "images" / f"{at}.png", colour)
        Image.new("L", (12, 10), at).save(tmp_path / "set" / "masks" / f"{at}.png")
    found = evaluate(EvaluateOptions(source=model, dataset=tmp_path / "set"))
    assert (found.score.metric, found.score.value, found.models[0].found_task) == ("mean IoU", 1, True)
    assert all(panel.picture for panel in found.gallery[0].panels)
    with pytest.raises(StudioError, match="is not known"):
        evaluate(EvaluateOptions(source=model, dataset=data))


def test_psnr_is_measured_at_each_pictures_own_size_and_keeps_the_contract(studio_command, tmp_path):
    graph = "g (float[1,3,h,w] x) => (float[1,3,h,w] y) { y = Mul(x, one) }"
    model = with_record(graph, tmp_path / "m.onnx", one=np.float32(1))
    for folder, shift in (("inputs", 0), ("targets", 10)):
        (tmp_path / "set" / folder).mkdir(parents=True)
        for side in (20, 333):
            pixels = np.random.default_rng(side).integers(0, 200, (side, 30, 3), np.uint8)
            Image.fromarray(pixels + shift).save(tmp_path / "set" / folder / f"{side}.png")
    found = json.loads(studio_command("evaluate", model, "--dataset", tmp_path / "set", "--json").out)
    assert (found["figure"], found["unit"]) == (pytest.approx(20 * np.log10(255 / 10)), "dB")
    assert found["value"] == pytest.approx(found["figure"] / 100)


def test_cancel_stops_it(model, data):
    job = Job(lambda stage, fraction: job.cancel() if stage.startswith("Scoring") else None)
    with pytest.raises(Cancelled):
        job.run(evaluate, EvaluateOptions(source=model, dataset=data))


def test_samples_are_read_at_once_but_only_a_few_ahead():
    both, started = threading.Barrier(2, timeout=30), []

    def read(index):
        started.append(index)
        if index < 2:
            both.wait()
        return index

    for index in in_parallel(read, range(100), threads=2):
        assert index < len(started) <= index + 5


def test_a_matrix_of_many_classes_shows_the_commonest_mistakes():
    confusion = {(f"c{at}", f"c{at}"): 5 for at in range(1000)} | {("c7", "c900"): 3, ("c20", "<\x01>"): 1}
    assert charts.matrix_classes(confusion, 5) == ["c7", "c900", "c20", "<\x01>"]
    assert charts.matrix_classes(confusion, 5, chosen="c500")[0] == "c500"
    chart = charts.chart_of(Score("top-1", 0.9, 5004, confusion=confusion), charts.Palette(*["red"] * 5), 10)
    assert len(ElementTree.fromstring(chart.svg).findall("{*}rect")) == 9 * 10


def test_a_tensorflow_model_of_1001_classes_meets_labels_for_1000(corpus):
    model = next(corpus.glob("tflite/mobilenet_v2_uint8/*.tflite"))
    found = evaluate(EvaluateOptions(source=model, dataset=corpus / "datasets/imagenet/val", max_samples=20), False)
    assert found.score.value > 0.6
    assert "background" in found.score.notes[0]
