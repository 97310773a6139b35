import pytest

from tests.gui.support import drop, top_dialog, wait_for_jobs


@pytest.fixture
def wizard_for(qtbot, window):
    def opened(path):
        drop(window, path)
        wait_for_jobs(qtbot)
        return top_dialog(window)

    return opened
