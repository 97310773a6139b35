"""Pictures of every kind become the input that the training code would have made."""

import http.server
import io
import threading

import numpy as np
import pytest
from PIL import Image

from studio.core.data import Preprocessing, SampleOptions, download, load_samples
from studio.core.jobs import StudioError
from studio.core.model import TensorSpec

PLAIN = Preprocessing(std=(1.0,))
_DOWN, _ACROSS = np.mgrid[:24, :32]
PIXELS = np.stack([_ACROSS * 7, _DOWN * 10, 250 - _ACROSS * 3 - _DOWN * 4], 2).astype(np.uint8)
PHOTO, GREY = Image.fromarray(PIXELS), np.repeat(PIXELS[..., :1], 3, 2)


def fed(source, shape=(1, 24, 32, 3), dtype="float32", record=PLAIN, **options):
    return load_samples(source, [TensorSpec("x", shape, dtype)], record, SampleOptions(**options))[0].feeds["x"]


def encoded(picture, kind, **settings):
    picture.save(content := io.BytesIO(), kind, **settings)
    return content.getvalue()


@pytest.fixture
def photo(tmp_path):
    PHOTO.save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


def half_clear():
    alpha = np.where(_ACROSS < 16, 255, 0).astype(np.uint8)
    return Image.fromarray(np.dstack([PIXELS, alpha])), np.where(alpha[..., None], PIXELS, 255)


KINDS = {
    **{f"plain.{suffix}": (PHOTO, PIXELS, 0) for suffix in ("png", "bmp", "tif", "ppm")},
    **{f"lossy.{suffix}": (PHOTO, PIXELS, 6) for suffix in ("JPG", "jfif", "webp", "avif", "gif")},
    "grey.png": (Image.fromarray(GREY[..., 0]), GREY, 0),
    "grey and alpha.png": (Image.fromarray(GREY[..., 0]).convert("LA"), GREY, 0),
    "16 bits.png": (Image.fromarray(GREY[..., 0].astype(np.uint16) * 257), GREY, 0),
    "16 bits.tif": (Image.fromarray(GREY[..., 0].astype(">u2") * 257), GREY, 0),
    "float.tif": (Image.fromarray(GREY[..., 0] / np.float32(255)), GREY, 0),
    "one bit.png": (Image.fromarray(GREY[..., 0] > 99), (GREY > 99) * 255, 0),
    "palette.png": (PHOTO.quantize(), PIXELS, 6),
    "cmyk.jpg": (PHOTO.convert("CMYK"), PIXELS, 6),
    "cmyk.tif": (PHOTO.convert("CMYK"), PIXELS, 0),
    "模型 =1+1.png": (*half_clear(), 0),
}


@pytest.mark.parametrize("name", KINDS)
def test_every_kind_of_picture(tmp_path, name):
    picture, expected, tolerance = KINDS[name]
    picture.save(tmp_path / name)
    assert np.abs(fed(tmp_path / name)[0] - expected).mean() <= tolerance


@pytest.mark.parametrize(
    ("orientation", "stored"),
    [(2, PIXELS[:, ::-1]), (3, PIXELS[::-1, ::-1]), (6, np.rot90(PIXELS)), (8, np.rot90(PIXELS, -1))],
)
def test_phone_photos_are_turned_upright(tmp_path, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(stored).save(tmp_path / "phone.jpg", exif=exif, quality=98)
    assert np.abs(fed(tmp_path / "phone.jpg")[0] - PIXELS).mean() < 3


def test_forms_of_input(photo, tmp_path):
    first = PIXELS.transpose(2, 0, 1)
    assert np.array_equal(fed(photo, (1, 3, 24, 32))[0], first)
    assert np.array_equal(fed(photo, (3, 24, 32)), first)
    assert np.array_equal(fed(photo, (4, 3, 24, 32)), [first] * 4)
    assert np.array_equal(fed(photo, channel_order="BGR")[0], PIXELS[..., ::-1])
    assert np.array_equal(fed(photo, dtype="uint8", record=None)[0], PIXELS)
    assert np.array_equal(fed(photo, dtype="int8", record=None)[0], PIXELS.astype(int) - 128)
    assert np.array_equal(fed(photo, (1, 1, 24, 32))[0, 0], PHOTO.convert("L"))
    assert fed(photo, ("N", 3, "H", "W"), picture_size="48x40").shape == (1, 3, 48, 40)
    half_clear()[0].save(tmp_path / "clear.png")
    assert np.array_equal(fed(tmp_path / "clear.png", (1, 24, 32, 4))[0, ..., 3], np.asarray(half_clear()[0])[..., 3])


@pytest.mark.parametrize(
    "options",
    [
        {"scaling": "imagenet"},
        {"mean": "123.675, 116.28, 103.53", "std": "58.395 57.12 57.375"},
        {"mean": "[0.485, 0.456, 0.406]", "std": "(0.229, 0.224, 0.225)"},
    ],
)
def test_resize_crop_and_scaling_are_the_usual_ones(tmp_path, options):
    large = Image.fromarray(np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8)).resize((400, 300))
    large.save(tmp_path / "large.png")
    # torchvision's Resize(64), CenterCrop(56) and Normalize
    cut = np.asarray(large.resize((85, 64), Image.Resampling.BILINEAR).crop((14, 4, 70, 60)))
    expected = (cut / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    got = fed(tmp_path / "large.png", (1, 56, 56, 3), record=None, picture_crop=0.875, **options)
    assert np.abs(got[0] - expected).max() < 0.02


def binaryproto(mean):
    def varint(number):
        return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)

    sizes = b"".join(bytes([field << 3]) + varint(size) for field, size in enumerate((1, *mean.shape), 1))
    return sizes + b"\x2a" + varint(mean.size * 4) + mean.astype("<f4").tobytes()


def test_a_larger_mean_picture_is_centre_cropped(photo, tmp_path):
    mean = np.random.default_rng(0).uniform(90, 130, (3, 30, 40)).astype("f4")
    (tmp_path / "mean.binaryproto").write_bytes(binaryproto(mean))
    got = fed(photo, (1, 3, 24, 32), record=None, mean=tmp_path / "mean.binaryproto")
    np.testing.assert_allclose(got[0], PIXELS.transpose(2, 0, 1)[::-1] - mean[:, 3:27, 4:36], atol=1e-4)


def test_a_graph_that_scales_by_itself_gets_plain_pixels(photo):
    record = Preprocessing(mean=(100.0,), std=(50.0,), in_graph=True)
    assert np.array_equal(fed(photo, record=record)[0], PIXELS)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"mean": "1, 2"}, "The mean cannot be"),
        ({"mean": "nan"}, "The mean cannot be"),
        ({"mean": "gone.binaryproto"}, "does not exist"),
        ({"std": "0"}, "The deviation cannot be"),
        ({"picture_size": "large"}, "picture size cannot be"),
        ({"picture_size": "0x5"}, "picture size cannot be"),
        ({"picture_size": "99999x5"}, "picture size cannot be"),
    ],
)
def test_bad_preprocessing_is_refused(photo, options, words):
    with pytest.raises(StudioError, match=words):
        fed(photo, ("N", 3, "H", "W"), **options)


def test_stray_files_in_a_folder(tmp_path):
    for name in ("cats/1.png", "cats/2.JPG", "dogs/1.png", ".cache/1.png", "__MACOSX/1.png", "cats/._1.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        PHOTO.save(tmp_path / name)
    for name in ("Thumbs.db", "notes.txt", "cats/empty.jpg", "dogs/phone.HEIC"):
        (tmp_path / name).write_bytes(b"" if "empty" in name else b"not a picture")
    np.save(tmp_path / "labels.npy", np.arange(3))
    samples = load_samples(tmp_path, [TensorSpec("x", (1, 3, 8, 8), "float32")])
    assert [(each.name, each.label) for each in samples] == [
        ("cats/1.png", "cats"),
        ("cats/2.JPG", "cats"),
        ("dogs/1.png", "dogs"),
    ]
    assert samples.notes[0].endswith("labels.npy, empty.jpg, phone.HEIC.")
    with pytest.raises(StudioError, match="Export it as JPEG"):
        fed(tmp_path / "dogs/phone.HEIC")


def test_an_empty_folder_and_a_model_without_pictures_are_refused(photo, tmp_path):
    (tmp_path / "empty").mkdir()
    with pytest.raises(StudioError, match="There is no picture"):
        fed(tmp_path / "empty")
    for source in (photo, tmp_path):
        with pytest.raises(StudioError, match="does not take a picture"):
            fed(source, (1, 16), "int64")


class _Site(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        content = b"<html>" if self.path == "/page" else encoded(PHOTO, "PNG")
        self.send_response({"/gone.png": 404, "/moved": 302}.get(self.path, 200))
        self.send_header("Location", "/photo.png")
        self.send_header("Content-Length", str(len(content) + 99 * (self.path == "/cut.png")))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *words):
        pass


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), _Site) as server:
        server.asked, server.address = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("path", ["/photo.png", "/moved", "/a b/模型.png?size=2", "/..%2F..%2Fx"])
def test_a_typed_address_is_fetched_once(site, path):
    for _ in range(2):
        assert np.array_equal(fed(site.address + path)[0], PIXELS)
    assert len(site.asked) == 1 + (path == "/moved")


def test_addresses_that_give_no_picture(site, monkeypatch):
    for path, words in (("/gone.png", "Not Found"), ("/cut.png", "connection was cut"), ("/page", "not a picture")):
        with pytest.raises(StudioError, match=words):
            fed(site.address + path)
    monkeypatch.setattr(download, "MAX_DOWNLOAD_BYTES", 10)
    with pytest.raises(StudioError, match="it is over"):
        fed(f"{site.address}/large.png")


def test_a_sound_file_is_not_called_a_picture(tmp_path):
    (tmp_path / "speech.wav").write_bytes(b"RIFF")
    with pytest.raises(StudioError, match=r"cannot be read from a file such as speech\.wav.*\.npy"):
        fed(tmp_path / "speech.wav", shape=(1, 16000))
