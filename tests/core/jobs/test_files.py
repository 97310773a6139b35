import errno

import pytest

from studio.core.jobs import Cancelled, StudioError, atomic_folder, atomic_write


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
