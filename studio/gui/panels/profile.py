"""The time of each node, as a table and as colour on the canvas."""

from functools import partial
from weakref import WeakKeyDictionary

import onnx_ir as ir
from PySide6.QtGui import QHideEvent, QShowEvent
from PySide6.QtWidgets import QCheckBox, QWidget

from studio.core.compare.report.columns import Column
from studio.core.model.subgraphs import first_output_name
from studio.core.runtime.profile import NodeTime, Profile
from studio.core.runtime.timing import time_text
from studio.core.workflows.profile import TimingOptions, profile_model, seconds_by_tensor
from studio.gui.app.tab import Tab
from studio.gui.app.window import MainWindow
from studio.gui.devices.picker import DevicePicker
from studio.gui.editing.layouts import STYLE_MARGINS, hbox, vbox
from studio.gui.panels.tinting import Tinter
from studio.gui.widgets.basic import button, label
from studio.gui.widgets.sortable_table import SortableTable


def start_profile(window: MainWindow) -> None:
    window.show_panel("profile").measure()


class ProfilePanel(QWidget):
    def __init__(self, window: MainWindow) -> None:
        super().__init__()
        self._window, self._tinter = window, Tinter()
        self._tab: Tab | None = None
        self._measured: WeakKeyDictionary[Tab, tuple[ir.Model, Profile]] = WeakKeyDictionary()
        self.summary = label()
        self.unmerged = QCheckBox(TimingOptions.model_fields["unoptimized"].title or "")
        self.unmerged.setToolTip(TimingOptions.model_fields["unoptimized"].description or "")
        self.device = DevicePicker(window)
        self.measure_button = button("Measure", self.measure, primary=True)
        self.nodes, self.operators = SortableTable("Time of each node"), SortableTable("Time of each operator")
        self.nodes.chosen.connect(self._go_to)
        top = hbox((self.summary, 1), self.unmerged, self.device, self.measure_button)
        vbox(top, (hbox((self.nodes, 3), (self.operators, 2)), 1), on=self, margins=STYLE_MARGINS)
        window.tab_removed.connect(lambda tab: self._measured.pop(tab, None))

    def set_tab(self, tab: Tab | None) -> None:
        if self._tab:
            self._tab.document.changed.disconnect(self._refresh)
        self._tab = tab
        if tab:
            tab.document.changed.connect(self._refresh)
        self._refresh()

    def measure(self) -> None:
        if (tab := self._tab) is None:
            return
        model, title = tab.document.model, tab.document.title
        options = TimingOptions(unoptimized=self.unmerged.isChecked(), device=self.device.value())
        show = partial(self.show_profile, tab, model)
        self.measure_button.setEnabled(False)
        job = self._window.run_job(f"Timing {title}", lambda: profile_model(model, title, options), show)
        job.finished.connect(self._allow_measuring)

    def show_profile(self, tab: Tab, model: ir.Model, profile: Profile) -> None:
        if tab in self._window.tabs:
            self._measured[tab] = model, profile
        self._refresh()

    def showEvent(self, event: QShowEvent) -> None:
        self._refresh()

    def hideEvent(self, event: QHideEvent) -> None:
        self._tinter.clear()

    def _allow_measuring(self) -> None:
        self.measure_button.setEnabled(True)

    def _refresh(self) -> None:
        self._tinter.clear()
        model, profile = (self._tab and self._measured.get(self._tab)) or (None, Profile([], 0))
        total = profile.seconds or 1
        times = [
            Column("ms", "Time (ms)", lambda node: node.seconds * 1000, ".3f"),
            Column("share", "Share", lambda node: node.seconds / total, ".1%"),
            Column("", "", lambda node: None),
        ]
        operator = Column("operator", "Operator", lambda node: node.kind)
        slowest_first = sorted(profile.nodes, key=lambda node: -node.seconds)
        name = Column("name", "Node", lambda node: node.fused[0] if node.fused else node.name)
        self.nodes.show_rows([name, operator, *times], slowest_first)
        totals = [NodeTime("", f"{kind} × {count}", seconds) for kind, count, seconds in profile.by_operator()]
        self.operators.show_rows([operator, *times], totals)
        if model is None or self._tab is None:
            self.summary.setText("Measure how long each node takes, on this computer or on a device.")
        elif model is not self._tab.document.model:
            self.summary.setText("The model has changed since this was measured.")
        else:
            self.summary.setText(profile.sentence())
            seconds = seconds_by_tensor(model, profile)
            slowest = max(seconds.values(), default=0) or 1
            if self.isVisible():
                tints = {tensor: time / slowest for tensor, time in seconds.items()}
                self._tinter.tint(self._tab.canvas, tints, ("Time", "0", time_text(slowest)))

    def _go_to(self, node: NodeTime) -> None:
        if self._tab and node.tensor:
            self._tab.canvas.select_tensor(node.tensor)
        elif self._tab and node.fused:
            graph = self._tab.document.model.graph
            self._tab.canvas.select([each for each in graph if (each.name or first_output_name(each)) in node.fused])
