"""Qualcomm's NPU as a choice of "Convert to"."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from studio.core.backends.maker import MakerBackend, MakerEngine
from studio.core.backends.onnx import OnnxBackend
from studio.core.backends.precision import NEED_SAMPLES, PrecisionOptions
from studio.core.backends.records import describe, portable_records
from studio.core.backends.static_shapes import fix_shapes, input_specs
from studio.core.backends.unsupported import refusal_of
from studio.core.jobs import StudioError, call_in_worker, report
from studio.core.jobs.extras import QUALCOMM
from studio.core.jobs.options import ChoiceLabels
from studio.core.model import save_model
from studio.core.runtime import Engine

_WORKER = "studio.core.backends.qualcomm.worker"
_CHIPS = {
    "68": "v68: Snapdragon 888, QCS6490",
    "69": "v69: Snapdragon 8 Gen 1",
    "73": "v73: Snapdragon 8 Gen 2, X Elite",
    "75": "v75: Snapdragon 8 Gen 3",
}


class QualcommOptions(PrecisionOptions):
    hexagon: Annotated[Literal["68", "69", "73", "75"], ChoiceLabels(_CHIPS)] = Field(
        "73", title="Hexagon", description="The version of Qualcomm's NPU that the context binary is compiled for."
    )


class QualcommBackend(MakerBackend):
    """It has no float precision: the NPU would compute that in 16 bits, which its simulator does not show."""

    title, suffix, patterns, extra = "ONNX for Qualcomm's NPU", ".onnx", "*.onnx", QUALCOMM
    places = {"Snapdragon's NPU": {}}
    options = QualcommOptions
    precisions, quantized_for = NEED_SAMPLES, "qualcomm"

    @classmethod
    def files_for(cls, out: Path) -> list[Path]:
        (model,) = super().files_for(OnnxBackend.files_for(out)[0])
        return [model, model.with_name(f"{model.stem}_ctx.onnx"), model.with_name(f"{model.stem}_ctx_qnn.bin")]

    def convert(self, folder: Path) -> list[Path]:
        self._hexagon = QualcommOptions.from_options(self.settings).hexagon
        self.notes += fix_shapes(model := self.simplified(), [], product="Qualcomm's NPU")
        self._written = model = self.quantized(model)
        for node in model.graph:  # the runtime reports nodes by their names
            node.name = node.name or f"{node.outputs[0].name}/node"
        report("Compiling for Hexagon")
        path, context, _ = files = [folder / file.name for file in self.targets]
        saved = save_model(model, path)
        if left := call_in_worker(QUALCOMM.title, f"{_WORKER}:compile_context", path, self._hexagon, context):
            nodes = [node for node in model.graph if node.name in left]
            layers = [node for node in nodes if not node.op_type.endswith("uantizeLinear")] or nodes
            if not layers:
                raise StudioError(f"Qualcomm's NPU does not take {', '.join(left)}.", "Choose another format.")
            raise refusal_of(model, "Qualcomm's NPU", dict.fromkeys(layers, ""))
        self.notes.append(
            f"The NPU takes all of it. {context.name} loads the context binary, and so starts at once on Hexagon "
            f"v{self._hexagon}; {path.name} is compiled on any other."
        )
        return [*files, *saved[1:]]

    def engine(self) -> Engine:
        engine = MakerEngine(self.made[0].name, QUALCOMM, f"{_WORKER}:Runner", self.made[0], self._hexagon)
        engine.inputs, engine.quantized = input_specs(self._written), True
        engine.outputs = [value.name or "" for value in self._written.graph.outputs]
        engine.remark = "Qualcomm's simulator ran it, and no NPU did."
        describe(engine, portable_records(self._written))
        return engine
