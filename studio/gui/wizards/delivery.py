"""What the dialogs that write a model file share: the form that asks where it will run, and the result."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from PySide6.QtWidgets import QHBoxLayout, QVBoxLayout

from studio.core.backends.outcome import Outcome
from studio.core.backends.precision import NEED_SAMPLES
from studio.core.backends.unsupported import UnsupportedModel
from studio.core.compare import Comparison
from studio.core.compare.report.figures import check_figures
from studio.core.jobs.files import check_writable
from studio.core.jobs.options import RunsCode, find_marker
from studio.core.model.formatting import size_text
from studio.core.workflows.convert import WRITERS, ConvertOptions, ExportOptions
from studio.gui.app.tab import Tab
from studio.gui.app.task_dialog import TaskDialog
from studio.gui.forms import OptionsForm
from studio.gui.forms.editors import ChoiceEditor
from studio.gui.forms.form import TITLE_WIDTH
from studio.gui.panels.comparison import show_comparison
from studio.gui.panels.variants.keeper import keeper_of
from studio.gui.settings import settings
from studio.gui.widgets import messages, pickers
from studio.gui.widgets.basic import Banner, figure_row, label, notes_view

_WRITER_FIELDS = {name: field for writer in WRITERS.values() for name, field in writer.options.model_fields.items()}
_REMEMBERED = [name for name, field in _WRITER_FIELDS.items() if find_marker(field, RunsCode)]  # the user's programs
_PLACES = {place: {"to": name, **values} for name, writer in WRITERS.items() for place, values in writer.places.items()}
_MARKS = "export"
_HINTS = {
    "to": "",
    "out": "",
    "quant_bit": "",
    "io_type": "",
    "samples": "100 or more real inputs, from which the integers' ranges are measured.",
    "inputs": "Pictures, sounds, sentences or a data set, to check the result on. If empty, made-up values.",
}


class DeliveryForm(OptionsForm[ExportOptions]):
    """It shows a writer's options if that is chosen, or if they are `also_used` by the source's format."""

    def __init__(self, out: Path, also_used: set[str]) -> None:
        super().__init__(
            ExportOptions,
            {"out": out, **{name: settings().value(name) for name in _REMEMBERED}},
            only=["to", *_WRITER_FIELDS, "out", "inputs", "no_check", "keep"],
            fold_title="More about the file and its check",
            hints=_HINTS,
        )
        self._also_used = also_used
        self.place = ChoiceEditor({None: "Anywhere: I will choose the format", **{place: place for place in _PLACES}})
        self.place.combo.setAccessibleName("Where it will run")
        title, row, column = label("Where it will run"), QHBoxLayout(), self.layout()
        title.setFixedWidth(TITLE_WIDTH)
        row.addWidget(title)
        row.addWidget(self.place, 1)
        assert isinstance(column, QVBoxLayout)
        column.insertLayout(0, row)
        self.place.changed.connect(self._place_changed)
        self.editor("to").changed.connect(self._format_changed)
        self.editor("quant_bit").changed.connect(self._show_what_applies)
        self._offer_precisions()

    def values(self) -> dict[str, Any]:
        """Without what was typed into fields that have been hidden since."""
        unused = _WRITER_FIELDS.keys() - self._used_fields()
        return {name: value for name, value in super().values().items() if name not in unused} | {
            "to": self.editor("to").value()
        }

    def written_options(self, source: Path) -> ConvertOptions:
        """The choices that a recipe repeats."""
        kept = ({"to"} | self._writer.options.model_fields.keys()) - {*_REMEMBERED}
        if "samples" in self.values():  # or else a repeat would be judged on the few that calibration leaves over
            kept.add("inputs")
        return ConvertOptions(source=[source], **{name: value for name, value in self.values().items() if name in kept})

    def confirm(self, options: ExportOptions) -> bool:
        """Ask before replacing files. If all is well, remember the user's programs."""
        for file in options.files_written():
            check_writable(file)
        if existing := [file for file in options.files_written() if file.exists()]:
            names = " and ".join(file.name for file in existing)
            place = f"{'They already exist' if existing[1:] else 'It already exists'} in {existing[0].parent}."
            if not messages.ask(self, f"Replace {names}?", place, ["Replace"]):
                return False
        for name in self._used_fields() & {*_REMEMBERED}:
            settings().setValue(name, str(getattr(options, name) or ""))
        return True

    @property
    def _writer(self) -> Any:
        return WRITERS[self.editor("to").value()]

    def _used_fields(self) -> set[str]:
        unused = set() if self.editor("quant_bit").value() in NEED_SAMPLES else {"samples", "keep_float", "io_type"}
        return (self._writer.options.model_fields.keys() - unused) | self._also_used

    def _place_changed(self) -> None:
        if place := self.place.value():
            for name in ("to", "quant_bit", "io_type"):  # in this order, since each decides what the next offers
                self.editor(name).set_value(_PLACES[place].get(name))

    def _format_changed(self) -> None:
        if self.place.value() and _PLACES[self.place.value()]["to"] != self.editor("to").value():
            self.place.set_value(None)
        self._offer_precisions()
        if out := self.editor("out").value():
            for writer in WRITERS.values():
                out = out.removesuffix(writer.suffix)
            self.editor("out").set_value(out + self._writer.suffix)

    def _offer_precisions(self) -> None:
        self.editor("quant_bit").offer(self._writer.precisions)
        self._show_what_applies()

    def _show_what_applies(self) -> None:
        for name in _WRITER_FIELDS:
            self.show_field(name, name in self._used_fields())
        data = self.editor("inputs").value()
        if "samples" in self._used_fields() and not self.editor("samples").value() and data and Path(data).is_dir():
            self.editor("samples").set_value(data)


def show_outcome(dialog: TaskDialog, outcome: Outcome) -> Banner:
    """Fill the dialog's result page, and return its verdict."""
    dialog.result_body.addWidget(verdict := Banner())
    verdict.show_verdict(outcome.verdict)
    dialog.result_body.addLayout(figure_row(_figures(outcome), columns=4))
    if outcome.notes:
        dialog.result_body.addWidget(notes_view(outcome.notes))
    if outcome.files:
        names = ", ".join(file.name for file in outcome.files)
        dialog.result_body.addWidget(label(f"Saved in {outcome.files[0].parent}: {names}", "muted"))
    if (comparison := outcome.comparison) and comparison.sides:
        dialog.add_result_button("Compare layers", _layer_comparer(dialog, comparison))
    if outcome.files:
        dialog.add_result_button("Open folder", lambda: pickers.reveal(outcome.files[0]))
    return verdict


def fault_banner(tab: Tab) -> Banner:
    """A build or an export is checked against the tab's model, which may itself be wrong. Hidden if it is not."""
    fault = keeper_of(tab).known_fault()
    warning = "Do not ship it. The verdict below is only against the open model, which gives different results."
    return Banner(f"{warning} {fault}" if fault else "", "bad")


def _figures(outcome: Outcome) -> dict[str, str]:
    """By their captions."""
    caption = f"Size of the {len(outcome.files)} files" if outcome.files[1:] else "Size"
    figures = {caption: size_text(sum(file.stat().st_size for file in outcome.files))} if outcome.files else {}
    return figures | (check_figures(outcome.comparison) if outcome.comparison else {})


def _layer_comparer(dialog: TaskDialog, comparison: Comparison) -> Callable[[], None]:
    def compare() -> None:
        dialog.accept()
        show_comparison(dialog.main_window, comparison)

    return compare


def ring_refused(tab: Tab, refusal: UnsupportedModel | None) -> None:
    tab.canvas.set_marks({node.output: "error" for node in refusal.nodes} if refusal else {}, _MARKS)
    if refusal:
        tab.canvas.select_tensor(refusal.nodes[0].output)
