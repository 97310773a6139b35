"""The path of modules that each item came from, read from names such as /encoder/layer.3/attention/MatMul."""

import re
from functools import lru_cache

import onnx_ir as ir

from studio.core.layout.flow import Flow, Item

Scope = tuple[str, ...]
MAX_DEPTH = 16
_TORCH_SCOPES = "pkg.torch.onnx.name_scopes"


def scopes_of(flow: Flow) -> list[Scope]:
    """Return each item's name scope. A node without one, such as an inserted node, joins the scope around it."""
    scopes = [scope_of(item) for item in flow.items]
    unscoped = [index for index, scope in enumerate(scopes) if not scope and isinstance(flow.items[index], ir.Node)]
    if not unscoped or not any(scopes):
        return scopes

    predecessors: dict[int, list[int]] = {index: [] for index in unscoped}
    successors: dict[int, list[int]] = {index: [] for index in unscoped}
    for source, target, _, _ in flow.links:
        if target in predecessors:
            predecessors[target].append(source)
        if source in successors:
            successors[source].append(target)

    above: dict[int, Scope | None] = {}
    for index in unscoped:
        above[index] = _common_prefix([above.get(source, scopes[source]) for source in predecessors[index]])
    for index in reversed(unscoped):
        below = _common_prefix([scopes[target] for target in successors[index]])
        scopes[index] = _common_prefix([above[index], below]) or ()
    return scopes


def scope_of(item: Item) -> Scope:
    if not isinstance(item, ir.Node):
        return ()
    name = item.name or (item.outputs[0].name if item.outputs else None) or ""
    if "/" in name:
        return _split(name.partition(";")[0].rpartition("/")[0])
    if recorded := item.metadata_props.get(_TORCH_SCOPES):
        return _torch_scope(recorded.rpartition(",")[0])
    return ()


@lru_cache(maxsize=4096)
def _split(path: str) -> Scope:
    return tuple(part for part in path.split("/") if part)[:MAX_DEPTH]


@lru_cache(maxsize=4096)
def _torch_scope(recorded: str) -> Scope:
    """torch.export records each enclosing module's full name: ['', 'encoder', 'encoder.layer.0', ...]."""
    modules = re.findall(r"'([^']*)'", recorded)
    names = (name.removeprefix(f"{outer}.") for outer, name in zip(["", *modules], modules, strict=False))
    return tuple(name for name in names if name)[:MAX_DEPTH]


def _common_prefix(scopes: list[Scope | None]) -> Scope | None:
    known = [scope for scope in scopes if scope is not None]
    if not known:
        return None
    first, last = min(known), max(known)
    length = next((i for i, (a, b) in enumerate(zip(first, last, strict=False)) if a != b), len(first))
    return first[:length]
