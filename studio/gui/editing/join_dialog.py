"""Joins another model to the open one."""

from pathlib import Path

from PySide6.QtWidgets import QVBoxLayout

from studio.core.jobs import StudioError
from studio.core.jobs.options import FilePicker
from studio.core.model import real_inputs
from studio.core.model.formatting import declared_type
from studio.core.steps import Step, edit
from studio.core.steps.edit.attachments import ModelFile
from studio.core.steps.edit.join import likely_links
from studio.gui.background.latest import LatestJob
from studio.gui.editing.context import EditContext
from studio.gui.editing.dialogs import EditDialog
from studio.gui.editing.rows import FormRows
from studio.gui.forms.editors import ChoiceEditor, PathEditor
from studio.gui.widgets.basic import clear_layout, label


class JoinDialog(EditDialog):
    def __init__(self, context: EditContext) -> None:
        super().__init__(context, edit.Join.title, edit.Join.description(), "Join")
        others = [(number, tab.document) for number, tab in enumerate(context.window.tabs, 1) if tab is not context.tab]
        self._open = {f"Tab {number}: {document.title}": document for number, document in others}
        self._other: ModelFile | None = None
        self.links: dict[str, ChoiceEditor] = {}
        self.file = PathEditor(FilePicker("open", "ONNX (*.onnx)"), "Choose the other model", list(self._open))
        self.position = ChoiceEditor({"after": "After this model", "before": "Before this model"})
        rows, self._holder = FormRows(), QVBoxLayout()
        rows.add("Other model", self.file, "An ONNX file" + (", or another tab." if others else "."))
        rows.add("It runs", self.position)
        self.body.addLayout(rows)
        self.body.addLayout(self._holder)
        self._reading = LatestJob(self)
        self._reading.failed.connect(self.show_problem)
        self.file.changed.connect(self._read)
        self.position.changed.connect(self._show_links)
        self.file.set_value(next(iter(self._open), ""))

    def _read(self) -> None:
        text = self.file.value() or ""
        self._reading.drop()
        self._set_other(None)
        if document := self._open.get(text):
            self._set_other(ModelFile(document.model, document.title))
        elif Path(text).is_file():
            self._reading.run(lambda: ModelFile.at(text), self._set_other)

    def _set_other(self, other: ModelFile | None) -> None:
        self._other = other
        self.problem.show_message("")
        self._show_links()

    def _show_links(self) -> None:
        clear_layout(self._holder)
        self.links = {}
        if self._other is None:
            return
        pair = self.context.model, self._other.model
        first, second = pair if self.position.value() == "after" else pair[::-1]
        outputs = {value.name: f"{value.name}   ({declared_type(value)})" for value in first.graph.outputs}
        likely, rows = likely_links(first, second), FormRows()
        self._holder.addWidget(label("What the later model's inputs read", "heading"))
        self._holder.addLayout(rows)
        for value in real_inputs(second):
            choice = self.links[value.name or ""] = ChoiceEditor({None: "Nothing: it stays an input", **outputs})
            choice.set_value(likely.get(value.name or ""))
            rows.add(value.name or "", choice, f"It takes {declared_type(value)}.")

    def step(self) -> Step:
        if self._other is None:
            if not self.file.value():
                raise StudioError("No model is chosen.", "Choose the model to join.")
            return edit.Join(file=self.file.value(), position=self.position.value())
        links = {name: choice.value() for name, choice in self.links.items() if choice.value()}
        return edit.Join(file=self._other, position=self.position.value(), links=links)
