"""The tree of collapsible groups, from name scopes and repeated blocks.

Items are put in a topological order in which every group is a contiguous range. Collapsing a group therefore never
creates a cycle. A scope whose nodes cannot run in one go becomes several groups.
"""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby

import onnx_ir as ir

from studio.core.layout.flow import Flow
from studio.core.layout.operator_families import Family, family_of
from studio.core.layout.repeats import find_repeats
from studio.core.layout.scopes import Scope, scopes_of

MIN_GROUP_SIZE = 3
MAX_EXPANDED_SIZE = 150  # graphs up to this size start with every group open
MIN_REPEAT_SEARCH_SIZE = 40
MIN_HELPER_RUN = 8
HELPERS = "Helper operations"
_HELPER_FAMILIES = (Family.SHAPE, Family.DATA, Family.ARITHMETIC)
_DIGITS = re.compile(r"\d+")


@dataclass(eq=False)
class Group:
    key: str  # stays the same across edits
    title: str
    start: int
    stop: int
    children: list["Group"] = field(default_factory=list)

    def __len__(self) -> int:
        return self.stop - self.start

    def descendants(self) -> Iterator["Group"]:
        for child in self.children:
            yield child
            yield from child.descendants()

    def members(self) -> Iterator["Group | int"]:
        """Yield the child groups and the ungrouped items, in order."""
        position = self.start
        for child in self.children:
            yield from range(position, child.start)
            yield child
            position = child.stop
        yield from range(position, self.stop)

    def around(self, index: int) -> Iterator["Group"]:
        """Yield the groups that contain an item, outermost first."""
        position = bisect_right(self.children, index, key=lambda child: child.start)
        if position and index < self.children[position - 1].stop:
            yield self.children[position - 1]
            yield from self.children[position - 1].around(index)


def ungrouped(flow: Flow) -> Group:
    return Group("", "", 0, len(flow.items))


def group_flow(flow: Flow) -> tuple[Flow, Group]:
    """Return the flow, reordered if need be, and the root of its groups."""
    root = ungrouped(flow)
    grouper = _Grouper(flow)
    root.children = grouper.split(0, len(flow.items), 0, "")
    if grouper.moved:
        flow = flow.reordered(grouper.order)
    # One scope around the whole model tells nothing.
    while len(root.children) == 1 and len(root.children[0]) > 0.9 * len(flow.nodes()):
        root.title += f"/{root.children[0].title}"
        root.children = root.children[0].children
    if len(root) > MAX_EXPANDED_SIZE:
        _add_repeats(flow, root)
        _add_helpers(flow, root)
    return flow, root


def initially_open(root: Group) -> set[str]:
    """Choose the groups to open: all in a small graph, and in a large one enough to show each layer as a box."""
    if len(root) <= MAX_EXPANDED_SIZE:
        return {group.key for group in root.descendants()}
    opened = set()
    pending = [root]
    while pending:
        siblings = pending.pop().children
        title_counts = _title_counts(siblings)
        for group in siblings:
            alike = title_counts[_DIGITS.sub("", group.title)]
            holds_layers = alike <= 6 and max(_title_counts(group.children).values(), default=0) >= 3
            dominates = alike < 3 and len(group) > len(root) / 3
            is_small = len(root) <= 3 * MAX_EXPANDED_SIZE and len(group) < MIN_HELPER_RUN
            if dominates or is_small or (holds_layers and _is_mostly_groups(group)):
                opened.add(group.key)
                pending.append(group)
    return opened


def _title_counts(groups: list[Group]) -> Counter[str]:
    titles = (group.title for group in groups if " (part " not in group.title and group.title != HELPERS)
    return Counter(_DIGITS.sub("", title) for title in titles)


def _is_mostly_groups(group: Group) -> bool:
    title, _ = _title_counts(group.children).most_common(1)[0]
    return sum(len(child) for child in group.children if _DIGITS.sub("", child.title) == title) > 0.7 * len(group)


class _Grouper:
    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.scopes: list[Scope] = scopes_of(flow)
        self.order = list(range(len(flow.items)))
        self.moved = False
        self.successors: list[list[int]] = []

    def split(self, start: int, stop: int, depth: int, path: str) -> list[Group]:
        """Group order[start:stop] by the component of their scope at `depth`."""
        scopes = self.scopes
        names = [scope[depth] if len(scope := scopes[index]) > depth else None for index in self.order[start:stop]]
        runs = _runs(names)
        if len({name for name, _, _ in runs}) < len(runs):
            runs = _runs(self._gather(start, stop, names))

        groups = []
        parts: Counter[str] = Counter()
        for name, first, end in runs:
            if end - first < MIN_GROUP_SIZE:
                continue
            parts[name] += 1
            key = f"{path}/{name}" + (f"#{parts[name]}" if parts[name] > 1 else "")
            group = Group(key, name, start + first, start + end)
            group.children = self.split(group.start, group.stop, depth + 1, key)
            if len(group.children) == 1 and len(only := group.children[0]) == len(group):
                group.title = only.title if only.title.startswith(name) else f"{name}/{only.title}"
                group.children = only.children
            if parts[name] > 1:
                group.title += f" (part {parts[name]})"
            groups.append(group)
        return groups

    def _gather(self, start: int, stop: int, names: list[str | None]) -> list[str | None]:
        """Reorders the range to bring each scope together, as far as the links allow. Returns the new names."""
        self.successors = self.successors or self.flow.successors()
        name_of = dict(zip(self.order[start:stop], names, strict=True))
        self.order[start:stop] = _order_by_scope(name_of, self.successors)
        self.moved = True
        return [name_of[index] for index in self.order[start:stop]]


def _runs(names: list[str | None]) -> list[tuple[str, int, int]]:
    starts = [i for i in range(len(names)) if i == 0 or names[i] != names[i - 1]]
    spans = zip(starts, [*starts[1:], len(names)], strict=False)
    return [(name, start, stop) for start, stop in spans if (name := names[start]) is not None]


def _order_by_scope(name_of: dict[int, str | None], successors: list[list[int]]) -> list[int]:
    """Sort topologically, emitting whole scopes while any is ready, and else the ready part of the earliest."""
    unit_of: dict[int, str | int] = {index: index if name is None else name for index, name in name_of.items()}
    in_degree = dict.fromkeys(name_of, 0)
    external_inputs: dict[str | int, int] = dict.fromkeys(unit_of.values(), 0)
    for index, unit in unit_of.items():
        for target in successors[index]:
            if target in in_degree:
                in_degree[target] += 1
                external_inputs[unit_of[target]] += unit_of[target] != unit
    ready: dict[str | int, list[int]] = {unit: [] for unit in external_inputs}
    for index in reversed(in_degree):
        if in_degree[index] == 0:
            ready[unit_of[index]].append(index)

    complete = [unit for unit in reversed(external_inputs) if external_inputs[unit] == 0]
    done: dict[int, None] = {}
    earliest = (unit for index, unit in unit_of.items() if index not in done)
    while len(done) < len(unit_of):
        unit = complete.pop() if complete else next(earliest)
        while ready[unit]:
            index = ready[unit].pop()
            done[index] = None
            for target in reversed(successors[index]):
                if target not in in_degree:
                    continue
                other = unit_of[target]
                in_degree[target] -= 1
                if in_degree[target] == 0:
                    ready[other].append(target)
                if other != unit:
                    external_inputs[other] -= 1
                    if external_inputs[other] == 0:
                        complete.append(other)
    return list(done)


def _ungrouped_runs(group: Group) -> Iterator[tuple[int, int]]:
    bounds = [group.start, *(end for child in group.children for end in (child.start, child.stop)), group.stop]
    return zip(bounds[::2], bounds[1::2], strict=True)


def _add_repeats(flow: Flow, root: Group) -> None:
    for group in [root, *(group for group in root.descendants() if len(group) >= MIN_REPEAT_SEARCH_SIZE)]:
        runs = [(start, stop) for start, stop in _ungrouped_runs(group) if stop - start >= MIN_REPEAT_SEARCH_SIZE]
        blocks = [block for start, stop in runs for block in find_repeats(flow, start, stop)]
        for number, (start, stop) in enumerate(blocks, 1):
            group.children.append(Group(f"{group.key}/{flow.key_of(start)}", f"Block {number}", start, stop))
        group.children.sort(key=lambda child: child.start)


def _add_helpers(flow: Flow, root: Group) -> None:
    """Group long runs of mask and shape arithmetic, which would hide the outline of a large model."""

    def is_helper(index: int) -> bool:
        item = flow.items[index]
        return isinstance(item, ir.Node) and family_of(item.op_type, item.domain) in _HELPER_FAMILIES

    for group in [group for group in (root, *root.descendants()) if group.children and len(group) > MAX_EXPANDED_SIZE]:
        for start, stop in _ungrouped_runs(group):
            for are_helpers, members in groupby(range(start, stop), is_helper):
                if are_helpers and len(run := list(members)) >= MIN_HELPER_RUN:
                    key = f"{group.key}/{flow.key_of(run[0])}"
                    group.children.append(Group(key, HELPERS, run[0], run[-1] + 1))
        group.children.sort(key=lambda child: child.start)
