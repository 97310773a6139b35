"""Adds, inserts or replaces an operator."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import onnx_ir as ir
from onnx.defs import OpSchema
from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QCheckBox, QHBoxLayout, QVBoxLayout, QWidget

from studio.core.jobs import StudioError
from studio.core.model.formatting import constant_tensor
from studio.core.model.operators import operator_summary
from studio.core.model.subgraphs import node_label
from studio.core.steps import edit
from studio.core.steps.edit.preview import try_operator
from studio.gui.background.latest import Latest
from studio.gui.editing.context import EditContext
from studio.gui.editing.dialogs import EditDialog
from studio.gui.editing.insertion_point import Spot
from studio.gui.editing.operand_editor import ValueNames, as_operands
from studio.gui.editing.operator_form import OperatorForm
from studio.gui.editing.operator_list import OperatorList
from studio.gui.editing.rows import Rows
from studio.gui.forms.editors import ChoiceEditor, TextEditor
from studio.gui.widgets.basic import ElidedLabel, clear_layout, label, scrolling

_PREVIEW_MS = 250


def place_operator(bench: EditContext, operator: str, spot: Spot | None, sources: Sequence[ir.Value] = ()) -> None:
    """An operator that leaves nothing to ask is put in at once."""
    schema = bench.schema("", operator)
    is_plain = schema is not None and schema.max_input == schema.max_output == 1 and not schema.attributes
    if is_plain and spot is not None and (spot.readers <= 1 or spot.use is None):
        bench.apply(edit.InsertNode(operator=operator, value=bench.value(spot.value)), select=True)
    else:
        OperatorDialog(bench, spot, sources, operator=operator).open()


class OperatorDialog(EditDialog):
    """It inserts at `spot`, or replaces `replacing`, or else adds a node that reads `sources`."""

    def __init__(
        self,
        bench: EditContext,
        spot: Spot | None = None,
        sources: Sequence[ir.Value] = (),
        replacing: ir.Node | None = None,
        operator: str = "",
    ) -> None:
        if replacing is not None:
            words = ("Change a node", f"{node_label(replacing)} keeps its place in the graph.", "Change")
        elif spot is not None:
            words = ("Insert an operator", f"“{spot.value.name}” will pass through it.", "Insert")
        else:
            words = ("Add an operator", "Afterwards, drag from its result to whatever is to read it.", "Add")
        super().__init__(bench, *words, select=replacing is None)
        self._spot, self._replacing, self._names = spot, replacing, ValueNames(bench)
        self._given: list[ir.Value | None] = list(replacing.inputs if replacing else [spot.value] if spot else sources)
        self.operator, self.domain = "", ""
        self.form: OperatorForm | None = None
        self.name, self.readers = TextEditor(placeholder="automatic"), self._readers_choice()
        self.reciprocal = QCheckBox("Take the reciprocal of the constant, so that the results stay the same")
        self.preview = label("", "muted")
        self._previews = Latest(self, interrupts=False)
        self._previews.failed.connect(lambda error: self.preview.setText(error.message))
        self._preview_timer = QTimer(self, singleShot=True, interval=_PREVIEW_MS)
        self._preview_timer.timeout.connect(self._try)
        self._lay_out()
        if replacing is not None:
            self._show_operator(replacing.op_type, replacing.domain)
        self.list.highlight(operator or self.operator)
        if operator:
            self._focus_form()
        else:
            self.list.setFocus()

    def _readers_choice(self) -> ChoiceEditor:
        spot, choices = self._spot, {}
        if spot is not None and spot.readers > 1:
            if spot.use is not None:
                choices["one"] = f"Only {node_label(spot.use.node)}"
            choices["all"] = f"All {spot.readers} that read it"
            if spot.value.is_graph_output():
                choices["output"] = "Only the output"
        return ChoiceEditor(choices or {"all": ""})

    def _lay_out(self) -> None:
        self.list = OperatorList()
        self.list.setFixedWidth(220)
        self.list.view.setDragEnabled(False)
        self.list.set_opset(self.bench.lookout.opset(self.bench.graph) or 1)
        self.list.pointed.connect(self._show_operator)
        self.list.chosen.connect(self._focus_form)
        self._title, self._about = ElidedLabel("Choose an operator", "heading"), label("", "muted")
        self._holder, rows, side = QVBoxLayout(), Rows(), QWidget()
        column = QVBoxLayout(side)
        column.setContentsMargins(6, 2, 6, 0)
        column.addWidget(self._title)
        column.addWidget(self._about)
        column.addLayout(self._holder)
        column.addWidget(self.reciprocal)
        column.addLayout(rows)
        column.addStretch()
        if self.readers.combo.count() > 1:
            rows.add("Insert it for", self.readers)
        if self._replacing is None:
            rows.add("Name", self.name)
        self.reciprocal.setChecked(True)
        self.reciprocal.hide()
        scroller, right, row = scrolling(side), QVBoxLayout(), QHBoxLayout()
        scroller.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        scroller.setMinimumHeight(360)
        right.addWidget(scroller, 1)
        right.addWidget(self.preview)
        self.preview.setContentsMargins(6, 0, 0, 0)
        row.addWidget(self.list)
        row.addLayout(right, 1)
        self.body.addLayout(row)
        self.resize(820, 520)

    @property
    def _schema(self) -> OpSchema | None:
        return self.bench.schema(self.domain, self.operator)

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

    def _common(self) -> dict[str, Any]:
        if self.form is None:
            raise StudioError("No operator is chosen.", "Choose one from the list.")
        results = self.form.results.value() if self.form.results else None
        options = {"attributes": self.form.changed_attributes(), "name": self.name.value(), "outputs": results}
        return {
            key: value for key, value in {"operator": self.operator, "domain": self.domain, **options}.items() if value
        }

    def _try(self) -> None:
        """Shows what the operator would give, before it is put in."""
        try:
            options = self._common()
            assert self.form
            given = self.form.given_inputs()
            step = edit.AddNode(**options, inputs=as_operands(self.bench, self._schema, given))
        except StudioError as error:
            self._previews.drop()
            self.preview.setText(error.message)
            return
        values, findings = [each for each in given if isinstance(each, ir.Value)], self.bench.canvas.analysis.findings
        work = partial(try_operator, self.bench.model, step, values, findings, self._replacing)
        self._previews.run(work, self.preview.setText)

    def step(self) -> edit.Edit:
        bench, options = self.bench, self._common()
        assert self.form
        given = self.form.given_inputs()
        if self._replacing is not None:
            return self._replacement(self._replacing, options, given)
        if (spot := self._spot) is None:
            options |= {"graph": bench.place()} if bench.place() else {}
            return edit.AddNode(**options, inputs=as_operands(bench, self._schema, given))
        if spot.value not in given:
            raise StudioError(f"No input reads “{spot.value.name}”.", "Choose it for one of the inputs.")
        operands, position = as_operands(bench, self._schema, given), given.index(spot.value)
        del operands[position]
        options |= {key: value for key, value in (("inputs", operands), ("position", position)) if value}
        is_outer = spot.value.graph is not bench.graph
        if spot.use is not None and (self.readers.value() == "one" or (is_outer and spot.readers == 1)):
            return edit.InsertNode(**options, before=bench.node(spot.use.node), input=spot.use.idx)
        options |= {"only_output": True} if self.readers.value() == "output" else {}
        return edit.InsertNode(**options, value=bench.value(spot.value))

    def _replacement(self, node: ir.Node, options: dict[str, Any], given: list[Any]) -> edit.Edit:
        bench, operands = self.bench, as_operands(self.bench, self._schema, given)
        if operands != as_operands(bench, self._schema, list(node.inputs)):
            options["inputs"] = operands
        step = edit.ReplaceOperator(node=bench.node(node), **options)
        divisor = self._divisor()
        if divisor is None or not self.reciprocal.isChecked() or given[1] is not divisor:
            return step
        invert = edit.InvertInitializer(value=bench.value(divisor), only_for=bench.node(node))
        summary = f"Replaced {node.op_type} with {self.operator} by the reciprocal in {node_label(node)}"
        return edit.Several(steps=[step, invert], summary=summary)
