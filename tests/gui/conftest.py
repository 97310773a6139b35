import pytest
from PySide6.QtCore import QCoreApplication, QEvent
from PySide6.QtWidgets import QApplication

from studio.gui import application
from studio.gui.app.window import MainWindow
from studio.gui.background.jobs import running_jobs, stop_all_jobs
from studio.gui.widgets import messages
from tests.gui.editing.hands import Hands


@pytest.fixture(scope="session", autouse=True)
def _styled(qapp):
    application.set_up(qapp)


@pytest.fixture
def window(qtbot, monkeypatch, tmp_path):
    """The real window, with settings of its own. `window.errors` lists the errors that it showed."""
    monkeypatch.setenv("MODEL_STUDIO_HOME", str(tmp_path / "home"))
    before = set(QApplication.topLevelWidgets())
    made = MainWindow()
    made.errors = []
    show_error = messages.show_error
    monkeypatch.setattr(messages, "show_error", lambda on, error: (made.errors.append(error), show_error(on, error))[1])
    made.resize(1280, 720)
    made.show()
    application.extend(made)
    qtbot.waitExposed(made)
    yield made
    stop_all_jobs()
    qtbot.waitUntil(lambda: not running_jobs(), timeout=30_000)
    for tab in made.tabs:
        made.remove_tab(tab)
    made.deleteLater()
    QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    stop_all_jobs()
    leaked = [widget for widget in QApplication.topLevelWidgets() if widget not in before and widget.isVisible()]
    assert not leaked, f"windows left open: {leaked}"


@pytest.fixture
def hands(qtbot, window, tmp_path, monkeypatch):
    return Hands(qtbot, window, tmp_path, monkeypatch)
