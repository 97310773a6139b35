"""What is particular to torchvision's detectors: their names, their tasks, and the older names of their weights."""

import re
from collections.abc import Collection

from studio.core.data.task_spec import TaskKind

OUTPUTS = ("boxes", "labels", "scores", "masks", "keypoints", "keypoints_scores")
# Loading these published weights sets the frozen batch norms' epsilon to 0, which leaves no trace in a checkpoint.
ZERO_EPSILON = {f"torchvision:{name}_resnet50_fpn" for name in ("fasterrcnn", "maskrcnn", "keypointrcnn", "retinanet")}

_TASKS: dict[str, TaskKind] = {
    "maskrcnn": "instance-segmentation",
    "keypointrcnn": "keypoints",
    **dict.fromkeys(("fasterrcnn", "retinanet", "fcos", "ssd"), "detection"),
}
_ROLE = r"(?=(weight|bias)$)"
_OLD_PYRAMID = re.compile(rf"(fpn\.(?:inner|layer)_blocks\.\d+\.){_ROLE}")
_OLD_PROPOSALS = re.compile(rf"(rpn\.head\.conv\.){_ROLE}")
_OLD_MASK_HEAD = re.compile(r"(?<=mask_head\.)mask_fcn(\d)\.")
_OLD_RETINANET = re.compile(rf"(?<=_head\.conv\.)([0246])\.{_ROLE}")


def detector_task(architecture: str) -> TaskKind | None:
    """Return the task of an architecture such as "torchvision:ssd300_vgg16"; None if it is no such detector."""
    return next((task for name, task in _TASKS.items() if architecture.startswith(f"torchvision:{name}")), None)


def current_names(names: Collection[str]) -> list[str]:
    """Rename weights saved before torchvision 0.13, as the published ones were."""
    if not any(map(_OLD_PYRAMID.search, names)):
        return list(names)
    renamed = [_OLD_PROPOSALS.sub(r"\g<1>0.0.", _OLD_PYRAMID.sub(r"\g<1>0.", name)) for name in names]
    renamed = [_OLD_MASK_HEAD.sub(lambda found: f"{int(found[1]) - 1}.0.", name) for name in renamed]
    if any(name.endswith("_head.conv.2.weight") for name in names):  # in FCOS, which kept its names, that is a ReLU
        renamed = [_OLD_RETINANET.sub(lambda found: f"{int(found[1]) // 2}.0.", name) for name in renamed]
    return renamed
