"""OpenVINO IR as a choice of "Convert to"."""

import re
from pathlib import Path

from studio.core.backends.maker import MakerBackend
from studio.core.backends.openvino.engine import WORKER, OpenVinoEngine
from studio.core.backends.records import portable_records
from studio.core.backends.unsupported import refusal_of
from studio.core.jobs import StudioError, call_in_worker, report, store_path
from studio.core.jobs.extras import OPENVINO
from studio.core.model import save_model
from studio.core.runtime import Engine


class OpenVinoBackend(MakerBackend):
    title, suffix, patterns, extra = "OpenVINO IR", ".xml", "*.xml", OPENVINO
    places = {"Intel PC": {}}
    precisions, quantized_for = ("float", "half", "weights", "8bit", "auto"), "openvino"
    is_timed = True

    @classmethod
    def files_for(cls, out: Path) -> list[Path]:
        (graph,) = super().files_for(out)
        return [graph, graph.with_suffix(".bin")]

    def convert(self, folder: Path) -> list[Path]:
        model, files = self.quantized(self.model), [folder / file.name for file in self.targets]
        report("Converting with OpenVINO")
        source = save_model(model, store_path(".onnx"))[0]
        arguments = source, files[0], self.precision == "half", portable_records(model)
        if problem := call_in_worker(OPENVINO.title, f"{WORKER}:convert", *arguments):
            named = " ".join(
                re.findall(r"(?:No conversion rule found for operations|Conversion is failed for): (.*)", problem)
            )
            kinds = {word.rpartition(".")[2].partition("-")[0] for word in re.split(r"[\s,]+", named)}
            if refused := {node: "" for node in model.graph if node.op_type in kinds}:
                raise refusal_of(model, OPENVINO.title, refused)
            raise StudioError("OpenVINO could not read the model.", "The details have its own words.", problem)
        self.notes.append(
            "It was run with INFERENCE_PRECISION_HINT set to f32. Without that, OpenVINO computes in 16 bits on "
            "processors that have them, which is faster and less exact."
        )
        return files

    def engine(self) -> Engine:
        return OpenVinoEngine(self.made[0])
