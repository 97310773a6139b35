"""The compiler's entry points. They run in a worker.

Level 1 gives every operator a vectorised, tiled kernel of its own. Level 2 fuses elementwise work and copies into the
kernel before. Level 3 adds Winograd convolution and prefetches weights. Level 4 times several tilings.
"""

from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from studio.core.backends.library.compiled import CompiledModel
from studio.core.backends.library.cpu.assembly import assemble
from studio.core.backends.library.cpu.graph.fusion import fuse, remove_dead_code
from studio.core.backends.library.cpu.graph.lookup_tables import use_lookup_tables
from studio.core.backends.library.cpu.graph.operations import Contraction
from studio.core.backends.library.cpu.graph.requantize import fold_quantization
from studio.core.backends.library.cpu.kernels.tiling import tilings
from studio.core.backends.library.cpu.lowering.model import Lowered, lower_model
from studio.core.backends.library.cpu.tuning import apply_tilings, tune
from studio.core.backends.library.legalize import legalize
from studio.core.backends.unsupported import UnsupportedModel, UnsupportedNode
from studio.core.devices.processor import Processor
from studio.core.jobs import report
from studio.core.model import copy_model
from studio.core.model.subgraphs import first_output_name
from studio.core.passes.bounded import Bounds, bound_sizes, has_data_dependent_sizes

ANY_PROCESSOR = Processor("x86_64-linux-gnu", "x86-64")


def unsupported_nodes(model: ir.Model) -> list[UnsupportedNode]:
    model, bounds = _bounded(model)
    refused = [
        UnsupportedNode(node.name or "", node.op_type, first_output_name(node), reason)
        for node, reason in bounds.refused.items()
    ]
    return refused + lower_model(model, ANY_PROCESSOR, level=1).unsupported


def compile_model(
    model: ir.Model, name: str, processor: Processor, opt_level: int, debug: bool, folder: Path, part: str = ""
) -> CompiledModel:
    """`model` is legalized and `name` is a C identifier. The files go into `folder`."""
    report("Planning kernels")
    model, bounds = _bounded(model)
    lowered = _optimized(model, processor, opt_level, debug)
    lowered.layers = [(info, view) for info, view in lowered.layers if info.name not in bounds.padded]
    choices = {
        operation: tilings(operation.core, processor, prefetch=opt_level >= 3)[0]
        for operation in lowered.operations
        if isinstance(operation.core, Contraction)
    }
    if opt_level >= 4:
        choices = tune(lowered, choices, processor)
    compiled = assemble(apply_tilings(lowered, choices, processor), name, processor, debug, folder, part)
    return replace(compiled, counted=bounds.counted)


def compile_decoder(decoder: ir.Model, name: str, processor: Processor, folder: Path) -> CompiledModel:
    """Compile a task's decoder as a part of the library `name`, whose own code is in `folder`."""
    decoder, unsupported = legalize(decoder, "cpu")
    if unsupported:
        raise UnsupportedModel("The decoder", "the compiler", unsupported)
    return compile_model(decoder, f"{name}_decoder", processor, 2, False, folder, "decoder_")


def _bounded(model: ir.Model) -> tuple[ir.Model, Bounds]:
    if not has_data_dependent_sizes(model.graph):
        return model, Bounds()
    copy = copy_model(model)
    return copy, bound_sizes(copy)


def _optimized(model: ir.Model, processor: Processor, level: int, debug: bool) -> Lowered:
    lowered = lower_model(model, processor, level, keep_layers=debug)
    assert not lowered.unsupported, lowered.unsupported
    kept = [buffer for _, buffer in lowered.outputs] + [view.buffer for _, view in lowered.layers]
    operations = remove_dead_code(lowered.operations, kept)
    if level >= 2:
        operations = remove_dead_code(fuse(operations, processor.lanes), kept)
    for operation in operations:
        use_lookup_tables(operation, processor)
        fold_quantization(operation)
    lowered.operations = operations
    return lowered
