"""Legalizes, quantizes and compiles a model into code that is ready to link."""

from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir

from studio.core.backends.library.compiled import COMPILERS, CompiledModel
from studio.core.backends.library.options import LibraryOptions
from studio.core.backends.unsupported import UnsupportedModel, UnsupportedNode
from studio.core.devices.processor import Processor
from studio.core.devices.target import Target
from studio.core.jobs import call_in_worker, report
from studio.core.model.formatting import plural

TVM = "TVM"
_MAX_LISTED = 12


def find_processor(target: Target) -> Processor:
    find = "studio.core.backends.library.cpu.toolchain:find_processor"
    found: Processor = call_in_worker(TVM, find, target.triple, target.processor_name)
    return found


def legalized(model: ir.Model, title: str, accelerator: str) -> ir.Model:
    """Raises `UnsupportedModel` with every node that stands in the way."""
    ready, unsupported = call_in_worker(TVM, "studio.core.backends.library.legalize:legalize", model, accelerator)
    if unsupported:
        raise _refusal(title, unsupported)
    assert isinstance(ready, ir.Model)
    return ready


def _refusal(title: str, nodes: Sequence[UnsupportedNode]) -> UnsupportedModel:
    names: dict[tuple[str, str], list[str]] = {}
    for node in nodes:
        names.setdefault((node.op_type, node.reason), []).append(node.node or node.output)
    lines = [
        f"  {op_type} ({', '.join(named[:_MAX_LISTED])}{', …' * (len(named) > _MAX_LISTED)}): {reason}"
        for (op_type, reason), named in names.items()
    ]
    advice = "Cut the model before them (--output, or Extract in the window), or replace them."
    if deciding := dict.fromkeys(name for node in nodes for name in node.deciding_inputs):
        advice = (
            f"The cause is the input {' and '.join(deciding)}. Give the value that you will use: "
            f"{' '.join(f'--constant {name}=VALUE' for name in deciding)}, or Constant inputs in the window."
        )
    heading = f"{title} has {plural(len(nodes), 'node')} that cannot be built:"
    return UnsupportedModel("\n".join([heading, *lines, ""]), advice, nodes)


def quantize(model: ir.Model, options: LibraryOptions) -> list[str]:
    """`model` is a private copy, with its preprocessing recorded. Returns notes."""
    from studio.core.steps.quantize import Quantize

    bits = "8bit" if options.quant_bit == "none" else options.quant_bit
    change = Quantize(quant_bit=bits, samples=options.samples, tokenizer=options.tokenizer).apply(model)
    return [f"{change.summary}.", *change.notes]


def compile_code(model: ir.Model, name: str, options: LibraryOptions, processor: Processor, out: Path) -> CompiledModel:
    report("Compiling")
    entry = COMPILERS[options.accelerator]
    compiled: CompiledModel = call_in_worker(TVM, entry, model, name, processor, options.opt_level, options.debug, out)
    return compiled
