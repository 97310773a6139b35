from studio.cli.printing import print_outcome
from studio.core.jobs import StudioError
from studio.core.tasks.convert import ConvertOptions, convert

Arguments = ConvertOptions


def run(arguments: ConvertOptions) -> int:
    if arguments.out is None:
        raise StudioError("No file to write was named.", "Add -o and a name, such as -o model.onnx.")
    return print_outcome(convert(arguments))
