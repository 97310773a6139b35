"""Model > Devices: what is known of each, and adding, reading again and removing."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QGridLayout, QListWidget, QWidget

from studio.core.devices.saved import SavedDevice, saved_devices
from studio.core.workflows.devices import AddDeviceOptions, ChangedDevice, add_device, remove_device
from studio.gui.app.task_dialog import TaskDialog
from studio.gui.app.window import MainWindow
from studio.gui.devices.add_dialog import open_add_dialog
from studio.gui.editing.layouts import hbox
from studio.gui.widgets import messages
from studio.gui.widgets.basic import Banner, button, clear_layout, label

_INTRO = "The boards and phones that Build, Try it, Evaluate, Compare and the timing of nodes can run on."


def open_devices(window: MainWindow) -> None:
    DevicesDialog(window).open()


class DevicesDialog(TaskDialog):
    def __init__(self, window: MainWindow) -> None:
        self._devices = saved_devices()
        super().__init__(window, "Devices", _INTRO, "Add a device…")
        self.names, self.notice, self.facts = QListWidget(), Banner(), QWidget()
        self.names.setAccessibleName("Devices")
        self.names.setFixedWidth(190)
        self._grid = QGridLayout(self.facts)
        self._grid.setContentsMargins(10, 0, 0, 0)
        self._grid.setHorizontalSpacing(18)
        self._grid.setAlignment(Qt.AlignmentFlag.AlignTop)
        self._grid.setColumnStretch(1, 1)
        self._for_one = [button("Remove device…", self._remove), button("Read it again", self._read_again)]
        for place, made in enumerate(self._for_one):
            self.button_row.insertWidget(place, made)
        self.body.addLayout(hbox(self.names, (self.facts, 1)))
        self.body.addWidget(self.notice)
        self.names.currentRowChanged.connect(self._show_facts)
        self.close_button.setText("Close")
        self._list()

    def start(self) -> None:
        open_add_dialog(self.main_window, partial(self._changed, "was added."))

    def run(self, function: Callable[[], ChangedDevice], show_result: Callable[[ChangedDevice], object]) -> None:
        self.notice.show_message("")
        super().run(function, show_result)
        assert self.job
        self.job.finished.connect(partial(self._show_busy, False))
        self._show_busy(True)

    def _show_busy(self, is_busy: bool) -> None:
        self.close_button.setText("Cancel" if is_busy else "Close")
        for made in self._for_one:
            made.setVisible(bool(self._devices) and not is_busy)

    @property
    def _chosen(self) -> SavedDevice:
        return self._devices[self.names.currentRow()]

    def _read_again(self) -> None:
        device = self._chosen
        read = partial(add_device, device.address, AddDeviceOptions(keyring=device.uses_keyring))
        self.run(read, partial(self._changed, "is ready."))

    def _remove(self) -> None:
        device = self._chosen
        detail = f"The folder {device.own_folder} is deleted from it, and its password and host key are forgotten."
        if messages.ask(self, f"Remove {device.name}?", detail, ["Remove"]):
            self.run(partial(remove_device, device.name), partial(self._changed, "was removed."))

    def _changed(self, what_happened: str, changed: ChangedDevice) -> None:
        self._devices = saved_devices()
        self.show_settings()
        self._list(changed.device.name)
        sentences = [f"{changed.device.name} {what_happened}", *changed.notes]
        self.notice.show_message(" ".join(sentences), "warning" if changed.notes else "good")

    def _list(self, chosen: str = "") -> None:
        names = [device.name for device in self._devices]
        self.names.blockSignals(True)
        self.names.clear()
        self.names.addItems(names)
        self.names.setCurrentRow(names.index(chosen) if chosen in names else 0)
        self.names.blockSignals(False)
        self.names.setVisible(bool(names))
        self._show_busy(False)
        self._show_facts()

    def _show_facts(self) -> None:
        clear_layout(self._grid)
        if not self._devices:
            self._grid.addWidget(label("You have added none yet."), 0, 1)
            return
        device = self._chosen
        rows = [("Address", device.address), *(device.facts.rows() if device.facts else ())]
        for row, (title, text) in enumerate(rows):
            self._grid.addWidget(heading := label(title, "muted"), row, 0, Qt.AlignmentFlag.AlignTop)
            heading.setWordWrap(False)
            self._grid.addWidget(label(text), row, 1)
