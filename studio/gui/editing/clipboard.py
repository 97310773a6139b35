"""Copied nodes. They stay in this program, with their weights where they lie; the system's clipboard holds a ticket."""

import uuid
import weakref
from collections.abc import Callable
from functools import partial

import onnx_ir as ir
from PySide6.QtCore import QMimeData
from PySide6.QtWidgets import QApplication

from studio.core.model import real_inputs
from studio.core.model.subgraphs import node_label
from studio.core.project.document import Document
from studio.core.steps import edit
from studio.core.steps.edit.attachments import ModelFile
from studio.core.steps.edit.fragments import copy_nodes
from studio.gui.editing.context import EditContext

_NODES_MIME = "application/x-model-studio-nodes"
_copied: dict[bytes, tuple[ModelFile, weakref.ref[Document]]] = {}  # by ticket: the part, and where it is from


def copy(bench: EditContext, nodes: list[ir.Node], then: Callable[[], object]) -> None:
    def keep(part: ir.Model) -> None:
        ticket, data = uuid.uuid4().bytes, QMimeData()
        _copied.clear()
        _copied[ticket] = ModelFile(part, "pasted"), weakref.ref(bench.document)
        data.setData(_NODES_MIME, ticket)
        data.setText("\n".join(map(node_label, nodes)))
        QApplication.clipboard().setMimeData(data)
        then()

    work = partial(copy_nodes, bench.model, nodes, bench.canvas.analysis.findings)
    bench.window.run_job("Copying", work, keep).finish_within()


def paste_step(bench: EditContext) -> edit.Paste | None:
    """In their own model, the nodes read what they read before. A selected edge feeds their first input instead."""
    data = QApplication.clipboard().mimeData()
    if data is None or (copied := _copied.get(bytes(data.data(_NODES_MIME).data()))) is None:
        return None
    part, home = copied
    names = [value.name or "" for value in real_inputs(part.model)]
    visible = bench.visible_values() if home() is bench.document else {}
    links = {name: bench.value(visible[name]) for name in names if name in visible}
    if names and (value := bench.canvas.selected_value()) is not None:
        links[names[0]] = bench.value(value)
    options = {"links": links, "graph": bench.place()}
    return edit.Paste(file=part, **{name: option for name, option in options.items() if option})
