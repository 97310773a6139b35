import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

from studio.cli.printing import printable
from studio.core.data.tokenizer import TOKENIZER_KEY
from studio.core.model.formatting import count_text, shape_text, size_text
from studio.core.workflows.info import Info, InfoOptions, info

Arguments = InfoOptions


def run(arguments: InfoOptions) -> int:
    found = info(arguments)
    if arguments.as_json:
        print(json.dumps(_as_data(found), indent=2))
    else:
        _print(found)
    return 0


def _as_data(found: Info) -> dict[str, Any]:
    data: dict[str, Any] = {"file": found.title, "format": found.format, "file_bytes": found.file_bytes}
    if found.contents:
        data |= asdict(found.contents)
    if summary := found.summary:
        data |= asdict(summary)
        data["metadata"].pop(TOKENIZER_KEY, None)  # megabytes of base 64
        for side, types in (("inputs", summary.inputs), ("outputs", summary.outputs)):
            data[side] = [{"name": name, **kind._asdict()} for name, kind in types.items()]
        data["problems"] = [{"severity": p.severity, "where": p.where, "message": p.message} for p in found.problems]
    if task := found.task:
        data["task"] = task.spec.model_dump(mode="json", exclude_none=True, exclude={"priors"})
        data["class_names"] = task.class_names
        data["preprocessing"] = task.preprocessing and task.preprocessing.model_dump(exclude={"mean_picture"})
    return data


def _print(found: Info) -> None:
    _table(f"{found.title} ({found.format}, {size_text(found.file_bytes)})", [()])
    if contents := found.contents:
        _table(contents.summary, [*contents.facts.items()] or [()])
        _table("Tensors", [(tensor.name, tensor.dtype, shape_text(tensor.shape)) for tensor in contents.tensors])
    if summary := found.summary:
        _table("What it does", found.task.facts.items() if found.task else ())
        _table("Summary", summary.facts().items())
        _table("Inputs", [(name, str(kind)) for name, kind in summary.inputs.items()])
        _table("Outputs", [(name, str(kind)) for name, kind in summary.outputs.items()])
        rows = [
            (
                use.operator,
                *(count_text(figure) if figure else "" for figure in (use.count, use.weights, use.multiply_adds)),
            )
            for use in summary.operators
        ]
        _table("Operators", [("", "Count", "Weights", "Multiply-adds"), *rows], numbers=True)
        _table("Metadata", found.readable_metadata.items())
        _table("Problems", [(problem.severity, str(problem)) for problem in found.problems])


def _table(heading: str, rows: Iterable[Sequence[str]], numbers: bool = False) -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    if not cells:
        return
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    print(printable(heading))
    for row in filter(None, cells):
        sized = (
            cell.rjust(w) if numbers and at else cell.ljust(w)
            for at, (cell, w) in enumerate(zip(row, widths, strict=True))
        )
        print(f"  {'  '.join(sized)}".rstrip())
    print()
