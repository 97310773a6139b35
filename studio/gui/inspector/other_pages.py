"""The inspector's pages for a value, for several nodes, and for the whole model."""

from collections import Counter
from collections.abc import Iterable
from functools import partial

import onnx_ir as ir
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QGridLayout, QVBoxLayout

from studio.core.data.metadata import others_metadata
from studio.core.model import all_graphs, real_inputs
from studio.core.model.analysis.describe import ModelSummary, OperatorUse
from studio.core.model.analysis.macs import count_macs
from studio.core.model.formatting import constant_tensor, count_text, plural
from studio.core.model.operators import input_name
from studio.core.project.document import with_declared_types
from studio.core.tasks.summary import TaskSummary, other_metadata, summarize_task
from studio.gui.background.latest import LatestJob
from studio.gui.canvas import Canvas
from studio.gui.inspector.editors import Editors
from studio.gui.inspector.page import MAX_LISTED, Page
from studio.gui.inspector.parts import Link, PropertyGrid, paragraph
from studio.gui.inspector.tensor_view import TensorView
from studio.gui.widgets.basic import button, clear_layout, label


class ValuePage(Page):
    def __init__(self, canvas: Canvas, editors: Editors, value: ir.Value) -> None:
        stored = canvas.view.tags.origin(value)
        tensor = constant_tensor(stored)
        ends = "Input" if value.is_graph_input() else "Output" if value.is_graph_output() else "Tensor"
        super().__init__(canvas, editors, ends if tensor is None else "Weights")
        self.add_problems(value)
        self.add_actions(value)
        properties = self.add_properties()
        properties.add("Name", editors.value_name(value) or paragraph(value.name or ""))
        if tensor is None:
            properties.add("Type", self.type_label(value, role=""))
        if value.doc_string:
            properties.add("Description", value.doc_string[:400])
        if tensor is not None and stored is not value:
            properties.add("Stored as", self.link_to(stored))
        elif (producer := value.producer()) is not None:
            properties.add("Comes from", self.link_to(producer), paragraph(producer.op_type, "hint"))
        uses = list(value.uses())
        for number, (node, index) in enumerate(uses[: MAX_LISTED if tensor is None else 5]):
            about = paragraph(f"{node.op_type}, as {input_name(node, index)}", "hint")
            properties.add("" if number else "Used by", self.link_to(node), about)
        if len(uses) > 1:
            properties.add("", Link(f"Select all {len(uses):,}", partial(canvas.select, value.consumers())))
        for tag in canvas.view.tags.passed_by(value):
            self.add_tag(tag)
        if tensor is not None:
            self.tensor_view = TensorView(tensor, stored.name or "", editors.cell_writer(stored))
            self.column.addWidget(self.tensor_view, 1)
        self.add_metadata(others_metadata(value.metadata_props))


class NodesPage(Page):
    """A group, or several selected nodes."""

    def __init__(self, canvas: Canvas, editors: Editors, nodes: list[ir.Node]) -> None:
        group, count = canvas.selected_group(), plural(len(nodes), "node")
        super().__init__(canvas, editors, count if group is None else group.title, "" if group is None else count)
        self.add_actions(nodes)
        if group is not None:
            self.column.addWidget(button("Open or close", partial(canvas.toggle, group)), 0, Qt.AlignmentFlag.AlignLeft)
        self._properties = self.add_properties()
        self._macs_label, self._nodes = paragraph(""), canvas.selected_with_hidden()
        self._summarizing, self._counting = LatestJob(self), LatestJob(self)
        self._summarizing.run(partial(_node_summary, self._nodes), self._show)

    def _show(self, summary: tuple[int, list[ir.Value], list[ir.Value], list[OperatorUse]]) -> None:
        weights, incoming, outgoing, operators = summary
        self._properties.add("Weights", count_text(weights))
        self._properties.add("Multiply-adds", self._macs_label)
        self.after_each_analysis(lambda: self._counting.run(self._count, self._macs_label.setText))
        self.list_values("Takes", incoming)
        self.list_values("Gives", outgoing)
        self.heading("Operators")
        self.column.addLayout(_operator_table(self.canvas, operators, self._nodes))

    def _count(self) -> str:
        counts = [count_macs(node, self.canvas.analysis.type_of) for node in self._nodes]
        return "depend on the input" if None in counts else count_text(sum(filter(None, counts)))


def _node_summary(nodes: list[ir.Node]) -> tuple[int, list[ir.Value], list[ir.Value], list[OperatorUse]]:
    """The count of weights, the values that come in and go out, and the operators."""
    inside = set(nodes)
    read = {value: constant_tensor(value) for node in nodes for value in node.inputs if value is not None}
    incoming = [value for value, tensor in read.items() if tensor is None and value.producer() not in inside]
    given = (value for node in nodes for value in node.outputs)
    outgoing = [value for value in given if value.is_graph_output() or not inside.issuperset(value.consumers())]
    operators = [OperatorUse(*entry) for entry in Counter(node.op_type for node in nodes).most_common()]
    return sum(tensor.size for tensor in read.values() if tensor is not None), incoming, outgoing, operators


class ModelPage(Page):
    def __init__(self, canvas: Canvas, editors: Editors, model: ir.Model) -> None:
        super().__init__(canvas, editors, "Model", "Click a node, an edge or a weight to see more about it.")
        self.model = model
        self.summary: ModelSummary | None = None
        self.add_actions(model)
        self._stats, self._operators = QVBoxLayout(), QVBoxLayout()
        self._stats.addWidget(paragraph("Counting…", "muted"))
        self.task: TaskSummary | None = None
        self._task = self.add_properties("What it does")
        self.add_buttons(editors.task_actions(model))
        self.list_values("Inputs", real_inputs(model))
        self.list_values("Outputs", list(model.graph.outputs))
        self.heading("Summary")
        self.column.addLayout(self._stats)
        self.column.addLayout(self._operators)
        self.add_metadata(other_metadata(model))
        self._recognising = LatestJob(self, interrupts=False)
        self._recognising.failed.connect(lambda error: self._task.add("Task", str(error)))
        self._recognising.run(lambda: summarize_task(with_declared_types(model)), self._show_task)
        self._describing = LatestJob(self, interrupts=False)
        self._describing.failed.connect(lambda error: self._stats.addWidget(paragraph(str(error))))
        self.after_each_analysis(self._describe)

    def _show_task(self, task: TaskSummary) -> None:
        self.task = task
        for caption, text in task.facts.items():
            self._task.add(caption, text)

    def _describe(self) -> None:
        analysis = self.canvas.analysis
        if analysis.current and self.model is self.canvas.model:
            self._describing.run(analysis.summarize(), self._show)

    def _show(self, summary: ModelSummary) -> None:
        self.summary, properties = summary, PropertyGrid()
        clear_layout(self._stats)
        clear_layout(self._operators)
        self._stats.addLayout(properties)
        for name, text in summary.facts().items():
            properties.add(name, text)
        self._operators.addSpacing(7)
        self._operators.addWidget(label("Operators", "heading"))
        self._operators.addLayout(_operator_table(self.canvas, summary.operators, None))


def _operator_table(canvas: Canvas, operators: list[OperatorUse], among: list[ir.Node] | None) -> QGridLayout:
    """Clicking an operator selects its nodes: in the graph that is shown, or else in the first that has any."""

    def select(operator: str) -> None:
        assert canvas.model
        places: list[Iterable[ir.Node]] = [among] if among else [canvas.graph or [], *all_graphs(canvas.model)]
        for nodes in places:
            if found := [node for node in nodes if operator in (node.op_type, f"{node.domain}.{node.op_type}")]:
                canvas.select(found)
                return

    grid, right = QGridLayout(), Qt.AlignmentFlag.AlignRight
    grid.setColumnStretch(0, 1)
    grid.setHorizontalSpacing(10)
    grid.setVerticalSpacing(4)
    rows = [["Count", "Weights", "Mul-adds"]]
    for number, use in enumerate(operators[:100], 1):
        grid.addWidget(Link(use.operator, partial(select, use.operator)), number, 0)
        rows.append([count_text(stat) if stat else "" for stat in (use.count, use.weights, use.multiply_adds)])
    for number, row in enumerate(rows):
        for column, text in enumerate(row[: 3 if among is None else 1], 1):
            if text:
                cell = label(text, "" if number else "hint")
                cell.setWordWrap(False)
                grid.addWidget(cell, number, column, right)
    return grid
