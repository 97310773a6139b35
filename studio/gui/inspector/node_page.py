"""The inspector's page for one node."""

import textwrap
from functools import partial

import onnx_ir as ir
from onnx.defs import OpSchema
from PySide6.QtGui import QTextDocument
from PySide6.QtWidgets import QComboBox, QTextBrowser, QVBoxLayout

from studio.core.data.metadata import others_metadata
from studio.core.model.formatting import attribute_text, constant_tensor, element_text, plural, small_tensor_text
from studio.core.model.operators import attribute_default, input_name, operator_summary, output_name, schema_for
from studio.core.model.subgraphs import captured_values
from studio.gui.canvas import Canvas
from studio.gui.inspector.editors import Editors
from studio.gui.inspector.page import Page
from studio.gui.inspector.parts import Link, paragraph
from studio.gui.inspector.tensor_view import TensorView
from studio.gui.widgets.basic import Collapsible, clear_layout


class NodePage(Page):
    def __init__(self, canvas: Canvas, editors: Editors, node: ir.Node) -> None:
        assert canvas.model
        function = canvas.model.functions.get(node.op_identifier())
        about = (
            operator_summary(node.domain, node.op_type)
            if function is None
            else "Runs a function that this model defines."
        )
        super().__init__(canvas, editors, node.op_type, about)
        self.node = node
        self.weight_choice: QComboBox | None = None
        opset = canvas.model.opset_imports.get(node.domain)
        self.schema = schema_for(node.domain, node.op_type, opset) if function is None else None
        self.add_problems(node)
        self.add_actions([node])
        self._add_identity()
        if (tag := canvas.view.tags.of_node.get(node)) is not None:
            self.add_tag(tag)
        self._add_attributes()
        formal_inputs = 0 if self.schema is None or self.schema.max_input > 100 else len(self.schema.inputs)
        inputs = [*node.inputs, *[None] * (formal_inputs - len(node.inputs))]
        if inputs:
            self.add_values("Inputs", ((input_name(node, index, opset), value) for index, value in enumerate(inputs)))
        self.list_values("Read by its bodies", captured_values(node))
        self.add_values("Outputs", ((output_name(node, i, opset), value) for i, value in enumerate(node.outputs)))
        self._add_documentation(function.doc_string if function is not None else None)
        self._add_weights(opset)
        self.add_metadata(others_metadata(node.metadata_props))

    def _add_identity(self) -> None:
        node, properties = self.node, self.add_properties()
        properties.add(
            "Name", self.editors.node_name(node) or paragraph(node.name or "none", "" if node.name else "muted")
        )
        if node.domain:
            properties.add("Domain", node.domain)
        if node.doc_string:
            properties.add("Description", node.doc_string[:400])
        for label, body in self.canvas.bodies_of(node).items():
            properties.add(
                label, Link(f"Open its {plural(len(body), 'node')}", partial(self.canvas.open_body, node, label))
            )

    def _add_attributes(self) -> None:
        specs = dict(self.schema.attributes) if self.schema else {}
        bodies = self.canvas.bodies_of(self.node)
        names = [name for name in dict.fromkeys([*self.node.attributes, *sorted(specs)]) if name not in bodies]
        if not names:
            return
        properties = self.add_properties("Attributes")
        for name in sorted(names):
            attribute, spec = self.node.attributes.get(name), specs.get(name)
            shown = self.editors.attribute(self.node, name, attribute, spec)
            if shown is None:
                shown = (
                    paragraph(_unset_text(spec), "muted") if attribute is None else paragraph(attribute_text(attribute))
                )
            shown.setObjectName(shown.objectName() or f"attribute {name}")
            properties.add(name, shown, tip=textwrap.fill(" ".join(spec.description.split()), 70) if spec else "")

    def _add_documentation(self, own_text: str | None) -> None:
        if self.schema is None and not own_text:
            return
        browser = QTextBrowser(openLinks=False)
        browser.setFixedHeight(340)
        self.documentation = Collapsible("Documentation", browser)

        def fill() -> None:
            if self.schema is None:
                browser.setPlainText(own_text or "")
            else:
                plain = (
                    QTextDocument.MarkdownFeature.MarkdownDialectGitHub | QTextDocument.MarkdownFeature.MarkdownNoHTML
                )
                browser.document().setMarkdown(_documentation(self.schema), plain)

        self.documentation.toggle.toggled.connect(fill)
        self.column.addSpacing(4)
        self.column.addWidget(self.documentation)

    def _add_weights(self, opset: int | None) -> None:
        """Tensors short enough to be listed with the inputs come last."""
        tags = self.canvas.view.tags
        inputs = [None if value is None else tags.origin(value) for value in self.node.inputs]
        named = [(input_name(self.node, index, opset), value) for index, value in enumerate(inputs)]
        named += [(output_name(self.node, 0, opset), value) for value in self.node.outputs[:1]]
        tensors = [
            (name, v, tensor) for name, v in named if v is not None and (tensor := constant_tensor(v)) is not None
        ]
        tensors.sort(key=lambda entry: small_tensor_text(entry[2]) is not None)
        if not tensors:
            return
        self.heading("Weights")
        self.weight_choice, holder = QComboBox(), QVBoxLayout()
        self.weight_choice.setObjectName("weights")
        self.weight_choice.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.weight_choice.setAccessibleName("Weights")
        self.weight_choice.addItems([f"{name}: {value.name}" for name, value, _ in tensors])
        self.column.addWidget(self.weight_choice)
        self.column.addLayout(holder)

        def show(number: int) -> None:
            _, value, tensor = tensors[number]
            clear_layout(holder)
            self.tensor_view = TensorView(tensor, value.name or "", self.editors.cell_writer(value))
            holder.addWidget(self.tensor_view)

        self.weight_choice.currentIndexChanged.connect(show)
        show(0)


def _unset_text(spec: OpSchema.Attribute | None) -> str:
    default = attribute_default(spec) if spec else None
    if default is None:
        return "not set"
    parts = default if isinstance(default, list | tuple) else [default]
    return f"{', '.join(map(element_text, parts))} (default)"


def _documentation(schema: OpSchema) -> str:
    sections = {
        "Attributes": [(name, spec.description) for name, spec in sorted(schema.attributes.items())],
        "Inputs": [(parameter.name, parameter.description) for parameter in schema.inputs],
        "Outputs": [(parameter.name, parameter.description) for parameter in schema.outputs],
        "Types": [(spec.type_param_str, ", ".join(spec.allowed_type_strs)) for spec in schema.type_constraints],
    }
    parts = [textwrap.dedent(schema.doc or ""), f"*As defined since opset {schema.since_version}.*"]
    for title, entries in sections.items():
        if entries:
            parts += [f"#### {title}", *(f"**{name}**: {' '.join(text.split())}" for name, text in entries)]
    return "\n\n".join(parts)
