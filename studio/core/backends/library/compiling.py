"""Legalizes, quantizes and compiles a model into code that is ready to link."""

from pathlib import Path

import onnx_ir as ir

from studio.core.backends.library.compiled import CompiledModel
from studio.core.backends.library.options import LibraryOptions
from studio.core.backends.registry import COMPILERS
from studio.core.backends.unsupported import UnsupportedModel
from studio.core.devices.processor import Processor
from studio.core.devices.target import Target
from studio.core.jobs import call_in_worker, report

TVM = "TVM"


def find_processor(target: Target) -> Processor:
    find = "studio.core.backends.library.cpu.toolchain:find_processor"
    return call_in_worker(TVM, find, target.triple, target.processor_name)


def legalized(model: ir.Model, title: str, accelerator: str) -> ir.Model:
    """Raises `UnsupportedModel` with every node that stands in the way."""
    ready, unsupported = call_in_worker(TVM, "studio.core.backends.library.legalize:legalize", model, accelerator)
    if unsupported:
        raise UnsupportedModel(title, "the compiler", unsupported)
    return ready


def quantize(model: ir.Model, options: LibraryOptions) -> list[str]:
    """`model` is a private copy, with its preprocessing recorded. Returns notes."""
    from studio.core.steps.quantize import Quantize

    bits = "8bit" if options.quant_bit == "none" else options.quant_bit
    change = Quantize(quant_bit=bits, samples=options.samples, tokenizer=options.tokenizer).apply(model)
    return [f"{change.summary}.", *change.notes]


def compile_code(model: ir.Model, name: str, options: LibraryOptions, processor: Processor, out: Path) -> CompiledModel:
    report("Compiling")
    entry = COMPILERS[options.accelerator]["compile"]
    return call_in_worker(TVM, entry, model, name, processor, options.opt_level, options.debug, out)
