from PySide6.QtWidgets import QDialog, QLabel

from studio.core.jobs.extras import Extra
from studio.gui.wizards.extras import open_extras
from tests.gui.support import click


def test_the_optional_parts_fit_a_small_screen_and_no_licence_is_cut_off(qtbot, window, monkeypatch):
    monkeypatch.setattr(Extra, "is_installed", lambda _: False)
    open_extras(window)
    qtbot.waitExposed(dialog := window.findChild(QDialog))
    qtbot.wait(50)
    (licence,) = (label for label in dialog.findChildren(QLabel) if "AGPL" in label.text())
    assert dialog.height() < 680 and licence.height() >= licence.heightForWidth(licence.width())
    click(qtbot, dialog, "Close")
