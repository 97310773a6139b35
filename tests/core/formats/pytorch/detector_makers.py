"""Saves detectors as their own libraries do, and gives those libraries' answers. Runs in a worker."""

import copy
import re
import sys
import types

import torch
import torchvision


def calibrated(network, run, x):
    """With random weights the signal fades away, unless the batch norms have seen some."""
    norms = [layer for layer in network.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    network.eval()
    for norm in norms:
        norm.momentum, norm.training = 1.0, True
        norm.weight.data.uniform_(0.4, 0.8)
    with torch.no_grad():
        run(torch.rand(4, *x.shape[1:]) * torch.nn.functional.interpolate(torch.rand(4, 3, 4, 4) * 2, x.shape[2:]))
    return network.eval()


def save_ultralytics(path, config, x, nms_free=False, fused=False):
    """A checkpoint from the middle of training: in half precision, with other weights beside their average."""
    import studio.core.formats.pytorch.worker.ultralytics  # noqa: F401 - switches its network use off

    # isort: split
    from ultralytics.nn import tasks

    torch.manual_seed(0)
    kinds = {"seg": "Segmentation", "pose": "Pose", "cls": "Classification", "obb": "OBB"}
    network = getattr(tasks, f"{kinds.get(config.rpartition('-')[2], 'Detection')}Model")(
        f"{config}.yaml", nc=2, verbose=False
    )
    network.names = {0: "cat", 1: "it's a dog"}
    network.yaml["activation"] = "__import__('sys').exit()"
    network.model[0].act, network.model[0].bn.eps = torch.nn.LeakyReLU(0.3), 0.05
    calibrated(network, network, x)
    if nms_free:
        network.end2end = True
    average = (network.fuse(verbose=False) if fused else network).half()
    trained = copy.deepcopy(average)
    trained.model[0].conv.weight.data *= 2
    torch.save({"model": trained, "ema": average, "train_args": {"imgsz": x.shape[-1]}}, path)
    average.float().model[-1].shape = None
    average.model[-1].export = True
    with torch.no_grad():
        result = average(torch.from_numpy(x))
    return [part.numpy() for part in (result if isinstance(result, tuple) else [result])]


def save_yolov5(path, change=""):
    """The least that is a classic YOLOv5 checkpoint: one convolution and a head. The classes compute nothing."""
    modules = {name: types.ModuleType(name) for name in ("models", "models.common", "models.yolo")}

    def layer(saved_as, **parts):
        module, _, name = saved_as.rpartition(".")
        kind = vars(modules[module]).setdefault(name, type(name, (torch.nn.Module,), {"__module__": module}))
        made = kind()
        for key, part in parts.items():
            setattr(made, key, part)
        return made

    conv = layer(
        "models.common.SPPCSPC" if change == "class" else "models.common.Conv",
        conv=torch.nn.Conv2d(3, 4, 8, 8),
        act=torch.nn.SiLU(),
        f=-1,
    )
    convs = torch.nn.ModuleList([torch.nn.Conv2d(4, 6, 1)])
    head = layer("models.yolo.Detect", m=convs, nc=1, no=6, na=1, f=[0], stride=torch.tensor([8.0]))
    head.register_buffer("anchors", torch.tensor([[[2.0, 3.0]]]))
    if change == "part":
        conv.attention = torch.nn.Conv2d(4, 4, 1)
    elif change == "missing":
        del conv.act
    elif change == "forward":
        conv.forward = print
    elif change == "hook":
        conv.register_forward_hook(print)
    network = layer("models.yolo.Model", model=torch.nn.Sequential(conv, head), names=["dot"])
    sys.modules.update(modules)
    try:
        torch.save({"model": network, "opt": {"imgsz": 30}}, path)
    finally:
        for name in modules:
            del sys.modules[name]


def _torchvision(name, **arguments):
    torch.manual_seed(0)
    return torchvision.models.get_model(name, weights=None, weights_backbone=None, **arguments)


def save_torchvision(path, name, x, **arguments):
    network = _torchvision(name, **arguments)
    calibrated(network, lambda batch: network(list(batch)), x)
    torch.save({"model": network.state_dict()}, path)
    with torch.no_grad():
        return {key: value.numpy() for key, value in network(list(torch.from_numpy(x)))[0].items()}


def old_shapes(name, **arguments):
    """The weights' shapes under their names before torchvision 0.13, which torchvision itself vouches for."""
    with torch.device("meta"):
        network = _torchvision(name, **arguments)
    old = {}
    for key, tensor in network.state_dict().items():
        key = re.sub(r"(_blocks\.\d|rpn\.head\.conv)(\.0)+", r"\1", key)
        key = re.sub(r"mask_head\.(\d)\.0", lambda found: f"mask_head.mask_fcn{int(found[1]) + 1}", key)
        old[re.sub(r"_head\.conv\.(\d)\.0", lambda found: f"_head.conv.{2 * int(found[1])}", key)] = tensor
    network.load_state_dict(old)
    return {key: tuple(tensor.shape) for key, tensor in old.items() if "num_batches" not in key}


def missing_layers():
    """The names on the allow-lists that are no modules."""
    from studio.core.formats.pytorch import yolo_layers
    from studio.core.formats.pytorch.worker import ultralytics, yolov5

    classes = [(name, ultralytics.layer_class(name)) for name in yolo_layers.ULTRALYTICS_LAYERS]
    classes += [(name, getattr(yolov5, name)) for name in yolo_layers.YOLOV5_LAYERS]
    classes += [(name, getattr(torch.nn, name)) for name in yolo_layers.TORCH_LAYERS]
    return [name for name, kind in classes if not issubclass(kind, torch.nn.Module)]
