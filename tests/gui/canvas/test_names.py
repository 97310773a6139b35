"""Whatever a model calls things, it is shown and exported as the text that it is."""

from xml.etree import ElementTree

import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QTextDocumentFragment
from PySide6.QtWidgets import QLabel, QWidget

from studio.core.steps import edit
from studio.gui.canvas.tooltips import tooltip_for
from studio.gui.editing.context import EditContext
from tests.core.steps.edit.models import chain, edited
from tests.gui.canvas.viewing import header_of, node, rest, view

NAMES = ["<b>x</b>", "=1+1", "模型", "a&b", "\x1b[2J"]


def named(name):
    renames = edit.RenameValue(value="x", to=name), edit.RenameNode(node="neg", to=name)
    return edited(chain(), *renames, edit.SetMetadata(doc_string=name, entries={name: name}))


def as_read(markup):
    return QTextDocumentFragment.fromHtml(markup).toPlainText()


@pytest.mark.parametrize("name", NAMES)
def test_labels_tooltips_and_svg(qtbot, window, tmp_path, name):
    canvas = view(qtbot, window, named(name), tmp_path)
    EditContext(window).apply(edit.SetAttribute(node="act", name="alpha", value=1))
    rest(qtbot, canvas)
    EditContext(window).apply(edit.Connect(node=name, value=None))
    rest(qtbot, canvas)
    assert name in as_read(tooltip_for(canvas.hit(header_of(canvas, node(canvas, name))), canvas.analysis))
    assert name in as_read(window.show_panel("history").list.item(2).toolTip())
    assert name in as_read(window.show_panel("problems").rows.model().index(0).data(Qt.ItemDataRole.ToolTipRole))
    labels = [label for label in window.findChildren(QLabel) if name in label.text()]
    assert labels and {label.textFormat() for label in labels} == {Qt.TextFormat.PlainText}
    assert any(name in as_read(widget.toolTip()) for widget in window.inspector.findChildren(QWidget))

    canvas.exporter(tmp_path / "graph.svg")()
    texts = [text.text for text in ElementTree.parse(tmp_path / "graph.svg").iterfind(".//{*}text")]
    assert name.replace("\x1b", "\ufffd") in texts
