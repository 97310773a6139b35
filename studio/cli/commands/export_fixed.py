from pydantic import Field

from studio.cli.printing import print_outcome, print_table, printable
from studio.core.backends.athos.scale_search import ScaleSweep, percent
from studio.core.workflows.export_fixed import ExportFixedOptions, export_fixed, require_place, try_scales


class Arguments(ExportFixedOptions):
    list_scales: bool = Field(
        False, title="List the scales", description="Show each scale's error and overflowing layers, and write nothing."
    )


def run(arguments: Arguments) -> int:
    options = ExportFixedOptions.from_options(arguments)
    if arguments.list_scales:
        _print_sweep(try_scales(options))
        return 0
    require_place(options)
    result = export_fixed(options)
    for sentence in result.comparison.agreement.sentences() if result.comparison else ():
        print(sentence)
    return print_outcome(result)


def _print_sweep(sweep: ScaleSweep) -> None:
    rows = [
        (str(trial.scale), percent(trial.error), str(trial.bits_needed), printable(", ".join(trial.overflows), 70))
        for trial in sweep.trials
    ]
    print_table(("Scale", "Error", "Bits needed", "Layers that overflow"), rows)
    print(sweep.sentence())
