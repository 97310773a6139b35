"""Trains small networks for a moment, so that their batch norms hold real statistics. Runs in a worker."""

import numpy as np
import timm
import torch
from PIL import Image

from tests.core.formats.pytorch.files import PICTURES


def save_trained(path, size=64, pool=True, extras=None, **arguments):
    """timm's smallest ResNet, changed in ways that its weights do not show."""
    torch.manual_seed(0)
    network = timm.create_model("test_resnet", num_classes=5, zero_init_last=False, **arguments)
    network.maxpool = network.maxpool if pool else torch.nn.Identity()
    pictures = [Image.open(file).convert("RGB").resize((size, size)) for file in sorted(PICTURES.glob("*/*.png"))]
    x = torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2) / 64 - 2
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(4):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(x), torch.arange(20) // 4).backward()
        optimizer.step()
    torch.optim.swa_utils.update_bn([x], network)
    torch.save({"state_dict": network.state_dict(), **(extras or {})}, path)
