"""The build dialog, for the browser and for microcontrollers."""

import urllib.request

from PySide6.QtGui import QDesktopServices

from tests.gui.support import click, open_model_in, top_dialog, wait_for_jobs
from tests.support import parse_model


def dialog_for(qtbot, window, model, path, preset):
    open_model_in(qtbot, window, model, path)
    window.action("build").trigger()
    dialog = top_dialog(window)
    dialog.form.target.preset.setCurrentText(preset)
    return dialog


def test_a_web_library_opens_in_the_browser(qtbot, window, tmp_path, monkeypatch):
    model = parse_model("g (float[1,8] x) => (float[1,8] y) { y = Relu(x) }")
    dialog = dialog_for(qtbot, window, model, tmp_path / "net.onnx", "Web browser")
    assert [name for name, editor in dialog.form.target.editors.items() if editor.isVisible()] == ["os"]
    click(qtbot, dialog, "Build")
    wait_for_jobs(qtbot)
    (card,), opened = dialog.cards, []
    monkeypatch.setattr(QDesktopServices, "openUrl", lambda url: opened.append(url.toString()) or True)
    click(qtbot, card, "Open in the browser")
    page = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(opened[0]).read()
    assert card.verdict.kind == "good" and b"./net.mjs" in page
    click(qtbot, dialog, "Done")
