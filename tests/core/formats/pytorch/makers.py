"""Saves files with PyTorch itself, and gives PyTorch's own answers. Runs in a worker."""

import argparse
import io
import pickle
import struct
import tarfile
import zipfile

import numpy as np
import timm
import torch
import torch.utils.serialization
import torchvision
from safetensors.torch import save_file

from tests.core.formats.pytorch import nets


def network(name, **arguments):
    torch.manual_seed(0)
    library, _, model = name.rpartition(":")
    create = {"timm": timm.create_model, "torchvision": torchvision.models.get_model}.get(library)
    made = create(model, **arguments) if create else getattr(nets, model)(**arguments)
    for layer in made.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            for tensor in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
                tensor.data.uniform_(0.5, 1.2) if tensor is not layer.running_mean else tensor.normal_(0, 0.1)
    return made.eval()


def save(path, name, inputs=None, extras=None, **arguments):
    """A training checkpoint, and the network's answer to `inputs`."""
    made = network(name, **arguments)
    torch.save({"state_dict": {f"module.{k}": v for k, v in made.state_dict().items()}, **(extras or {})}, path)
    with torch.no_grad():
        result = made(*map(torch.from_numpy, inputs)) if inputs else None
    if isinstance(result, dict):
        return {key: value.numpy() for key, value in result.items() if value is not None}
    return result if result is None else result.numpy()


def shapes(name, **arguments):
    with torch.device("meta"):
        made = timm.create_model(name[5:], **arguments) if name.startswith("timm:") else network(name, **arguments)
    return {key: tuple(tensor.shape) for key, tensor in made.state_dict().items() if "num_batches" not in key}


class Trainer:
    def __init__(self):
        self.history = [np.arange(3), {1, 2}]


def save_every_way(folder):
    """One network's weights in each kind of file and wrapper. Gives the weights."""
    made = network("Small", pretrained=False)
    state = made.state_dict()

    def under(prefix, scale=1):
        return {prefix + key: value * scale for key, value in state.items()}

    optimizer = torch.optim.Adam(made.parameters())
    made(torch.ones(1, 3, 8, 8))[0, 0].backward()
    optimizer.param_groups[0]["lr"] = 0
    optimizer.step()
    extras = {"args": argparse.Namespace(lr=0.1), "best": np.float64(78.5), "loss": torch.tensor(0.25)}
    training = {"state_dict": under("module."), "optimizer": optimizer.state_dict(), "trainer": Trainer(), **extras}
    lightning = {**under("model."), **under("model_ema.module.", 2), "criterion.weight": torch.ones(4)}
    saved = {
        "plain.pt": state,
        "training.pth.tar": training,
        "stacked.th": {"net": under("model._orig_mod.module.")},
        "inner_compiled.pth": {"model": {k.replace("blocks.", "blocks._orig_mod."): v for k, v in state.items()}},
        "ema.pth": {"state_dict_ema": under("", 2), "state_dict": state},
        "lightning.ckpt": {"state_dict": lightning, "optimizer_states": [optimizer.state_dict()]},
        "whole.pt": made,
        "whole_parallel.pt": {"model": torch.nn.DataParallel(made)},
        "parameters.bin": made.state_dict(keep_vars=True),
        "listed.pth": [state, 90],
        "channels_last.pth": {
            k: v.to(memory_format=torch.channels_last) if v.dim() == 4 else v for k, v in state.items()
        },
        "views.pth": {k: torch.cat([v.flatten(), v.flatten()])[v.numel() :].view(v.shape) for k, v in state.items()},
        "half.pth": {key: value.half() for key, value in state.items()},
        "bfloat.pth": {key: value.bfloat16() for key, value in state.items()},
        "gan.pth": {"generator": state, "discriminator": under("", 2)},
    }
    for name, content in saved.items():
        torch.save(content, folder / name)
    torch.save(training, folder / "legacy.pth", _use_new_zipfile_serialization=False)
    torch.save(made, folder / "legacy_whole.pth", _use_new_zipfile_serialization=False)
    torch.save(training, folder / "protocol4.pth", pickle_protocol=4)
    save_file(state, folder / "weights.safetensors")
    with zipfile.ZipFile(folder / "plain.pt") as plain, zipfile.ZipFile(folder / "packed.pt", "w", 8) as packed:
        for name in plain.namelist():
            packed.writestr(name, plain.read(name))
    on_gpu = (folder / "legacy.pth").read_bytes().replace(b"X\x03\x00\x00\x00cpu", b"X\x06\x00\x00\x00cuda:1")
    (folder / "gpu.pth").write_bytes(on_gpu)
    _save_as_tar({key: value for key, value in state.items() if value.is_floating_point()}, folder / "first.pth")
    return {key: value.numpy() for key, value in state.items() if value.is_floating_point()}


def _save_as_tar(state, path):
    """PyTorch no longer writes its first format, but it reads it, and so vouches for this file."""
    tensors = list(state.values())
    storages = pickle.dumps(len(tensors), 2)
    layouts = pickle.dumps(len(tensors), 2)
    for key, tensor in enumerate(tensors):
        storages += pickle.dumps((1000 + key, "cpu", torch.FloatStorage), 2)
        storages += struct.pack("<q", tensor.numel()) + tensor.numpy().tobytes()
        layouts += pickle.dumps((key, 1000 + key, torch.FloatStorage), 2)
        layouts += struct.pack(f"<i4x{2 * tensor.dim() + 1}q", tensor.dim(), *tensor.shape, *tensor.stride(), 0)
    root = io.BytesIO()
    pickler = pickle.Pickler(root, 2)
    pickler.persistent_id = lambda x: next((str(key) for key, tensor in enumerate(tensors) if tensor is x), None)
    pickler.dump(state)
    members = {"pickle": root.getvalue(), "tensors": layouts, "storages": storages + pickle.dumps([], 2)}
    with tarfile.open(path, "w", format=tarfile.PAX_FORMAT) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    loaded = torch.load(path, weights_only=False)
    assert all(torch.equal(loaded[key], tensor) for key, tensor in state.items())


def save_programs(folder, x):
    made, example = network("Small", pretrained=False), torch.from_numpy(x)
    torch.jit.save(torch.jit.script(made), folder / "scripted.pt")
    program = torch.export.export(made, (example,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    torch.export.save(program, folder / "exported.pt2")
    return made(example).detach().numpy()


def resave(source, path, averaged):
    """With a second set of weights beside the first."""
    checkpoint = torch.load(source)
    torch.save({**checkpoint, averaged: {k: v * 0.5 for k, v in checkpoint["state_dict"].items()}}, path)


def resave_without_crc(source, path):
    with torch.utils.serialization.config.patch("save.compute_crc32", False):
        torch.save(torch.load(source), path)


def timm_input(name, picture):
    from PIL import Image

    transform = timm.data.create_transform(**timm.data.resolve_data_config(vars(timm.get_pretrained_cfg(name))))
    return transform(Image.open(picture).convert("RGB")).numpy()
