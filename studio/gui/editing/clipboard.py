"""Copied nodes. They stay in this process and share their weights; the system's clipboard holds only a token."""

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
_copied: dict[bytes, tuple[ModelFile, weakref.ref[Document]]] = {}  # by token: the nodes, and their document


def copy(context: EditContext, nodes: list[ir.Node], then: Callable[[], object]) -> None:
    def keep(part: ir.Model) -> None:
        token, data = uuid.uuid4().bytes, QMimeData()
        _copied.clear()
        _copied[token] = ModelFile(part, "pasted"), weakref.ref(context.document)
        data.setData(_NODES_MIME, token)
        data.setText("\n".join(map(node_label, nodes)))
        QApplication.clipboard().setMimeData(data)
        then()

    work = partial(copy_nodes, context.model, nodes, context.canvas.analysis.result)
    context.window.run_job("Copying", work, keep).finish_within()


def paste_step(context: EditContext) -> edit.Paste | None:
    """In their own model, pasted nodes keep their inputs. A selected edge feeds their first input instead."""
    data = QApplication.clipboard().mimeData()
    if data is None or (copied := _copied.get(bytes(data.data(_NODES_MIME).data()))) is None:
        return None
    part, source = copied
    names = [value.name or "" for value in real_inputs(part.model)]
    visible = context.visible_values() if source() is context.document else {}
    links = {name: context.value_ref(visible[name]) for name in names if name in visible}
    if names and (value := context.canvas.selected_value()) is not None:
        links[names[0]] = context.value_ref(value)
    options = {"links": links, "graph": context.graph_ref()}
    return edit.Paste(file=part, **{name: option for name, option in options.items() if option})
