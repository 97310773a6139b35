"""What the layers of classic YOLOv5 compute. Their parts and settings come from the checkpoint, under its names."""

from typing import Any

import torch
from torch.nn import Module


class Conv(Module):
    def forward(self, x: Any) -> Any:
        x = self.conv(x)
        return self.act(self.bn(x) if "bn" in self._modules else x)  # fusing removes the batch norm


class GhostConv(Module):
    def forward(self, x: Any) -> Any:
        half = self.cv1(x)
        return torch.cat([half, self.cv2(half)], 1)


class Focus(Module):
    """Moves each 2x2 block of pixels into channels, column by column."""

    def forward(self, x: Any) -> Any:
        return self.conv(torch.cat([x[:, :, row::2, column::2] for column in (0, 1) for row in (0, 1)], 1))


class Concat(Module):
    def forward(self, maps: list[Any]) -> Any:
        return torch.cat(maps, self.d)


class Bottleneck(Module):
    def forward(self, x: Any) -> Any:
        residual = self.cv2(self.cv1(x))
        return x + residual if self.add else residual


class GhostBottleneck(Module):
    def forward(self, x: Any) -> Any:
        return self.conv(x) + self.shortcut(x)


class BottleneckCSP(Module):
    def forward(self, x: Any) -> Any:
        joined = torch.cat([self.cv3(self.m(self.cv1(x))), self.cv2(x)], 1)
        return self.cv4(self.act(self.bn(joined)))


class C3(Module):
    def forward(self, x: Any) -> Any:
        deep, shallow = self.m(self.cv1(x)), self.cv2(x)
        return self.cv3(torch.cat([deep, shallow], 1))


class SPP(Module):
    """Pools of several sizes, side by side."""

    def forward(self, x: Any) -> Any:
        reduced = self.cv1(x)
        return self.cv2(torch.cat([reduced, *(pool(reduced) for pool in self.m)], 1))


class SPPF(Module):
    """One pool, three times in a row."""

    def forward(self, x: Any) -> Any:
        maps = [self.cv1(x)]
        for _ in range(3):
            maps.append(self.m(maps[-1]))
        return self.cv2(torch.cat(maps, 1))


class Proto(Module):
    def forward(self, x: Any) -> Any:
        for part in (self.cv1, self.upsample, self.cv2, self.cv3):
            x = part(x)
        return x


class Classify(Module):
    def forward(self, x: Any) -> Any:
        pooled = self.pool(self.conv(torch.cat(x, 1) if isinstance(x, list) else x))
        return self.linear(self.drop(torch.flatten(pooled, 1)))


class Detect(Module):
    """Gives a row for each anchor of each cell: centre and size in pixels, objectness, classes, mask coefficients."""

    def prepare(self, strides: list[int], anchors: tuple[float, ...], is_dynamic: bool) -> None:
        self._strides, self._is_dynamic = strides, is_dynamic
        self._anchors = torch.tensor(anchors).reshape(len(strides), 1, -1, 1, 1, 2).tolist()

    def forward(self, maps: list[Any]) -> Any:
        grids = zip(self.m, maps, self._strides, self._anchors, strict=True)
        return torch.cat([self._decode(conv(x), stride, anchors) for conv, x, stride, anchors in grids], 1)

    def _decode(self, raw: Any, stride: int, anchors: list[Any]) -> Any:
        batch, height, width = raw.shape[0], *(n if self._is_dynamic else int(n) for n in raw.shape[2:])
        cells = raw.reshape(batch, self.na, self.no, height, width).permute(0, 1, 3, 4, 2)
        scored, coefficients = 5 + self.nc, []
        if self.no > scored:
            cells, *coefficients = cells.split([scored, self.no - scored], 4)
        offset, scale, scores = cells.sigmoid().split([2, 2, scored - 4], 4)
        centre = (offset * 2 + self._corners(height, width).to(raw.device)) * stride
        size = (scale * 2) ** 2 * torch.tensor(anchors, device=raw.device)
        return torch.cat([centre, size, scores, *coefficients], 4).reshape(batch, -1, self.no)

    def _corners(self, height: Any, width: Any) -> Any:
        """The x and y that each cell's offset starts from, half a cell before the cell."""
        rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
        corners = torch.stack([columns, rows], 2).float() - 0.5
        return corners if self._is_dynamic else torch.tensor(corners.tolist())  # a list is traced as one constant


class Segment(Detect):
    def forward(self, maps: list[Any]) -> Any:
        prototypes = self.proto(maps[0])
        return super().forward(maps), prototypes


# These differ from another layer only in the parts that they are given.
DWConv, CrossConv, C3x, C3SPP, C3Ghost = Conv, Bottleneck, C3, C3, C3
