"""Transposes B's tensor into A's layout, as from NHWC to NCHW."""

import itertools

import numpy as np

Axes = tuple[int, ...]
_PROBES = 256


def channel_permutations(rank: int) -> list[Axes]:
    """The permutations from channels first to channels last, and back."""
    return [(0, *range(2, rank), 1), (0, rank - 1, *range(1, rank - 1))] if rank >= 3 else []


def all_permutations(rank: int) -> list[Axes]:
    return list(itertools.permutations(range(rank)))[1:] if rank <= 5 else channel_permutations(rank)


def squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


def find_permutation(a: np.ndarray, b: np.ndarray, candidates: list[Axes]) -> Axes | None:
    """The transposition that brings `b` nearest to `a`; None if it is best left as it is."""
    if a is b or a.size != b.size or not a.size or "O" in (a.dtype.kind, b.dtype.kind):
        return None
    wanted = squeezed(a.shape)
    fitting = [axes for axes in candidates if len(axes) == b.ndim and squeezed(b.transpose(axes).shape) == wanted]
    if not fitting:
        return None
    places = np.random.default_rng(0).integers(0, a.size, _PROBES)
    probed = a.flat[places].astype(np.float64)

    def distance(view: np.ndarray) -> float:
        with np.errstate(all="ignore"):
            return float(np.nansum(np.abs(view.flat[places].astype(np.float64) - probed)))

    best = min(fitting, key=lambda axes: distance(b.transpose(axes)))
    # Where the shapes already agree, only a clear gain shows that the layouts do not.
    margin = 0.2 if squeezed(b.shape) == wanted else 1.0001
    return best if distance(b.transpose(best)) < margin * distance(b) else None


def to_layout(b: np.ndarray, axes: Axes | None, shape: tuple[int, ...]) -> np.ndarray | None:
    """`b` in A's layout; None if it has another number of values."""
    moved = b.transpose(axes) if axes and len(axes) == b.ndim else b
    if moved.shape == shape:
        return moved
    return moved.reshape(shape) if moved.size == np.prod(shape) else None


def to_output_layout(b: np.ndarray, axes: Axes | None, shape: tuple[int, ...]) -> np.ndarray | None:
    """Like `to_layout`, but only sizes of 1 may come and go."""
    moved = b.transpose(axes) if axes and len(axes) == b.ndim else b
    return to_layout(moved, None, shape) if squeezed(moved.shape) == squeezed(shape) else None


def from_layout(a: np.ndarray, axes: Axes | None, shape: tuple[int, ...]) -> np.ndarray:
    """The reverse of `to_layout`: `a` in the layout of B, whose shape is `shape`."""
    if axes and len(axes) == len(shape):
        return a.reshape([shape[axis] for axis in axes]).transpose(np.argsort(axes))
    return a if a.shape == shape else a.reshape(shape)


def inverse(axes: Axes | None) -> Axes | None:
    return tuple(np.argsort(axes).tolist()) if axes else None
