"""Filling in the convert wizard."""

from PySide6.QtCore import Qt

from tests.gui.support import LEFT, click, wait_for_jobs


def finish(qtbot, wizard):
    click(qtbot, wizard, "Finish")
    wait_for_jobs(qtbot)


def retype(qtbot, line, text):
    line.selectAll()
    qtbot.keyClicks(line, text)


def choose(qtbot, combo, start):
    """Opens the list, and takes the entry whose text starts so."""
    qtbot.mouseClick(combo, LEFT)
    combo.view().setCurrentIndex(combo.model().index(combo.findText(start, Qt.MatchFlag.MatchStartsWith), 0))
    qtbot.keyClick(combo.view(), Qt.Key.Key_Return)
    assert combo.currentText().startswith(start)
