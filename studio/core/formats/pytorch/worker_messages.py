"""The messages to and from the PyTorch worker."""

import uuid
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from studio.core.jobs import StudioError, warm_up

PYTORCH = "PyTorch"
ROOT = "studio_root"  # the network's name inside the wrapper that is exported
_WORKER = "studio.core.formats.pytorch.worker"
_EXTRAS = {"transformers": f"{_WORKER}.hub", "ultralytics": f"{_WORKER}.ultralytics"}  # what imports each, offline


@dataclass(frozen=True)
class NetworkSpec:
    """How to build the network."""

    kind: Literal["library", "script", "TorchScript", "torch.export", "transformers", "ultralytics", "yolov5"]
    path: Path  # of the weights, the program or the folder
    name: str = ""  # "timm:resnet18", or the callable in `script`
    script: Path | None = None
    arguments: dict[str, str] = field(default_factory=dict)  # as typed
    weights_key: str = ""
    size: tuple[int, ...] = ()  # of the image, which some networks must be built for
    keywords: tuple[str, ...] = ()  # the inputs' names in `forward`, if they are not passed in order
    nms_free: bool = False  # which head of a YOLO network that has two
    identity: str = field(default_factory=lambda: uuid.uuid4().hex)  # lets the check reuse the conversion's network

    @property
    def engine(self) -> str:
        """The worker's name. User-supplied code can patch torch, so it never shares a worker with other conversions."""
        if self.kind in ("library", "yolov5"):
            return PYTORCH
        if self.kind in _EXTRAS:
            return self.kind.capitalize()
        return f"{PYTORCH} ({self.script.name if self.script else 'saved program'})"

    def warm_up(self) -> None:
        library = self.name.partition(":")[0] if self.kind == "library" else ""
        warm_up(self.engine, f"{_WORKER}.network", *filter(None, (library, _EXTRAS.get(self.kind))))


@dataclass
class ModuleCall:
    """One call of one module."""

    path: str  # "layer1.0.conv1"
    operator: str  # "Conv2d"
    parent: int | None  # the call that made this one, by its index in the list
    inputs: tuple[str, ...] = ()  # layers and model inputs; empty unless all are known
    eps: float = 0.0  # of a batch norm, for comparing its weights with folded ones
    layer: str = ""  # the name of its result; empty if that is not one new tensor
    finished: int = 0  # calls are listed as they start, and this is the order in which they gave their results


def unique_layer(outputs: Collection[str], layer: str) -> str:
    """Rename a layer that has the name of an output: a module can have that name without computing the output."""
    return f"{layer} (module)" if layer in outputs else layer


@dataclass(frozen=True)
class Export:
    path: Path
    outputs: dict[str, tuple[int, ...]]  # their shapes, under the names that the network suggests
    calls: list[ModuleCall]
    has_size_limit: bool = False  # torch.export found that it holds only up to some size


@dataclass(frozen=True)
class BatchNormEvidence:
    """What the running means of a network's batch norms say about how it was trained."""

    activation: str = ""  # one that explains them much better than the network's own
    scale: float = 1  # the feature maps were about this many times as large as they now are
    fits: bool = False  # the network as it is explains them well


class ExportError(StudioError):
    """The network runs, but an exporter cannot write it. `details` has the exporter's own words."""

    needs_opset: int | None = None
