"""Colour that a panel puts on a canvas while it is visible."""

from collections.abc import Mapping

import shiboken6

from studio.gui.canvas import Canvas


class Tinter:
    """Clears only its own tints, since a panel may be hidden after the next one has set its own."""

    _owners: dict[int, "Tinter"] = {}  # by canvas

    def __init__(self) -> None:
        self._canvas: Canvas | None = None

    def tint(self, canvas: Canvas, tints: Mapping[str, float], legend: tuple[str, str, str]) -> None:
        self.clear()
        self._canvas, self._owners[id(canvas)] = canvas, self
        canvas.set_tints(tints, legend)

    def clear(self) -> None:
        canvas, self._canvas = self._canvas, None
        if canvas is not None and self._owners.get(id(canvas)) is self:
            del self._owners[id(canvas)]
            if shiboken6.isValid(canvas):
                canvas.set_tints({})
