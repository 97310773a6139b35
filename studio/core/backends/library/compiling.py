"""From a model to code that is ready to link, and the deploy file that describes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from studio.core.backends.library.build_input import BuildInput
from studio.core.backends.library.compiled import COMPILERS, CompiledModel, Unsupported
from studio.core.backends.library.linking import UnlinkedCode
from studio.core.backends.library.make_manifest import describe
from studio.core.backends.library.manifest import Manifest
from studio.core.backends.library.options import LibraryOptions
from studio.core.devices.processor import Processor
from studio.core.devices.target import Target
from studio.core.jobs import StudioError, call_in_worker, report
from studio.core.model.formatting import plural

TVM = "TVM"
_MOST_LISTED = 12


class CannotBuild(StudioError):
    def __init__(self, title: str, nodes: Sequence[Unsupported]) -> None:
        names: dict[tuple[str, str], list[str]] = {}
        for node in nodes:
            names.setdefault((node.op_type, node.reason), []).append(node.node or node.output)
        lines = [
            f"  {op_type} ({', '.join(named[:_MOST_LISTED])}{', …' * (len(named) > _MOST_LISTED)}): {reason}"
            for (op_type, reason), named in names.items()
        ]
        advice = "Cut the model before them (--output, or Extract in the window), or replace them."
        if deciding := dict.fromkeys(name for node in nodes for name in node.deciding_inputs):
            advice = (
                f"The cause is the input {' and '.join(deciding)}. Give the value that you will use: "
                f"{' '.join(f'--constant {name}=VALUE' for name in deciding)}, or Constant inputs in the window."
            )
        heading = f"{title} has {plural(len(nodes), 'node')} that cannot be built:"
        super().__init__("\n".join([heading, *lines, ""]), advice)
        self.nodes = list(nodes)


@dataclass(frozen=True)
class Compilation:
    model: ir.Model  # as it was compiled: lowered, and perhaps quantized
    code: UnlinkedCode
    deploy: Manifest
    listing: Path | None


def find_processor(target: Target) -> Processor:
    find = "studio.core.backends.library.cpu.toolchain:find_processor"
    found: Processor = call_in_worker(TVM, find, target.triple, target.processor_name)
    return found


def legalized(model: ir.Model, title: str, accelerator: str) -> ir.Model:
    """Raises `CannotBuild` with every node that stands in the way."""
    ready, unsupported = call_in_worker(TVM, "studio.core.backends.library.legalize:legalize", model, accelerator)
    if unsupported:
        raise CannotBuild(title, unsupported)
    assert isinstance(ready, ir.Model)
    return ready


def quantize(model: ir.Model, options: LibraryOptions) -> list[str]:
    """`model` is a private copy, with its preprocessing recorded. Gives notes."""
    from studio.core.steps.quantize import Quantize

    bits = "8bit" if options.quant_bit == "none" else options.quant_bit
    change = Quantize(quant_bit=bits, samples=options.samples, tokenizer=options.tokenizer).apply(model)
    return [f"{change.summary}.", *change.notes]


def compile_library(
    subject: BuildInput, model: ir.Model, name: str, options: LibraryOptions, processor: Processor, folder: Path
) -> Compilation:
    report("Compiling")
    entry = COMPILERS[options.accelerator]
    compiled: CompiledModel = call_in_worker(
        TVM, entry, model, name, processor, options.opt_level, options.debug, folder
    )
    deploy = describe(subject, model, compiled, name, options, processor)
    return Compilation(model, compiled.code, deploy, compiled.listing)
