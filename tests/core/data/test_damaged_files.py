"""A damaged file gives samples or a clear refusal, never another error."""

import io
import os
import random
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image

from studio.core.data import read_class_names
from studio.core.jobs import StudioError
from tests.core.data.test_images import PHOTO, binaryproto, encoded, fed

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 60))


def saved(save, *arrays, **named):
    save(content := io.BytesIO(), *arrays, **named)
    return content.getvalue()


def turned():
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = 6, "a phone"
    return encoded(PHOTO, "JPEG", exif=exif)


def as_data(path):
    return fed(path, (1, 3, 6, 6))


def as_mean(path):
    return fed(None, (1, 3, 6, 6), mean=path)


ARRAY = np.ones((1, 3, 6, 6), "f4")
FILES = {
    "a.jpg": (turned(), as_data),
    **{f"a.{kind}": (encoded(PHOTO, kind), as_data) for kind in ("png", "bmp", "gif", "tiff", "webp", "ppm")},
    "a.npy": (saved(np.save, ARRAY), as_data),
    "a.npz": (saved(np.savez, x=ARRAY), as_data),
    "packed.npz": (saved(np.savez_compressed, x=ARRAY), as_data),
    "mean.npy": (saved(np.save, ARRAY), as_mean),
    "mean.binaryproto": (binaryproto(ARRAY[0, :, :2]), as_mean),
    "list.csv": (b'file,label\n"photo.png",3\nphoto.png,cat\n', as_data),
    "names.txt": (b"0: 'cat',\n1: \"dog, hound\",\n2: 'eel'\n", read_class_names),
    "line.txt": (b'cat, "dog, hound", eel', read_class_names),
    "names.json": (b'{"id2label": {"0": "cat", "1": ["n1", "dog"]}}', read_class_names),
}


@pytest.mark.parametrize("name", FILES)
def test_damaged_file(tmp_path, name):
    (whole, read), rng, path = FILES[name], random.Random(name), tmp_path / name
    PHOTO.save(tmp_path / "photo.png")
    path.write_bytes(whole)
    assert len(read(path))
    for _ in range(ROUNDS):
        content = bytearray(whole[: rng.randrange(1, len(whole))] if rng.random() < 0.3 else whole)
        for _ in range(rng.randrange(4)):
            at = rng.randrange(min(len(content), rng.choice([160, len(content)])))
            content[at] = rng.choice([rng.randrange(256), *b'\0\xff\r9,"(-'])
        path.write_bytes(content)
        with suppress(StudioError):
            assert len(read(path))
