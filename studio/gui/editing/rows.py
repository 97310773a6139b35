"""The rows of a form that no options class describes: a title, an editor, and one line about it."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QGridLayout, QWidget

from studio.gui.forms.form import TITLE_WIDTH
from studio.gui.widgets.basic import ElidedLabel


class FormRows(QGridLayout):
    def __init__(self) -> None:
        super().__init__()
        self.setColumnMinimumWidth(0, TITLE_WIDTH)
        self.setColumnStretch(1, 1)
        self.setVerticalSpacing(1)

    def add(self, title: str, editor: QWidget, about: str = "") -> None:
        row, about = self.rowCount(), " ".join(about.split())
        caption = ElidedLabel(title)
        caption.setMinimumWidth(TITLE_WIDTH)
        hint = ElidedLabel(about, "hint")
        hint.setContentsMargins(1, 0, 0, 5)
        hint.setAlignment(Qt.AlignmentFlag.AlignTop)
        if not about:
            hint.setFixedHeight(5)
        (editor.focusProxy() or editor).setAccessibleName(title)
        self.addWidget(caption, row, 0)
        self.addWidget(editor, row, 1)
        self.addWidget(hint, row + 1, 1)
