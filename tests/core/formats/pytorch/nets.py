"""Networks as users write them. Only workers import this file."""

import torch
import torch.nn.functional as F
from torch import nn


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, padding=1), nn.BatchNorm2d(width)
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x):
        out = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        out += x
        return self.relu(out)


class Small(nn.Module):
    """A small residual classifier."""

    def __init__(self, num_classes=4, depth=2, block=Block, pretrained=True):
        super().__init__()
        assert not pretrained, "this would download"
        self.stem = nn.Conv2d(3, 8, 3, stride=2)
        self.blocks = nn.Sequential(*[block(8) for _ in range(depth)])
        self.drop, self.output = nn.Dropout(), nn.Linear(8, num_classes)

    def forward(self, x):
        return self.output(self.drop(self.blocks(self.stem(x)).mean((2, 3)))).softmax(1)


class Scaled(nn.Module):
    def forward(self, x):
        return x * (1.5 if torch.onnx.is_in_onnx_export() else 1.0)


class BadExport(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.faulty, self.last = Block(3), Scaled(), Block(3)

    def forward(self, x):
        return self.last(self.faulty(self.first(x)))


class TwoWays(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.dense = nn.Embedding(30, 6), nn.Linear(5, 6)

    def forward(self, ids, extra, unused, flag=False):
        assert flag is False
        words = self.table(ids)
        return {"words": words, "sum": words.sum(1) + self.dense(extra), "nothing": None}


class Weighted(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.rand(8) + 1)


class BakesItsLength(Weighted):
    def forward(self, x):
        return sum(row * self.gain for row in x)


class Triangle(Weighted):
    def forward(self, x):
        return torch.fft.rfft(x * self.gain).abs() if x.dim() == 2 else torch.triu(x * self.gain)


class CeilPool(Weighted):
    def forward(self, x):
        return F.avg_pool2d(x * self.gain[0], 3, 3, 1, ceil_mode=True)


class NoOnnxForm(Weighted):
    def forward(self, x):
        return torch.linalg.eigvalsh(x * self.gain)


def small_with_ten(**more):
    return Small(num_classes=10, pretrained=False, **more)


class OneSize(nn.Module):
    def __init__(self):
        super().__init__()
        self.dense = nn.Linear(3 * 24 * 24, 2)

    def forward(self, x):
        return self.dense(x.flatten(1))
