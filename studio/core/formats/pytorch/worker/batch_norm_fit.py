"""Tests a network's activations and strides against the running means of its batch norms. It needs no data.

In training, a batch norm's output has its bias as the mean and its weight as the deviation. That gives the mean of
the activation after it, and so the mean of the next convolution, which the next batch norm has recorded. The taps of
a kernel that fall on the padding add nothing, so the record also tells how large the feature map was.

The prediction is rough. It is evidence only where another activation or size explains the record much better.
"""

import functools
from collections.abc import Callable, Sequence
from statistics import median
from typing import Any

import torch
import torch.nn.functional as F

from studio.core.formats.pytorch.worker.batch_norm_links import Link
from studio.core.formats.pytorch.worker_messages import BatchNormEvidence

Activation = Callable[[Any], Any]

_ALTERNATIVES: dict[str, Activation] = {
    "ReLU": F.relu,
    "ReLU6": F.relu6,
    "LeakyReLU": functools.partial(F.leaky_relu, negative_slope=0.1),
    "SiLU": F.silu,
    "Hardswish": F.hardswish,
    "GELU": F.gelu,
    "Mish": F.mish,
    "ELU": F.elu,
    "Tanh": torch.tanh,
}
_MAX_MISFIT = 0.3  # of an explanation that counts; in trained networks the right one has 0.05 to 0.2
_MAX_RATIO = 0.7  # of its misfit to the network's own; where the network is right, none was found under 0.9
_MIN_CHANNELS = 32  # fewer fit by chance
_MAX_TELLING_SIDE = 16  # in a larger feature map the border counts for too little
_TINY_SIDE = 4  # of the feature maps that tell of training on small pictures
# Half is not tried: many networks are trained on somewhat smaller pictures than they are used on.
_LARGER, _SMALLER = (2, 4, 8), (1 / 4, 1 / 8)


def _distributions() -> Any:
    """Quantiles with a deviation of 1: normal, Laplace, and two with the long tails of mostly empty pictures."""
    shares = (torch.arange(64) + 0.5) / 64
    normal, laplace = (kind(0, 1).icdf(shares) for kind in (torch.distributions.Normal, torch.distributions.Laplace))
    rows = torch.stack([normal, laplace, normal * normal.abs(), normal**3])
    return rows / rows.std(1, correction=0, keepdim=True)


_ANY_DATA = _distributions()
_USUAL_DATA = _ANY_DATA[:2]


def weigh(links: Sequence[Link], usual_scale: float) -> BatchNormEvidence:
    """`usual_scale` is the architecture's usual picture size over the one that it ran at."""
    links = [link for link in links if link.mean.any()]
    names = dict.fromkeys(link.name for link in links)
    trials = [_ActivationTrial([link for link in links if link.name == name]) for name in names]

    def better_activation(*scales: float) -> str:
        return next(filter(None, (trial.better(scales) for trial in trials)), "")

    # Each fault can pass for the other, so the first to be named is an activation that no size explains away.
    if activation := better_activation(1, usual_scale, *_SMALLER, 2):
        return BatchNormEvidence(activation)
    fits = [_Fit(link, link.activation, _USUAL_DATA) for link in links if min(_pair(link.conv["padding"])) > 0]
    if fits and (scale := _better_scale(fits, usual_scale)) != 1:
        return BatchNormEvidence(scale=scale)
    is_explained = bool(fits) and median(fit.misfit(1) for fit in fits) <= _MAX_MISFIT
    return BatchNormEvidence(better_activation(1, usual_scale), fits=is_explained)


class _Fit:
    """How well one activation explains the means of one link."""

    def __init__(self, link: Link, activation: Activation, distributions: Any) -> None:
        self.link, weight, groups = link, link.conv["weight"], link.conv["groups"]
        means = activation(link.beta[:, None, None] + link.gamma[:, None, None] * distributions).mean(2)
        grouped = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
        taps = torch.einsum("goit,gid->dgot", grouped, means.reshape(groups, -1, len(distributions)))
        deviation = (link.variance + 1e-5).sqrt()
        self._taps = taps.reshape(-1, len(weight), *weight.shape[2:]) / deviation[:, None, None]
        self._recorded = (link.mean if link.conv["bias"] is None else link.mean - link.conv["bias"]) / deviation

    def misfit(self, scale: float) -> float:
        """The mean error over the mean size of what was recorded, had the feature map been `scale` times as large."""
        settings = (_pair(self.link.conv[name]) for name in ("stride", "padding", "dilation"))
        sides = (max(round(side * scale), 1) for side in self.link.size)
        predicted = torch.einsum("dohw,h,w->do", self._taps, *map(_inside, sides, self._taps.shape[2:], *settings))
        error = (predicted - self._recorded).abs().mean(1).min()
        return float((error + 1e-6) / (self._recorded.abs().mean() + 1e-6))


@functools.cache
def _inside(side: int, kernel: int, stride: int, padding: int, dilation: int) -> Any:
    """For each tap along one axis, the share of the positions at which it is not on the padding."""
    count = max((side + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1, 1)
    places = torch.arange(count)[:, None] * stride - padding + torch.arange(kernel) * dilation
    return ((places >= 0) & (places < side)).float().mean(0)


class _ActivationTrial:
    """The links that have one activation, explained by it and by each of the alternatives."""

    def __init__(self, links: list[Link]) -> None:
        self._links = links
        # The network's own activation gets the benefit of every doubt about the data.
        self._own = [_Fit(link, link.activation, _ANY_DATA) for link in links]
        self._others = {name: [_Fit(link, one, _USUAL_DATA) for link in links] for name, one in _ALTERNATIVES.items()}

    def better(self, scales: Sequence[float]) -> str:
        def misfits(fits: list[_Fit]) -> list[float]:
            return min(([fit.misfit(scale) for fit in fits] for scale in set(scales)), key=median)

        others = {name: misfits(fits) for name, fits in self._others.items()}
        own = misfits(self._own)
        better = [name for name in others if _is_better(self._links, others[name], own)]
        return min(better, key=lambda name: median(others[name]), default="")


def _better_scale(fits: list[_Fit], usual_scale: float) -> float:
    smallest = min(fit.link.size for fit in fits)
    last_stage = [fit for fit in fits if fit.link.size == smallest]  # whose stride alone is often removed
    trials = [(fits, scale) for scale in (*_LARGER, *_SMALLER)] + [(last_stage, 2)]
    allowed = (1, usual_scale)
    return next((scale for some, scale in trials if _is_better_size(some, scale, allowed)), 1)


def _is_better_size(fits: list[_Fit], scale: float, allowed: Sequence[float]) -> bool:
    largest = _MAX_TELLING_SIDE if scale > 1 else _TINY_SIDE / scale
    fits = [fit for fit in fits if min(fit.link.size) <= largest]
    links, other = [fit.link for fit in fits], [fit.misfit(scale) for fit in fits]
    return all(_is_better(links, other, [fit.misfit(own) for fit in fits]) for own in allowed)


def _is_better(links: list[Link], other: list[float], own: list[float]) -> bool:
    if sum(len(link.mean) for link in links) < _MIN_CHANNELS:
        return False
    return median(other) <= _MAX_MISFIT and median(a / b for a, b in zip(other, own, strict=True)) <= _MAX_RATIO


def _pair(setting: Any) -> tuple[int, ...]:
    return (setting, setting) if isinstance(setting, int) else (setting[0], setting[-1])
