"""Records which source tensor each converted tensor came from. It is stored on the node, so it survives renaming."""

import json
from dataclasses import dataclass

import onnx_ir as ir

from studio.core.model.metadata import read_metadata

_KEY = "model_studio.origin"
MEAN_KEY = "model_studio.mean"  # marks a pool that was TFLite's MEAN, which rounds integers in a way of its own
_ENTRY = tuple[str, list[int] | None]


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
    if node is None:
        return None
    name, axes = read_metadata(node.metadata_props, f"{_KEY}.{value.index()}", _ENTRY, (None, None))
    return None if name is None else Origin(name, tuple(axes) if axes else None)
