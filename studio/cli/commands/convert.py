from studio.cli.printing import print_outcome, required_out
from studio.core.workflows.convert import ConvertOptions, convert

Arguments = ConvertOptions


def run(arguments: ConvertOptions) -> int:
    required_out(arguments.out)
    return print_outcome(convert(arguments))
