import pytest

from tests.gui.support import drop, settle, top_dialog


@pytest.fixture
def wizard_for(qtbot, window):
    def opened(path):
        drop(window, path)
        settle(qtbot)
        return top_dialog(window)

    return opened
