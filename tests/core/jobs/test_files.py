import errno

import pytest

from studio.core.jobs import Cancelled, StudioError, atomic_folder, atomic_write
from studio.core.jobs.files import MAX_JSON_BYTES, read_json


@pytest.mark.parametrize(
    ("failure", "seen"), [(Cancelled(), Cancelled), (OSError(errno.ENOSPC, "No space left on device"), StudioError)]
)
def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, failure, seen):
    target = tmp_path / "model.onnx"
    target.write_text("old")
    with pytest.raises(seen), atomic_write(target) as partial:
        partial.write_text("half")
        raise failure
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("model.onnx", "old")]


def test_a_folder_is_filled_beside_what_it_holds(tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    with atomic_folder(tmp_path) as partial:
        (partial / "sub").mkdir()
        (partial / "sub" / "new.txt").write_text("new")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["mine.txt", "new.txt", "sub"]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b'{\n"a": "b', "not valid JSON at line 2, column 6: Unterminated string starting."),
        (b'"\xff"', "not UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
        (b"1" * 5000, "number that is too long"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
@pytest.mark.parametrize("utf8", [False, True])
def test_bad_json_is_refused_with_the_reason(tmp_path, data, words, utf8):
    (path := tmp_path / "a.json").write_bytes(data)
    with pytest.raises(StudioError, match=words):
        read_json(path, utf8=utf8)


@pytest.mark.parametrize(
    ("data", "content"), [('"a"'.encode("utf-16"), "a"), (rb'"\ud800"', "\ud800")], ids=["16", "half"]
)
def test_other_unicode_is_refused_only_on_request(tmp_path, data, content):
    (path := tmp_path / "a.json").write_bytes(data)
    assert read_json(path) == content
    with pytest.raises(StudioError, match="not UTF-8"):
        read_json(path, utf8=True)


def test_a_huge_json_file_is_not_read(tmp_path):
    with (path := tmp_path / "a.json").open("wb") as file:
        file.truncate(MAX_JSON_BYTES + 1)
    with pytest.raises(StudioError, match="too large for a recipe"):
        read_json(path, noun="recipe")
