"""The base of panels that show something about the current canvas."""

from collections.abc import Callable

import shiboken6
from PySide6.QtCore import SignalInstance
from PySide6.QtWidgets import QWidget

from studio.gui.canvas.widget import Canvas

Connections = list[tuple[SignalInstance, Callable[[], None]]]


class CanvasFollower(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.canvas: Canvas | None = None

    def set_canvas(self, canvas: Canvas | None) -> None:
        if self.canvas is not None and shiboken6.isValid(self.canvas):
            self.leave(self.canvas)
            for signal, slot in self.connections(self.canvas):
                signal.disconnect(slot)
        self.canvas = canvas
        for signal, slot in self.connections(canvas) if canvas is not None else ():
            signal.connect(slot)
        self.refresh()

    def connections(self, canvas: Canvas) -> Connections:
        raise NotImplementedError

    def refresh(self) -> None:
        raise NotImplementedError

    def leave(self, canvas: Canvas) -> None:
        """Remove the panel's marks from a canvas that it no longer follows."""
