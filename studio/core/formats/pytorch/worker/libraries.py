"""Networks from timm and torchvision. Each library is imported only when it is wanted."""

import inspect
from typing import Any

import torch

from studio.core.formats.pytorch.torchvision_detectors import detector_task
from studio.core.formats.pytorch.worker.detectors import create_detector


def create(name: str, arguments: dict[str, Any]) -> Any:
    """Create the network named as in "timm:resnet18.a1_in1k", without downloading anything."""
    library, _, tagged = name.partition(":")
    model = tagged.partition(".")[0]
    return _from_timm(model, arguments) if library == "timm" else _from_torchvision(model, dict(arguments))


def _from_timm(model: str, arguments: dict[str, Any]) -> Any:
    import timm

    # The same result as fused attention, in operators that every opset has.
    timm.layers.set_fused_attn(False)
    if not timm.is_model(model):
        raise ValueError("timm has no model of that name")
    return timm.create_model(model, **{**arguments, "pretrained": False})


def _from_torchvision(model: str, arguments: dict[str, Any]) -> Any:
    import torchvision

    builder = torchvision.models.get_model_builder(model)
    channels = arguments.pop("in_chans", 3)
    arguments |= {name: None for name in inspect.signature(builder).parameters if name.startswith("weights")}
    if model in ("googlenet", "inception_v3"):
        arguments["init_weights"] = False
    network = create_detector(builder, arguments) if detector_task(f"torchvision:{model}") else builder(**arguments)
    if channels != 3:
        # torchvision has no argument for this, so its users replace the first convolution.
        first = next(module for module in network.modules() if isinstance(module, torch.nn.Conv2d))
        first.in_channels = channels
        first.weight = torch.nn.Parameter(torch.empty(first.out_channels, channels, *first.kernel_size))
    return network


def published_class_names(name: str, count: int) -> list[str]:
    """Return the class names of the architecture's published weights, if there are `count` of them."""
    library, _, tagged = name.partition(":")
    if library == "torchvision":
        import torchvision

        names = torchvision.models.get_model_weights(tagged.partition(".")[0]).DEFAULT.meta.get("categories", [])
        return list(names) if len(names) == count else []
    from timm.data import ImageNetInfo, infer_imagenet_subset

    subset = infer_imagenet_subset({"num_classes": count})
    if not subset:
        return []
    info = ImageNetInfo(subset)
    return [info.index_to_description(index).partition(",")[0] for index in range(count)]


def size_arguments(name: str, size: tuple[int, ...]) -> dict[str, Any]:
    """Return the constructor's image size argument, for networks such as ViT that are built for one size."""
    library, _, tagged = name.partition(":")
    if len(size) != 2:
        return {}
    if library == "torchvision":
        return {"image_size": size[0]} if tagged.startswith("vit_") else {}
    import timm

    config = timm.get_pretrained_cfg(tagged.partition(".")[0])
    if not config or not config.fixed_input_size or tuple(config.input_size[1:]) == size:
        return {}
    return {"img_size": size[0] if size[0] == size[1] else size}
