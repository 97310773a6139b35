"""Reading numbers from .npy files and from spreadsheets saved as text."""

import csv
import re
from pathlib import Path

import numpy as np

from studio.core.jobs.errors import StudioError, error_prefix
from studio.core.jobs.files import read_text
from studio.core.model.io.file_checks import check_model_file, read_head

MAX_TEXT_BYTES = 256 << 20


def read_array(path: Path) -> np.ndarray:
    check_model_file(path)
    if read_head(path, 6).startswith((b"\x93NUMPY", b"PK")) or path.suffix.lower() in (".npy", ".npz"):
        return _read_numpy(path)
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise StudioError(f"{path.name} is over {MAX_TEXT_BYTES >> 20} MB of text.", "Save it as a .npy file.")
    text = read_text(path, MAX_TEXT_BYTES)
    with error_prefix(f"{path.name}: "):
        return parse_table(text)


def _read_numpy(path: Path) -> np.ndarray:
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if not isinstance(loaded, np.ndarray):
            with loaded:
                (loaded,) = loaded.values()
    except Exception as error:  # NumPy raises many kinds for a file that is not its own
        raise StudioError(
            f"{path.name} is damaged, or does not hold exactly one array of numbers.",
            "Save one array with numpy.save, or a sheet as CSV.",
            str(error),
        ) from error
    if not isinstance(loaded, np.ndarray) or loaded.dtype.kind not in "biufc":
        raise StudioError(f"{path.name} does not hold plain numbers.", "Save one array of numbers, or a sheet as CSV.")
    return loaded.astype(loaded.dtype.newbyteorder("="), copy=False)


def parse_table(text: str) -> np.ndarray:
    """Parse rows of numbers, skipping blank rows, comments, and title or header lines above the numbers."""
    lines = [(n, line) for n, line in enumerate(text.splitlines(), 1) if re.match(r"[\s,;\"]*[^\s,;\"#]", line)]
    first = next((index for index, (_, line) in enumerate(lines) if _starts_with_number(line)), None)
    if first is None:
        raise StudioError("It holds no row of numbers.", "Give numbers only, with no column of names before them.")
    separator = next((mark for mark in ";\t|," if any(mark in line.strip() for _, line in lines[first:])), " ")
    # If any decimal point appears, a comma within a cell is not a decimal mark.
    mark = "." if any("." in line for _, line in lines[first:]) else ","
    width = len(_cells(lines[first][1], separator, mark))
    while first and _is_bad_data_row(_cells(lines[first - 1][1], separator, mark), width):
        first -= 1
    lines = lines[first:]
    rows = [_cells(line, separator, mark) for _, line in lines]
    for (line_number, _), row in zip(lines, rows, strict=True):
        if len(row) != len(rows[0]):
            raise StudioError(
                f"Line {line_number} has {len(row)} cells, and line {lines[0][0]} has {len(rows[0])}.",
                "Give every row the same number of cells.",
            )
    for dtype in (np.int64, np.float64):
        try:
            return np.array(rows, dtype)
        except (ValueError, OverflowError):
            continue
    line_number, cell = next(
        (n, cell) for (n, _), row in zip(lines, rows, strict=True) for cell in row if not _is_number(cell)
    )
    found = f"“{cell[:40]}”, which is not a number" if cell else "an empty cell"
    raise StudioError(f"Line {line_number} has {found}.", "Put a number in every cell.")


def _cells(line: str, separator: str, decimal_mark: str) -> list[str]:
    if separator == " ":
        cells = line.replace('"', "").split()
    else:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    while cells and not cells[-1].strip():
        cells.pop()
    return [cell.strip().replace("\u2212", "-").replace(decimal_mark, ".") for cell in cells]


def _is_bad_data_row(cells: list[str], width: int) -> bool:
    """Detect a data row with a bad first cell, which must not be skipped as a header."""
    return len(cells) == width > 1 and all(map(_is_number, cells[1:]))


def _starts_with_number(line: str) -> bool:
    """Check that the first cell is a number, and not a title such as "2024 weights"."""
    first_cell = re.split(r"[,;|\t]", line.strip(' \t,;"'), maxsplit=1)[0]
    return all(_is_number(word.strip('"').replace("\u2212", "-")) for word in first_cell.split()[:2])


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True
