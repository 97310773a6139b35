"""The canvas without its input handling: selecting, and opening groups and subgraphs."""

from collections.abc import Iterable

import onnx_ir as ir

from studio.core.layout.cards import FUNCTION_BODY
from studio.core.layout.flow import Terminal
from studio.core.layout.groups import Group
from studio.core.model.subgraphs import bodies
from studio.gui.canvas.hit_testing import Hit
from studio.gui.canvas.selection import Selection, Use
from studio.gui.canvas.surface import Surface


class CanvasBase(Surface):
    """What gestures, keys and the context menu act on."""

    @property
    def model(self) -> ir.Model | None:
        return self.view.snapshot.model if self.view.snapshot else None

    @property
    def graph(self) -> ir.Graph | None:
        """The graph in view: the main one, a body or a function."""
        return self.view.trail[-1].graph if self.view.trail else None

    # Selection

    def selected_nodes(self) -> list[ir.Node]:
        return list(self.view.selection.nodes)

    def selected_with_hidden(self) -> list[ir.Node]:
        """The selected nodes, and those in the tags that belong to them."""
        return self.view.tags.with_hidden(self.view.selection.nodes)

    def selected_value(self) -> ir.Value | None:
        return self.view.selection.value

    def selected_use(self) -> Use | None:
        return self.view.selection.use

    def selected_group(self) -> Group | None:
        key = self.view.selection.group
        return next((g for g in self.scene.root.descendants() if g.key == key), None) if key and self.scene else None

    def select(self, items: Iterable[ir.Node | ir.Value], reveal: bool = True) -> None:
        """Selects nodes of one graph, or one value. `reveal` opens the groups around them and brings them into view."""
        items = list(items)
        nodes = tuple(item for item in items if isinstance(item, ir.Node))
        value = None if nodes else next((item for item in items if isinstance(item, ir.Value)), None)
        self.view.select(Selection(nodes, value), reveal)

    def select_tensor(self, name: str) -> bool:
        """Selects the node that produces a tensor, or else the input or weight of that name."""
        for scope in self.view.snapshot.iter_scopes() if self.view.snapshot else ():
            graph = scope.graph
            producers = (node for node in graph if any(value.name == name for value in node.outputs))
            others = (value for value in (*graph.inputs, *graph.initializers.values()) if value.name == name)
            if (found := next(producers, None) or next(others, None)) is not None:
                self.select([found])
                return True
        return False

    def select_group(self, group: Group, reveal: bool = True) -> None:
        if (scene := self.scene) is not None:
            self.view.select(Selection(tuple(scene.flow.nodes(group.start, group.stop)), group=group.key), reveal)

    def select_box(self, box: int) -> None:
        assert self.scene
        subject = self.scene.boxes[box].subject
        if isinstance(subject, Group):
            self.select_group(subject)
        else:
            self.select([subject.value if isinstance(subject, Terminal) else subject])

    def click(self, hit: Hit) -> None:
        if hit.kind == "body" and hit.node is not None:
            self.open_body(hit.node, hit.body)
        elif hit.group is not None and hit.on_toggle:
            self.toggle(hit.group)
        else:
            self.select_hit(hit)

    def select_hit(self, hit: Hit) -> None:
        if hit.group is not None:
            self.select_group(hit.group, reveal=False)
        elif hit.value is not None:
            self.view.select(Selection(value=hit.value, use=hit.use), reveal=False)
        else:
            self.select([] if hit.node is None else [hit.node], reveal=False)

    # Groups and bodies

    def toggle(self, group: Group) -> None:
        self.view.set_open([group], not self.view.collapse_state.is_open.get(group.key, False))

    def bodies_of(self, node: ir.Node) -> dict[str, ir.Graph]:
        function = self.model.functions.get(node.op_identifier()) if self.model else None
        return dict(bodies(node)) | ({} if function is None else {FUNCTION_BODY: function.graph})

    def open_body(self, node: ir.Node, label: str = "") -> None:
        """Goes into a body of an If, Loop, Scan or function call: the first, unless `label` names one."""
        graphs = self.bodies_of(node)
        graph = graphs.get(label, next(iter(graphs.values()), None))
        if graph is not None and self.view.snapshot and (scope := self.view.snapshot.scope_of(graph)):
            self.view.go_to(scope)

    def go_up(self) -> None:
        if len(self.view.trail) > 1:
            self.view.go_to(self.view.trail[-2])
