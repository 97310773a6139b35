"""The convert wizard's page for TensorFlow, Keras and TFLite: where the model begins and ends."""

from typing import Any

from PySide6.QtCore import QTimer

from studio.core.formats import Proposal, Source
from studio.core.jobs import StudioError
from studio.gui.background.latest import Latest
from studio.gui.widgets.basic import Banner, button
from studio.gui.wizards.convert import ConvertWizard
from studio.gui.wizards.source_page import SourcePage

_TYPING_PAUSE = 400  # milliseconds

Ends = tuple[list[str], list[str]]  # the names of the inputs, and of the outputs


class EndsPage(SourcePage):
    """Choosing other inputs or outputs cuts the graph there. The shapes and the findings follow by themselves."""

    def __init__(self, wizard: ConvertWizard, source: Source) -> None:
        super().__init__(wizard, source)
        self._looked_at: Ends = ([], [])
        self._latest = Latest(self, interrupts=False)
        self._latest.failed.connect(self._show_failed_look)
        self._pause = QTimer(self, singleShot=True, interval=_TYPING_PAUSE)
        self._pause.timeout.connect(self._look_again)

    @property
    def ready(self) -> bool:
        return super().ready and not self._latest.busy and not self._pause.isActive()

    def fill(self, proposal: Proposal) -> None:
        self.summary, self.warnings, self.obstacles = Banner(), Banner(), Banner()
        self.cut_button = button("Convert the part before them", self._stop_before_obstacles)
        self.obstacles.row.addWidget(self.cut_button)
        for banner in (self.summary, self.warnings, self.obstacles):
            self.column.addWidget(banner)
        form = self.add_form(proposal)
        form.show_field("signature", len(proposal.choices["signature"]) > 1)
        form.editor("signature").changed.connect(self._change_signature)
        for name in ("input_shapes", "output_names"):
            form.editor(name).changed.connect(self._ends_changed)
        self._show_findings(proposal)

    def _show_findings(self, proposal: Proposal) -> None:
        self.proposal, self._looked_at = proposal, self._ends()
        assert self.form
        shapes = [entry.shape for entry in proposal.values["input_shapes"]]
        may_be_picture = any(shape is None or len(shape) == 4 for shape in shapes)
        self.form.show_field("nchw_input", may_be_picture or self.form.editor("nchw_input").value())
        self.summary.show_message(proposal.summary)
        self.warnings.show_message("\n".join(proposal.warnings), "warning")
        self.obstacles.show_message("\n".join(proposal.obstacles), "bad")
        self.cut_button.setVisible(bool(proposal.choices.get("convertible_outputs")))

    def _ends(self) -> Ends:
        assert self.form
        inputs = [name for row in self.form.editor("input_shapes").rows if (name := row.name.value())]
        return inputs, self.form.editor("output_names").value()

    def _ends_changed(self) -> None:
        if self._ends() != self._looked_at:
            self._pause.start()
            self.ready_changed.emit()

    def _look_again(self) -> None:
        if self.proposal and self.form:
            (inputs, outputs), offered = self._ends(), self.proposal.choices
            if {*inputs} <= {*offered["input_shapes"]} and {*outputs} <= {*offered["output_names"]}:
                self._ask_format({**self.form.values(), "input_shapes": self._inputs_to_ask_about()})
        self.ready_changed.emit()

    def _inputs_to_ask_about(self) -> list[str]:
        """A row whose name was changed still holds the shape of the tensor that it named before."""
        assert self.form
        rows = [row for row in self.form.editor("input_shapes").rows if row.name.value()]
        return [row.value() if row.name.value() in self._looked_at[0] else row.name.value() for row in rows]

    def _ask_format(self, values: dict[str, Any]) -> None:
        source = self.source
        self._latest.run(lambda: source.format.inspect(source, source.format.options(**values)), self._update)

    def _update(self, proposal: Proposal) -> None:
        if self.form and not self._pause.isActive():  # else it has been changed again since
            shown = self.form.values()
            self.form.set_values(
                {
                    name: proposal.values[name]
                    for name in ("input_shapes", "fixed_inputs")
                    if name in proposal.values
                    and list(map(str, proposal.values[name])) != list(map(str, shown.get(name, ())))
                }
            )
            self._pause.stop()
            self._show_findings(proposal)
        self.ready_changed.emit()

    def _show_failed_look(self, error: StudioError) -> None:
        if self.form:
            self.obstacles.show_message(str(error), "bad")
            self.cut_button.hide()
        self.ready_changed.emit()

    def _stop_before_obstacles(self) -> None:
        if self.form and self.proposal:
            self.form.set_values({"output_names": self.proposal.choices["convertible_outputs"]})

    def _change_signature(self) -> None:
        chosen = self.form.editor("signature").value() if self.form else None
        if self.proposal and chosen in self.proposal.choices["signature"]:
            self._latest.drop()
            self._pause.stop()
            self.inspect({"signature": chosen})
