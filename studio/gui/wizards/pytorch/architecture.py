"""Names the architecture: one of timm's or torchvision's, or a class or function in a Python file."""

from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QVBoxLayout, QWidget

from studio.core.formats.pytorch.architecture_index import Architecture, architectures
from studio.core.formats.pytorch.options import argument_texts
from studio.core.formats.pytorch.scripts import Factory, list_factories, split_script
from studio.core.jobs import StudioError
from studio.gui.forms.editors import Combo, ListEditor, TextEditor
from studio.gui.widgets import pickers
from studio.gui.widgets.basic import button, clear_layout, label
from studio.gui.wizards.pytorch.parts import titled


class ArchitectureBox(QWidget):
    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        names = sorted({entry.name for entry in architectures()})
        self.name = TextEditor(names, "a timm or torchvision name, or a Python file")
        self.name.set_accessible_name("Architecture")
        self.name.box.setStretch(0, 1)
        self.name.box.addWidget(button("Python file…", self.pick_script))
        self.name.changed.connect(self._name_changed)
        self.factory = Combo()
        self.factory.setAccessibleName("Class or function")
        self.factory.currentIndexChanged.connect(self._show_arguments)
        self.about = label("", "hint")
        self.fields: dict[str, TextEditor] = {}
        self.more = ListEditor(lambda: TextEditor(placeholder="NAME=VALUE"))
        self.more.changed.connect(self.changed)
        self._factories: list[Factory] = []
        self._script: Path | None = None
        self._variant: dict[str, str] = {}
        self._factory_row, self._more_row = (
            titled("Class or function", self.factory, self.about),
            titled("Arguments", self.more),
        )
        self._arguments = QVBoxLayout()
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.addWidget(titled("Architecture", self.name))
        column.addWidget(self._factory_row)
        column.addLayout(self._arguments)
        column.addWidget(self._more_row)
        self._factory_row.hide()
        self._more_row.hide()

    def select(self, architecture: Architecture) -> None:
        self.name.set_value(architecture.name)
        self._variant = architecture.arguments
        self.changed.emit()

    def arch(self) -> str | None:
        if self._script and self._factories:
            return f"{self._script}:{self.factory.currentText()}"
        typed: str | None = self.name.value()
        return typed

    def arguments(self) -> list[str]:
        """Arguments left at their defaults are not passed, because a default can be any expression."""
        defaults = {one.name: one.default for one in self._current().arguments} if self._factories else {}
        typed = {name: field.value() for name, field in self.fields.items()}
        changed = {name: text for name, text in typed.items() if text not in (None, defaults.get(name))}
        return [*argument_texts(self._variant | changed), *([] if self._more_row.isHidden() else self.more.value())]

    def missing_arguments(self) -> list[str]:
        needed = [one.name for one in self._current().arguments if one.default is None] if self._factories else []
        return [name for name in needed if self.fields[name].value() is None]

    def _current(self) -> Factory:
        return self._factories[self.factory.currentIndex()]

    def pick_script(self) -> None:
        if path := pickers.pick_open(self, "Choose the file that defines the network", "Python (*.py)"):
            self.name.set_value(None)  # so that a file that was corrected is listed again
            self.name.set_value(path)

    def _name_changed(self) -> None:
        self._variant = {}
        self._script, wanted = split_script(self.name.value() or "") or (None, "")
        problem = ""
        try:
            self._factories = list_factories(self._script) if self._script else []
        except (StudioError, OSError) as error:
            self._factories, problem = [], str(error)
        self.factory.blockSignals(True)
        self.factory.clear()
        self.factory.addItems([factory.name for factory in self._factories])
        self.factory.setCurrentText(wanted)
        self.factory.blockSignals(False)
        self._factory_row.setVisible(self._script is not None)
        self._show_arguments()
        if self._script and not self._factories:
            self.about.setText(problem or f"{self._script.name} defines no class or function that makes a network.")

    def _show_arguments(self) -> None:
        clear_layout(self._arguments)
        self.fields = {}
        factory = self._current() if self._factories else None
        for argument in factory.arguments if factory else ():
            field = self.fields[argument.name] = TextEditor(placeholder="needed" if argument.default is None else "")
            field.line.setAccessibleName(argument.name)
            field.set_value(argument.default)
            self._arguments.addWidget(titled(argument.name, field))
        self.about.setText((factory and factory.summary) or "The file is not run until you press Finish.")
        self._more_row.setVisible(bool(factory and factory.has_kwargs))
        self.changed.emit()
