"""Another picture size in the dialog, and dropped files of formats that are not read."""

import pytest
from PySide6.QtWidgets import QLineEdit

from tests.core.formats.test_foreign import FILES
from tests.core.steps.edit.models import outputs
from tests.core.steps.edit.test_picture_size import no_head, windows, written
from tests.gui.support import click, drop, top_dialog
from tests.support import random_array


def test_the_dialog_offers_a_size_that_works_and_takes_it(hands, qtbot):
    hands.open(written([windows], no_head, (16, 16)))
    hands.window.action("set-input-shapes").trigger()
    dialog = hands.dialog
    shape = next(line for line in dialog.findChildren(QLineEdit) if "16" in line.text())
    hands.type(shape, "1x3x22x32")
    click(qtbot, dialog, "Apply")
    qtbot.waitUntil(lambda: "works is 24×32" in dialog.problem.text(), timeout=30_000)
    hands.type(shape, "1x3x24x32")
    hands.finish("Apply")
    assert outputs(hands.model, x=random_array(1, 3, 24, 32))["y"].shape == (1, 8, 12, 16)


@pytest.mark.parametrize("name", ["yolov4.cfg", "inference.json", "ir.xml"])
def test_a_dropped_file_is_named_for_what_it_is(window, tmp_path, name):
    contents, said = FILES[name]
    (tmp_path / name).write_bytes(contents)
    drop(window, tmp_path / name)
    (error,) = window.errors
    assert said.partition(".")[0] in error.message and not window.tabs
    top_dialog(window).close()
