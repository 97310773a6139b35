"""One self-contained web page that says what was shipped, and on what evidence."""

import math
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from studio import __version__
from studio.core.jobs import RESOURCES, StudioError, atomic_write
from studio.core.project.project_file import Project
from studio.core.project.staleness import Staleness
from studio.core.project.variants import Contents, Variant, with_paths
from studio.core.runtime.timing import time_text
from studio.core.workflows.project import table

_WIDTH, _HEIGHT = 640, 260
_LABEL_SIZE = 20, 14


@dataclass(frozen=True)
class Chart:
    metric: str
    device: str
    points: list[tuple[table.Row, float, float]]
    labels: list[tuple[int, float, float]]  # each point's number in the table, and the middle of that text
    times: list[tuple[float, str]]  # the ticks
    levels: list[tuple[float, str]]


def write_report(project: Project, path: Path) -> None:
    import jinja2

    if path.suffix.lower() not in (".html", ".htm"):
        raise StudioError(f"A report cannot be written as {path.name}.", "End its name in .html.")
    contents, stale = project.contents, Staleness(project).of_all()
    every_row = {row.variant.id: row for row in table.rows_of(contents, stale, with_replaced=True)}
    rows, search = table.rows_of(contents, stale), contents.search
    if not rows:
        raise StudioError("The project has no variants to report on.", "Quantize, build or tune the model first.")
    heading, chosen = _chosen(contents)
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(RESOURCES / "templates"), autoescape=True)
    page = templates.get_template("project.html.j2").render(
        title=(contents.lineage(chosen)[0] if chosen else rows[0].variant).title,
        written=f"Written on {date.today().isoformat()} by Model Studio {__version__}.",
        heading=heading,
        headline=(headline := chosen and _headline(every_row[chosen.id])),
        cards=table.columns_of([headline])[1:-1] if headline else [],
        is_replaced=chosen and chosen.id in contents.replaced(),
        lineage=[every_row[each.id] for each in contents.lineage(chosen)] if chosen else [],
        conclusion=search.conclusion if search and chosen and chosen.id == search.recommended else "",
        rows=rows,
        columns=table.columns_of(rows),
        charts=list(filter(None, (_chart(rows, device) for device in table.devices_of(rows)))),
        size=(_WIDTH, _HEIGHT),
        evidence=lambda row: table.evidence_of(project, row),
        settings=lambda row: _settings_text(with_paths(row.variant.options, row.variant.reads, project.title_of)),
        name=project.title_of,
        files=_file_names(project, chosen) if chosen else [],
    )
    with atomic_write(path) as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")


def _chosen(contents: Contents) -> tuple[str, Variant | None]:
    """What was shipped, or else what the search recommends, as it was made from the newest checkpoint."""
    if shipped := contents.get(contents.shipped):
        return "Shipped", shipped
    chosen, search = contents.newest_recommended(), contents.search
    is_redone = chosen and search and chosen.id != search.recommended
    return "The earlier recommendation, made again" if is_redone else "Recommended", chosen


def _settings_text(value: object) -> str:
    """Options as in a recipe, without its quotes and without those that say nothing."""
    if isinstance(value, list):
        return ("; " if any(isinstance(each, dict) for each in value) else " ").join(map(_settings_text, value))
    if not isinstance(value, dict):
        return str(value).lower() if isinstance(value, bool) else str(value)
    unused = {"host"} if value.get("os") in ("web", "none") else set()
    said = {name: each for name, each in value.items() if each not in (None, "", [], {}) and name not in unused}
    return ", ".join(f"{name}: {_settings_text(each)}" for name, each in said.items())


def _file_names(project: Project, variant: Variant) -> list[str]:
    """A file in a subfolder is named with it, as it may have a namesake beside the library."""
    paths = [project.absolute(file) for file in variant.files]
    top = min((path.parent for path in paths), key=lambda folder: len(folder.parts), default=Path())
    return [path.relative_to(top).as_posix() if path.is_relative_to(top) else path.name for path in paths]


def _headline(row: table.Row) -> table.Row:
    """The samples that a variant was chosen on flatter it, so the held-out ones give its figures."""
    accuracy = row.variant.held_out or row.variant.accuracy
    return replace(row, variant=row.variant.model_copy(update={"accuracy": accuracy, "held_out": None}))


def _chart(rows: list[table.Row], device: str) -> Chart | None:
    if not (points := table.plotted(rows, device)):
        return None
    longest, values = 1.1 * max(seconds for _, seconds, _ in points), [value for _, _, value in points]
    low, high = math.floor(min(values) - 0.5), math.ceil(max(values) + 0.5)
    shares, numbers = [step / 4 for step in range(5)], {row.variant.id: number for number, row in enumerate(rows, 1)}
    accuracy = points[0][0].variant.accuracy
    places = [(row, _WIDTH * x / longest, _HEIGHT * (high - y) / (high - low)) for row, x, y in points]
    labels = _label_places([(x, y) for _, x, y in places])
    return Chart(
        accuracy.metric if accuracy else "",
        device,
        places,
        [(numbers[row.variant.id], *label) for (row, _, _), label in zip(places, labels, strict=True)],
        [(_WIDTH * share, time_text(longest * share) if share else "0") for share in shares],
        [(_HEIGHT * share, f"{high - share * (high - low):g}") for share in shares],
    )


def _label_places(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """For each point, the nearest place beside it that covers no point and no other label."""
    across, down = _LABEL_SIZE
    steps = [(column, row) for column in range(1, len(points) + 1) for row in (0, -1, 1)]
    taken = list(points)
    for x, y in points:
        near = [(x + side * column * across, y + row * down) for column, row in steps for side in (1, -1)]
        inside = ((a, b) for a, b in near if 0 < a < _WIDTH + across and -down / 2 < b < _HEIGHT)
        free = ((a, b) for a, b in inside if all(abs(a - c) > across - 1 or abs(b - d) > down - 1 for c, d in taken))
        taken.append(next(free, near[0]))
    return taken[len(points) :]
