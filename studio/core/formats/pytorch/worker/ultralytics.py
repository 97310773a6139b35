"""Ultralytics' layers, from the optional part. Importing this module switches its network use off first."""

import os
from typing import Any

from studio.core.jobs import user_folder

# Offline, it sends no analytics or crash reports and looks no host up. The user's own settings, with their keys to
# online services, are never read.
_SETTINGS_FOLDER = user_folder("cache") / "ultralytics"
_SETTINGS_FOLDER.mkdir(exist_ok=True)
os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
os.environ["YOLO_CONFIG_DIR"] = str(_SETTINGS_FOLDER)

from ultralytics import settings  # noqa: E402
from ultralytics.nn.modules import block, conv, head  # noqa: E402

if settings["sync"]:
    settings.update(sync=False)


def layer_class(name: str) -> Any:
    return next(vars(module)[name] for module in (conv, block, head) if name in vars(module))


def prepare_for_export(layers: Any, nms_free: bool, is_dynamic: bool) -> None:
    """Keep only what inference needs. Batch norms stay, so that the check can compare them; the exporter folds them."""
    for module in list(layers.modules()):
        if isinstance(module, conv.RepConv | block.RepVGGDW) and hasattr(module, "conv1"):
            module.fuse_convs() if isinstance(module, conv.RepConv) else module.fuse()
            module.forward = module.forward_fuse
        elif isinstance(module, block.C2f):
            module.forward = module.forward_split  # one Split, where its chunks are slices at computed positions
    last = layers[-1]
    last.export, last.format = True, "onnx"
    if isinstance(last, head.Detect):
        last.end2end, last.dynamic, last.shape, last.xyxy = nms_free, is_dynamic, None, False
        last.fuse()
