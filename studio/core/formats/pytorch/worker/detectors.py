"""Builds torchvision's detectors for one picture, with their outputs in one order."""

from collections.abc import Callable
from typing import Any
from unittest import mock

from studio.core.formats.pytorch.torchvision_detectors import OUTPUTS


def create_detector(builder: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """Two arguments are ours, for what torchvision decides by which weights it downloads: `bn_eps`, `reduced_tail`."""
    import torch
    from torchvision.models.detection import ssdlite

    epsilon, is_reduced = arguments.pop("bn_eps", None), arguments.pop("reduced_tail", True)
    backbone = ssdlite.mobilenet_v3_large
    with mock.patch.object(ssdlite, "mobilenet_v3_large", lambda **own: backbone(**own | {"reduced_tail": is_reduced})):
        network = builder(**arguments)
    for module in network.backbone.modules():
        if epsilon is not None and isinstance(module, torch.nn.BatchNorm2d):
            module.eps = max(epsilon, torch.finfo(torch.float32).tiny)  # a batch norm refuses 0
    network.register_forward_hook(_in_order)
    return network


def _in_order(network: Any, inputs: Any, pictures: list[dict[str, Any]]) -> dict[str, Any]:
    (found,) = pictures
    return {name: found[name] for name in OUTPUTS if name in found}
