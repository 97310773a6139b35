"""What a canvas shows: the graph, its collapsed groups, the camera and the selection. It handles no input."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import onnx_ir as ir
from PySide6.QtCore import QObject, QSize, Signal

from studio.core.layout.collapsing import CollapseState, Layout, lay_out
from studio.core.layout.flow import is_inline_constant
from studio.core.layout.groups import Group
from studio.core.layout.scene import Area, Scene
from studio.core.layout.tag_patterns import find_tags
from studio.core.layout.tags import Tags
from studio.core.model.io.reading import gc_paused
from studio.core.model.subgraphs import GraphScope, ScopeKey, all_scopes, main_scope
from studio.gui.background.latest import LatestJob
from studio.gui.canvas.camera import Camera
from studio.gui.canvas.emphasis import selected_tags
from studio.gui.canvas.selection import Selection
from studio.gui.settings import is_on

MAX_SYNC_LAYOUT_NODES = 1000  # larger graphs are laid out off the window's thread
QUANTIZE_NODES = "view/quantize-nodes"  # the setting that shows tags as ordinary nodes


class Snapshot:
    """One version of the model."""

    def __init__(self, model: ir.Model) -> None:
        self.model = model
        self.main = main_scope(model)

    @cached_property
    def scopes(self) -> list[GraphScope]:
        return all_scopes(self.model)

    def iter_scopes(self) -> Iterator[GraphScope]:
        """Yield the main graph first, and search for subgraphs only if more is asked for."""
        yield self.main
        yield from self.scopes[1:]

    def scope_at(self, key: ScopeKey) -> GraphScope:
        """The scope with that key, or else the nearest enclosing one that still exists."""
        if not key:
            return self.main
        return max((p for p in self.scopes if key[: len(p.key)] == p.key), key=lambda scope: len(scope.key))

    def scope_of(self, graph: ir.Graph | None) -> GraphScope | None:
        return next((scope for scope in self.iter_scopes() if scope.graph is graph), None)


class View(QObject):
    scene_changed = Signal()
    scope_changed = Signal()
    selection_changed = Signal()
    camera_moved = Signal()

    def __init__(self, parent: QObject, size: QSize) -> None:
        super().__init__(parent)
        self.snapshot: Snapshot | None = None
        self.trail: list[GraphScope] = []  # how the user got to the graph in view, which comes last
        self.layout: Layout | None = None
        self.camera = Camera(size)
        self.selection = Selection()
        self.grouping = True
        self.tagging = not is_on(QUANTIZE_NODES)
        self.layouts = LatestJob(self)
        self._collapse_states: dict[ScopeKey, CollapseState] = {}
        self._cameras: dict[ScopeKey, Camera] = {}
        self._laid_out_key: ScopeKey | None = None
        self._to_open: list[ir.Node | ir.Value] = []
        self._reveals = False
        self._anchor: str | None = None

    @property
    def scene(self) -> Scene | None:
        """The scene of the present model; None while that is still being laid out."""
        return self.layout.scene if self.layout and self.trail and self.layout.graph is self.trail[-1].graph else None

    @property
    def collapse_state(self) -> CollapseState:
        state = self._collapse_states.get(self.trail[-1].key, CollapseState())
        return replace(state, grouping=self.grouping, tagging=self.tagging)

    @property
    def tags(self) -> Tags:
        """The tags of the graph in view, also while that is still being laid out."""
        if (scene := self.scene) is not None:
            return scene.flow.tags
        return find_tags(self.trail[-1].graph if self.trail and self.tagging else ())

    def set_model(self, model: ir.Model) -> None:
        keys = [scope.key for scope in self.trail] or [()]
        self.snapshot = Snapshot(model)
        self.trail = list({scope.key: scope for scope in map(self.snapshot.scope_at, keys)}.values())
        self.selection = self.selection.remapped_to([scope.graph for scope in reversed(self.trail[-1].trail())])
        self._to_open, self._reveals = [], False
        self._lay_out()
        if self.trail[-1].key != keys[-1]:
            self.scope_changed.emit()
        self.selection_changed.emit()

    def go_to(self, scope: GraphScope) -> None:
        """Shows another graph. Going back out selects the node that was gone into."""
        assert self.snapshot
        left, scope = self.trail[-1], self.snapshot.scope_at(scope.key)  # it may be from before an edit
        if self._switch_scope(scope):
            self.selection = Selection((left.owner,) if left.owner and left.owner.graph is scope.graph else ())
            self._lay_out()
            self.scope_changed.emit()
            self.selection_changed.emit()

    def _switch_scope(self, scope: GraphScope) -> bool:
        keys = [step.key for step in self.trail]
        if scope.key == keys[-1]:
            return False
        if scope.key in keys:
            del self.trail[keys.index(scope.key) + 1 :]
        elif scope.owner is None or scope.owner.graph is self.trail[-1].graph:
            self.trail.append(scope)
        else:
            self.trail = scope.trail()
        self._to_open, self._reveals = [], False
        return True

    def select(self, selection: Selection, reveal: bool) -> None:
        changed, self.selection = selection != self.selection, selection
        if selection and self.snapshot:
            scope = self.snapshot.scope_of(self._graph_of(selection))
            switched = scope is not None and self._switch_scope(scope)
            if reveal or switched:
                self._to_open, self._reveals = [] if selection.group else selection.subjects()[:2000], True
                self._lay_out() if self._hides_any(self._to_open) else self._reveal_selection()
            if switched:
                self.scope_changed.emit()
        if changed:
            self.selection_changed.emit()

    def _graph_of(self, selection: Selection) -> ir.Graph | None:
        if selection.value is None:
            return selection.nodes[0].graph
        value, shown = selection.value, self.trail[-1].graph
        readers = [node.graph for node in value.consumers()]
        return shown if shown in readers else readers[0] if readers and is_inline_constant(value) else value.graph

    def _hides_any(self, subjects: list[ir.Node | ir.Value]) -> bool:
        scene = self.scene
        if scene is None or self.layouts.busy:
            return True
        return any(scene.is_hidden(index) for subject in subjects for index in scene.flow.items_showing(subject)[:1])

    def set_open(self, groups: Iterable[Group], is_open: bool) -> None:
        keys = [group.key for group in groups]
        self._set_collapse_state(self.collapse_state.with_open(keys, is_open), anchor=keys[0] if keys else None)

    def set_all_open(self, is_open: bool) -> None:
        if self.trail:
            self._set_collapse_state(CollapseState(self.grouping, others_open=is_open))

    def set_grouping(self, grouping: bool) -> None:
        self.grouping = grouping
        if self.trail:
            self._set_collapse_state(self.collapse_state)

    def set_tagging(self, tagging: bool) -> None:
        self.tagging = tagging
        if self.trail:
            self._set_collapse_state(self.collapse_state)
            self.selection_changed.emit()  # it now stands for other nodes

    def _set_collapse_state(self, state: CollapseState, anchor: str | None = None) -> None:
        self._collapse_states[self.trail[-1].key], self._anchor, self._to_open = state, anchor, []
        self._lay_out()

    def _lay_out(self) -> None:
        assert self.snapshot
        model, scope, state, to_open = self.snapshot.model, self.trail[-1], self.collapse_state, self._to_open
        previous = self.layout if self._laid_out_key == scope.key else None

        def work() -> Layout:
            with gc_paused():
                layout = lay_out(model, scope.graph, state, to_open, previous)
                layout.scene.fill_lookups()
            return layout

        if len(scope.graph) <= MAX_SYNC_LAYOUT_NODES:
            self.layouts.drop()
            self._accept(work())
        else:
            self.layouts.run(work, self._accept)
            self.camera_moved.emit()

    def _accept(self, layout: Layout) -> None:
        key, previous = self.trail[-1].key, self.layout
        self.layout, self._collapse_states[key], self._to_open = layout, layout.collapse_state, []
        if previous and key == self._laid_out_key:
            self._keep_camera_position(previous.scene, layout.scene)
        else:
            if self._laid_out_key is not None:
                self._cameras[self._laid_out_key] = self.camera
            self.camera = replace(self._cameras.get(key, Camera(self.camera.size)), size=self.camera.size)
            self._open_if_unmoved()
        self._laid_out_key, self._anchor = key, None
        self.scene_changed.emit()
        self._reveal_selection()

    def resize(self, size: QSize) -> None:
        """Keeps the selection in view when an opening panel shrinks the canvas."""
        selected = self.selected_area()
        was_in_view = selected is not None and self.camera.shows(selected)
        self.camera.size = size
        self._open_if_unmoved()
        if selected and was_in_view:
            self.camera.keep_in_view(selected)

    def _open_if_unmoved(self) -> None:
        if not self.camera.moved and self.layout:
            scene = self.layout.scene
            self.camera.open_on(scene.bounds, float(scene.axis[scene.rects[:, 1].argmin()]) if scene.boxes else 0.0)

    def _keep_camera_position(self, old: Scene, new: Scene) -> None:
        """Moves the camera so that what was in the middle of the view stays where it was."""
        camera = self.camera
        for old_box, new_box in _same_boxes(old, new, camera, self._anchor):
            shift_x, shift_y = new.axis[new_box] - old.axis[old_box], new.rects[new_box, 1] - old.rects[old_box, 1]
            camera.look_at(camera.x + shift_x, camera.y + shift_y)
            break
        if not len(new.boxes_in(camera.area())):
            camera.moved = False
            self._open_if_unmoved()

    def _reveal_selection(self) -> None:
        if self._reveals and self.scene and (area := self.selected_area()):
            self.camera.reveal(area, self.scene.bounds)
        self._reveals = False
        self.camera_moved.emit()

    def selected_boxes(self) -> list[int]:
        if (scene := self.scene) is None:
            return []
        if self.selection.group and self.selection.group in scene.box_by_key:
            return [scene.box_by_key[self.selection.group]]
        subjects = [self.selection.use.node] if self.selection.use else self.selection.subjects()
        items = [index for subject in subjects for index in scene.flow.items_showing(subject)[:1]]
        return list(dict.fromkeys(scene.box_of_item[items].tolist()))

    def selected_area(self) -> Area | None:
        if not (boxes := self.selected_boxes()) or self.scene is None:
            return None
        rects = self.scene.rects[boxes]
        if places := selected_tags(self.scene, self.selection):
            rects = np.vstack(
                (rects, *(self.scene.tag_rects[n] for n in places if self.scene.tag_places[n].box in boxes))
            )
        return (*rects[:, :2].min(axis=0).tolist(), *rects[:, 2:].max(axis=0).tolist())


def _same_boxes(old: Scene, new: Scene, camera: Camera, anchor: str | None) -> Iterable[tuple[int, int]]:
    """Pairs of boxes that stand for the same thing, best landmark first."""
    found: Mapping[str, int] = new.box_by_key
    if anchor in found and anchor in old.box_by_key:
        yield old.box_by_key[anchor], found[anchor]
    near = old.boxes_in(camera.area())
    near = near[~old.is_frame[near]]
    near = near[np.argsort(np.hypot(old.axis[near] - camera.x, old.rects[near, 1] - camera.y))][:200].tolist()
    yield from ((box, found[key]) for box in near if (key := old.key_of(box)) in found)
    if near:  # it has all been folded away or unfolded
        wanted = old.flow.key_of(int(old.spans[near[0], 0]))
        items = (index for index in range(len(new.flow.items)) if new.flow.key_of(index) == wanted)
        yield from ((near[0], int(new.box_of_item[index])) for index in items)
