"""Variants of a sample that reach what it does not: other scales, other masks, and the other side of each branch."""

from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from studio.core.model import all_nodes, constant_of
from studio.core.runtime.engine import Arrays, Engine
from studio.core.runtime.ort.layers import OnnxModelEngine

_SCALES = (8, 1 / 16)
_FAR_SCALES, _COUNTS = (-1, 100, -100, 1e3, -1e3, 1e-3, 1e6), (2, 3, 100)
_NUDGE, _NUDGED_SHARE = 1e-3, 0.1
_SMALL_INPUT, _SHIFTS = 1024, 8
_CONTROL_SIZE = 3  # an input of so few values, beside larger ones, steers the model and holds no data
_MAX_BRANCH_VALUES = 4
_NOISE_PERIOD = 65521  # drawing a number for each value would take longer than the layer; a prime fits no row
_MASKED = 1e30  # attention masks put such values in place of infinity


def variants(feeds: Arrays, held: Arrays, engines: Sequence[Engine]) -> Iterator[tuple[str, Arrays]]:
    """Each variant with its description. The inputs in `held` keep their values."""
    controls = [name for name in feeds if _is_control(name, feeds) and name not in held]
    masks = {name: feed for name, feed in feeds.items() if "mask" in name.lower() and feed.ndim and feed.size > 1}
    yield from _other_values(feeds, held)
    for description, share in (("a full mask", 1), ("a short mask", 0.3)) if masks else ():
        yield description, feeds | {name: _mask_like(mask, share) for name, mask in masks.items()}
    for name in controls:
        for value in _branch_values(name, feeds[name], engines):
            yield (said := f"{name} set to {value}"), (switched := feeds | {name: np.full_like(feeds[name], value)})
            yield from ((f"{said} and {more}", each) for more, each in _other_values(switched, held))


def _other_values(feeds: Arrays, held: Arrays) -> Iterator[tuple[str, Arrays]]:
    """One small input leaves many of a model's units idle, where a picture tries each at thousands of places."""
    yield from scaled(feeds, held, _SCALES)
    yield from mixed_with_noise(feeds, held, _SHIFTS if is_small(feeds, held) else 0)


def extremes(feeds: Arrays, held: Arrays) -> Iterator[tuple[str, Arrays]]:
    """Inputs far from the usual, on the other side of what a branch may test: a sign, a size, a zero or a count."""
    yield from scaled(feeds, held, _FAR_SCALES)
    for name, feed in feeds.items():
        numbers = (0, 1) if feed.dtype.kind in "bu" else (0, 1, -1)
        if name not in held and feed.dtype.kind in "biuf":
            for number in (*numbers, *(_COUNTS if feed.size == 1 and feed.dtype.kind != "b" else ())):
                yield f"{name} filled with {number}", feeds | {name: np.full_like(feed, number)}
            for word, sign in (("positive", 1), ("negative", -1)) if feed.dtype.kind == "f" else ():
                yield f"{name} made {word}", feeds | {name: np.asarray(sign * np.abs(feed))}


def is_small(feeds: Arrays, held: Arrays) -> bool:
    return 0 < sum(feed.size for feed in _data(feeds, held).values() if feed.dtype.kind == "f") <= _SMALL_INPUT


def scaled(feeds: Arrays, held: Arrays, scales: Sequence[float]) -> Iterator[tuple[str, Arrays]]:
    floats = {name: feed for name, feed in _data(feeds, held).items() if feed.dtype.kind == "f"}
    for scale in scales if floats else ():
        yield f"the input times {scale:g}", feeds | {name: (x * scale).astype(x.dtype) for name, x in floats.items()}


def mixed_with_noise(feeds: Arrays, held: Arrays, count: int) -> Iterator[tuple[str, Arrays]]:
    """Other values of the same shapes and kinds, to see how the outputs react."""
    return ((f"the input mixed with noise ({seed})", _varied(feeds, held, seed)) for seed in range(1, count + 1))


def _varied(feeds: Arrays, held: Arrays, seed: int) -> Arrays:
    rng, changed = np.random.default_rng(seed), dict(feeds)
    for name, feed in _data(feeds, held).items():
        other = np.roll(feed, feed.size // (seed + 2) + seed)
        if feed.dtype.kind == "f":
            spread = np.float32(feed.flat[:: feed.size // 1000 + 1].std(dtype=np.float64) or 1) if feed.size else 1
            other = 0.6 * other + 0.5 * spread * rng.random(feed.shape, np.float32)
        elif feed.dtype.kind in "iu" and (feed.dtype.itemsize == 1 or np.array_equal(other, feed)):
            other = other // (seed + 1) + (other == 0)
        changed[name] = np.asarray(other, feed.dtype)
    return changed


def perturbed(values: Arrays, share: float) -> Arrays:
    """Perturb floats by a relative error of about `share`, as rounding would. Masked scores stay as they are."""
    rng = np.random.default_rng(2)

    def moved(array: np.ndarray) -> np.ndarray:
        factors = 1 + share * rng.standard_normal(min(array.size, _NOISE_PERIOD), np.float32)
        spread = np.resize(factors.astype(np.result_type(array, factors)), array.shape)
        if float(array.min()) < -_MASKED:
            spread[array < -_MASKED] = 1
        return np.asarray(np.multiply(spread, array, out=spread), array.dtype)

    return {name: moved(each) if each.dtype.kind == "f" and each.size > 1 else each for name, each in values.items()}


def nudged(feeds: Arrays, held: Arrays) -> Arrays:
    """The input moved by less than a step of 8 bits, so that a quantized model rounds some of its values otherwise."""
    data, rng = _data(feeds, held), np.random.default_rng(3)
    changed = feeds | perturbed(data, _NUDGE)
    for name, feed in data.items():
        if feed.dtype.kind in "iu" and feed.dtype.itemsize <= 2:
            changed[name] = feed ^ (rng.random(feed.shape, np.float32) < _NUDGED_SHARE).astype(feed.dtype)
    return changed


def _is_control(name: str, feeds: Arrays) -> bool:
    return feeds[name].size <= _CONTROL_SIZE and any(feed.size > _CONTROL_SIZE for feed in feeds.values())


def _data(feeds: Arrays, held: Arrays) -> Arrays:
    return {
        name: feed
        for name, feed in feeds.items()
        if name not in held and "mask" not in name.lower() and not _is_control(name, feeds)
    }


def _mask_like(mask: np.ndarray, share: float) -> np.ndarray:
    return np.broadcast_to(np.arange(mask.shape[-1]) < share * mask.shape[-1], mask.shape).astype(mask.dtype, order="C")


def _branch_values(name: str, feed: np.ndarray, engines: Sequence[Engine]) -> list[bool | int]:
    """The opposite of a switch; for a number, those that the graph compares it with, and their halves and doubles."""
    if feed.size != 1 or feed.dtype.kind not in "biu":
        return []
    if feed.dtype.kind == "b":
        return [not feed.item()]
    models = [engine.model for engine in engines if isinstance(engine, OnnxModelEngine)]
    bounds = [int(bound) for model in models for bound in _compared_with(model, name)]
    near = dict.fromkeys(value for bound in bounds for value in (bound, bound // 2, 2 * bound + (bound == 0)))
    return [value for value in near if value != feed.item() and 0 <= value <= np.iinfo(feed.dtype).max][
        :_MAX_BRANCH_VALUES
    ]


def _compared_with(model: ir.Model, name: str) -> Iterator[float]:
    for node in all_nodes(model):
        if node.op_type.startswith(("Equal", "Less", "Greater")) and any(x and x.name == name for x in node.inputs):
            constants = (constant_of(value) for value in node.inputs if value)
            yield from (found.item() for found in constants if found is not None and found.size == 1)
