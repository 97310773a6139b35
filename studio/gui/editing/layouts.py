"""Qt's box layouts, made and filled in one call."""

from functools import partial

from PySide6.QtWidgets import QBoxLayout, QHBoxLayout, QLayout, QVBoxLayout, QWidget

Part = QWidget | QLayout | tuple[QWidget | QLayout, int]  # with its stretch factor
STYLE_MARGINS = (-1, -1, -1, -1)


def _box(
    kind: type, *parts: Part, on: QWidget | None = None, margins: tuple[int, ...] = (0, 0, 0, 0), spacing: int = -1
) -> QBoxLayout:
    """`on` is the widget that gets the layout. A margin or a spacing of -1 is left to the style."""
    box = kind() if on is None else kind(on)
    box.setContentsMargins(*margins)
    box.setSpacing(spacing)
    for part, stretch in (part if isinstance(part, tuple) else (part, 0) for part in parts):
        (box.addLayout if isinstance(part, QLayout) else box.addWidget)(part, stretch)
    return box


hbox, vbox = partial(_box, QHBoxLayout), partial(_box, QVBoxLayout)
