"""The widgets that edit one option each. An empty one has the value None."""

import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtGui import QDragEnterEvent, QDropEvent, QWheelEvent
from PySide6.QtWidgets import (
    QBoxLayout,
    QCheckBox,
    QComboBox,
    QCompleter,
    QHBoxLayout,
    QLineEdit,
    QListView,
    QVBoxLayout,
    QWidget,
)

from studio.core.jobs.options import FilePicker
from studio.core.model import InputShape
from studio.gui.widgets import pickers
from studio.gui.widgets.basic import button, icon_button


class Editor(QWidget):
    changed = Signal()

    def __init__(self, *parts: QWidget, vertical: bool = False) -> None:
        super().__init__()
        self.box: QBoxLayout = QVBoxLayout(self) if vertical else QHBoxLayout(self)
        self.box.setContentsMargins(0, 0, 0, 0)
        self.box.setSpacing(6)
        for part in parts:
            self.box.addWidget(part)
        if parts:
            self.setFocusProxy(parts[0])

    def value(self) -> Any:
        raise NotImplementedError

    def set_value(self, value: Any) -> None:
        raise NotImplementedError


def choice_list(names: Iterable[str] = ()) -> QListView:
    """A popup that is wide enough to tell `names` apart. There may be thousands, so only the longest is measured."""
    widget = QListView(uniformItemSizes=True)
    widget.setMinimumWidth(min(widget.fontMetrics().horizontalAdvance(max(names, key=len, default="")) + 30, 560))
    widget.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    widget.setTextElideMode(Qt.TextElideMode.ElideMiddle)
    return widget


class Combo(QComboBox):
    def __init__(self, names: Iterable[str] = ()) -> None:
        super().__init__()
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setMinimumContentsLength(8)
        self.setMaxVisibleItems(16)
        self.setView(choice_list(names))

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()  # scrolling through a form must not change it


class TextEditor(Editor):
    """A line of text, with a list to choose from if there are `suggestions`."""

    def __init__(self, suggestions: Sequence[str] = (), placeholder: str = "") -> None:
        self.line = QLineEdit()
        self.line.setPlaceholderText(placeholder)
        super().__init__(self._with_list(suggestions) if suggestions else self.line)
        self.line.textChanged.connect(self.changed)

    def set_accessible_name(self, name: str) -> None:
        for part in (self.line, *self.findChildren(QComboBox)):
            part.setAccessibleName(name)

    def _with_list(self, suggestions: Sequence[str]) -> QComboBox:
        combo = Combo(suggestions)
        combo.setLineEdit(self.line)
        combo.setInsertPolicy(QComboBox.InsertPolicy.NoInsert)
        combo.addItems(list(suggestions))
        combo.setCurrentIndex(-1)
        if completer := combo.completer():
            completer.setFilterMode(Qt.MatchFlag.MatchContains)
            completer.setCompletionMode(QCompleter.CompletionMode.PopupCompletion)
            completer.setPopup(choice_list(suggestions))
        return combo

    def value(self) -> Any:
        return self.line.text().strip() or None

    def set_value(self, value: Any) -> None:
        self.line.setText(as_text(value))


class ValueEditor(TextEditor):
    """For an option of any type: numbers and lists are typed as in a recipe."""

    def value(self) -> Any:
        text = super().value()
        try:
            return text and json.loads(text)
        except ValueError:
            return text

    def set_value(self, value: Any) -> None:
        super().set_value(json.dumps(value) if isinstance(value, list | tuple | dict | bool) else value)


class PathEditor(TextEditor):
    def __init__(self, pick: FilePicker, title: str, suggestions: Sequence[str] = ()) -> None:
        super().__init__(suggestions)
        self._pick, self._title = pick, title
        self.box.setStretch(0, 1)
        self.line.setAcceptDrops(False)
        self.setAcceptDrops(True)
        self.browse = button("File…" if pick.mode == "either" else "Choose…", lambda: self._choose(pick.mode))
        self.box.addWidget(self.browse)
        if pick.mode == "either":
            self.box.addWidget(button("Folder…", lambda: self._choose("folder")))

    def value(self) -> Any:
        text = (super().value() or "").strip('"')  # "Copy as path" on Windows adds the quotes
        return str(Path(text).expanduser()) if text.startswith("~") else text or None

    def _choose(self, mode: str) -> None:
        if mode == "folder":
            path = pickers.pick_folder(self, self._title)
        elif mode == "save":
            path = pickers.pick_save(self, self._title, self._pick.filter, self.value() or "")
        else:
            path = pickers.pick_open(self, self._title, self._pick.filter)
        if path:
            self.set_value(path)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        event.setAccepted(event.mimeData().hasUrls())

    def dropEvent(self, event: QDropEvent) -> None:
        url = event.mimeData().urls()[0]
        self.set_value(url.toLocalFile() or url.toString())


class ShapeEditor(Editor):
    """An input's name and its shape, side by side."""

    def __init__(self, names: Sequence[str]) -> None:
        self.name, self.shape = TextEditor(names, "name"), TextEditor(placeholder="shape, as in 1x3x224x224")
        super().__init__(self.name, self.shape)
        for index, part in enumerate((self.name, self.shape)):
            part.set_accessible_name(("Input name", "Input shape")[index])
            part.changed.connect(self.changed)
            self.box.setStretch(index, 1)

    def value(self) -> Any:
        name, shape = self.name.value(), self.shape.value()
        return f"{name or ''}={shape.removeprefix('scalar')}" if shape else name

    def set_value(self, value: Any) -> None:
        given = InputShape.parse(value) if isinstance(value, str) else value or InputShape("")
        shape = str(given).removeprefix(given.name).removeprefix("=")
        if "," not in shape and any(isinstance(size, str) for size in given.shape or ()):
            shape = shape.replace("x", " x ", len(given.shape or ()) - 1)  # "batchx3" is hard to read
        self.name.set_value(given.name)
        self.shape.set_value(f"scalar{shape}" if given.shape == () else shape)


class SwitchEditor(Editor):
    def __init__(self, title: str) -> None:
        self.check = QCheckBox(title)
        super().__init__(self.check)
        self.check.toggled.connect(self.changed)

    def value(self) -> bool:
        return self.check.isChecked()

    def set_value(self, value: Any) -> None:
        self.check.setChecked(bool(value))


class ChoiceEditor(Editor):
    def __init__(self, labels: dict[Any, str]) -> None:
        self.combo, self._labels, self._values = Combo(), labels, list(labels)
        super().__init__(self.combo)
        self.combo.addItems(list(labels.values()))
        self.combo.currentIndexChanged.connect(self.changed)

    def value(self) -> Any:
        return self._values[self.combo.currentIndex()]

    def set_value(self, value: Any) -> None:
        self.combo.setCurrentIndex(self._values.index(value) if value in self._values else 0)

    def offer(self, values: Sequence[Any]) -> None:
        """Show only these of its choices. The present one stays, if it is among them."""
        present = self.value()
        with QSignalBlocker(self.combo):
            self._values = list(values)
            self.combo.clear()
            self.combo.addItems([self._labels[value] for value in values])
            self.set_value(present)


class ManyChoicesEditor(Editor):
    def __init__(self, labels: dict[Any, str]) -> None:
        self.checks = {value: QCheckBox(text) for value, text in labels.items()}
        super().__init__(*self.checks.values(), vertical=True)
        for check in self.checks.values():
            check.toggled.connect(self.changed)

    def value(self) -> list[Any]:
        return [value for value, check in self.checks.items() if check.isChecked()]

    def set_value(self, value: Any) -> None:
        for choice, check in self.checks.items():
            check.setChecked(choice in (value or ()))


class ListEditor(Editor):
    """A row for each item. There is always one row to type into."""

    def __init__(self, make_row: Callable[[], Editor]) -> None:
        super().__init__(vertical=True)
        self._make_row = make_row
        self.rows: list[Editor] = []
        self.add_row()

    def value(self) -> list[Any]:
        return [value for row in self.rows if (value := row.value()) is not None]

    def set_value(self, value: Any) -> None:
        first, *rest = list(value or ()) or [None]
        for row in self.rows[1:]:
            self._remove(row)
        self.rows[0].set_value(first)
        for item in rest:
            self.add_row().set_value(item)

    def add_row(self) -> Editor:
        row = self._make_row()
        if self.rows:
            row.box.addWidget(icon_button("mdi6.minus", "Remove", lambda: self._remove(row)))
        else:
            row.box.addWidget(icon_button("mdi6.plus", "Add another", lambda: self.add_row().setFocus()))
            self.setFocusProxy(row)
        row.changed.connect(self.changed)
        self.rows.append(row)
        self.box.addWidget(row)
        return row

    def _remove(self, row: Editor) -> None:
        self.rows.remove(row)
        row.hide()
        row.deleteLater()
        self.changed.emit()


def as_text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(as_text, value))
    if isinstance(value, float):
        return f"{value:.10g}"
    return "" if value is None else str(value)
