from studio.cli.printing import printable
from studio.core.model.formatting import plural
from studio.core.workflows.evaluate import EvaluateOptions, Evaluation, evaluate, summary

Arguments = EvaluateOptions


def run(arguments: EvaluateOptions) -> int:
    evaluation = evaluate(arguments, draw=False)
    if arguments.as_json:
        print(summary.as_json(evaluation))
        return 0
    _print(evaluation)
    for file in filter(None, (arguments.report, arguments.out)):
        print(f"Wrote {file}")
    return 0


def _print(evaluation: Evaluation) -> None:
    for note in summary.all_notes(evaluation):
        print(printable(note, 2000))
    for letter, model in zip(("A: ", "B: ") if evaluation.difference else ("",), evaluation.models, strict=True):
        score = model.score
        figure = f"{score.metric} {summary.figure_text(score.value, score.unit)}"
        others = "".join(f"; {name} {summary.figure_text(value)}" for name, value in score.others.items())
        sureness = summary.interval_text(score)
        print(printable(f"{letter}{model.title}: {figure} on {plural(score.samples, 'sample')} ({sureness}){others}"))
    if difference := evaluation.difference:
        unit = evaluation.score.unit
        sureness = summary.difference_interval_text(difference, unit)
        print(f"B minus A: {summary.change_text(difference.value, unit)} ({sureness})")
        print(summary.difference_sentence(evaluation))
