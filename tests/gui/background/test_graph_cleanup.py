"""Memory comes back without a full collection, which would stop the window."""

import gc

import onnx_ir as ir
import pytest
from PySide6.QtCore import QCoreApplication, QEvent

from studio.core.model import copy_model
from studio.core.model.dismantling import dismantle
from studio.core.project import document as documents
from studio.core.steps import edit
from studio.gui.editing.context import EditContext
from tests.core.steps.edit.models import W, X, assert_gives, chain, leaky
from tests.gui.support import settle
from tests.support import parse_model

BRANCHING = """m (bool c, float[2] x) => (float[2] y) <float[2] w = {1, 2}> {
    [choose] y = If(c) <then_branch = a () => (float[2] t) { [inner] t = Add(x, w) },
                        else_branch = b () => (float[2] e) { e = Neg(x) }>
}"""


@pytest.fixture
def parts():
    """Counts the parts of graphs that were made since, with Python's own collector off."""

    def count(kind=ir.Node | ir.Value | ir.Graph):
        return [each for each in gc.get_objects() if type(each) in getattr(kind, "__args__", [kind])]

    gc.collect()
    gc.disable()
    gc.freeze()
    yield count
    gc.unfreeze()
    gc.enable()


def test_a_dismantled_graph_is_freed_at_once_and_its_copy_is_unharmed(parts):
    model = parse_model(BRANCHING)
    gc.collect()
    before = len(parts())
    dismantle(copy_model(model).graph)
    assert len(parts()) == before and len(list(model.graph.all_nodes())) == 3


def test_outdated_versions_and_closed_models_are_freed(hands, parts, monkeypatch):
    def graphs_left():
        settle(hands.qtbot)
        QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
        return sum(hasattr(graph, "_nodes") and any(n.name == "neg" for n in graph) for graph in parts(ir.Graph))

    monkeypatch.setattr(documents, "NEARBY_NODES", 1)
    model = chain()
    document = hands.open(model)
    for number in range(12):
        hands.canvas.select([hands.node("neg")])
        EditContext(hands.window).apply(edit.InsertNode(after="neg", operator="Identity"), select=True)
        hands.wait()
        if number == 5:
            held = document.model
    hands.window.show_panel("history").list.setCurrentRow(3)
    hands.wait()
    assert document.position == 3 and hands.canvas.model is document.model
    in_memory = sum(version.is_in_memory for version in document.versions)
    hands.qtbot.waitUntil(lambda: graphs_left() == in_memory + 2)  # with `model` and `held`
    assert len(held.graph) == len(model.graph) + 6
    del document
    hands.window.remove_tab(hands.window.tab)
    hands.qtbot.waitUntil(lambda: graphs_left() == 2)
    assert_gives(held, y=leaky(-X @ W))
