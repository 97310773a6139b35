import pytest

from tests.gui.editing.hands import Hands


@pytest.fixture
def hands(qtbot, window, tmp_path, monkeypatch):
    return Hands(qtbot, window, tmp_path, monkeypatch)
