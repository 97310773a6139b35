"""The convert wizard's page for TensorFlow, Keras and TFLite: where the model begins and ends."""

from typing import Any

from PySide6.QtCore import QTimer

from studio.core.formats import Proposal, Source
from studio.core.jobs import StudioError
from studio.gui.background.latest import LatestJob
from studio.gui.widgets.basic import Banner, button
from studio.gui.wizards.convert import ConvertWizard
from studio.gui.wizards.source_page import SourcePage

_DEBOUNCE_MS = 400

Endpoints = tuple[list[str], list[str]]  # the names of the inputs, and of the outputs


class EndpointsPage(SourcePage):
    """Choosing other inputs or outputs cuts the graph there. The shapes and the findings follow by themselves."""

    def __init__(self, wizard: ConvertWizard, source: Source) -> None:
        super().__init__(wizard, source)
        self._inspected: Endpoints = ([], [])
        self._latest = LatestJob(self, interrupts=False)
        self._latest.failed.connect(self._show_inspect_error)
        self._debounce = QTimer(self, singleShot=True, interval=_DEBOUNCE_MS)
        self._debounce.timeout.connect(self._inspect_again)

    @property
    def ready(self) -> bool:
        return super().ready and not self._latest.busy and not self._debounce.isActive()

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
            form.editor(name).changed.connect(self._endpoints_changed)
        self._show_findings(proposal)

    def _show_findings(self, proposal: Proposal) -> None:
        self.proposal, self._inspected = proposal, self._endpoints()
        assert self.form
        shapes = [entry.shape for entry in proposal.values["input_shapes"]]
        may_be_image = any(shape is None or len(shape) == 4 for shape in shapes)
        self.form.show_field("nchw_input", may_be_image or self.form.editor("nchw_input").value())
        self.summary.show_message(proposal.summary)
        self.warnings.show_message("\n".join(proposal.warnings), "warning")
        self.obstacles.show_message("\n".join(proposal.obstacles), "bad")
        self.cut_button.setVisible(bool(proposal.choices.get("convertible_outputs")))

    def _endpoints(self) -> Endpoints:
        assert self.form
        inputs = [name for row in self.form.editor("input_shapes").rows if (name := row.name.value())]
        return inputs, self.form.editor("output_names").value()

    def _endpoints_changed(self) -> None:
        if self._endpoints() != self._inspected:
            self._debounce.start()
            self.ready_changed.emit()

    def _inspect_again(self) -> None:
        if self.proposal and self.form:
            (inputs, outputs), offered = self._endpoints(), self.proposal.choices
            if {*inputs} <= {*offered["input_shapes"]} and {*outputs} <= {*offered["output_names"]}:
                self._inspect({**self.form.values(), "input_shapes": self._inputs_to_inspect()})
        self.ready_changed.emit()

    def _inputs_to_inspect(self) -> list[str]:
        """A row whose name was changed still holds the shape of the tensor that it named before."""
        assert self.form
        rows = [row for row in self.form.editor("input_shapes").rows if row.name.value()]
        return [row.value() if row.name.value() in self._inspected[0] else row.name.value() for row in rows]

    def _inspect(self, values: dict[str, Any]) -> None:
        source = self.source
        self._latest.run(lambda: source.format.inspect(source, source.format.options(**values)), self._update)

    def _update(self, proposal: Proposal) -> None:
        if self.form and not self._debounce.isActive():  # else it has been changed again since
            shown = self.form.values()
            self.form.set_values(
                {
                    name: proposal.values[name]
                    for name in ("input_shapes", "fixed_inputs")
                    if name in proposal.values
                    and list(map(str, proposal.values[name])) != list(map(str, shown.get(name, ())))
                }
            )
            self._debounce.stop()
            self._show_findings(proposal)
        self.ready_changed.emit()

    def _show_inspect_error(self, error: StudioError) -> None:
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
            self._debounce.stop()
            self.inspect({"signature": chosen})
