"""Trains the guides' picture models on made-up shapes. Runs in a worker."""

import numpy as np
import timm
import torch

from tests.gui.guides.made_up_data import SHAPES, SIDE, picture, scene

BATCH = 8


def _pixels(images):
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255


def _train(network, loss_of_a_batch, steps):
    optimizer = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.006, total_steps=steps, pct_start=0.15)
    with torch.enable_grad():
        for _ in range(steps):
            optimizer.zero_grad()
            loss_of_a_batch().backward()
            optimizer.step()
            schedule.step()
    return network.eval()


def classifier(path, steps):
    """As a training script leaves it: weights alone, with no class names."""
    torch.manual_seed(0)
    network, random = timm.create_model("test_resnet", num_classes=len(SHAPES)), np.random.default_rng(0)

    def loss():
        kinds = random.integers(len(SHAPES), size=2 * BATCH)
        x = 2 * _pixels([picture(random, [kind])[0] for kind in kinds]) - 1
        return torch.nn.functional.cross_entropy(network(x), torch.from_numpy(kinds))

    torch.save(_train(network, loss, steps).state_dict(), path)


def detector(path, steps):
    import studio.core.formats.pytorch.worker.ultralytics  # noqa: F401 - switches its network use off

    # isort: split
    from ultralytics.cfg import get_cfg
    from ultralytics.nn.tasks import DetectionModel

    torch.manual_seed(0)
    network, random = DetectionModel("yolov8n.yaml", nc=len(SHAPES), verbose=False), np.random.default_rng(0)
    network.args, network.names = get_cfg(), dict(enumerate(SHAPES))

    def loss():
        images, boxes = zip(*(scene(random) for _ in range(BATCH)), strict=True)
        rows = torch.tensor([[at, *box] for at, own in enumerate(boxes) for box in own], dtype=torch.float32)
        batch = {"img": _pixels(images), "batch_idx": rows[:, 0], "cls": rows[:, 1:2], "bboxes": rows[:, 2:]}
        return network.loss(batch)[0].sum()

    _train(network.train(), loss, steps)
    del network.args, network.criterion
    torch.save({"model": network.half(), "train_args": {"imgsz": SIDE}}, path)
