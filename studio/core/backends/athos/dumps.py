"""Tensors as Athos reads them: each value followed by a space, and each tensor by an empty line."""

import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from studio.core.backends.athos.integers import bits_for, peak_of, require_finite, truncated
from studio.core.jobs import StudioError, report

NamedArrays = Sequence[tuple[str, np.ndarray]]

_BLOCK = 1 << 14  # values; a block's intermediate arrays stay in the processor's cache
_BASE = 10_000
_NEGATIVE, _INNER, _BLANK = _BASE, 2 * _BASE, 3 * _BASE  # where the other texts start in `_digit_table`
_SPACE = np.frombuffer(b"\0" * 7 + b" ", np.uint64)[0]
_READ_BLOCK = 1 << 22


def require_fit(tensors: NamedArrays, scale: int | None, bits: int) -> None:
    """Refuse values that overflow. With no scale, they need only be finite."""
    for name, array in tensors:
        peak = require_finite(name, peak_of(array))
        if scale is not None and (needed := bits_for(peak * 2.0**scale)) > bits:
            fitting = scale - (needed - bits)
            remedies = [f"a scale of at most {fitting}"] * (fitting > 0) + ["64 bits"] * (bits < needed <= 64)
            raise StudioError(
                f"“{name}” holds a value of size {peak:.6g}, which needs {needed} bits at scale {scale}, not {bits}.",
                f"Use {' or '.join(remedies)}." if remedies else "Check that tensor: no scale can hold it.",
            )


def write_dump(stream: IO[bytes], tensors: NamedArrays, scale: int | None) -> None:
    """Write integers, or with no scale the shortest exact decimals. The values have passed `require_fit`."""
    total, done = sum(array.size for _, array in tensors), 0
    for _, array in tensors:
        flat = array.reshape(-1)
        for start in range(0, flat.size, _BLOCK):
            report("Writing the numbers", (done + start) / total)
            block = flat[start : start + _BLOCK]
            if scale is None:
                stream.write(f"{' '.join(block.astype(str).tolist())} ".encode())
            else:
                stream.write(_integer_text(truncated(block, scale).astype(np.int64)))
        stream.write(b"\n\n")
        done += flat.size


@functools.cache
def _digit_table() -> np.ndarray:
    """Four digits as eight bytes, filled up with NULs: leading a number, leading a negative one, inside one, blank."""
    texts = [form % digits for form in (b"%d", b"-%d", b"%04d") for digits in range(_BASE)]
    return np.array([*texts, b""], "S8").view(np.uint64)


def _integer_text(numbers: np.ndarray) -> bytes:
    rest, leading = np.abs(numbers), (numbers >> 63) & _NEGATIVE
    groups = -(-len(str(rest.max())) // 4)
    cells = np.empty((numbers.size, groups), np.uint64)
    for group in reversed(range(groups)):
        higher = rest // _BASE if group else None
        places = rest + (leading if higher is None else np.where(higher > 0, _INNER - higher * _BASE, leading))
        cells[:, group] = _digit_table().take(places if group == groups - 1 else np.where(rest > 0, places, _BLANK))
        rest = rest if higher is None else higher
    cells[:, -1] |= _SPACE
    return cells.tobytes().translate(None, b"\0")


def looks_like_dump(path: Path) -> bool:
    with path.open("rb") as stream:
        return re.fullmatch(rb"[-+.e\d\s]*", stream.read(4096)) is not None


def read_integers(path: Path) -> Iterator[np.ndarray]:
    """Read in blocks. Anything but whole numbers raises ValueError."""
    with path.open("rb") as stream:
        unfinished = b""
        while block := stream.read(_READ_BLOCK):
            report("Reading the numbers back")
            text, _, unfinished = (unfinished + block).rpartition(b" ")
            if text.strip():
                yield np.fromstring(text, np.int64, sep=" ")
        yield np.array(unfinished.split(), np.int64)
