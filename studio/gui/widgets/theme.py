"""Colours, icons and the style sheet. Light or dark follows the system unless the user chose."""

import functools
from dataclasses import asdict, dataclass
from string import Template
from typing import Literal

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QGuiApplication, QIcon, QPalette
from PySide6.QtWidgets import QApplication

from studio.core.jobs import RESOURCES
from studio.gui.widgets.icons import glyph_icon

Choice = Literal["system", "light", "dark"]


@dataclass(frozen=True)
class Colors:
    dark: bool
    window: str
    surface: str
    canvas: str
    border: str
    text: str
    muted: str
    accent: str
    good: str
    warning: str
    bad: str
    on_accent: str
    hover: str
    selected: str


LIGHT = Colors(
    dark=False, window="#f3f4f7", surface="#ffffff", canvas="#fafbfc", border="#d7dae1", text="#1c2230",
    muted="#5f6879", accent="#2f62dd", good="#17793f", warning="#a35c00", bad="#c62f34", on_accent="#ffffff",
    hover="#e6e9ef", selected="#dbe5fc",
)  # fmt: skip
DARK = Colors(
    dark=True, window="#1d2027", surface="#262a33", canvas="#16181d", border="#3b404c", text="#e5e8ee",
    muted="#9aa2b2", accent="#6d9bff", good="#58c885", warning="#e9ab4a", bad="#ff7b7b", on_accent="#10141c",
    hover="#313642", selected="#2c3d63",
)  # fmt: skip

_current = LIGHT


def colors() -> Colors:
    return _current


@functools.cache
def icon(name: str, color: str = "text") -> QIcon:
    """A Material Design icon, "mdi6.folder-open-outline", in the colour of that name. It follows the theme."""
    return glyph_icon(name, lambda: getattr(_current, color))


def apply_theme(choice: Choice = "system") -> None:
    global _current
    system_is_dark = QGuiApplication.styleHints().colorScheme() == Qt.ColorScheme.Dark
    _current = DARK if choice == "dark" or (choice == "system" and system_is_dark) else LIGHT
    application = QApplication.instance()
    assert isinstance(application, QApplication)
    application.setPalette(_palette(_current))
    sheet = Template((RESOURCES / "style" / "window.qss").read_text(encoding="utf-8"))
    application.setStyleSheet(sheet.substitute(asdict(_current), images=(RESOURCES / "style").as_posix()))


def _palette(c: Colors) -> QPalette:
    role, palette = QPalette.ColorRole, QPalette(QColor(c.window))
    for color, roles in (
        (c.window, [role.Window, role.AlternateBase]),
        (c.surface, [role.Base, role.Button, role.ToolTipBase]),
        (c.text, [role.WindowText, role.Text, role.ButtonText, role.ToolTipText]),
        (c.muted, [role.PlaceholderText]),
        (c.border, [role.Mid, role.Dark]),
        (c.accent, [role.Highlight, role.Link, role.LinkVisited, role.Accent]),
        (c.on_accent, [role.HighlightedText]),
    ):
        for each in roles:
            palette.setColor(each, QColor(color))
    for each in (role.WindowText, role.Text, role.ButtonText):
        palette.setColor(QPalette.ColorGroup.Disabled, each, QColor(c.muted))
    return palette
