"""A converter's record of which source tensor each of its tensors is. It lies on the node, and so survives renaming."""

import json
from dataclasses import dataclass

import onnx_ir as ir

_KEY = "model_studio.origin"


@dataclass(frozen=True)
class Origin:
    name: str  # the `Layer.name` in the source's engine
    axes: tuple[int, ...] | None = None  # transposing our tensor by these gives the source's layout


def set_origin(value: ir.Value, origin: Origin) -> None:
    if node := value.producer():
        entry = [origin.name, origin.axes]
        node.metadata_props[f"{_KEY}.{value.index()}"] = json.dumps(entry, ensure_ascii=False)


def origin_of(value: ir.Value) -> Origin | None:
    node = value.producer()
    if node is None or not (text := node.metadata_props.get(f"{_KEY}.{value.index()}")):
        return None
    name, axes = json.loads(text)
    return Origin(name, tuple(axes) if axes else None)
