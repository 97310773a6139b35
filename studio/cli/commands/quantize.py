from studio.cli.printing import print_outcome, print_table, required_out
from studio.core.workflows.model_stats import STATS_HEADINGS, stats_rows
from studio.core.workflows.quantize import QuantizeOptions, quantize

Arguments = QuantizeOptions


def run(arguments: QuantizeOptions) -> int:
    required_out(arguments.out)
    result = quantize(arguments)
    if result.figures:
        print_table(STATS_HEADINGS, stats_rows(result.figures))
    for sentence in result.comparison.agreement.sentences() if result.comparison else ():
        print(sentence)
    return print_outcome(result)
