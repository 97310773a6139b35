"""Nothing is calibrated or built in on a guess."""

import json
import re
import shlex
import shutil

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from studio.core import Document, QuantizeOptions, open_model, quantize
from studio.core.compare.preprocessing import UnknownPreprocessing, record_preprocessing
from studio.core.data import (
    Preprocessing,
    PreprocessingOptions,
    SampleOptions,
    preprocessing_of,
    set_class_names,
    set_preprocessing,
)
from studio.core.data.candidates import scaling_candidates
from studio.core.data.options import SCALINGS
from studio.core.model import TensorSpec
from studio.core.steps.edit.task import SetPreprocessing
from studio.core.steps.optimize.image_input import BuildInPreprocessing
from tests.core.formats.caffe import nets
from tests.core.tasks.models import COLOURS, class_folders, nearest_colour, picture, saved
from tests.core.workflows.test_evaluate import SHADES, SIGNED_BGR
from tests.support import parse_model, random_array, run_onnx


def unknown_model():
    return nearest_colour(SHADES, None, trained_with=SIGNED_BGR)


def unlabelled(folder):
    for number, colour in enumerate([COLOURS["red"], *SHADES.values()]):
        picture(folder / f"{number}.png", colour)
    return folder


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(unknown_model(), tmp_path / "m.onnx")
    unlabelled(tmp_path / "photos")
    return tmp_path


def listed(printed):
    """Each candidate's flags and answer, by its title."""
    entries = re.findall(r"^  (\S.*?): (--.*)(?:\n      (.*))?", printed.err, re.MULTILINE)
    return {title: (shlex.split(flags), answer) for title, flags, answer in entries}


@pytest.mark.parametrize(
    "command",
    [
        "quantize m.onnx -o out.onnx --quant_bit 16bit --samples photos",
        "quantize m.onnx -o out.onnx --quant_bit weights --samples photos --keep",
        "export-fixed m.onnx -o out --inputs photos",
        "build -f m.onnx -a slimai --save out --samples photos",
    ],
)
def test_a_command_lists_the_candidates_answers_and_takes_their_flags(here, studio_command, command):
    asked = listed(studio_command(*command.split(), status=2))
    flags, answer = asked["-1 to 1, BGR"]
    assert len(asked) == 10 and re.match(r"[\d.]+% red", answer) and re.match(r"\S+ blue", asked["-1 to 1, RGB"][1])
    assert not list(here.glob("out*"))
    studio_command(*command.split(), *flags)
    assert list(here.glob("out*"))


def test_a_build_asks_when_it_quantizes(here, studio_command):
    command = "build -f m.onnx --host x86_64 --samples photos -qb 8bit"
    assert len(listed(studio_command(*command.split(), status=2))) == 10


def test_one_picture_among_arrays_is_enough_and_arrays_alone_need_nothing(here):
    (here / "data").mkdir()
    for number in range(4):
        np.save(here / "data" / f"{number}.npy", random_array(1, 3, 8, 8) * (number + 1))
    options = QuantizeOptions(source="m.onnx", samples="data", quant_bit="8bit", no_check=True)
    assert preprocessing_of(quantize(options).model) is None
    picture(here / "data" / "z.png", COLOURS["red"])
    with pytest.raises(UnknownPreprocessing) as asked:
        quantize(options)
    assert [name for name, _ in asked.value.pictures] == ["z.png"]


def test_labels_settle_it_and_the_result_records_it(here):
    data = class_folders(here / "data", SHADES, each=10)
    result = quantize(QuantizeOptions(source="m.onnx", samples=data, quant_bit="16bit"))
    assert preprocessing_of(result.model) == SIGNED_BGR and result.verdict.kind == "close"
    assert any("judged by the labels" in note for note in result.notes)


def test_folders_that_are_not_its_classes_are_no_evidence(here):
    for name in ("day", "night"):
        unlabelled(here / "data" / name)
    with pytest.raises(UnknownPreprocessing):
        quantize(QuantizeOptions(source="m.onnx", samples="data"))


def test_an_integer_input_takes_plain_pixels(here):
    model = parse_model("g (uint8[1,3,8,8] x) => (float[1,3,8,8] y) { y = Cast<to=1>(x) }")
    assert record_preprocessing(model, "m", SampleOptions(inputs="photos"), builds_in=True) == []


def test_building_it_in_asks_even_without_pictures():
    with pytest.raises(UnknownPreprocessing, match="--scaling signed --channel-order BGR"):
        BuildInPreprocessing().apply(unknown_model())


def test_slimai_needs_a_scaling_and_arrays_give_one_that_clips_nothing(here, studio_command):
    assert len(listed(studio_command("build", "-f", "m.onnx", "-a", "slimai", status=2))) == 10
    np.save("x.npy", np.linspace(-1, 1, 192, dtype=np.float32).reshape(1, 3, 8, 8))
    studio_command("build", "-f", "m.onnx", "-a", "slimai", "--samples", "x.npy")
    pixels = np.asarray(Image.open(next(here.rglob("sample_0000.png")))).transpose(2, 0, 1)
    np.testing.assert_allclose((pixels - 127.5) / 127.5, np.load("x.npy")[0], atol=0.005)
    assert "127.5" in json.dumps(json.loads(next(here.rglob("m.json")).read_text()))


def test_names_from_the_model_cannot_steer_the_terminal(here, studio_command):
    set_class_names(model := unknown_model(), [f"\x1b[2J{name}\n" for name in SHADES])
    saved(model, here / "m.onnx")
    assert "\x1b" not in studio_command("quantize", "m.onnx", "-o", "q.onnx", "--samples", "photos", status=2).err


def test_each_colour_keeps_its_mean_in_the_other_order():
    given = PreprocessingOptions()
    found = dict(scaling_candidates([TensorSpec("x", (1, 3, 8, 8))], None, given))
    record = given.replace(**found["Caffe ImageNet, RGB"]).merged_over(None)
    assert (record.channel_order, record.mean, record.std) == ("RGB", (123, 117, 104), (1,))


def test_a_mean_is_swapped_with_the_colours_only_once(here, studio_command):
    nets.write_small_net(here, "net")
    command = ["quantize", "net.caffemodel", "-o", "q.onnx", "--samples", "photos", "--take_rgb", "--no-check"]
    assert "without --take-rgb" in studio_command(*command, status=2).err
    studio_command(*command, "--scaling", "caffe", "--quant_bit", "8bit")
    record = preprocessing_of(open_model(here / "q.onnx"))
    assert (record.channel_order, record.mean) == ("RGB", (123, 117, 104))


@pytest.mark.parametrize(
    ("before", "effect"),
    [
        (None, "preserves"),
        (Preprocessing(channel_order="BGR", layout="NCHW", std=(1,), is_guess=True), "preserves"),
        (Preprocessing(), "changes"),
    ],
)
def test_answering_the_question_is_no_edit_that_would_excuse_a_difference(here, before, effect):
    set_preprocessing(model := unknown_model(), before)
    document = Document.open(saved(model, here / "m.onnx"))
    document.apply(SetPreprocessing(scaling="signed", channel_order="BGR"))
    assert document.effect == effect
    assert document.check(SampleOptions(inputs="photos")).verdict.kind == ("edited" if effect == "changes" else "same")


def scenes(count, seed, colour=(124, 116, 104)):
    """Smooth pictures with about the colours and the contrast of photos."""
    random = np.random.default_rng(seed)
    for _ in range(count):
        coarse = colour + 80 * random.standard_normal((8, 8, 1)) + 25 * random.standard_normal((8, 8, 3))
        yield Image.fromarray(coarse.clip(0, 255).astype(np.uint8)).resize((16, 16), Image.Resampling.BICUBIC)


def with_batch_norm(record):
    """Its running statistics are those of other scenes, prepared as `record` says."""
    weights = {"w": np.random.default_rng(0).standard_normal((16, 3, 3, 3)).astype(np.float32)}
    pixels = np.float32([np.asarray(scene) for scene in scenes(100, 1)])
    pixels = pixels[..., ::-1] if record.channel_order == "BGR" else pixels
    x = np.float32((pixels - record.mean) / record.std).transpose(0, 3, 1, 2)
    y = run_onnx(parse_model("g (float[n,3,16,16] x) => (float[n,16,14,14] y) { y = Conv(x, w) }", **weights), {"x": x})
    return parse_model(
        "g (float[1,3,16,16] x) => (float[1,16,14,14] y) { c = Conv(x, w)\n y = BatchNormalization(c, g, b, m, v) }",
        g=np.ones(16, np.float32),
        b=np.zeros(16, np.float32),
        m=y["y"].mean((0, 2, 3)),
        v=y["y"].var((0, 2, 3)),
        **weights,
    )


def folder_of(pictures, folder):
    folder.mkdir()
    for number, each in enumerate(pictures):
        each.save(folder / f"{number}.png")
    return SampleOptions(inputs=folder)


@pytest.mark.parametrize("record", [SIGNED_BGR, Preprocessing(), Preprocessing(std=(1,), channel_order="BGR")])
def test_batch_norm_statistics_show_the_scaling_and_the_order(tmp_path, record):
    model = with_batch_norm(record)
    (note,) = record_preprocessing(model, "m", folder_of(scenes(16, 2), tmp_path / "p"))
    assert preprocessing_of(model) == record and "batch-norm statistics" in note


def test_they_cannot_show_the_order_where_each_colour_has_its_own_mean(tmp_path):
    truth = Preprocessing(**SCALINGS["imagenet"]).with_order("BGR")
    model, data = with_batch_norm(truth), folder_of(scenes(16, 2), tmp_path / "p")
    with pytest.raises(UnknownPreprocessing) as asked:
        record_preprocessing(model, "m", data)
    fitting = [(choice.candidate.title, choice.fits) for choice in asked.value.choices[:3]]
    assert fitting[:2] == [("ImageNet, RGB", True), ("ImageNet, BGR", True)] and not fitting[2][1]
    record_preprocessing(model, "m", data.replace(channel_order="BGR"))
    assert preprocessing_of(model).mean == pytest.approx(truth.mean)


@pytest.mark.parametrize(
    ("record", "pictures"),
    [
        (SIGNED_BGR, lambda: (ImageEnhance.Contrast(each).enhance(0.45) for each in scenes(16, 2))),
        (SIGNED_BGR, lambda: scenes(16, 2, (104, 116, 124))),
        (SIGNED_BGR, lambda: scenes(3, 2)),
        (Preprocessing(mean=(127.5,), std=(20,)), lambda: scenes(16, 2)),
    ],
    ids=["dull pictures", "blue pictures", "few pictures", "no usual scaling"],
)
def test_they_settle_nothing_where_a_wrong_candidate_could_fit(tmp_path, record, pictures):
    with pytest.raises(UnknownPreprocessing):
        record_preprocessing(with_batch_norm(record), "m", folder_of(pictures(), tmp_path / "p"))


def test_a_trained_detectors_statistics_give_its_own_preprocessing(corpus, tmp_path):
    (tmp_path / "p").mkdir()
    for photo in sorted((corpus / "datasets/coco/images/train").glob("*.jpg"))[:16]:
        shutil.copy(photo, tmp_path / "p")
    model = Document.open(corpus / "caffe/yoloface_50k/yoloface-50k.caffemodel").model
    record_preprocessing(model, "m", SampleOptions(inputs=tmp_path / "p"))
    record = preprocessing_of(model)
    assert (record.channel_order, record.mean, record.std, record.is_guess) == ("RGB", (0,), (255,), False)


@pytest.mark.parametrize(
    "command",
    [
        "optimize m.onnx -o out.onnx --step build-in-preprocessing --inputs photos",
        "apply m.onnx -o out.onnx --step build-in-preprocessing --inputs photos",
        "optimize m.onnx -o out.onnx --step float16 --inputs photos",
        "apply m.onnx -o out.onnx --step 'quantize samples=photos quant_bit=16bit' --inputs photos",
    ],
)
def test_a_step_or_its_check_asks_and_takes_the_commands_flags(here, studio_command, command):
    flags, answer = listed(studio_command(*shlex.split(command), status=2))["-1 to 1, BGR"]
    assert re.match(r"[\d.]+% red", answer) and not (here / "out.onnx").exists()
    assert re.search("^(same|close):", studio_command(*shlex.split(command), *flags).out, re.MULTILINE)


def test_only_a_comparison_that_gives_up_precision_asks(here, studio_command):
    studio_command("quantize", "m.onnx", "-o", "q.onnx", "--quant_bit", "weights", "--no-check", "--keep")
    assert len(listed(studio_command("compare", "m.onnx", "q.onnx", "--inputs", "photos", status=2))) == 10
    studio_command("compare", "m.onnx", "m.onnx", "--inputs", "photos")
    studio_command(
        "apply", "q.onnx", "-o", "known.onnx", "--step", "set-preprocessing scaling=signed channel_order=BGR"
    )
    studio_command("compare", "m.onnx", "known.onnx", "--inputs", "photos")


def test_without_a_task_each_candidates_answer_starts_with_its_figures(here):
    graph = "g (float[1,3,8,8] x) => (float[1,1,8,8] a_long_name) { a_long_name = Conv(x, w) }"
    saved(parse_model(graph, w=np.ones((1, 3, 1, 1), "f4")), here / "m.onnx")
    with pytest.raises(UnknownPreprocessing) as asked:
        quantize(QuantizeOptions(source="m.onnx", samples="photos", quant_bit="8bit"))
    first_lines = {choice.candidate.title: choice.answers[0].lines[0] for choice in asked.value.choices}
    assert first_lines["0 to 255, RGB"].startswith(f"from {sum(COLOURS['red'])} to")
