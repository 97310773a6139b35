"""An evaluation as one self-contained web page, or as JSON."""

import base64
from pathlib import Path

from studio.core.jobs import RESOURCES, StudioError, atomic_write
from studio.core.jobs.files import check_writable
from studio.core.workflows.evaluate import summary
from studio.core.workflows.evaluate.charts import Palette, chart_of
from studio.core.workflows.evaluate.class_table import class_columns, class_rows
from studio.core.workflows.evaluate.result import Evaluation

_PALETTE = Palette("currentColor", "#7b8494", "#888888", "#4a7dee", "#e0474c")
_MATRIX_CLASSES = 30


def check_report_name(path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm", ".json"):
        raise StudioError(f"A report cannot be written as {path.name}.", "End its name in .html or .json.")
    check_writable(path)


def write_report(evaluation: Evaluation, path: Path) -> None:
    check_report_name(path)
    text = summary.as_json(evaluation) if path.suffix.lower() == ".json" else _page(evaluation)
    with atomic_write(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="replace")


def _page(evaluation: Evaluation) -> str:
    import jinja2

    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(RESOURCES / "templates"), autoescape=True)
    return templates.get_template("evaluation.html.j2").render(
        evaluation=evaluation,
        summary=summary,
        charts=[chart_of(model.score, _PALETTE, _MATRIX_CLASSES) for model in evaluation.models],
        columns=class_columns(evaluation),
        rows=class_rows(evaluation),
        encoded=lambda data: base64.b64encode(data).decode(),
    )
