import shlex

from studio.cli.printing import print_table, printable
from studio.core.data.candidates import as_step
from studio.core.workflows.evaluate import EvaluateOptions, Evaluation, evaluate, summary
from studio.core.workflows.evaluate.class_table import class_columns, class_rows
from studio.core.workflows.runnables import is_result

Arguments = EvaluateOptions
_SHOWN_CLASSES, _SHOWN_SAMPLES = 20, 5


def run(arguments: EvaluateOptions) -> int:
    evaluation = evaluate(arguments, draw=False)
    if arguments.as_json:
        print(summary.as_json(evaluation))
        return 0
    _print_details(evaluation)
    for model, source in zip(evaluation.models, (arguments.source, arguments.against), strict=False):
        if model.found_preprocessing and not is_result(source[0]):
            words = shlex.join([*map(str, source), "--step", as_step(model.found_preprocessing), "-o", "prepared.onnx"])
            print(printable(f"To keep that preprocessing in the model: model-studio apply {words}", 2000))
    for figure in summary.figures(evaluation):
        details = f" ({'; '.join(figure.details)})" if figure.details else ""
        print(printable(f"{figure.title}: {figure.value}{details}"))
    print(summary.sentence(evaluation))
    if arguments.report:
        print(f"Wrote {arguments.report}")
    return 0


def _print_details(evaluation: Evaluation) -> None:
    if rows := class_rows(evaluation):
        columns = class_columns(evaluation)
        cells = [[printable(column.text(row), 40) for column in columns] for row in rows[:_SHOWN_CLASSES]]
        print_table([column.title for column in columns], cells)
        if len(rows) > _SHOWN_CLASSES:
            print(f"These are the worst of {len(rows):,} classes; --report and --json have them all.")
        print()
    if names := [item.name for item in evaluation.gallery[:_SHOWN_SAMPLES]]:
        print(printable(f"{summary.gallery_title(evaluation)}: {', '.join(names)}"))
    for note in summary.all_notes(evaluation):
        print(printable(note, 2000))
