"""The ResNet for CIFAR-10 of He et al. (2016), section 4.2, with shortcuts that have no weights."""

import torch.nn.functional as F
from torch import nn


class Residual(nn.Module):
    def __init__(self, narrow, wide):
        super().__init__()
        self.added = wide - narrow
        self.conv1 = nn.Conv2d(narrow, wide, 3, 2 if self.added else 1, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(wide)
        self.conv2 = nn.Conv2d(wide, wide, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(wide)

    def forward(self, x):
        half = self.added // 2
        shortcut = F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, half, half)) if self.added else x
        return F.relu(self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x))))) + shortcut)


class CifarResNet(nn.Module):
    def __init__(self, blocks, num_classes=10):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 16, 3, 1, 1, bias=False), nn.BatchNorm2d(16)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(Residual(narrow, wide), *[Residual(wide, wide) for _ in range(blocks - 1)])
            for narrow, wide in ((16, 16), (16, 32), (32, 64))
        )
        self.linear = nn.Linear(64, num_classes)

    def forward(self, x):
        x = self.layer3(self.layer2(self.layer1(F.relu(self.bn1(self.conv1(x))))))
        return self.linear(x.mean((2, 3)))


def resnet20():
    return CifarResNet(3)
