"""Any slice of any tensor as rows and columns, for showing and saving. Only the cells asked for are read."""

import csv
import math
import re
from pathlib import Path

import numpy as np

from studio.core.jobs import StudioError, atomic_write, report
from studio.core.model.formatting import element_text

MAX_ROWS, MAX_COLUMNS = 1_000_000, 100_000
_BLOCK = 1 << 16


class TensorGrid:
    """The last axis runs across and the others down. A slice too long for that is wrapped, like text."""

    def __init__(self, array: np.ndarray, slicing: str = "") -> None:
        self._selectors = _parse_slicing(slicing, array.shape)
        self.values = array[(*(_as_index(selector) for selector in self._selectors), ...)]
        shape = self.values.shape
        self.columns = max(shape[-1], 1) if len(shape) > 1 else 1
        self.is_wrapped = self.columns > MAX_COLUMNS or self.values.size > MAX_ROWS * self.columns
        if self.is_wrapped:
            self.columns = max(10, 10 ** math.ceil(math.log10(self.values.size / MAX_ROWS)))
        self.rows = math.ceil(self.values.size / self.columns)

    def index_at(self, row: int, column: int) -> tuple[int, ...] | None:
        """Return a cell's index in the whole tensor, or None past its end."""
        position = row * self.columns + column
        if position >= self.values.size:
            return None
        within = iter(self._unravel(position))
        return tuple(selector if isinstance(selector, int) else selector[next(within)] for selector in self._selectors)

    def value_at(self, row: int, column: int) -> object:
        return self.values[self._unravel(row * self.columns + column)]

    def _unravel(self, position: int) -> tuple[int, ...]:
        """Like np.unravel_index, which would release the GIL once for each cell that the window draws."""
        shape = self.values.shape
        return tuple(position // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape))

    def row_label(self, row: int) -> str:
        parts = [str(at) for at in self.index_at(row, 0) or ()]
        if not self.is_wrapped and (column_axis := self._column_axis()) is not None:
            parts[column_axis] = ":"
        return ", ".join(parts).removesuffix(", :")

    def column_label(self, column: int) -> str:
        if self.is_wrapped:
            return f"+{column}"
        column_axis, index = self._column_axis(), self.index_at(0, column)
        return "value" if column_axis is None or index is None else str(index[column_axis])

    def _column_axis(self) -> int | None:
        kept = [axis for axis, selector in enumerate(self._selectors) if isinstance(selector, range)]
        return kept[-1] if len(kept) > 1 else None

    def thumbnail(self, side: int = 192) -> np.ndarray:
        """Sample the values evenly, with the first axis down and all others across."""
        shape = [size for size in self.values.shape if size > 1]
        height = shape[0] if len(shape) > 1 else max(1, math.isqrt(self.values.size // 4))
        width = self.values.size // height
        rows, columns = (np.linspace(0, n - 1, min(n, side)).astype(np.intp) for n in (height, width))
        indices = np.unravel_index(rows[:, None] * width + columns, self.values.shape or (1,))
        return np.atleast_1d(self.values)[indices].astype(np.float64)

    def save(self, path: Path) -> None:
        if path.suffix.lower() not in (".npy", ".csv"):
            raise StudioError(f"{path.name} does not name a kind of table.", "End the name with .npy or .csv.")
        with atomic_write(path) as partial:
            if path.suffix.lower() == ".npy":
                with partial.open("wb") as file:
                    np.save(file, _portable(self.values), allow_pickle=False)
            else:
                self._write_csv(partial)

    def _write_csv(self, path: Path) -> None:
        width = max(self.values.shape[-1], 1) if self.values.ndim > 1 else 1
        step = max(1, _BLOCK // width) * width
        is_text = self.values.dtype.kind in "OSU"  # Excel needs the BOM to read it as UTF-8
        with path.open("w", encoding="utf-8-sig" if is_text else "utf-8", newline="") as file:
            writer = csv.writer(file)
            for start in range(0, self.values.size, step):
                report("Saving the values", start / self.values.size)
                block = _portable(self.values.flat[start : start + step])
                cells = [_escape_formula(cell) for cell in block] if block.dtype.kind == "U" else block.astype(str)
                writer.writerows(np.reshape(cells, (-1, width)).tolist())


def _escape_formula(cell: str) -> str:
    """Escape a string that a spreadsheet would take for a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def _portable(array: np.ndarray) -> np.ndarray:
    """Convert, without loss, to a dtype that plain NumPy can read."""
    if array.dtype.kind in "OS":
        return np.array([element_text(cell) for cell in array.flat], str).reshape(array.shape)
    if array.dtype.type.__module__ != "numpy":
        return array.astype(np.int8 if "int" in array.dtype.name else np.float32)
    return array


def _as_index(index: int | range) -> int | slice:
    if isinstance(index, int):
        return index
    return slice(index.start, index.stop if index.stop >= 0 else None, index.step) if index else slice(0, 0)


def _parse_slicing(text: str, shape: tuple[int, ...]) -> list[int | range]:
    """Parse NumPy's slice notation, as in `0, :, 2:10`."""
    words = [word.strip() for word in re.split("[,;]", text.strip().strip("[]()").rstrip(", "))] if text.strip() else []
    if words.count("...") == 1:
        at = words.index("...")
        words[at : at + 1] = [":"] * (len(shape) - len(words) + 1)
    if len(words) > len(shape):
        raise StudioError(f"The slice has {len(words)} parts, and the tensor only {len(shape)} axes.")
    words += [":"] * (len(shape) - len(words))
    return [_parse_selector(word or ":", size) for word, size in zip(words, shape, strict=True)]


def _parse_selector(word: str, size: int) -> int | range:
    try:
        if ":" not in word:
            return range(size)[int(word)]
        return range(size)[slice(*(int(bound) if bound.strip() else None for bound in word.split(":")))]
    except IndexError:
        raise StudioError(f"There is no position {word} on an axis of {size}.", "Counting starts at 0.") from None
    except (ValueError, TypeError):
        raise StudioError(f"“{word}” is not a position or a range.", "Write a slice as 0, :, 2:10.") from None
