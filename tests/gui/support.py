"""Ways to use the window as a person does."""

from PySide6.QtCore import QMimeData, QPointF, Qt, QUrl
from PySide6.QtGui import QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import QAbstractButton, QApplication, QDialog

from studio.core.model import save_model
from studio.gui.background.jobs import running_jobs

TIMEOUT_MS = 180_000  # milliseconds
LEFT = Qt.MouseButton.LeftButton


def wait_for_jobs(qtbot):
    """Waits until no job or background work is running."""
    QApplication.processEvents()
    qtbot.waitUntil(lambda: not running_jobs(), timeout=TIMEOUT_MS)
    for _ in range(3):  # some results are shown in several turns
        QApplication.processEvents()


def drop(window, *paths):
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(str(path)) for path in paths])
    rest = Qt.DropAction.CopyAction, data, LEFT, Qt.KeyboardModifier.NoModifier
    QApplication.sendEvent(window, QDragEnterEvent(QPointF(400, 300), *rest))
    QApplication.sendEvent(window, QDropEvent(QPointF(400, 300), *rest))


def open_model_in(qtbot, window, model, path):
    """Saves `model` at `path`, drops it on the window, and gives its tab."""
    save_model(model, path)
    drop(window, path)
    wait_for_jobs(qtbot)
    return window.tab


def click(qtbot, parent, text):
    """Clicks the one visible button of that text under `parent`."""
    QApplication.processEvents()
    (found,) = [b for b in parent.findChildren(QAbstractButton) if b.isVisible() and b.text().rstrip("…") == text]
    assert found.isEnabled(), f"{text} is disabled"
    qtbot.mouseClick(found, LEFT)


def top_dialog(window):
    return [dialog for dialog in window.findChildren(QDialog) if dialog.isVisible()][-1]


def on_toolbar(qtbot, window, action_id):
    qtbot.mouseClick(window.menus.toolbar.widgetForAction(window.action(action_id)), LEFT)
    wait_for_jobs(qtbot)


def card_of(window, title):
    """A candidate in the dialog that asks for the preprocessing."""
    return next(card for card in top_dialog(window).cards if card.choice.candidate.title == title)
