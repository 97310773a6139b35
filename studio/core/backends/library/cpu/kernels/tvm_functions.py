"""Schedules a function of TVM's operator library, and gives it the calling convention of our kernels."""

import contextlib
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from studio.core.backends.library.cpu.graph.operations import Operation, TvmFunction
from studio.core.backends.library.cpu.kernels.builder import Builder
from studio.core.backends.library.cpu.toolchain import target_of
from studio.core.devices.processor import Processor

SPATIAL = 0


def prepare_function(function: Any, processor: Processor) -> tuple[Any, list[Any]]:
    """The lowered function, and its temporary buffers, which become its last parameters so that no run allocates."""
    temporaries: list[Any] = []
    if isinstance(function.body, s_tir.SBlockRealize):
        with contextlib.suppress(s_tir.ScheduleError):  # its loops are written by hand
            function = _scheduled(function, processor.lanes)
        root = function.body.block
        temporaries = list(root.alloc_buffers)
        bare = s_tir.SBlock(
            root.iter_vars, root.reads, root.writes, root.name_hint, root.body, root.init, [], root.match_buffers
        )
        body = s_tir.SBlockRealize(function.body.iter_values, function.body.predicate, bare)
        function = tirx.PrimFunc([*function.params, *temporaries], body, function.ret_type, function.attrs)
    module = tvm.IRModule({"main": function.with_attr("target", target_of(processor))})
    skipped = ["tirx.MakePackedAPI", "tirx.SplitHostDevice", "tirx.FP8StorageLegalize", "tirx.BF16StorageLegalize"]
    with tvm.transform.PassContext(disabled_pass=skipped, config={"tirx.disable_storage_rewrite": True}):
        module = tirx.transform.SkipAssert()(tirx.get_tir_pipeline("default")[0](module))
    return tirx.transform.LowerIntrin()(module)["main"], temporaries


def _scheduled(function: Any, lanes: int) -> Any:
    """Elementwise steps are inlined, and the innermost axis of each result goes into vectors."""
    schedule = s_tir.Schedule(function)
    root = schedule.get_sblock("root")
    for block in schedule.get_child_blocks(root):
        with contextlib.suppress(s_tir.ScheduleError):  # a reduction, or a result
            schedule.compute_inline(block)
    for block in schedule.get_child_blocks(root):
        loops, axes = schedule.get_loops(block), schedule.get(block).iter_vars
        spatial = [loop for loop, axis in zip(loops, axes, strict=False) if axis.iter_type == SPATIAL]
        if len(loops) != len(axes) or not spatial:
            continue
        extent = int(schedule.get(spatial[-1]).extent)
        with contextlib.suppress(s_tir.ScheduleError):
            if (width := min(lanes, extent & -extent)) > 1:
                outer, inner = schedule.split(spatial[-1], [None, width])
                schedule.reorder(*spatial[:-1], outer, *(loop for loop in loops if loop not in spatial), inner)
                schedule.vectorize(inner)
    return schedule.mod["main"]


def _serial(loop: Any) -> Any:
    return tirx.For(loop.loop_var, loop.min, loop.extent, tirx.ForKind.SERIAL, loop.body, step=loop.step)


def write_tvm_function(builder: Builder, core: TvmFunction, operation: Operation) -> None:
    for parameter, view in zip(core.function.params, core.inputs + core.outputs, strict=True):
        if isinstance(parameter.elem_offset, tirx.Var):
            builder.emit(tirx.Bind(parameter.elem_offset, tirx.const(0, str(parameter.elem_offset.ty.dtype))))
        builder.alias(parameter, view.buffer)
    # TVM's parallel loops would need its runtime.
    builder.emit(tvm_ffi.structural_map(core.function.body, (tirx.For, _serial)))
