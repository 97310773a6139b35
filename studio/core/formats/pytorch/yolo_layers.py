"""The allow-list of classes that a YOLO checkpoint's modules may have. Each only computes on tensors."""

import re
from typing import Literal

Family = Literal["ultralytics", "yolov5"]

HEAD_TASKS = {
    **dict.fromkeys(("Detect", "v10Detect"), "detect"),
    **dict.fromkeys(("Segment", "Segment26"), "segment"),
    **dict.fromkeys(("Pose", "Pose26"), "pose"),
    **dict.fromkeys(("OBB", "OBB26"), "obb"),
    "Classify": "classify",
}
TORCH_LAYERS = frozenset(
    {
        *("Sequential", "ModuleList", "Identity", "Dropout", "Flatten", "Upsample", "ZeroPad2d"),
        *("Conv2d", "ConvTranspose2d", "Linear", "BatchNorm2d", "MaxPool2d", "AvgPool2d", "AdaptiveAvgPool2d"),
        *("SiLU", "ReLU", "ReLU6", "LeakyReLU", "PReLU", "ELU", "GELU", "Mish", "Hardswish", "Hardsigmoid"),
        *("Sigmoid", "Tanh"),
    }
)
YOLOV5_LAYERS = frozenset(
    {
        *("Conv", "DWConv", "GhostConv", "CrossConv", "Focus", "Concat", "SPP", "SPPF", "Proto"),
        *("Bottleneck", "GhostBottleneck", "BottleneckCSP", "C3", "C3x", "C3SPP", "C3Ghost"),
        *("Detect", "Segment", "Classify"),
    }
)
ULTRALYTICS_LAYERS = frozenset(
    {
        *(YOLOV5_LAYERS - {"CrossConv", "C3SPP"}),
        *HEAD_TASKS,
        *("ConvTranspose", "DWConvTranspose2d", "LightConv", "RepConv", "CBAM", "ChannelAttention", "SpatialAttention"),
        *("C1", "C2", "C2f", "C3k", "C3k2", "C3f", "DFL", "ResNetLayer", "ResNetBlock", "HGStem", "HGBlock", "RepC3"),
        *("RepBottleneck", "RepCSP", "RepNCSPELAN4", "ELAN1", "AConv", "ADown", "SPPELAN", "CBLinear", "CBFuse"),
        *("RepVGGDW", "CIB", "C2fCIB", "SCDown", "Attention", "PSA", "PSABlock", "C2PSA", "C2fPSA"),
        *("AAttn", "ABlock", "A2C2f", "Proto26", "RealNVP"),
    }
)
_NETWORKS: dict[Family, str] = {
    "ultralytics": r"ultralytics\.nn\.tasks\.\w+Model",
    "yolov5": r"(yolov5\.)?models\.yolo\.(Detection|Segmentation|Classification)?Model",
}
_LAYERS: dict[Family, tuple[str, frozenset[str]]] = {
    "ultralytics": (r"ultralytics\.nn\.modules(\.(conv|block|head))?", ULTRALYTICS_LAYERS),
    "yolov5": (r"(yolov5\.)?models\.(common|yolo|experimental)", YOLOV5_LAYERS),
}


def family_of(saved_as: str) -> Family | None:
    """Return whose network a pickled class is."""
    return next((family for family, pattern in _NETWORKS.items() if re.fullmatch(pattern, saved_as)), None)


def is_torch_layer(saved_as: str) -> bool:
    return saved_as.startswith("torch.nn.modules.") and saved_as.rpartition(".")[2] in TORCH_LAYERS


def is_allowed(saved_as: str, family: Family) -> bool:
    (module, _, name), (pattern, names) = saved_as.rpartition("."), _LAYERS[family]
    return is_torch_layer(saved_as) or (name in names and bool(re.fullmatch(pattern, module)))
