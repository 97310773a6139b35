"""The compiler's entry points. They run in a worker.

Level 1 gives every operator a vectorised, tiled kernel of its own. Level 2 fuses elementwise work and copies into the
kernel before, and leaves out the rows that nothing reads. Level 3 adds Winograd convolution and prefetches weights.
Level 4 times several tilings.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from studio.core.backends.library.compiled import CompiledModel
from studio.core.backends.library.cpu.assembly import assemble
from studio.core.backends.library.cpu.graph.affine import fold_affine
from studio.core.backends.library.cpu.graph.copies import remove_copies
from studio.core.backends.library.cpu.graph.fusion import fuse, remove_dead_code
from studio.core.backends.library.cpu.graph.lookup_tables import use_lookup_tables
from studio.core.backends.library.cpu.graph.operations import Contraction, Operation, Window, WinogradOutput
from studio.core.backends.library.cpu.graph.piecewise import approximate_activations
from studio.core.backends.library.cpu.graph.requantize import fold_quantization, fold_sign_changes
from studio.core.backends.library.cpu.graph.shifts import requantize_by_shift
from studio.core.backends.library.cpu.graph.storage import fingerprint
from studio.core.backends.library.cpu.kernels.tiling import tilings
from studio.core.backends.library.cpu.lowering.model import Lowered, lower_model
from studio.core.backends.library.cpu.tiling_choices import apply_tilings
from studio.core.backends.library.legalize import legalize
from studio.core.backends.unsupported import UnsupportedModel, UnsupportedNode
from studio.core.devices.processor import Processor
from studio.core.devices.remote.device import DeviceAccess
from studio.core.jobs import StudioError, report
from studio.core.model import copy_model
from studio.core.model.subgraphs import first_output_name
from studio.core.passes.bounded import Bounds, bound_sizes, has_data_dependent_sizes
from studio.core.passes.single_rows import compute_single_rows, gains_by_single_rows

ANY_PROCESSOR = Processor("x86_64-linux-gnu", "x86-64")


def unsupported_nodes(model: ir.Model) -> list[UnsupportedNode]:
    model, bounds = _bounded(model)
    refused = [
        UnsupportedNode(node.name or "", node.op_type, first_output_name(node), reason)
        for node, reason in bounds.refused.items()
    ]
    return refused + lower_model(model, ANY_PROCESSOR, level=1).unsupported


def compile_model(
    model: ir.Model,
    name: str,
    processor: Processor,
    opt_level: int,
    debug: bool,
    folder: Path,
    further: Sequence[ir.Model] = (),
    part: str = "",
    device: DeviceAccess | None = None,
) -> CompiledModel:
    """`model` and its `further` sizes are legalized, and `name` is a C identifier. The files go into `folder`.

    The further sizes keep the first one's choices of Winograd and of the panels' width, and so share its weights.
    """
    report("Planning kernels")
    winograd_tiles, widths, sizes, counted = dict[Hashable, int](), dict[Hashable, int](), list[Lowered](), []
    for each in (model, *further):
        each, bounds = _bounded(each)
        lowered = _optimized(each, processor, opt_level, debug and not sizes, winograd_tiles)
        lowered.layers = [(info, view) for info, view in lowered.layers if info.name not in bounds.padded]
        cores = {
            operation: operation.core for operation in lowered.operations if isinstance(operation.core, Contraction)
        }
        choices = {
            operation: tilings(core, processor, opt_level >= 3, widths.get(_weights_key(core), 0))[0]
            for operation, core in cores.items()
        }
        if opt_level >= 4 and not sizes:
            from studio.core.backends.library.cpu.tuning import tune  # which imports all that runs a library

            choices = tune(lowered, choices, processor, device)
        widths |= {
            _weights_key(core): choices[each].vectors for each, core in cores.items() if core.weights.is_constant
        }
        sizes.append(apply_tilings(lowered, choices, processor))
        counted.append(bounds.counted)
    if any(other != counted[0] for other in counted):
        raise StudioError("At these sizes, the model's outputs vary in different ways.", "Build each size by itself.")
    return replace(assemble(sizes, name, processor, debug, folder, part), counted=counted[0])


def _weights_key(core: Contraction) -> Hashable:
    return fingerprint(core.weights.array) if core.weights.is_constant else None


def compile_decoders(
    decoders: list[ir.Model], name: str, size: int, processor: Processor, folder: Path
) -> list[CompiledModel]:
    """Compile a task's decoders for one size, as parts of the library `name`, whose own code is in `folder`."""
    compiled = []
    for number, graph in enumerate(decoders):
        decoder, unsupported = legalize(graph, "cpu")
        if unsupported:
            raise UnsupportedModel("The decoder", "the compiler", unsupported)
        part = f"decoder{size}_{number}"
        compiled.append(compile_model(decoder, f"{name}_{part}", processor, 2, False, folder, part=f"{part}_"))
    return compiled


def _bounded(model: ir.Model) -> tuple[ir.Model, Bounds]:
    if not has_data_dependent_sizes(model.graph):
        return model, Bounds()
    copy = copy_model(model)
    return copy, bound_sizes(copy)


def _optimized(
    model: ir.Model, processor: Processor, level: int, debug: bool, winograd_tiles: dict[Hashable, int]
) -> Lowered:
    if level >= 2 and not debug and gains_by_single_rows(model):
        compute_single_rows(model := copy_model(model))
    lowered = lower_model(model, processor, level, debug, winograd_tiles)
    assert not lowered.unsupported, lowered.unsupported
    kept = [buffer for _, buffer in lowered.outputs] + [view.buffer for _, view in lowered.layers]
    operations = remove_dead_code(lowered.operations, kept)
    if level >= 2:
        operations = remove_copies(remove_dead_code(fuse(operations, processor.lanes), kept), kept, processor.lanes)
    for operation in operations:
        if processor.isa.int8.source_type == "int8":
            fold_sign_changes(operation)
        use_lookup_tables(operation, processor)
        if level >= 3 and processor.isa.has_piecewise and _is_coarse(operation, processor):
            approximate_activations(operation)
        if operation.arithmetic.source_type != "float32":
            fold_affine(operation)
        fold_quantization(operation)
        if processor.isa.has_shift_by_lane:
            requantize_by_shift(operation, processor.lanes)
    lowered.operations = operations
    return lowered


def _is_coarse(operation: Operation, processor: Processor) -> bool:
    """Whether it is a layer with errors of 8-bit integers or 16-bit floats, beside which an approximation's vanish."""
    if not isinstance(operation.core, Contraction | Window | WinogradOutput):
        return False
    stores_bytes = all(store.view.dtype in ("int8", "uint8") for store in operation.stores)
    return processor.isa.floats.is_half or stores_bytes or operation.arithmetic.source_type in ("int8", "uint8")
