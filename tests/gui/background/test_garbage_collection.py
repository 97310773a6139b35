"""With automatic collection off, the window still frees outdated versions and closed models."""

import gc
import sys
import threading
import weakref

import onnx_ir as ir
import pytest
from PySide6.QtCore import QCoreApplication, QEvent, Qt

from studio.core.project import document as documents
from studio.core.steps import edit
from studio.gui.application import keep_responsive
from studio.gui.background import garbage_collection
from studio.gui.background.garbage_collection import GarbageCollector
from studio.gui.editing.context import EditContext
from tests.core.steps.edit.models import W, X, assert_gives, chain, leaky
from tests.gui.support import wait_for_jobs


@pytest.fixture
def collector(window, monkeypatch):
    """The window's own collector. Objects that exist already are hidden from it and from `gc.get_objects`."""
    monkeypatch.setattr(sys, "setswitchinterval", lambda seconds: None)
    gc.collect()
    gc.freeze()
    keep_responsive(window)
    yield window.findChild(GarbageCollector)
    gc.unfreeze()
    gc.enable()


class Cycle:
    def __init__(self):
        self.itself = self


def test_old_garbage_is_collected_on_the_gui_thread_once_the_heap_has_doubled(qtbot, request, monkeypatch):
    gc.collect()  # what earlier tests left must not count toward the heap
    monkeypatch.setattr(garbage_collection, "_MIN_HEAP_BLOCKS", sys.getallocatedblocks() + 400_000)
    request.getfixturevalue("collector")
    cycle, threads = Cycle(), []
    weakref.finalize(cycle, lambda: threads.append(threading.current_thread()))
    gc.collect()  # moves it to the oldest generation
    del cycle
    qtbot.wait(600)
    assert not threads
    ballast = [[] for _ in range(500_000)]
    qtbot.waitUntil(lambda: threads == [threading.main_thread()])
    del ballast


def test_outdated_versions_and_closed_models_are_freed(hands, collector, monkeypatch):
    def graphs_left():
        wait_for_jobs(hands.qtbot)
        QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
        return sum(type(each) is ir.Graph and any(node.name == "neg" for node in each) for each in gc.get_objects())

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
    wait_for_jobs(hands.qtbot)
    collector.collect_if_inactive(Qt.ApplicationState.ApplicationInactive)
    hands.qtbot.waitUntil(lambda: graphs_left() == in_memory + 2)  # with `model` and `held`
    assert len(held.graph) == len(model.graph) + 6
    del document
    hands.window.remove_tab(hands.window.tab)
    hands.qtbot.waitUntil(lambda: graphs_left() == 2)
    assert_gives(held, y=leaky(-X @ W))
