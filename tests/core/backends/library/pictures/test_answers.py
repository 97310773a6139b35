"""Libraries that take a photo, through all that comes with them, against Try it on ONNX Runtime."""

import ast
import os
import re
import runpy
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageColor, ImageOps

from studio.core.backends.library.linking import FreestandingLinker
from studio.core.backends.library.pictures import compiling
from studio.core.backends.library.pictures.ready_program import STB_VARIABLE, stb_folder
from studio.core.data import Preprocessing, set_class_names, set_preprocessing
from studio.core.data.task_spec import TaskSpec, set_task
from studio.core.jobs import StudioError
from studio.core.tasks import ClassNames, record_task
from studio.core.tasks.drawing import class_colour, draw_boxes
from studio.core.tasks.fonts import font_for
from tests.core.backends.library.libraries import ARM_SYSTEM, as_android, build_model, deploy_of, on_linux, with_qemu
from tests.core.tasks import detectors
from tests.core.tasks.models import nearest_colour
from tests.support import parse_model, random_array, run_onnx, small_cnn

pytestmark = on_linux
with_stb = pytest.mark.skipif(not stb_folder(), reason="needs libstb-dev")
APP = Path(__file__).with_name("App.java")
NAMES = ['a "cat" */ %s\\', "猫 🐈", "dog??/"]
# Nearest, since the tiny models have random weights, and make much of a level's difference in resizing.
LETTERBOX = Preprocessing(letterbox="centre", interpolation="nearest", mean=(128.0,), std=(64.0,))


def recorded(model, record=LETTERBOX, names=NAMES):
    set_class_names(model, names)
    record_task(model)
    set_preprocessing(model, record)
    return model


@pytest.fixture(scope="module")
def photo(tmp_path_factory):
    path = tmp_path_factory.mktemp("photos") / "my photo.png"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (150, 171, 3), "u1")).save(path)
    return path


@pytest.fixture(scope="module")
def segmenter(tmp_path_factory):
    model = recorded(detectors.yolov5(masks=True))
    return model, build_model(model, tmp_path_factory.mktemp("Mes modèles"))


def opened(built):
    return runpy.run_path(built.folder / "net_model.py")["Model"]()


def pixels_of(path):
    return np.asarray(Image.open(path))


def ready(built, *words, cwd, emulator=()):
    return subprocess.run([*emulator, built.folder / "net_try", *words], capture_output=True, text=True, cwd=cwd)


def example(built, folder, *words):
    for command in (
        ["-S", built.folder / "net_example", "-B", folder, "-DCMAKE_C_FLAGS=-Wall -Werror"],
        ["--build", folder],
    ):
        subprocess.run(["cmake", *command], check=True, capture_output=True)
    return subprocess.run([folder / "example", *words], check=True, capture_output=True, text=True).stdout


def assert_same_boxes(boxes, expected):
    assert [box.label for box in boxes] == expected.labels.tolist() != []
    np.testing.assert_allclose([box.score for box in boxes], expected.scores, atol=1e-5)
    np.testing.assert_allclose([box[3:7] for box in boxes], expected.boxes, atol=0.01)


def test_boxes_and_masks_from_python(segmenter, photo):
    model, built = segmenter
    assert built.verdict.kind == "same" and "picture functions" in deploy_of(built)["check"]["method"]
    expected = detectors.on_photo(model, photo).shown(0.5)
    with opened(built) as library:
        boxes = library.detect(pixels_of(photo)[..., ::-1], 0.5, "BGR")
        assert_same_boxes(boxes, expected)
        assert {box.name for box in boxes} == set(NAMES)
        assert sum(box.mask.sum() for box in boxes) > 1000
        assert sum((box.mask != expected.mask(row)).sum() for row, box in enumerate(boxes)) < 5
        outputs = library.run({"x": detectors.IMAGE})
        np.testing.assert_allclose(outputs["output1"], run_onnx(model, {"x": detectors.IMAGE})["output1"], atol=1e-5)
        with pytest.raises(ValueError, match="uint8"):
            library.detect(np.zeros((4, 4, 3)))
        with pytest.raises(ValueError, match="shape"):
            library.run({"x": np.zeros(3)})
        with pytest.raises(RuntimeError, match="no box of that number"):
            library._call("mask", len(boxes), boxes[0].mask.ctypes)
    with pytest.raises(ValueError, match="closed"):
        library.detect(pixels_of(photo))


def test_a_crowd_loses_no_box_to_the_quick_decoder(tmp_path, photo):
    model = recorded(detectors.yolov5(classes=40), names=[])
    found = detectors.on_photo(model, photo)
    with opened(build_model(model, tmp_path)) as library:
        for least_score in (0.01, *found.scores[[200, 30, 3]] - 1e-4):
            assert_same_boxes(library.detect(pixels_of(photo), least_score), found.shown(least_score))


@with_stb
def test_the_ready_program_prints_what_try_it_shows_and_draws_it(segmenter, photo, tmp_path):
    model, built = segmenter
    expected = detectors.on_photo(model, photo).shown(0.3).taken(np.arange(3))
    finished = ready(built, "--most", "3", photo.parent, cwd=tmp_path)
    assert finished.returncode == 0
    assert finished.stdout.splitlines()[1:4] == expected.lines(ClassNames(NAMES))
    drawn, (left, _, right, bottom) = pixels_of(tmp_path / "answers" / "my photo.png.answer.jpg"), expected.boxes[0]
    assert drawn.shape == (150, 171, 3)
    edge = drawn[min(int(bottom), 149), int(left) : int(right)]
    np.testing.assert_allclose(np.median(edge, 0), ImageColor.getrgb(class_colour(expected.labels[0])), atol=20)


@with_stb
def test_the_ready_program_turns_photos_upright_and_goes_on_after_a_bad_one(segmenter, photo, tmp_path):
    smooth = Image.open(photo).resize((4, 3)).resize((60, 40), Image.Resampling.BICUBIC).point(lambda x: 8 * x - 900)
    for orientation in range(1, 9):
        (exif := Image.Exif())[0x112] = orientation
        smooth.save(tmp_path / f"{orientation}.JPG", exif=exif, quality=98)
    (tmp_path / "0.png").write_bytes(photo.read_bytes()[:60])
    (tmp_path / "0.ppm").write_bytes(b"P6 40000 2 255 ")
    finished = ready(segmenter[1], ".", "--score", "1", "--out", "drawn", cwd=tmp_path)
    assert finished.returncode == 1 and finished.stdout.count("Nothing was found") == 8
    assert re.fullmatch(r".*0.png could not be read: It is damaged.*\n.*0.ppm.*a side over 32,768.*\n", finished.stderr)
    for orientation in range(1, 9):
        upright = np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / f"{orientation}.JPG")), int)
        assert np.abs(pixels_of(tmp_path / "drawn" / f"{orientation}.JPG.answer.jpg") - upright).mean() < 3
    assert "takes a number from 0 to 1" in ready(segmenter[1], ".", "--score", "30", cwd=tmp_path).stderr


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_the_c_examples(segmenter, photo, tmp_path):
    model, built = segmenter
    Image.open(photo).save(tmp_path / "photo.ppm")
    expected = detectors.on_photo(model, photo).shown()
    first, area, *rest = example(built, tmp_path / "pictures", tmp_path / "photo.ppm").splitlines()
    assert first.startswith(f"{NAMES[expected.labels[0]]}: {expected.scores[0]:.3f} from ({expected.boxes[0, 0]:.0f},")
    assert (area.split()[2], len(rest)) == (str(expected.mask(0).sum()), 2 * len(expected) - 2)

    plain = build_model(small_cnn(), tmp_path, no_check=True)
    assert "does not say how to prepare a picture" in plain.notes[0] and not (plain.folder / "net_try").exists()
    logits = run_onnx(small_cnn(), {"x": np.zeros((1, 3, 16, 16), "f4")})["logits"]
    assert float(example(plain, tmp_path / "tensors").split()[-1]) == pytest.approx(logits[0, 0], abs=1e-4)
    ast.parse((plain.folder / "net_model.py").read_text(), feature_version=(3, 7))


@with_qemu
@with_stb
def test_keypoints_on_a_raspberry_pi(photo, tmp_path):
    model = detectors.yolov8(classes=1, keypoints=17)
    model.metadata_props["kpt_shape"] = "[17, 3]"
    built = build_model(
        recorded(model, names=["person"]), tmp_path, host="aarch64", cpu="cortex-a76", samples=str(photo)
    )
    assert built.verdict.kind == "same" and "picture functions" in deploy_of(built)["check"]["method"]
    assert deploy_of(built)["model"]["pictures"]["keypoint_count"] == 17
    finished = ready(built, photo, cwd=tmp_path, emulator=["qemu-aarch64", "-L", ARM_SYSTEM, "-cpu", "cortex-a76"])
    assert finished.stdout.splitlines()[1:-2] == detectors.on_photo(model, photo).lines(ClassNames(["person"]))


@pytest.mark.skipif(not shutil.which("javac"), reason="needs a JDK")
def test_androids_archive_on_a_desktop_jvm(segmenter, photo, tmp_path, monkeypatch):
    for variable in ("ANDROID_NDK_HOME", "ANDROID_NDK_ROOT"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(FreestandingLinker, "program", lambda *_: False)  # zig would first build one more C library
    model = segmenter[0]
    built = build_model(model, tmp_path, os="android", name="shapes", no_check=True)
    shutil.unpack_archive(built.folder / "shapes.aar", tmp_path, "zip")
    (tmp_path / "pixels").write_bytes(pixels_of(photo).tobytes())
    java = ["java", "-Xcheck:jni", "-XX:TieredStopAtLevel=1", "-Djava.library.path=jni/x86_64", "-cp", "classes.jar"]
    environment = os.environ | {"LD_LIBRARY_PATH": str(as_android(tmp_path / "system"))}
    subprocess.run(["javac", "-J-XX:TieredStopAtLevel=1", *java[-2:], "-d", ".", APP], cwd=tmp_path, check=True)
    java[-1] += os.pathsep + "."
    printed = subprocess.check_output(
        [*java, "App", "pixels", "171", "150"], cwd=tmp_path, env=environment, encoding="utf-8"
    )

    *detections, names, number = printed.splitlines()[:5]
    expected = detectors.on_photo(model, photo).shown(0.5)
    for count, name, numbers in (line.split("|") for line in detections):
        assert (int(count), name) == (len(expected), NAMES[expected.labels[0]])
        best = [expected.labels[0], expected.scores[0], *expected.boxes[0]]
        np.testing.assert_allclose(np.float32(numbers.split()), best, atol=0.01)
    assert names == f"{expected.mask(0).sum()} {NAMES[1]} class 120"
    assert float(number) == pytest.approx(run_onnx(model, {"x": 0 * detectors.IMAGE})["output0"][0, 0, 2])
    refusals = ["too few", "too few", "not direct", "is not valid", "no box", "its tensor's bytes", "is closed"]
    assert all(words in line for words, line in zip(refusals, printed.splitlines()[5:], strict=True))


def test_classes_and_a_check_that_finds_a_wrong_one(photo, tmp_path, monkeypatch):
    model = nearest_colour(record=Preprocessing(crop=0.9, interpolation="bicubic"))
    expected = detectors.on_photo(model, photo)
    with opened(build_model(model, tmp_path, no_check=True)) as library:
        best = library.classify(pixels_of(photo))
    assert [each.label for each in best] == expected.best(3).tolist()
    assert {each.name for each in best} == {"red", "green", "blue"}
    np.testing.assert_allclose([each.score for each in best], np.sort(expected.probabilities)[::-1], atol=1e-3)

    right = compiling._scores
    monkeypatch.setattr(compiling, "_scores", lambda *given: right(*given) | {"activation": "sigmoid"})
    with pytest.raises(StudioError, match="picture functions are wrong"):
        build_model(model, tmp_path / "wrong")
    assert not list((tmp_path / "wrong").rglob("*.so"))


@pytest.mark.parametrize(
    ("classes", "ending", "output"),
    [
        (5, "y = Transpose<perm=[0,2,3,1]>(c)", "float[1,8,12,5]"),
        (1, "y = Identity(c)", "float[1,1,8,12]"),
        (5, "y = ArgMax<axis=1,keepdims=0>(c)", "int64[1,8,12]"),
    ],
)
def test_a_class_for_every_pixel(photo, tmp_path, classes, ending, output):
    graph = f"g (float[1,3,16,24] x) => ({output} y) {{ c = Conv<strides=[2,2]>(x, w)  {ending} }}"
    model = parse_model(graph, w=random_array(classes, 3, 2, 2))
    set_task(model, TaskSpec(kind="semantic-segmentation", evidence="the test"))
    recorded(model, LETTERBOX.replace(letterbox=None, crop=0.8), [])
    with opened(build_model(model, tmp_path, no_check=not ending.startswith("y = Transpose"))) as library:
        labels = library.segment(pixels_of(photo))
    assert len(np.unique(labels)) == max(classes, 2) + 1
    assert np.mean(labels != detectors.on_photo(model, photo).in_image()) < 1e-3


def test_without_stb_the_program_reads_ppm_files(photo, tmp_path, monkeypatch):
    monkeypatch.setenv(STB_VARIABLE, str(tmp_path))
    built = build_model(nearest_colour(), tmp_path, no_check=True)
    assert "libstb-dev" in built.notes[0]
    Image.new("RGB", (90, 70), (60, 200, 60)).save(tmp_path / "green.ppm")
    finished = ready(built, "green.ppm", photo, cwd=tmp_path)
    assert "100.0%  green" in finished.stdout and "is not a PPM file" in finished.stderr
    assert pixels_of(tmp_path / "answers" / "green.ppm.answer.ppm").shape == (70, 90, 3)


@with_stb
@pytest.mark.skipif(not font_for("ж", 12), reason="needs a font with Cyrillic letters")
def test_the_ready_program_draws_names_in_any_letters(tmp_path):
    """The caption of a photo's class is as wide as its name, and a name that no font has is drawn as a number."""
    set_class_names(model := nearest_colour(), ["ж", "ж" * 12, "\U0010fffd" * 30])
    built, widths = build_model(model, tmp_path, no_check=True), []
    for colour in [(200, 60, 60), (60, 200, 60), (60, 60, 200)]:
        Image.new("RGB", (400, 300), colour).save(tmp_path / "photo.png")
        assert ready(built, "photo.png", cwd=tmp_path).returncode == 0
        row = pixels_of(tmp_path / "answers" / "photo.png.answer.jpg")[1]
        widths.append(np.count_nonzero(np.abs(row - colour).max(1) > 25))
    assert widths[1] - widths[0] == pytest.approx(11 * font_for("ж", 22).getlength("ж") / 2, abs=5)
    assert widths[0] < widths[2] < widths[1]


@pytest.mark.skipif(not font_for("жя", 12), reason="needs a font with Cyrillic letters")
def test_try_it_draws_names_in_any_letters():
    box, blank = np.float32([[10, 40, 90, 90]]), Image.new("RGB", (100, 100))
    assert draw_boxes(blank, box, [0], ["ж"]).tobytes() != draw_boxes(blank, box, [0], ["я"]).tobytes()
