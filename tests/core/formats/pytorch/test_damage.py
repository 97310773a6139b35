import zipfile

import pytest

from studio.core import StudioError, load
from studio.core.formats.pytorch.checkpoint import open_checkpoint
from tests.core.formats.pytorch.files import SAMPLE, make
from tests.support import random_array


def with_a_flipped_bit(source, path):
    with zipfile.ZipFile(source) as archive:
        weights = [one for one in archive.infolist() if "/data/" in one.filename and "." not in one.filename[-6:]]
        largest = archive.read(max(weights, key=lambda one: one.file_size))
    content = bytearray(source.read_bytes())
    content[content.index(largest) + len(largest) // 2] ^= 1
    path.write_bytes(content)
    return path


def test_a_changed_bit_is_found_on_converting_but_not_on_looking(tmp_path):
    make("save_programs", tmp_path, random_array(2, 3, 16, 16))
    for source in (SAMPLE, tmp_path / "scripted.pt", tmp_path / "exported.pt2"):
        path = with_a_flipped_bit(source, tmp_path / f"hurt-{source.name}")
        assert open_checkpoint(path).sets
        with pytest.raises(StudioError, match=r"is damaged.*CRC"):
            load(path)


def test_a_checkpoint_saved_without_checksums_is_not_damaged(tmp_path):
    make("resave_without_crc", SAMPLE, tmp_path / "model.pth")
    with zipfile.ZipFile(tmp_path / "model.pth") as archive:
        assert archive.testzip()
    assert load(tmp_path / "model.pth").model.graph.outputs[0].shape == [1, 5]
