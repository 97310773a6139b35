"""Adding a device in the window, and working on it."""

import pytest
from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QApplication, QInputDialog, QLabel, QMessageBox

from studio.core.devices.saved import saved_devices
from studio.core.workflows.devices import AddDeviceOptions, add_device
from studio.gui.panels.try_it.view import TryView
from studio.gui.widgets import messages
from tests.core.backends.library.libraries import write_pictures
from tests.core.devices.beds.stand_ins import PASSWORD
from tests.gui.support import TIMEOUT_MS, click, on_toolbar, open_model_in, top_dialog, wait_for_jobs
from tests.gui.wizards.filling import choose, retype
from tests.support import small_cnn


@pytest.fixture
def answering(qtbot):
    """Answers the questions that a job puts, and lists them."""
    asked = []

    def answer():
        shown = QApplication.activeModalWidget()
        if isinstance(shown, QMessageBox):
            asked.append(shown.text())
            click(qtbot, shown, "Trust it")
        elif isinstance(shown, QInputDialog):
            asked.append(shown.labelText())
            shown.setTextValue(PASSWORD)
            shown.accept()

    timer = QTimer(interval=20, timeout=answer)
    timer.start()
    yield asked
    timer.stop()


def texts_of(widget):
    return " ".join(shown.text() for shown in widget.findChildren(QLabel) if shown.isVisible())


def test_a_board_is_added_and_a_model_is_built_tried_evaluated_and_timed_on_it(
    board, qtbot, window, answering, tmp_path
):
    model = small_cnn()
    model.metadata_props["names"] = str(dict(enumerate(["dark", "light", *"abcdefgh"])))
    tab = open_model_in(qtbot, window, model, tmp_path / "net.onnx")
    on_toolbar(qtbot, window, "build")
    build = top_dialog(window)
    click(qtbot, build, "Add a device")
    adding = top_dialog(window)
    retype(qtbot, adding.address, board.address)
    retype(qtbot, adding.form.editor("name").line, "<b>pi")
    click(qtbot, adding, "Add")
    wait_for_jobs(qtbot)
    assert board.fingerprint in answering[0] and answering[1:] == ["The password of pi on 127.0.0.1:"]
    assert build.form.target.preset.currentText() == "<b>pi (your device)"

    click(qtbot, build, "Build")
    wait_for_jobs(qtbot)
    (card,) = build.cards
    assert card.verdict.kind == "good" and "It ran on <b>pi" in card.verdict.text()
    assert {"One run, 2 threads", "95th percentile", "Peak memory"} <= set(card.figures)
    assert (card.figures["Temperature"], card.figures["Clock"]) == ("48 °C", "2.40 GHz")

    pictures = write_pictures(tmp_path / "pictures", 1)
    click(qtbot, card, "Evaluate")
    evaluating = top_dialog(window)
    evaluating.data.set_options(evaluating.data.options().replace(inputs=str(pictures), scaling="unit"))
    evaluating.form.set_values({"task": "classification"})
    click(qtbot, evaluating, "Evaluate")
    wait_for_jobs(qtbot)
    assert "It ran on <b>pi" in texts_of(top_dialog(window))
    top_dialog(window).close()

    click(qtbot, card, "Try it")
    view = top_dialog(window).findChild(TryView)
    view.trial.try_on([pictures])
    wait_for_jobs(qtbot)
    assert "It ran on <b>pi" in texts_of(view)
    board.cable.plug_in()  # which ends every connection
    view.step(1)
    wait_for_jobs(qtbot)
    assert "was lost" in str(view.trial.first.error)
    view.step(1)
    wait_for_jobs(qtbot)
    assert view.trial.first.answer
    choose(qtbot, view.device, "This computer")
    wait_for_jobs(qtbot)
    assert "under an emulator" in texts_of(view)
    top_dialog(window).close()

    click(qtbot, card, "Show the times on the graph")
    assert "ms on <b>pi" in window.panel("profile").summary.text()
    tints = {tab.canvas.scene.boxes[box].card.title: tint for box, tint in tab.canvas.picture.emphasis.tints.items()}
    assert max(tints.values()) == 1 and tints["Gemm"] < tints["Conv"]
    assert tab.document.export_jobs[0].values["device"] == "<b>pi"


def test_a_board_is_added_while_asking_for_the_best_version(board, qtbot, window, answering):
    window.action("tune").trigger()
    asking = top_dialog(window)
    click(qtbot, asking, "Add a device")
    retype(qtbot, top_dialog(window).address, board.address)
    click(qtbot, top_dialog(window), "Add")
    wait_for_jobs(qtbot)
    assert top_dialog(window) is asking and asking.device.values() == {"device": "127.0.0.1"}


def test_a_wrong_password_keeps_the_form(board, qtbot, window, answering):
    window.action("devices").trigger()
    click(qtbot, top_dialog(window), "Add a device")
    adding = top_dialog(window)
    retype(qtbot, adding.address, board.address)
    retype(qtbot, adding.password, "raspberry")
    qtbot.keyClick(adding.password, Qt.Key.Key_Return)
    wait_for_jobs(qtbot)
    assert "is wrong" in adding.problem.text() and adding.address.text() == board.address and not saved_devices()


def test_a_phone_is_chosen_from_those_connected_and_removed(phone, qtbot, window, monkeypatch):
    add_device(phone.address, AddDeviceOptions(name="old name"))  # after which adb lists it, as it does one on USB
    window.action("devices").trigger()
    listing = top_dialog(window)
    click(qtbot, listing, "Add a device")
    adding = top_dialog(window)
    qtbot.mouseClick(adding.kind, Qt.MouseButton.LeftButton, pos=adding.kind.tabRect(1).center())
    qtbot.waitUntil(lambda: adding.phones.currentData() == phone.serial, timeout=TIMEOUT_MS)
    retype(qtbot, adding.form.editor("name").line, "My phone")
    click(qtbot, adding, "Add")
    wait_for_jobs(qtbot)
    assert listing.names.currentItem().text() == "My phone" and "Android 14" in texts_of(listing.facts)

    monkeypatch.setattr(messages, "ask", lambda *question: "Remove")
    click(qtbot, listing, "Remove device")
    wait_for_jobs(qtbot)
    assert listing.notice.text() == "My phone was removed." and not saved_devices() and not phone.own_folder.exists()
