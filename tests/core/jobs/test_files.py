import errno

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from studio.core.jobs import Cancelled, StudioError, atomic_folder, atomic_write
from studio.core.jobs.files import MAX_JSON_BYTES, read_json, read_text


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
        (b'"\x81"', "not a text file"),
        (b"[" * 100_000, "nested too deeply"),
        (b"1" * 5000, "number that is too long"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_bad_json_is_refused_with_the_reason(tmp_path, data, words):
    (path := tmp_path / "a.json").write_bytes(data)
    with pytest.raises(StudioError, match=words):
        read_json(path)


def test_half_a_character_is_refused_only_on_request(tmp_path):
    (path := tmp_path / "a.json").write_bytes(rb'"\ud800"')
    assert read_json(path) == "\ud800"
    with pytest.raises(StudioError, match="half of a character"):
        read_json(path, whole_characters=True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text", ["", "é", "ab", "€;½", "Größe\nMüll\n", "“œuf”", "# coding: koi8-r\nñ", "x" * 900 + "é"], ids=len
)
def test_text_is_read_as_windows_saves_it(tmp_path, text, encoding):
    (path := tmp_path / "a.txt").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert read_text(path) == text


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")), st.sampled_from(["utf-8", "utf-16"]))
@settings(max_examples=60, derandomize=True, deadline=None)
def test_unicode_is_never_taken_for_windows_1252(tmp_path_factory, text, encoding):
    (path := tmp_path_factory.getbasetemp() / "any.txt").write_bytes(text.encode(encoding))
    assert read_text(path) == text


def test_a_huge_json_file_is_not_read(tmp_path):
    with (path := tmp_path / "a.json").open("wb") as file:
        file.truncate(MAX_JSON_BYTES + 1)
    with pytest.raises(StudioError, match="too large for a recipe"):
        read_json(path, noun="recipe")
