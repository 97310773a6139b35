"""What a YOLO checkpoint says about itself. Ultralytics and classic YOLOv5 both pickle the whole network.

The network is taken from its saved modules, which are what was trained. The `yaml` saved beside them holds strings
that its authors' code evaluates, and nothing is built from it.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from studio.core.data import Preprocessing
from studio.core.data.task_spec import TaskKind, TaskSpec
from studio.core.formats.pytorch.checkpoint import TOP_LEVEL, Checkpoint, WeightSet
from studio.core.formats.pytorch.hints import class_names, finite_numbers, image_size
from studio.core.formats.pytorch.pickles import Stub, fields_of, unwrap
from studio.core.formats.pytorch.tensors import SavedTensor
from studio.core.formats.pytorch.yolo_layers import HEAD_TASKS, Family, family_of, is_allowed
from studio.core.jobs import StudioError
from studio.core.model.formatting import count_text

INPUT_NAME = "images"
_MAX_STRIDE = 1024
_MAX_SETTING_SIZE = 1024  # numbers in a tensor of strides, anchors or means
_TASKS: dict[str, tuple[TaskKind, str]] = {
    "detect": ("detection", "detector"),
    "segment": ("instance-segmentation", "segmenter"),
    "pose": ("keypoints", "pose model"),
    "classify": ("classification", "classifier"),
    "obb": ("numbers", "detector of rotated boxes"),
}
_IMAGENET = {"mean": (123.675, 116.28, 103.53), "std": (58.395, 57.12, 57.375)}


def children_of(module: Any) -> dict[Any, Any]:
    return fields_of(fields_of(module).get("_modules"))


@dataclass(frozen=True)
class SavedYolo:
    checkpoint: Checkpoint
    weights: WeightSet
    network: Stub
    family: Family

    @cached_property
    def layers(self) -> list[Any]:
        return list(children_of(children_of(self.network).get("model")).values())

    @property
    def head(self) -> Stub:
        head: Stub = self.layers[-1]
        return head

    @property
    def task(self) -> str:
        """In Ultralytics' words."""
        return HEAD_TASKS[self.head.class_name]

    @property
    def label(self) -> str:
        return f"{'Ultralytics YOLO' if self.family == 'ultralytics' else 'YOLOv5'} {_TASKS[self.task][1]}"

    @property
    def summary(self) -> str:
        weights = f"{count_text(self.weights.weight_count)} weights"
        if not self._has_known_head:
            return f"A YOLO checkpoint with {weights}."
        names = ", ".join(name[:30] for name in self.class_names[:3]) + (", …" if len(self.class_names) > 3 else "")
        count = len(self.class_names)
        classes = f" for {count:,} class{'' if count == 1 else 'es'} ({names})" if names else ""
        return f"{'An' if self.family == 'ultralytics' else 'A'} {self.label}{classes}, with {weights}."

    @property
    def _has_known_head(self) -> bool:
        return bool(self.layers) and isinstance(self.head, Stub) and self.head.class_name in HEAD_TASKS

    @property
    def heads(self) -> set[Literal["NMS", "NMS-free"]]:
        """YOLOv10 and YOLO26 train both. Fusing a model leaves one."""
        branches = children_of(self.head)
        if branches.get("one2one_cv2") is None:
            return {"NMS"}
        return {"NMS-free"} if branches.get("cv2") is None else {"NMS", "NMS-free"}

    @cached_property
    def class_names(self) -> list[str]:
        return class_names(fields_of(self.network).get("names"))

    @cached_property
    def strides(self) -> list[int]:
        if self.task == "classify":
            return [1]
        strides = _numbers(fields_of(self.head).get("stride"))
        if not strides or not all(1 <= stride <= _MAX_STRIDE for stride in strides):
            raise self._incomplete("strides")
        return [round(stride) for stride in strides]

    @cached_property
    def anchors(self) -> tuple[float, ...]:
        """Widths and heights in pixels, grid by grid. Ultralytics' heads have none."""
        if self.family == "ultralytics" or self.task == "classify":
            return ()
        buffers = fields_of(fields_of(self.head).get("_buffers"))
        in_pixels, in_cells = _numbers(buffers.get("anchor_grid")), _numbers(buffers.get("anchors"))
        if not in_cells or len(in_cells) % (2 * len(self.strides)):
            raise self._incomplete("anchors")
        if len(in_pixels) == len(in_cells):  # until version 6, these were the ones that decoded the boxes
            return in_pixels
        return tuple((np.reshape(in_cells, (len(self.strides), -1)).T * self.strides).T.ravel().tolist())

    @property
    def size(self) -> tuple[int, int]:
        """The size that it was trained at, rounded up to whole cells as training does."""
        root, stride = fields_of(self.checkpoint.root), max(self.strides)
        settings = (root.get("train_args"), root.get("opt"), fields_of(self.network).get("args"))
        stated = next(filter(None, (image_size(fields_of(one).get("imgsz")) for one in settings)), None)
        usual = 224 if self.task == "classify" else 1280 if stride > 32 and self.family == "yolov5" else 640
        height, width = (-(-side // stride) * stride for side in stated or (usual, usual))
        return height, width

    @property
    def preprocessing(self) -> Preprocessing:
        if self.task != "classify":
            return Preprocessing(size=self.size, letterbox="centre", antialias=False)
        if self.family == "yolov5":
            return Preprocessing(size=self.size, crop=1.0, antialias=False, **_IMAGENET)
        return Preprocessing(size=self.size, crop=1.0, **self._saved_normalization())

    @property
    def task_spec(self) -> TaskSpec | None:
        """None where the metadata tells the task, as it does in Ultralytics' own exports."""
        if self.family == "ultralytics":
            return None
        return TaskSpec(kind=_TASKS[self.task][0], evidence="its YOLOv5 checkpoint", anchors=self.anchors or None)

    def metadata(self, nms_free: bool) -> dict[str, str]:
        """The entries that its authors' export writes, and that programs which run such exports read."""
        entries: dict[str, Any] = {"stride": max(self.strides), "names": dict(enumerate(self.class_names))}
        if self.family == "ultralytics":
            entries |= {"author": "Ultralytics", "task": self.task, "head": self.head.class_name, "end2end": nms_free}
            root = fields_of(self.checkpoint.root)
            entries |= {key: root[key] for key in ("version", "license", "docs") if isinstance(root.get(key), str)}
            entries["description"] = self.label
        if self.task == "pose":
            entries["kpt_shape"] = list(finite_numbers(fields_of(self.head).get("kpt_shape")))
            if names := fields_of(fields_of(self.network).get("kpt_names")):
                entries["kpt_names"] = {key: class_names(one) for key, one in names.items() if isinstance(key, int)}
        return {key: str(value) for key, value in entries.items()}

    def check_layers(self) -> None:
        """Raise unless every module is of a class that is known. Opening the checkpoint has bounded their number."""
        modules = list(children_of(self.network).values())
        for module in modules:  # grows as it is walked
            modules += [child for child in children_of(module).values() if child is not None]
        saved_as = (getattr(module, "saved_as", type(module).__name__) for module in modules)
        unknown = [name.rpartition(".")[2] for name in dict.fromkeys(saved_as) if not is_allowed(name, self.family)]
        if unknown:
            raise self.refusal(f"has layers that are not converted here: {', '.join(unknown[:8])[:200]}")
        if not self._has_known_head:
            raise self._incomplete("head")

    def refusal(self, reason: str) -> StudioError:
        command = "yolo export model=FILE format=onnx" if self.family == "ultralytics" else "export.py --include onnx"
        return StudioError(
            f"The YOLO network in {self.checkpoint.title} {reason}.",
            f"Export it with the code that trained it ({command}), and open the ONNX file.",
        )

    def _incomplete(self, part: str) -> StudioError:
        return self.refusal(f"lacks the {part} that such a network has")

    def _saved_normalization(self) -> dict[str, Any]:
        steps = fields_of(fields_of(self.network).get("transforms")).get("transforms")
        for step in steps if isinstance(steps, list) else ():
            mean, std = (_numbers(fields_of(step).get(name)) for name in ("mean", "std"))
            if mean and std and min(std) > 0:
                return {"mean": tuple(round(255 * n, 4) for n in mean), "std": tuple(round(255 * n, 4) for n in std)}
        return {}


def find_yolo(checkpoint: Checkpoint, weights_key: str | None = None) -> SavedYolo | None:
    """Return the network under that key; without one, the averaged (EMA) one, which is what training validates."""
    root = checkpoint.root
    saved = {key: fields_of(root).get(key) for key in ("ema", "model")} | {TOP_LEVEL: root}
    sets = {found.key: found for found in checkpoint.sets}
    for key in [checkpoint.set_named(weights_key).key] if weights_key else saved:
        network = saved.get(key)
        if key in sets and isinstance(network, Stub) and (family := family_of(network.saved_as)):
            return SavedYolo(checkpoint, sets[key], network, family)
    return None


def _numbers(value: Any) -> tuple[float, ...]:
    value = unwrap(value)
    if isinstance(value, SavedTensor):
        is_readable = value.size <= _MAX_SETTING_SIZE and value.in_bounds
        value = value.numpy().astype(np.float64).ravel().tolist() if is_readable else None
    return finite_numbers(value)
