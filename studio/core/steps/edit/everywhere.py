"""Repeats edits made by hand in one block in every block of the same structure."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir
from pydantic import Field

from studio.core.jobs import StudioError, report
from studio.core.model import all_graphs, copy_model
from studio.core.model.formatting import plural
from studio.core.model.subgraphs import node_label
from studio.core.steps.edit.addresses import NodeRef, values_of
from studio.core.steps.edit.blocks import Match, Matcher, pattern_around
from studio.core.steps.edit.compound import Edits
from studio.core.steps.edit.wiring import is_constant
from studio.core.steps.edit.workspace import Edit, Workspace, listed

_ONE_BLOCK = 100  # nodes


@dataclass(frozen=True)
class _Made:
    """Something that an earlier edit of the same block made."""

    edit: int
    number: int


Question = tuple[str, Hashable]  # what an edit looks up, and by which name
Answers = dict[Question, Any]  # a node, value or graph of the model, or a _Made
Done = dict[tuple[object, ...], list[ir.Node | ir.Value]]  # by an edit's number and subjects: what it made


class _Recorder(Workspace):
    """Makes the edits on a copy, to learn which things of the model each of them looks up."""

    def __init__(self, model: ir.Model) -> None:
        super().__init__(copy_model(model))
        self._known: dict[object, object] = dict(zip(_contents(self.model), _contents(model), strict=True))
        self.answers: list[Answers] = []

    def record(self, edit: Edit) -> str:
        self.answers.append({})
        start = len(self.made)
        summary = edit.edit(self)
        self._known.update({item: _Made(len(self.answers) - 1, n) for n, item in enumerate(self.made[start:])})
        return summary

    def look_up(self, kind: str, ref: Any, find: Callable[[ir.Model, Any], Any]) -> Any:
        found = find(self.model, ref)
        if found not in self._known:
            raise StudioError(f"The edits of “{ref}” cannot be repeated together.", "Repeat fewer edits at a time.")
        self.answers[-1][kind, ref] = self._known[found]
        return found


def _contents(model: ir.Model) -> list[object]:
    return [item for graph in all_graphs(model) for item in (graph, *graph, *values_of(graph))]


class _Mirror(Workspace):
    """Answers each edit's questions with the counterparts in another block."""

    def __init__(self, work: Workspace) -> None:
        super().__init__(work.model, parent=work)
        self.answers: Answers = {}
        self.is_original = True

    def look_up(self, kind: str, ref: Any, find: Callable[[ir.Model, Any], Any]) -> Any:
        found = self.answers.get((kind, ref))
        if found is None or (not isinstance(found, ir.Graph) and found.graph is None):
            raise StudioError(f"This block has no node or tensor that corresponds to “{ref}”.")
        return found

    def claim_value_name(self, name: str) -> str:
        return super().claim_value_name(name) if self.is_original else self.names.new(name)

    def claim_node_name(self, name: str, graph: ir.Graph) -> str:
        return super().claim_node_name(name, graph) if self.is_original or not name else self.names.new(name)


@dataclass(frozen=True)
class Blocks:
    """The block that was edited by hand, and the others like it."""

    model: ir.Model
    pattern: list[ir.Node]  # it begins with the anchors' first
    anchors: list[ir.Node]
    others: list[Match]
    answers: list[Answers]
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
        """`model` is the one before the edits, and is not changed."""
        for edit in self._edits():
            if edit.whole_model:
                raise StudioError(f"“{edit.title}” concerns the whole model.", "Repeat only edits within a block.")
        recorder = _Recorder(model)
        summaries = [recorder.record(edit) for edit in self._edits()]
        named = list(dict.fromkeys(item for answers in recorder.answers for item in answers.values()))
        edited = [item for item in named if isinstance(item, ir.Node)]
        anchors = list(edited)
        for value in [item for item in named if isinstance(item, ir.Value)]:
            if not any(value in (*node.inputs, *node.outputs) for node in anchors) and (holder := _holder(value)):
                anchors.append(holder)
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
        return Blocks(model, pattern, anchors, others, recorder.answers, summaries)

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
        work.is_quick, home = False, blocks.pattern[0].graph
        mirror, done = _Mirror(work), Done()
        for number, match in enumerate(matches):
            report("Repeating the edits", number / len(matches))
            root, mirror.is_original = blocks.root(match), number == 0
            # Values are found by their place only now, since the edits of a neighbouring block may have rewired it.
            counterparts: dict[Any, Any] = {home: root.graph, **match}
            for value, (node, side, index) in ports.items():
                counterparts[value] = dict(enumerate(getattr(match[node], side))).get(index)
            try:
                self._repeat(mirror, blocks, counterparts, done)
            except StudioError as error:
                raise StudioError(
                    f"The edits do not fit the block of {node_label(root)}. {error.message}", "Leave that block out."
                ) from error
        return f"In {plural(len(matches), 'block')}: {listed(blocks.summaries, 2)}"

    def _repeat(self, mirror: _Mirror, blocks: Blocks, counterparts: dict[Any, Any], done: Done) -> None:
        for number, (edit, answers) in enumerate(zip(self._edits(), blocks.answers, strict=True)):
            mirror.answers = {question: counterparts.get(item, item) for question, item in answers.items()}
            mirror.answers = {key: item for key, item in mirror.answers.items() if not isinstance(item, _Made)}
            # A weight that all blocks share is edited once, not once for each of them.
            task = (number, *mirror.answers.values())
            if task not in done:
                start = len(mirror.made)
                edit.edit(mirror)
                done[task] = mirror.made[start:]
            counterparts.update({_Made(number, order): item for order, item in enumerate(done[task])})


def latest_block_edits(history: Sequence[tuple[ir.Model, Any]]) -> int:
    """How many of the last edits, each given with the model before it, seem to lie in one block."""
    count, found = 1, 0
    for number in range(1, len(history) + 1):
        try:
            blocks = Everywhere(steps=[step for _, step in history[-number:]]).find_blocks(history[-number][0])
        except StudioError:
            continue
        if len(blocks.others) >= max(found // 2, 1) and (not found or len(blocks.pattern) <= _ONE_BLOCK):
            count, found = number, len(blocks.others)
        elif found:
            break
    return count


def _holder(value: ir.Value) -> ir.Node | None:
    """The node that ties a value to a block."""
    if value.producer() is not None and not is_constant(value):
        return value.producer()
    return value.consumers()[0] if len(value.consumers()) == 1 else None
