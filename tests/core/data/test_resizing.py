"""Images are fitted to an input as by the framework that trained the model, and their placement says where."""

import json

import cv2
import numpy as np
import onnx_ir as ir
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from studio.core.data import Preprocessing, PreprocessingOptions, open_image, preprocessing_of, set_preprocessing
from studio.core.data.candidates import resizing_candidates, scaling_candidates
from studio.core.data.resizing import placement_of, resized_pixels
from studio.core.jobs import StudioError, call_in_worker
from studio.core.model import TensorSpec
from tests.core.data.heic import TURNED_HEIC

SIZES = [(500, 375), (333, 500), (97, 41), (128, 128), (1281, 720)]
YOLO = Preprocessing(letterbox="centre", antialias=False)


def noise(size):
    return np.random.default_rng(0).integers(0, 256, (size[1], size[0], 3), np.uint8)


@pytest.mark.parametrize("size", SIZES)
def test_letterboxes_are_those_of_ultralytics_and_yolox(size):
    pixels, ratio = noise(size), min(160 / size[0], 128 / size[1])
    inner = cv2.resize(pixels, (round(size[0] * ratio), round(size[1] * ratio)))
    half_y, half_x = (128 - inner.shape[0]) / 2, (160 - inner.shape[1]) / 2
    margins = [round(half + nudge) for half in (half_y, half_x) for nudge in (-0.1, 0.1)]
    expected = cv2.copyMakeBorder(inner, *margins, cv2.BORDER_CONSTANT, value=(114,) * 3)
    assert np.array_equal(resized_pixels(Image.fromarray(pixels), 128, 160, YOLO), expected)

    inner = cv2.resize(pixels, (int(size[0] * ratio), int(size[1] * ratio)))
    expected = np.pad(inner, ((0, 128 - inner.shape[0]), (0, 160 - inner.shape[1]), (0, 0)))
    record = YOLO.replace(letterbox="top-left", pad_value=0)
    assert np.array_equal(resized_pixels(Image.fromarray(pixels), 128, 160, record), expected)


@pytest.mark.parametrize(("name", "method"), [("bilinear", cv2.INTER_LINEAR), ("bicubic", cv2.INTER_CUBIC)])
def test_without_antialiasing_it_is_opencv(name, method):
    record = PreprocessingOptions(resize_as="opencv", interpolation=name).merged_over(None)
    got = resized_pixels(Image.fromarray(pixels := noise((500, 375))), 60, 90, record)
    assert np.array_equal(got, cv2.resize(pixels, (90, 60), interpolation=method))


@pytest.mark.parametrize(
    ("library", "crop", "method"),
    [("torchvision", 224 / 232, "bilinear"), ("torchvision", 0.875, "bicubic"), ("timm", 0.95, "bicubic")],
)
def test_centre_crops_are_those_of_torchvision_and_timm(library, crop, method):
    images = [noise(size) for size in SIZES]
    wanted = call_in_worker("PyTorch", "tests.core.data.transforms:centre_crops", library, images, crop, method)
    for image, expected in zip(images, wanted, strict=True):
        got = resized_pixels(Image.fromarray(image), 224, 224, Preprocessing(crop=crop, interpolation=method))
        assert np.array_equal(got, expected)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.tuples(st.integers(40, 300), st.integers(40, 300)),
    st.sampled_from([{}, {"crop": 0.8}, {"crop": 0.8, "crop_after_stretch": True}, {"letterbox": "centre"}]),
    st.booleans(),
)
def test_the_placement_says_where_a_point_went(size, fit, antialias):
    pixels, (x, y) = np.zeros((size[1], size[0], 3), np.uint8), (size[0] // 2 + 3, size[1] // 2 - 3)
    pixels[y - 6 : y + 6, x - 6 : x + 6] = 255
    record = Preprocessing(**fit, antialias=antialias, pad_value=0)
    weights = resized_pixels(Image.fromarray(pixels), 320, 352, record)[..., 0]
    centre = [np.average(axis + 0.5, weights=weights) for axis in np.indices(weights.shape)[::-1]]
    np.testing.assert_allclose(placement_of(size, 320, 352, record).points_to_image(np.array(centre)), (x, y), atol=0.2)


@pytest.mark.parametrize("record", [YOLO, Preprocessing(crop=0.875, antialias=False)])
def test_a_very_long_and_thin_image(record):
    assert resized_pixels(Image.new("RGB", (60000, 1)), 224, 224, record).shape == (224, 224, 3)


def test_a_heic_photo_opens_upright(tmp_path):
    (tmp_path / "phone.HEIC").write_bytes(TURNED_HEIC)
    pixels = np.asarray(open_image(tmp_path / "phone.HEIC"))
    assert pixels.shape == (96, 64, 3) and pixels[10, 30].argmax() == 0 and pixels[85, 30].argmax() == 2


def test_a_crop_and_a_letterbox_replace_each_other():
    assert PreprocessingOptions(picture_crop=0).merged_over(YOLO).letterbox is None
    assert PreprocessingOptions(letterbox="none").merged_over(YOLO).letterbox is None
    assert PreprocessingOptions(letterbox="centre").merged_over(Preprocessing(crop=0.9)).crop is None
    with pytest.raises(StudioError, match="both cropped and letterboxed"):
        PreprocessingOptions(letterbox="centre", picture_crop=0.9).merged_over(None)


def test_only_fields_that_matter_are_stored_and_a_guess_stays_one():
    model = ir.Model(ir.Graph([], [], nodes=[]), ir_version=9)
    set_preprocessing(model, Preprocessing(crop=0.9, antialias=True))
    stored = json.loads(model.metadata_props["model_studio.preprocessing"])
    assert stored.keys() == {"crop", "interpolation", "channel_order", "mean", "std", "in_graph"}
    set_preprocessing(model, PreprocessingOptions(letterbox="centre").merged_over(None))
    assert preprocessing_of(model) == Preprocessing(letterbox="centre", is_guess=True)
    known = PreprocessingOptions(scaling="unit").merged_over(preprocessing_of(model))
    assert known == Preprocessing(letterbox="centre")


def test_the_guess_that_the_first_release_stored_for_caffe_is_no_setting():
    model = ir.Model(ir.Graph([], [], nodes=[]), ir_version=9)
    stored = (
        '{"interpolation":"bilinear","channel_order":"BGR","layout":"NCHW","mean":[0.0],"std":[1.0],"in_graph":false}'
    )
    model.metadata_props["model_studio.preprocessing"] = stored
    assert preprocessing_of(model).is_guess
    set_preprocessing(model, PreprocessingOptions(scaling="plain").merged_over(preprocessing_of(model)))
    assert preprocessing_of(model) == Preprocessing(channel_order="BGR", layout="NCHW", std=(1,))
    model.metadata_props["model_studio.preprocessing"] = stored.replace("[0.0]", "[104.0]")
    assert not preprocessing_of(model).is_guess


def test_candidates_start_with_the_guess_and_differ():
    inputs, nothing = [TensorSpec("x", (1, 3, 8, 8))], PreprocessingOptions()
    guess = Preprocessing(std=(1,), channel_order="BGR", is_guess=True)
    records = [
        nothing.replace(**each.settings).merged_over(guess) for each in scaling_candidates(inputs, guess, nothing)
    ]
    assert records[0] == guess.replace(is_guess=False) and len(set(records)) == 10
    assert not scaling_candidates(inputs, Preprocessing(), nothing)
    assert not scaling_candidates([TensorSpec("x", (1, 3, 8, 8), "uint8")], None, nothing)
    assert [each.title for each in resizing_candidates(YOLO, nothing)] == ["Stretched", "Centre crop"]
