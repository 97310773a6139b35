"""Which groups are open, and laying a graph out accordingly."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from studio.core.jobs import check_cancelled
from studio.core.layout.flow import Flow, build_flow
from studio.core.layout.groups import Group, group_flow, initially_open, ungrouped
from studio.core.layout.scene import Scene, build_scene


@dataclass(frozen=True)
class CollapseState:
    grouping: bool = True
    is_open: Mapping[str, bool] = field(default_factory=dict)  # by group key
    others_open: bool | None = None  # for groups that are not listed; None decides by the graph
    tagging: bool = True  # whether quantizing nodes are drawn as tags

    def with_open(self, keys: Iterable[str], is_open: bool = True) -> "CollapseState":
        return replace(self, is_open={**self.is_open, **dict.fromkeys(keys, is_open)})

    def has_same_items(self, other: "CollapseState") -> bool:
        return (self.grouping, self.tagging) == (other.grouping, other.tagging)


@dataclass(frozen=True)
class Layout:
    graph: ir.Graph
    collapse_state: CollapseState  # lists every group
    scene: Scene


def lay_out(
    model: ir.Model,
    graph: ir.Graph | None = None,
    collapse_state: CollapseState | None = None,
    show: Iterable[ir.Node | ir.Value] = (),
    previous: Layout | None = None,
) -> Layout:
    """Lays out one graph of a model, opening the groups that hide anything in `show`.

    `previous` is the same graph's last layout, perhaps before an edit. What it showed is not hidden by a new group.
    """
    graph = model.graph if graph is None else graph
    collapse_state = collapse_state or CollapseState()
    if previous and previous.graph is graph and previous.collapse_state.has_same_items(collapse_state):
        flow, root = previous.scene.flow, previous.scene.root
    else:
        flow = build_flow(graph, collapse_state.tagging)
        check_cancelled()
        flow, root = group_flow(flow) if collapse_state.grouping else (flow, ungrouped(flow))

    is_open = dict(collapse_state.is_open)
    if new_groups := [group for group in root.descendants() if group.key not in is_open]:
        if collapse_state.others_open is not None:
            is_open |= dict.fromkeys((group.key for group in new_groups), collapse_state.others_open)
        else:
            defaults = initially_open(root)
            old_scene = previous.scene if previous and previous.collapse_state.grouping else None
            is_open |= {group.key: group.key in defaults or _was_shown(group, flow, old_scene) for group in new_groups}
    for subject in show:
        for index in flow.items_showing(subject)[:1]:
            is_open |= {group.key: True for group in root.around(index)}

    scene = build_scene(model, flow, root, {key for key, state in is_open.items() if state})
    return Layout(graph, replace(collapse_state, is_open=is_open, others_open=None), scene)


def _was_shown(group: Group, flow: Flow, old_scene: Scene | None) -> bool:
    return old_scene is not None and any(flow.key_of(i) in old_scene.box_by_key for i in range(group.start, group.stop))
