"""ncnn as a choice of "Convert to"."""

import os
from pathlib import Path

import onnx_ir as ir

from studio.core.backends.maker import MakerBackend
from studio.core.backends.ncnn.description import Blob, Description, description_path
from studio.core.backends.ncnn.engine import WORKER, NcnnEngine
from studio.core.backends.records import portable_records
from studio.core.backends.static_shapes import fix_shapes
from studio.core.backends.unsupported import refusal_of
from studio.core.jobs import StudioError, report, worker
from studio.core.jobs.extras import NCNN
from studio.core.jobs.folders import scratch_folder
from studio.core.jobs.subprocesses import run_program
from studio.core.model import TensorSpec, real_inputs, save_model
from studio.core.model.formatting import at_most
from studio.core.runtime import Engine


class NcnnBackend(MakerBackend):
    title, suffix, patterns, extra = "ncnn", ".param", "*.param", NCNN
    places = {"C++ app on a phone or a Raspberry Pi": {}}
    precisions = ("float", "half")
    is_timed = True

    @classmethod
    def files_for(cls, out: Path) -> list[Path]:
        (graph,) = super().files_for(out)
        return [graph, graph.with_suffix(".bin"), description_path(graph)]

    def convert(self, folder: Path) -> list[Path]:
        from studio.core.passes.constant_folding import fold_constants

        graph, weights, beside = (folder / file.name for file in self.targets)
        self.notes += fix_shapes(model := self.simplified(), [], product="An ncnn model")
        fold_constants(model)
        _refuse_other_tensors(model)
        description = Description(
            inputs=list(map(_blob, real_inputs(model))),
            outputs=list(map(_blob, model.graph.outputs)),
            has_float16_weights=self.precision == "half",
            records=portable_records(model),
        )
        report("Converting with pnnx")
        with scratch_folder() as scratch:
            save_model(model, scratch / "model.onnx")
            program = NCNN.folder_of("pnnx") / ("pnnx.exe" if os.name == "nt" else "pnnx")
            done = run_program([program, "model.onnx", f"fp16={int(description.has_float16_weights)}"], scratch)
            if done.status or not (scratch / "model.ncnn.param").exists():
                raise StudioError("pnnx could not convert the model.", "The details have its own words.", done.output)
            for file in (graph, weights):
                file.write_bytes((scratch / f"model.ncnn{file.suffix.lower()}").read_bytes())
        _refuse_unknown_layers(graph, model)
        beside.write_text(description.model_dump_json(indent=1), encoding="utf-8")
        self.notes.append(
            "It was run with ncnn's use_fp16 options off. They are on unless your program turns them off, which is "
            "faster and less exact. ncnn calls the inputs in0, in1, … and the outputs out0, out1, …"
        )
        return [graph, weights, beside]

    def engine(self) -> Engine:
        return NcnnEngine(self.made[0])


def _blob(value: ir.Value) -> Blob:
    spec = TensorSpec.of(value)
    if not spec.is_static or spec.dtype not in ("float32", *(("int32", "int64") if value.is_graph_input() else ())):
        raise StudioError(
            f"ncnn cannot take or give {spec.name!r}: it has floats of fixed sizes, and integers only as inputs.",
            "Choose another format.",
        )
    return Blob.model_validate({"name": spec.name, "shape": spec.shape, "dtype": spec.dtype})


def _refuse_other_tensors(model: ir.Model) -> None:
    """Names the nodes that lead from floats of fixed sizes to an output of another kind."""
    waiting, refused = list(model.graph.outputs), dict[ir.Node, str]()
    while waiting:
        spec = TensorSpec.of(value := waiting.pop())
        node = value.producer()
        if node and node not in refused and not (spec.is_static and spec.dtype == "float32"):
            refused[node] = "ncnn gives only floats of fixed sizes"
            waiting += filter(None, node.inputs)
    if refused:
        raise refusal_of(model, "ncnn", refused)


def _refuse_unknown_layers(graph: Path, model: ir.Model) -> None:
    """pnnx writes what it cannot translate under ONNX's or PyTorch's names, and ends well all the same."""
    kinds = dict.fromkeys(
        line.split()[0] for line in graph.read_text(encoding="utf-8").splitlines()[2:] if line.strip()
    )
    with worker(NCNN.title) as process:
        unknown = [kind for kind in kinds if not process.call(f"{WORKER}:has_layer", kind)]
    if unknown and set(unknown) <= {node.op_type for node in model.graph}:
        raise refusal_of(model, "ncnn", {node: "" for node in model.graph if node.op_type in unknown})
    if unknown:
        raise StudioError(
            f"The model needs layers that ncnn does not have: {', '.join(at_most(12, unknown))}.",
            "Choose another format.",
        )
