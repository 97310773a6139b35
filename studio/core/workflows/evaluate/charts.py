"""A confusion matrix or precision-recall curves as SVG, which the window and the report both show."""

import html
import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from studio.core.tasks.metrics.base import Score

CELL, MARGIN = 26, 112  # of the matrix: a cell's side, and the room for names beside and above the cells
_LONGEST_NAME = 17
_FAINT_CURVES = 80
_OTHERS = "all others"
_NOT_IN_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


class Palette(NamedTuple):
    text: str
    muted: str
    border: str
    accent: str
    bad: str
    font: str = "sans-serif"


class Chart(NamedTuple):
    title: str
    caption: str
    svg: str


def chart_of(score: Score, palette: Palette, most_classes: int, chosen: str | None = None) -> Chart | None:
    """`chosen` is a class to bring out."""
    if any(each.precision is not None for each in score.classes):
        return _curves(score, palette, chosen)
    return _matrix(score, palette, most_classes, chosen) if score.confusion else None


def matrix_classes(confusion: dict[tuple[str, str], int], most: int, chosen: str | None = None) -> list[str]:
    """All classes if there is room. Otherwise those of the commonest mistakes, the chosen class's first."""
    names = list(dict.fromkeys([*(truth for truth, _ in confusion), *(answer for _, answer in confusion)]))
    if len(names) <= most:
        return names
    pairs = sorted(confusion, key=lambda pair: (chosen not in pair, pair[0] == pair[1], -confusion[pair]))
    return list(dict.fromkeys(name for pair in pairs for name in pair))[: most - 1]


def _matrix(score: Score, palette: Palette, most: int, chosen: str | None) -> Chart:
    names = matrix_classes(score.confusion, most, chosen)
    place = {name: at for at, name in enumerate(names)}
    cells, totals = Counter[tuple[int, int]](), Counter[int]()
    for (truth, answer), count in score.confusion.items():
        if truth in place:
            cells[place[truth], place.get(answer, len(names))] += count
            totals[place[truth]] += count
    class_count = len({name for pair in score.confusion for name in pair})
    columns = [*names, _OTHERS] if class_count > len(names) else names
    top, parts = MARGIN - 16, []
    for row, name in enumerate(names):
        y = top + row * CELL
        parts.append(_text(MARGIN - 6, y + 17, _short(name), palette.text, "end", is_bold=name == chosen))
        for column, answer in enumerate(columns):
            x, count = MARGIN + column * CELL, cells[row, column]
            share = count / totals[row] if count else 0
            fill = palette.border if not count else palette.accent if row == column else palette.bad
            tip = _escaped(f"{name}, answered as {answer}: {count:,} {score.counted}")
            parts.append(
                f'<rect x="{x}" y="{y}" width="{CELL - 1}" height="{CELL - 1}" rx="3" fill="{fill}" '
                f'fill-opacity="{0.12 + 0.5 * share if count else 0.25:.2f}">'
                f"{f'<title>{tip}</title>' if count else ''}</rect>"
            )
            if count:
                shown = _brief(count) if score.counted != "pixels" else f"{share * 100:.0f}"
                parts.append(_text(x + CELL / 2 - 0.5, y + 17, shown, palette.text, "middle", size=10))
    for column, name in enumerate(columns):
        label = _text(0, 0, _short(name), palette.muted if column == len(names) else palette.text, "start")
        parts.append(f'<g transform="translate({MARGIN + column * CELL + 14} {top - 5}) rotate(-50)">{label}</g>')
    parts += [_text(2, top - 6, "Truth ↓", palette.muted), _text(2, top - 22, "Answer →", palette.muted)]
    caption = "Each row is a true class, and each column an answer. Mistakes lie off the diagonal."
    caption += " The numbers are percent of the row's pixels." * (score.counted == "pixels")
    if class_count > len(names):
        caption += f" Shown are the {len(names)} of {class_count:,} classes that are mixed up most."
    size = MARGIN + len(columns) * CELL + 60, top + len(names) * CELL
    return Chart("Confusion matrix", caption, _svg(size, parts, palette))


def _curves(score: Score, palette: Palette, chosen: str | None) -> Chart:
    left, top, width, height = 52, 28, 400, 290
    curves = {each.name: each.precision for each in score.classes if each.precision is not None}

    def line(precision: np.ndarray, colour: str, style: str, name: str) -> str:
        xs, ys = left + np.linspace(0, width, len(precision)), top + height * (1 - precision.clip(0, 1))
        points = " ".join(f"{x:.0f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
        tip = f"<title>{_escaped(name)}</title>"
        return f'<polyline points="{points}" fill="none" stroke="{colour}" {style}>{tip}</polyline>'

    parts = []
    for tick in np.linspace(0, 1, 5):
        x, y = left + tick * width, top + (1 - tick) * height
        parts.append(f'<path d="M{left} {y}h{width}M{x} {top}v{height}" stroke="{palette.border}" fill="none"/>')
        parts.append(_text(left - 5, y + 4, f"{tick:.0%}", palette.muted, "end"))
        parts.append(_text(x, top + height + 15, f"{tick:.0%}", palette.muted, "middle"))
    faint = f'stroke-opacity="{0.6 if len(curves) <= 10 else 0.18}"'
    parts += [
        line(curves[name], palette.muted, faint, name) for name in list(curves)[:: len(curves) // _FAINT_CURVES + 1]
    ]
    parts.append(line(np.mean(list(curves.values()), 0), palette.accent, 'stroke-width="3"', "All classes"))
    parts.append(_text(left, 15, "━ All classes", palette.accent, is_bold=True))
    if chosen in curves:
        parts.append(line(curves[chosen], palette.bad, 'stroke-width="2.5" stroke-dasharray="6 3"', chosen))
        parts.append(_text(left + 110, 15, f"╍ {chosen[:40]}", palette.bad, is_bold=True))
    parts.append(_text(left + width / 2, top + height + 33, "Recall: how many are found", palette.text, "middle"))
    upright = _text(0, 0, "Precision: how many answers are right", palette.text, "middle")
    parts.append(f'<g transform="translate(11 {top + height / 2}) rotate(-90)">{upright}</g>')
    caption = "The lower the score that counts, the more is found, and the more answers are wrong. Each thin line is "
    caption += "a class; the nearer to the top right corner, the better."
    caption += " Here a rough fit (0.5) counts as found; AP also asks for close ones." * (score.counted == "objects")
    return Chart("Precision-recall curves", caption, _svg((left + width + 20, top + height + 40), parts, palette))


def _svg(size: tuple[int, int], parts: list[str], palette: Palette) -> str:
    width, height = size
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        f'font-family="{_escaped(palette.font)}">{"".join(parts)}</svg>'
    )


def _text(
    x: float, y: float, text: str, colour: str, anchor: str = "start", size: int = 11, is_bold: bool = False
) -> str:
    style = f'fill="{colour}" font-size="{size}" font-weight="{700 if is_bold else 400}" text-anchor="{anchor}"'
    return f'<text x="{x}" y="{y}" {style}>{_escaped(text)}</text>'


def _escaped(text: str) -> str:
    return html.escape(_NOT_IN_XML.sub(" ", text))


def _short(name: str) -> str:
    first = name.partition(", ")[0]  # ImageNet's names list their synonyms
    return first if len(first) <= _LONGEST_NAME else f"{first[: _LONGEST_NAME - 1]}…"


def _brief(count: int) -> str:
    return str(count) if count < 1000 else f"{count / 1000:.0f}k"
