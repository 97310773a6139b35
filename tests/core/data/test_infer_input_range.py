"""A model that does not say how to prepare a picture gets the pixels that its first layer was trained on."""

import json

import numpy as np
import pytest
from PIL import Image

from studio.core import load
from studio.core.data import (
    Preprocessing,
    PreprocessingOptions,
    expected_preprocessing,
    preprocessing_of,
    set_preprocessing,
)
from studio.core.data.infer_input_range import estimate_pixel_range
from studio.core.model import open_model, save_model
from tests.support import parse_model, random_array, run_onnx

FILTERS, BIAS, ONES = random_array(16, 3, 3, 3) * 0.3, random_array(16), np.ones(16, "f4")
MOSTLY_DEAD = FILTERS * np.where(np.arange(16) < 4, 1, 1e-4).astype("f4").reshape(-1, 1, 1, 1)
CONV = "y = Conv(x, w, b)"
NORMED = "c = Conv(x, w) y = BatchNormalization(c, ones, b, b, variance)"
PIXELS = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)


def net(nodes=CONV, **weights):
    return parse_model(
        f"net (float[1,3,8,8] x) => (float[1,16,6,6] z) {{ {nodes} z = Relu(y) }}",
        **{"w": FILTERS, "b": BIAS, **weights},
    )


@pytest.mark.parametrize(
    ("model", "is_plain"),
    [
        (net(), False),
        (net(w=FILTERS / 64), True),
        (net(w=MOSTLY_DEAD), False),
        (net(w=FILTERS / 64, b=0 * BIAS), False),  # as it is before training
        (net(NORMED, ones=ONES, variance=ONES), False),
        (net(NORMED, ones=ONES, variance=ONES * 64**2), True),
        (net("s = Div(x, k) y = Conv(s, w)", k=np.float32(255)), True),
        (net("s = Mul(x, k) y = Conv(s, w, b)", k=np.float32(255), w=FILTERS / 64), False),
        (net("s = Sigmoid(x) y = Conv(s, w, b)", w=FILTERS / 64), False),
        (net(w=FILTERS * np.nan), False),
    ],
)
def test_the_first_layer_tells(model, is_plain):
    assert expected_preprocessing(model) == (Preprocessing(std=(1,), is_guess=True) if is_plain else None)


def test_a_record_or_a_setting_wins():
    guess = expected_preprocessing(model := net(w=FILTERS / 64))
    assert PreprocessingOptions(channel_order="BGR").merged_over(guess).std == (1,)
    assert PreprocessingOptions(mean="1,2,3").merged_over(guess) == PreprocessingOptions(mean="1,2,3").merged_over(None)
    set_preprocessing(model, Preprocessing())
    assert expected_preprocessing(model) == Preprocessing()


def test_trying_quantizing_and_comparing_agree_on_it(tmp_path, studio_command):
    save_model(model := net(w=FILTERS / 64), source := tmp_path / "net.onnx")
    Image.fromarray(PIXELS).save(photo := tmp_path / "photo.png")
    assert "from 0 to 255" in studio_command("run", source, "--inputs", photo, "-o", tmp_path / "z.npz").out
    expected = run_onnx(model, {"x": PIXELS.transpose(2, 0, 1)[None].astype("f4")})["z"]
    np.testing.assert_allclose(np.load(tmp_path / "z.npz")["z"], expected, atol=1e-4)
    for flags, std in (([], 1), (["--scaling", "signed"], 127.5)):
        studio_command("quantize", source, "-o", out := tmp_path / f"{std}.onnx", "--samples", photo, *flags)
        assert preprocessing_of(open_model(out)).std == (std,)
        assert json.loads(studio_command("compare", source, out, "--inputs", photo, "--json").out)["verdict"] == "close"


@pytest.mark.parametrize(("name", "std"), [("yoloface_50k", 255), ("wechat_qr_detect", 1)])
def test_caffes_usual_pixels_yield_to_a_batch_norm(corpus, name, std):
    """YOLOFace comes from Darknet, which divides by 255."""
    reading = load(next((corpus / "caffe" / name).glob("*.caffemodel"))).reading
    assert preprocessing_of(reading.model).std == (std,) and "give no mean or scale" in reading.notes[-1]


def test_only_a_batch_norm_shows_that_pixels_were_small():
    assert (estimate_pixel_range(net()), estimate_pixel_range(net(NORMED, ones=ONES, variance=ONES))) == (None, 1)


def test_a_trained_model_sees_the_cat(corpus, studio_command):
    model = corpus / "tflite/tiny_resnet8_float/pretrainedResnet.tflite"
    said = studio_command("run", model, "--inputs", corpus / "photos/chelsea/chelsea.png").out
    guess, _, best = said.splitlines()[:3]
    assert "guess" in guess and best.endswith("class 3")  # CIFAR-10's cat
