"""The context of an edit: one version of one tab's model."""

from collections.abc import Callable

import onnx_ir as ir
from onnx.defs import OpSchema

from studio.core.layout.tags import Tag
from studio.core.model.operators import schema_for
from studio.core.model.subgraphs import ScopeKey, node_label
from studio.core.project.document import Version
from studio.core.steps import Step
from studio.core.steps.edit import node_address, node_addresses, value_address
from studio.core.steps.edit.addresses import NodeAddress, ValueAddress, graph_address
from studio.core.steps.edit.workspace import Workspace
from studio.gui.app.tab import Tab
from studio.gui.app.window import MainWindow
from studio.gui.widgets import messages


class EditContext:
    """Made when the user starts an edit. If the model changes before they finish, their edit is not applied."""

    def __init__(self, window: MainWindow, tab: Tab | None = None) -> None:
        tab = tab or window.tab
        assert tab
        self.window, self.tab, self.canvas, self.document = window, tab, tab.canvas, tab.document
        self.version, self.model = tab.document.version, tab.document.model
        self.graph = self.model.graph if tab.canvas.graph is None else tab.canvas.graph
        self.query = Workspace(self.model)  # read-only: this model must not change

    @property
    def is_current(self) -> bool:
        return self.document.version is self.version and self.tab in self.window.tabs

    def node_ref(self, node: ir.Node) -> str | NodeAddress:
        return node_address(self.model, node)

    def node_refs(self, nodes: list[ir.Node]) -> list[str | NodeAddress]:
        return node_addresses(self.model, nodes)

    def value_ref(self, value: ir.Value) -> str | ValueAddress:
        return value_address(self.model, value)

    def graph_ref(self) -> ScopeKey:
        return graph_address(self.model, self.graph)

    def schema(self, domain: str, op_type: str) -> OpSchema | None:
        return schema_for(domain, op_type, self.query.opset(self.graph, domain))

    def visible_values(self, graph: ir.Graph | None = None) -> dict[str, ir.Value]:
        """The values in scope in that graph, by name. Computed values come before weights."""
        scope = self.query.scope_of(self.graph if graph is None else graph)
        graphs = [scope.graph]
        while scope.owner is not None and scope.parent is not None:
            scope = scope.parent
            graphs.append(scope.graph)
        values = [value for each in graphs for value in (*each.inputs, *(v for node in each for v in node.outputs))]
        values += [value for each in graphs for value in each.initializers.values()]
        named: dict[str, ir.Value] = {}
        for value in values:
            if value.name:
                named.setdefault(value.name, value)
        return named

    def apply(self, step: Step, select: bool = False, on_error: Callable[[], object] = lambda: None) -> None:
        """`select` selects the nodes that the step adds."""
        if not self.is_current:
            return

        def fail(error: Exception) -> None:
            on_error()
            self.window.report_error(error)

        job = self.window.run_job(step.title, self.prepare_job(step), lambda made: self.commit(made, select), fail)
        job.finish_within()

    def prepare_job(self, step: Step) -> Callable[[], Version]:
        return lambda: self.document.prepare(step, self.version)

    def commit(self, version: Version, select: bool = False) -> None:
        is_open = self.tab in self.window.tabs
        if select and is_open:
            self.canvas.select([])  # a large selection takes long to find again in the new version
        self.document.commit(version)
        if not is_open or version.change is None:
            return
        self.window.notify(version.change.summary)
        if select and (graph := self.canvas.graph) is not None:
            names = set(version.change.touched)
            touched = [node for node in graph if node.outputs and node.outputs[0].name in names]
            old = {node.name for node in self.graph} if len(touched) > 1 else set()
            self.canvas.select([node for node in touched if node.name not in old] or touched)

    def ask_weight_scope(self, value: ir.Value) -> dict[str, object] | None:
        """Ask whether to edit a shared weight for one consumer or all. Returns step options, or None on Cancel."""
        options: dict[str, object] = {"value": self.value_ref(value)}
        consumers, tags = value.consumers(), self.canvas.view.tags
        if len(found := tags.showing(value)) == 1 and set(consumers) <= set(found[0].nodes):
            return options if self._confirm_for_tag(found[0], value) else None
        if len(consumers) < 2:
            return options
        use, nodes = self.canvas.selected_use(), self.canvas.selected_nodes()
        selected = next((node for node in ([use.node] if use else nodes[:1]) if node in consumers), None)
        for_all = f"For all {len(consumers)} nodes"
        answer = messages.ask(
            self.window,
            f"{len(consumers)} nodes share “{value.name}”.",
            f"Change it for {node_label(selected)} only, which then gets a copy of its own, or for all of them?"
            if selected
            else "To change it for one of them only, select that node and edit the weight there.",
            ["Only for this node", for_all] if selected else [for_all],
        )
        if answer is None:
            return None
        return options if answer == for_all or selected is None else {**options, "only_for": self.node_ref(selected)}

    def _confirm_for_tag(self, tag: Tag, value: ir.Value) -> bool:
        """A tag's nodes change together. Ask only if it is drawn in several cards."""
        tags = self.canvas.view.tags
        count = len({node for node, _ in tags.readers(value)}) if tags.is_weight(tag.source) else 1
        question, detail = f"{count} nodes share “{value.name}”.", "It is quantized once for all of them."
        return count < 2 or messages.ask(self.window, question, detail, [f"For all {count} nodes"]) is not None
