"""Settings, then the choice of a scale, then the files with their verdict."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from studio.core.backends.athos.backend import AthosBackend, FixedPointExport
from studio.core.backends.athos.manifest import MANIFEST
from studio.core.backends.athos.scale_search import ScaleSweep
from studio.core.backends.unsupported import UnsupportedModel
from studio.core.compare.preprocessing import UnknownPreprocessing
from studio.core.jobs import StudioError
from studio.core.jobs.files import check_writable
from studio.core.model.subgraphs import node_label
from studio.core.workflows import export_fixed
from studio.core.workflows.export_fixed import ExportFixedOptions, fitted_to_folder, require_place
from studio.gui.app.task_dialog import TaskDialog
from studio.gui.app.window import MainWindow
from studio.gui.forms import OptionsForm
from studio.gui.forms.sample_picker import TestDataBox
from studio.gui.panels.comparison import show_comparison
from studio.gui.widgets import messages, pickers
from studio.gui.widgets.basic import Banner, button, label, note_label
from studio.gui.wizards.fixed_point.scales import ScaleChooser

_INTRO = "Writes the graph, the weights and an input as whole numbers, for secure inference with Athos (EzPC)."
_INPUT_HINT = "Real pictures or arrays. The scale is chosen on them, and the first becomes the input file."
_FIELDS = [
    *("bits", "out", "scale", "goal", "original_layout", "write", "one_file", "floats", "weights", "append_to"),
    *("no_check", "keep"),
]
_MARKS = "fixed point"


def open_wizard(window: MainWindow) -> None:
    FixedPointWizard(window).open()


class FixedPointWizard(TaskDialog):
    def __init__(self, window: MainWindow) -> None:
        self.export_button = button("Export", self._export_at_chosen_scale, primary=True)
        super().__init__(window, "Export in fixed point", _INTRO, "Next")
        assert window.tab
        self._tab, self.document, self._canvas = window.tab, window.tab.document, window.tab.canvas
        model, place = self.document.model, self.document.path or self.document.loaded.source.path
        self.samples = TestDataBox(hint=_INPUT_HINT)
        self.samples.set_model(model)
        self.samples.set_options(self._tab.test_data)
        tensors = {"output_names": [value.name for node in model.graph for value in node.outputs if value.name]}
        self.form = OptionsForm(ExportFixedOptions, {"out": pickers.unused_path(place, "-athos")}, only=_FIELDS)
        self.ends = OptionsForm(ExportFixedOptions, only=["output_names"], choices=tensors)
        self.ends.hide()
        self._cut_button = button("Export the part before them", self._cut_before_unsupported)
        self._cut_points: list[str] = []
        self.problem.row.addWidget(self._cut_button)
        self.button_row.addWidget(self.export_button)
        for part in (self.samples, self.ends, self.form):
            self.body.addWidget(part)
        self.form.changed.connect(self._update_run_button)
        self.resize(760, 300)
        self._mark([])

    def work(self) -> Callable[[], tuple[AthosBackend, ScaleSweep] | FixedPointExport] | None:
        self._tab.test_data = self.samples.options()
        given = {**self._tab.test_data.given(), **self.ends.values()}
        options = self._options = fitted_to_folder(self.form.options(source=self.document.loaded.source.path, **given))
        require_place(options)
        if not self._may_write(options):
            return None
        self._mark([])

        def sweep_or_export() -> tuple[AthosBackend, ScaleSweep] | FixedPointExport:
            model = export_fixed.model_to_export(self.document, options.original_layout, options.output_names)
            backend = export_fixed.lower_to_fixed_point(model, options)
            has_scale = options.scale is not None or options.part != "all"
            return backend.export(options.scale) if has_scale else (backend, backend.sweep())

        return sweep_or_export

    def show_result(self, result: tuple[AthosBackend, ScaleSweep] | FixedPointExport) -> None:
        if isinstance(result, FixedPointExport):
            self._show_export(result)
        else:
            self._show_scales(*result)

    def use_preprocessing(self, question: UnknownPreprocessing, settings: dict[str, Any]) -> None:
        self.keep_preprocessing(self.document, settings)

    def show_problem(self, error: StudioError) -> None:
        super().show_problem(error)
        self._cut_points = error.cut_points if isinstance(error, UnsupportedModel) else []
        self._cut_button.setVisible(bool(self._cut_points))
        if isinstance(error, UnsupportedModel):
            self._mark(node.node for node in error.nodes)

    def _show_page(self, page: int) -> None:
        super()._show_page(page)
        self.export_button.hide()

    def _update_run_button(self) -> None:
        values = self.form.values()
        self.run_button.setText("Export" if values.keys() & {"scale", "write", "weights"} else "Next")

    def _may_write(self, options: ExportFixedOptions) -> bool:
        if not options.out:
            return True
        check_writable(options.out / MANIFEST)
        if options.part != "all" or not any(options.out.glob("*.mtdata")):
            return True
        question = f"Replace the export in {options.out.name}?"
        return bool(messages.ask(self, question, "That folder already holds one.", ["Replace"]))

    def _cut_before_unsupported(self) -> None:
        self.ends.set_values({"output_names": self._cut_points})
        self.ends.show()
        self.start()

    def _show_scales(self, backend: AthosBackend, sweep: ScaleSweep) -> None:
        self._backend, self.chooser = backend, ScaleChooser(sweep)
        self.result_body.addWidget(self.chooser)
        self.chooser.changed.connect(self._mark_overflows)
        self._mark_overflows()
        self.done_button.hide()
        for shown in (self.close_button, self.export_button):
            shown.show()
        self.export_button.setDefault(True)
        self.chooser.slider.setFocus()

    def _mark_overflows(self) -> None:
        trial = self.chooser.sweep.trial(self.chooser.scale)
        self._mark(trial.overflows if trial else [])

    def _export_at_chosen_scale(self) -> None:
        self.run(partial(self._backend.export, self.chooser.scale), self._show_export)

    def _show_export(self, result: FixedPointExport) -> None:
        self.verdict, comparison = Banner(), result.comparison
        self.result_body.addWidget(self.verdict)
        self.verdict.show_verdict(result.verdict)
        for note in [*(comparison.agreement.sentences() if comparison else ()), *result.notes]:
            self.result_body.addWidget(note_label(note))
        self._mark(result.overflows)
        if comparison:
            self.add_result_button("Compare layers", partial(show_comparison, self.main_window, comparison))
        if not result.files:
            self.result_body.addWidget(label("Nothing was saved.", "muted"))
            return
        names = ", ".join(file.name for file in result.files[:6]) + ", …" * (len(result.files) > 6)
        self.result_body.addWidget(label(f"Saved in {result.files[0].parent}: {names}", "muted"))
        self.add_result_button("Open folder", lambda: pickers.reveal(result.files[0]))
        if self._options.part == "all":
            self.document.record_export("export-fixed", self._options.replace(scale=result.scale), result)

    def _mark(self, layers: Iterable[str]) -> None:
        named = set(layers)
        tensors = [node.outputs[0].name or "" for node in self.document.model.graph if node_label(node) in named]
        self._canvas.set_marks(dict.fromkeys(tensors, "error"), _MARKS)
