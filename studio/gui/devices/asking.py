"""Asks in the window about a board's host key and password, for a job that waits on its own thread."""

import threading
from collections.abc import Callable
from typing import Any

from PySide6.QtCore import QObject, Qt, Signal
from PySide6.QtWidgets import QApplication, QInputDialog, QLabel, QLineEdit, QWidget

from studio.core.devices.remote import logins
from studio.core.jobs import check_cancelled
from studio.gui.widgets import messages
from studio.gui.widgets.basic import plain_caption

_POLL_SECONDS = 0.1


def install(window: QWidget) -> None:
    logins.asker = WindowAsker(window)


class WindowAsker(QObject, logins.Asker):
    _asked = Signal(object)

    def __init__(self, window: QWidget) -> None:
        super().__init__(window)
        self._window = window
        self._asked.connect(self._show, Qt.ConnectionType.QueuedConnection)

    def trusts(self, question: str, explanation: str) -> bool:
        return bool(self._answer(lambda parent: messages.ask(parent, question, explanation, ["Trust it"])))

    def secret(self, prompt: str) -> str | None:
        return self._answer(lambda parent: _ask_secret(parent, prompt)) or None

    def _answer(self, ask: Callable[[QWidget], Any]) -> Any:
        answers, answered = [], threading.Event()

        def show() -> None:
            try:
                answers.append(ask(QApplication.activeModalWidget() or self._window))
            finally:
                answered.set()

        self._asked.emit(show)
        while not answered.wait(_POLL_SECONDS):
            check_cancelled()
        return answers[0] if answers else None

    def _show(self, show: Callable[[], None]) -> None:
        show()


def _ask_secret(parent: QWidget, prompt: str) -> str:
    dialog = QInputDialog(parent)
    dialog.setWindowTitle("Model Studio")
    dialog.setLabelText(plain_caption(f"{prompt}:"))
    dialog.setTextEchoMode(QLineEdit.EchoMode.Password)
    for shown in dialog.findChildren(QLabel):
        shown.setTextFormat(Qt.TextFormat.PlainText)
    typed = dialog.textValue() if dialog.exec() else ""
    dialog.deleteLater()
    return typed
