"""From the sample checkpoint to a checked library, by mouse."""

import onnx
from PySide6.QtCore import Qt

from studio.core import RunOptions, run
from studio.gui.widgets import pickers
from tests.core.formats.pytorch.files import PICTURES
from tests.gui.support import click, on_toolbar, wait_for_jobs


def test_the_sample_is_converted_edited_compared_and_built(hands, qtbot, window, tmp_path, monkeypatch):
    monkeypatch.setattr(pickers, "output_folder", lambda source: tmp_path)
    click(qtbot, window, "Try the sample")
    wait_for_jobs(qtbot)
    click(qtbot, hands.dialog, "Finish")
    wait_for_jobs(qtbot)
    assert hands.dialog.verdict.text().startswith("Same results as model_best.pth.tar")
    click(qtbot, hands.dialog, "Done")
    hands.wait()
    converted = onnx.load(tmp_path / "model_best.onnx")

    first = next(node.name for node in hands.model.graph if node.op_type == "Conv")
    hands.click_at(hands.at_node(first))
    hands.type(hands.line("attribute pads"), "0, 0, 2, 2", confirm=True)
    on_toolbar(qtbot, window, "compare")
    click(qtbot, hands.dialog, "Compare")
    wait_for_jobs(qtbot)
    view = window.panel("comparison").view
    assert view.banner.kind == "bad" and view.plot.isVisible()
    assert [node.name for node in hands.canvas.selected_nodes()] == [first]

    on_toolbar(qtbot, window, "save")
    assert onnx.load(tmp_path / "model_best.onnx").graph.node != converted.graph.node
    hands.press(Qt.Key.Key_Z, Qt.KeyboardModifier.ControlModifier)
    on_toolbar(qtbot, window, "save")
    assert onnx.load(tmp_path / "model_best.onnx") == converted

    on_toolbar(qtbot, window, "build")
    click(qtbot, hands.dialog, "Build")
    wait_for_jobs(qtbot)
    (card,) = hands.dialog.cards
    assert card.verdict.kind == "good"
    (deploy,) = card.result.folder.glob("*.deploy.json")
    click(qtbot, hands.dialog, "Done")
    answer = run(RunOptions(source=deploy, inputs=PICTURES / "star" / "star1.png"))
    assert "star" in answer.first.lines[0]

    click(qtbot, window.tab.switch, "Variants")
    wait_for_jobs(qtbot)
    source, edited, built = (row.variant for row in window.tab.view("variants").tree.rows.values())
    assert (source.verdict, built.verdict, built.parent, edited.parent) == ("same", "same", source.id, source.id)
    assert built.size == card.result.library.stat().st_size and built.times and built.memory
    assert not window.errors
