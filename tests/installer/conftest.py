import pytest

from installer.packages.payload import write


@pytest.fixture
def tree(tmp_path):
    """Makes a folder of empty files."""

    def make(name, files):
        for file in files:
            write(tmp_path / name / file, "")
        return tmp_path / name

    return make
