"""Adds, inserts or replaces an operator."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import onnx_ir as ir
from onnx.defs import OpSchema
from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QCheckBox, QVBoxLayout, QWidget

from studio.core.jobs import StudioError
from studio.core.model.formatting import constant_tensor
from studio.core.model.operators import operator_summary
from studio.core.model.subgraphs import node_label
from studio.core.steps import edit
from studio.core.steps.edit.preview import preview_operator
from studio.gui.background.latest import LatestJob
from studio.gui.editing.context import EditContext
from studio.gui.editing.dialogs import EditDialog
from studio.gui.editing.insertion_point import InsertionPoint
from studio.gui.editing.layouts import hbox, vbox
from studio.gui.editing.operand_editor import ValueNames, as_operands
from studio.gui.editing.operator_form import OperatorForm
from studio.gui.editing.operator_list import OperatorList
from studio.gui.editing.rows import FormRows
from studio.gui.forms.editors import ChoiceEditor, TextEditor
from studio.gui.widgets.basic import ElidedLabel, clear_layout, label, scrolling

_PREVIEW_MS = 250


def place_operator(
    context: EditContext, operator: str, point: InsertionPoint | None, sources: Sequence[ir.Value] = ()
) -> None:
    """Insert the operator at once if it has no options, and otherwise open its dialog."""
    schema = context.schema("", operator)
    is_plain = schema is not None and schema.max_input == schema.max_output == 1 and not schema.attributes
    if is_plain and point is not None and (point.consumer_count <= 1 or point.use is None):
        context.apply(edit.InsertNode(operator=operator, value=context.value_ref(point.value)), select=True)
    else:
        OperatorDialog(context, point, sources, operator=operator).open()


class OperatorDialog(EditDialog):
    """It inserts at `point`, or replaces `replacing`, or else adds a node that reads `sources`."""

    def __init__(
        self,
        context: EditContext,
        point: InsertionPoint | None = None,
        sources: Sequence[ir.Value] = (),
        replacing: ir.Node | None = None,
        operator: str = "",
    ) -> None:
        if replacing is not None:
            words = ("Change a node", f"{node_label(replacing)} keeps its place in the graph.", "Change")
        elif point is not None:
            words = ("Insert an operator", f"“{point.value.name}” will pass through it.", "Insert")
        else:
            words = ("Add an operator", "Afterwards, drag from its result to whatever is to read it.", "Add")
        super().__init__(context, *words, select=replacing is None)
        self._point, self._replacing, self._names = point, replacing, ValueNames(context)
        self._given: list[ir.Value | None] = list(
            replacing.inputs if replacing else [point.value] if point else sources
        )
        self.operator, self.domain = "", ""
        self.form: OperatorForm | None = None
        self.name, self.readers = TextEditor(placeholder="automatic"), self._readers_choice()
        self.reciprocal = QCheckBox("Take the reciprocal of the constant, so that the results stay the same")
        self.preview = label("", "muted")
        self._previews = LatestJob(self, interrupts=False)
        self._previews.failed.connect(lambda error: self.preview.setText(error.message))
        self._preview_timer = QTimer(self, singleShot=True, interval=_PREVIEW_MS)
        self._preview_timer.timeout.connect(self._update_preview)
        self._lay_out()
        if replacing is not None:
            self._show_operator(replacing.op_type, replacing.domain)
        self.list.highlight(operator or self.operator)
        if operator:
            self._focus_form()
        else:
            self.list.setFocus()

    def _readers_choice(self) -> ChoiceEditor:
        point, choices = self._point, {}
        if point is not None and point.consumer_count > 1:
            if point.use is not None:
                choices["one"] = f"Only {node_label(point.use.node)}"
            choices["all"] = f"All {point.consumer_count} that read it"
            if point.value.is_graph_output():
                choices["output"] = "Only the output"
        return ChoiceEditor(choices or {"all": ""})

    def _lay_out(self) -> None:
        self.list = OperatorList()
        self.list.setFixedWidth(220)
        self.list.view.setDragEnabled(False)
        self.list.set_opset(self.context.query.opset(self.context.graph) or 1)
        self.list.pointed.connect(self._show_operator)
        self.list.chosen.connect(self._focus_form)
        self._title, self._about = ElidedLabel("Choose an operator", "heading"), label("", "muted")
        self._holder, rows, side = QVBoxLayout(), FormRows(), QWidget()
        vbox(self._title, self._about, self._holder, self.reciprocal, rows, on=side, margins=(6, 2, 6, 0)).addStretch()
        if self.readers.combo.count() > 1:
            rows.add("Insert it for", self.readers)
        if self._replacing is None:
            rows.add("Name", self.name)
        self.reciprocal.setChecked(True)
        self.reciprocal.hide()
        scroller = scrolling(side)
        scroller.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        scroller.setMinimumHeight(360)
        self.preview.setContentsMargins(6, 0, 0, 0)
        self.body.addLayout(hbox(self.list, (vbox((scroller, 1), self.preview), 1)))
        self.resize(820, 520)

    @property
    def _schema(self) -> OpSchema | None:
        return self.context.schema(self.domain, self.operator)

    def _show_operator(self, operator: str, domain: str = "") -> None:
        if (operator, domain) == (self.operator, self.domain):
            return
        self.operator, self.domain = operator, domain
        self._title.setText(operator)
        self._about.setText(operator_summary(domain, operator))
        clear_layout(self._holder)
        self.form = OperatorForm(self._schema, self._names, self._given, self._replacing)
        self.form.changed.connect(self._preview_timer.start)
        self._holder.addWidget(self.form)
        self.reciprocal.setVisible(self._divisor() is not None)
        self.preview.setText("")
        self._preview_timer.start()

    def _focus_form(self) -> None:
        if self.form is not None:
            empty = [editor for editor in self.form.inputs if not editor.line.text()]
            [*empty, *self.form.attributes.values(), self.run_button][0].setFocus()

    def _divisor(self) -> ir.Value | None:
        """The constant whose reciprocal turns a Div into a Mul, or back."""
        node = self._replacing
        if node is None or {node.op_type, self.operator} != {"Div", "Mul"} or len(node.inputs) != 2:
            return None
        tensor = None if node.inputs[1] is None else constant_tensor(node.inputs[1])
        return node.inputs[1] if tensor is not None and tensor.dtype.is_floating_point() else None

    def _common_options(self) -> dict[str, Any]:
        if self.form is None:
            raise StudioError("No operator is chosen.", "Choose one from the list.")
        results = self.form.results.value() if self.form.results else None
        options = {"attributes": self.form.changed_attributes(), "name": self.name.value(), "outputs": results}
        return {
            key: value for key, value in {"operator": self.operator, "domain": self.domain, **options}.items() if value
        }

    def _update_preview(self) -> None:
        """Show the operator's output types before it is inserted."""
        try:
            options = self._common_options()
            assert self.form
            given = self.form.given_inputs()
            step = edit.AddNode(**options, inputs=as_operands(self.context, self._schema, given))
        except StudioError as error:
            self._previews.drop()
            self.preview.setText(error.message)
            return
        values, findings = [each for each in given if isinstance(each, ir.Value)], self.context.canvas.analysis.result
        work = partial(preview_operator, self.context.model, step, values, findings, self._replacing)
        self._previews.run(work, self.preview.setText)

    def step(self) -> edit.Edit:
        context, options = self.context, self._common_options()
        assert self.form
        given = self.form.given_inputs()
        if self._replacing is not None:
            return self._replacement(self._replacing, options, given)
        if (point := self._point) is None:
            options |= {"graph": context.graph_ref()} if context.graph_ref() else {}
            return edit.AddNode(**options, inputs=as_operands(context, self._schema, given))
        if point.value not in given:
            raise StudioError(f"No input reads “{point.value.name}”.", "Choose it for one of the inputs.")
        operands, position = as_operands(context, self._schema, given), given.index(point.value)
        del operands[position]
        options |= {key: value for key, value in (("inputs", operands), ("position", position)) if value}
        is_outer = point.value.graph is not context.graph
        if point.use is not None and (self.readers.value() == "one" or (is_outer and point.consumer_count == 1)):
            return edit.InsertNode(**options, before=context.node_ref(point.use.node), input=point.use.idx)
        options |= {"only_output": True} if self.readers.value() == "output" else {}
        return edit.InsertNode(**options, value=context.value_ref(point.value))

    def _replacement(self, node: ir.Node, options: dict[str, Any], given: list[Any]) -> edit.Edit:
        context, operands = self.context, as_operands(self.context, self._schema, given)
        if operands != as_operands(context, self._schema, list(node.inputs)):
            options["inputs"] = operands
        step = edit.ReplaceOperator(node=context.node_ref(node), **options)
        divisor = self._divisor()
        if divisor is None or not self.reciprocal.isChecked() or given[1] is not divisor:
            return step
        invert = edit.InvertInitializer(value=context.value_ref(divisor), only_for=context.node_ref(node))
        summary = f"Replaced {node.op_type} with {self.operator} by the reciprocal in {node_label(node)}"
        return edit.Several(steps=[step, invert], summary=summary)
