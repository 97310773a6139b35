"""Repeats the manual edits of one block in every block of the same structure."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir
from pydantic import Field

from studio.core.jobs import StudioError, report
from studio.core.model import all_graphs, copy_model
from studio.core.model.formatting import plural
from studio.core.model.subgraphs import node_label
from studio.core.passes.matching import is_constant
from studio.core.steps.edit.addresses import NodeRef, values_of
from studio.core.steps.edit.blocks import Match, Matcher, pattern_around
from studio.core.steps.edit.compound import Edits
from studio.core.steps.edit.workspace import Edit, Workspace, listed

_MAX_BLOCK_NODES = 100


@dataclass(frozen=True)
class _Created:
    """A node or value that an earlier edit of the same block created."""

    edit: int
    position: int


LookupKey = tuple[str, Hashable]  # the kind of thing that an edit looks up, and its address
Lookups = dict[LookupKey, Any]  # to a node, value or graph of the model, or a _Created
Applied = dict[tuple[object, ...], list[ir.Node | ir.Value]]  # what each edit created, by its index and targets


class _RecordingWorkspace(Workspace):
    """Applies the edits to a copy, and records what each of them looks up."""

    def __init__(self, model: ir.Model) -> None:
        super().__init__(copy_model(model))
        self._originals: dict[object, object] = dict(zip(_contents(self.model), _contents(model), strict=True))
        self.lookups: list[Lookups] = []

    def record(self, edit: Edit) -> str:
        self.lookups.append({})
        start = len(self.created)
        summary = edit.edit(self)
        self._originals |= {item: _Created(len(self.lookups) - 1, n) for n, item in enumerate(self.created[start:])}
        return summary

    def look_up(self, kind: str, ref: Any, find: Callable[[ir.Model, Any], Any]) -> Any:
        found = find(self.model, ref)
        if found not in self._originals:
            raise StudioError(f"The edits of “{ref}” cannot be repeated together.", "Repeat fewer edits at a time.")
        self.lookups[-1][kind, ref] = self._originals[found]
        return found


def _contents(model: ir.Model) -> list[object]:
    return [item for graph in all_graphs(model) for item in (graph, *graph, *values_of(graph))]


class _ReplayWorkspace(Workspace):
    """Resolves each edit's lookups to their counterparts in another block."""

    def __init__(self, work: Workspace) -> None:
        super().__init__(work.model, parent=work)
        self.lookups: Lookups = {}
        self.is_original = True

    def look_up(self, kind: str, ref: Any, find: Callable[[ir.Model, Any], Any]) -> Any:
        found = self.lookups.get((kind, ref))
        if found is None or (not isinstance(found, ir.Graph) and found.graph is None):
            raise StudioError(f"This block has no node or tensor that corresponds to “{ref}”.")
        return found

    def claim_value_name(self, name: str) -> str:
        return super().claim_value_name(name) if self.is_original else self.names.new(name)

    def claim_node_name(self, name: str, graph: ir.Graph) -> str:
        return super().claim_node_name(name, graph) if self.is_original or not name else self.names.new(name)


@dataclass(frozen=True)
class Blocks:
    """The manually edited block, and the others that match it."""

    model: ir.Model
    pattern: list[ir.Node]  # starts with the first anchor
    anchors: list[ir.Node]
    others: list[Match]
    lookups: list[Lookups]
    summaries: list[str]

    def root(self, match: Match) -> ir.Node:
        return match[self.pattern[0]]


class Everywhere(Edit):
    """Makes edits in one block, and repeats them in every block of the same structure."""

    id = "everywhere"
    title = "Do this everywhere"
    whole_model = True

    steps: Edits = Field(min_length=1, title="Edits", description="The edits, as they are made in one block.")
    reach: int = Field(
        2, ge=0, le=20, title="Surroundings", description="How many nodes around the edits must be alike too."
    )
    same_sizes: bool = Field(True, title="Same sizes only", description="The blocks' weights must have equal shapes.")
    skip: list[NodeRef] = Field([], title="Leave out", description="Blocks to leave, each named by its edited node.")

    def _edits(self) -> list[Edit]:
        return [part for step in self.steps for part in step.parts()]

    def find_blocks(self, model: ir.Model) -> Blocks:
        """Find the blocks in `model`, which is the model before the edits and is not changed."""
        for edit in self._edits():
            if edit.whole_model:
                raise StudioError(f"“{edit.title}” concerns the whole model.", "Repeat only edits within a block.")
        recorder = _RecordingWorkspace(model)
        summaries = [recorder.record(edit) for edit in self._edits()]
        referenced = list(dict.fromkeys(item for lookups in recorder.lookups for item in lookups.values()))
        edited = [item for item in referenced if isinstance(item, ir.Node)]
        anchors = list(edited)
        for value in [item for item in referenced if isinstance(item, ir.Value)]:
            if not any(value in (*node.inputs, *node.outputs) for node in anchors) and (anchor := _anchor_of(value)):
                anchors.append(anchor)
        if not anchors:
            raise StudioError(
                "These edits are not tied to one block.", "Edit a node, an edge or a weight of one block first."
            )
        pattern = pattern_around(anchors, self.reach)
        edited = edited or anchors[:1]
        others, taken = [], set(edited)
        for match in Matcher(model, pattern, self.same_sizes).matches():
            if taken.isdisjoint(own := [match[node] for node in edited]):
                others.append(match)
                taken.update(own)
        return Blocks(model, pattern, anchors, others, recorder.lookups, summaries)

    def edit(self, work: Workspace) -> str:
        blocks = self.find_blocks(work.model)
        if not blocks.others:
            raise StudioError("No other block is built like the edited one.", "Compare less of its surroundings.")
        skipped = {work.node(ref) for ref in self.skip}
        matches = [{node: node for node in blocks.pattern}]
        matches += [match for match in blocks.others if skipped.isdisjoint(match[node] for node in blocks.anchors)]
        ports = {
            value: (node, side, index)
            for node in (*reversed(blocks.pattern), *reversed(blocks.anchors))
            for side in ("inputs", "outputs")
            for index, value in enumerate(getattr(node, side))
        }
        work.is_redoable, source_graph = False, blocks.pattern[0].graph
        replay, applied = _ReplayWorkspace(work), Applied()
        for number, match in enumerate(matches):
            report("Repeating the edits", number / len(matches))
            root, replay.is_original = blocks.root(match), number == 0
            # Resolve values by port only now, since editing a neighbouring block may have rewired them.
            counterparts: dict[Any, Any] = {source_graph: root.graph, **match}
            for value, (node, side, index) in ports.items():
                counterparts[value] = dict(enumerate(getattr(match[node], side))).get(index)
            try:
                self._repeat(replay, blocks, counterparts, applied)
            except StudioError as error:
                raise StudioError(
                    f"The edits do not fit the block of {node_label(root)}. {error.message}", "Leave that block out."
                ) from error
        return f"In {plural(len(matches), 'block')}: {listed(blocks.summaries, 2)}"

    def _repeat(self, replay: _ReplayWorkspace, blocks: Blocks, counterparts: dict[Any, Any], applied: Applied) -> None:
        for number, (edit, lookups) in enumerate(zip(self._edits(), blocks.lookups, strict=True)):
            replay.lookups = {lookup: counterparts.get(item, item) for lookup, item in lookups.items()}
            replay.lookups = {key: item for key, item in replay.lookups.items() if not isinstance(item, _Created)}
            # A weight that all blocks share is edited once, not once for each of them.
            targets = (number, *replay.lookups.values())
            if targets not in applied:
                start = len(replay.created)
                edit.edit(replay)
                applied[targets] = replay.created[start:]
            counterparts.update({_Created(number, position): item for position, item in enumerate(applied[targets])})


def latest_block_edits(history: Sequence[tuple[ir.Model, Any]]) -> int:
    """Count how many of the last edits seem to lie in one block. Each comes with the model before it."""
    count, found = 1, 0
    for number in range(1, len(history) + 1):
        try:
            blocks = Everywhere(steps=[step for _, step in history[-number:]]).find_blocks(history[-number][0])
        except StudioError:
            continue
        if len(blocks.others) >= max(found // 2, 1) and (not found or len(blocks.pattern) <= _MAX_BLOCK_NODES):
            count, found = number, len(blocks.others)
        elif found:
            break
    return count


def _anchor_of(value: ir.Value) -> ir.Node | None:
    """Return the node that ties a value to a block: its producer, or a constant's only consumer."""
    if value.producer() is not None and not is_constant(value):
        return value.producer()
    return value.consumers()[0] if len(value.consumers()) == 1 else None
