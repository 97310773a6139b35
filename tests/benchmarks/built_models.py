"""The trained models that built libraries are timed on. Each is fetched and converted once, and kept in a folder."""

import hashlib
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from studio.core.backends.base import model_samples
from studio.core.backends.library.backend import TVM, LibraryBackend, find_processor, legalized
from studio.core.backends.library.half_weights import round_weights
from studio.core.backends.library.linking import linker_for
from studio.core.backends.library.options import LibraryOptions
from studio.core.backends.static_shapes import fix_shapes
from studio.core.data import SampleOptions
from studio.core.devices.target import this_computer
from studio.core.jobs import call_in_worker, scratch_folder
from studio.core.model import open_model

ROOT = Path(__file__).resolve().parents[2]
CORPUS = ROOT.parent / "shared" / "corpus"
INPUT_SHAPES = {
    "sentence-transformers/all-MiniLM-L6-v2": ["input_ids=1x128"],
    "sentence-transformers/all-mpnet-base-v2": ["input_ids=1x64"],
    "intfloat/e5-small-v2": ["input_ids=1x256"],
    "dslim/bert-base-NER": ["input_ids=1x32"],
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": ["input_ids=1x128"],
    "distilbert/distilgpt2": ["input_ids=1x64"],
    "google-t5/t5-small": ["input_ids=1x64", "decoder_input_ids=1x16"],
    "facebook/dinov2-small": ["pixel_values=1x3x224x224"],
    "facebook/detr-resnet-50": ["pixel_values=1x3x384x384"],
    "google/vit-base-patch16-224": ["pixel_values=1x3x224x224"],
    "microsoft/resnet-50": ["pixel_values=1x3x224x224"],
    "facebook/wav2vec2-base-960h": ["input_values=1x32000"],
    "openai/whisper-tiny": ["decoder_input_ids=1x8", "input_features=1x80x3000"],
}
PEER_SAMPLES = 16  # on which the peers calibrate


def studio(*arguments):
    subprocess.run([sys.executable, "-m", "studio", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def float_model(folder, name):
    """`name` is a detector of the corpus, a network of timm's, or another on Hugging Face."""
    path = folder / name.rpartition("/")[2] / "float32.onnx"
    if not path.exists():
        from huggingface_hub import snapshot_download

        path.parent.mkdir(parents=True, exist_ok=True)
        source = CORPUS / "vision" / f"{name}.onnx"
        if not source.exists():
            repository = name if "/" in name else f"timm/{name}"
            source = snapshot_download(repository, allow_patterns=["*.json", "*.txt", "model.safetensors"])
        shapes = [f"--input={shape}" for shape in INPUT_SHAPES.get(name, ())]
        studio("convert", source, "-o", path, "--no-check", *shapes)
    if not path.with_name("samples").exists():
        samples = _samples(path, calibration_set(path)).spread(PEER_SAMPLES)
        path.with_name("samples").mkdir()
        for index, sample in enumerate(samples):
            np.savez(path.with_name("samples") / f"{index:02}.npz", **sample.feeds)
    return path


def _samples(source, data):
    return model_samples(fixed(source), SampleOptions(inputs=data and str(data)))


def fixed(source):
    fix_shapes(model := open_model(source), [], {})
    return model


def calibration_set(source):
    """A model of text gets the sentences that lie beside the models' folders, or else made-up tokens."""
    first, sentences = fixed(source).graph.inputs[0], source.parents[1] / "sentences.txt"
    if len(first.shape) != 4:
        return sentences if first.dtype.is_integer() and sentences.exists() else None
    return CORPUS / "datasets" / ("coco/images/train" if "yolo" in source.parent.name else "imagenet/calibration")


def labelled_set(source):
    """None for a model that has neither COCO's classes nor ImageNet's."""
    if "yolo" in source.parent.name:
        return CORPUS / "datasets/coco/data.yaml"
    return CORPUS / "datasets/imagenet/val/labels.txt" if source.parent.name.endswith("in1k") else None


def converted(folder, source):
    """A corpus model as ONNX, with the sizes of its recorded inputs, which become its one sample."""
    path = folder / f"{source.parent.parent.name}-{source.parent.name}" / "float32.onnx"
    if not path.exists():
        recorded = np.load(source.with_name("reference.npz"))
        inputs = {key.removeprefix("in:"): recorded[key] for key in recorded if key.startswith("in:")}
        (path.parent / "samples").mkdir(parents=True, exist_ok=True)
        np.savez(path.parent / "samples" / "0.npz", **inputs)
        shapes = [f"--input={name}={'x'.join(map(str, x.shape))}" for name, x in inputs.items()]
        studio("convert", source, "-o", path, "--no-check", *shapes)
    return path


def built(source, cpu="native", half=False, host=None):
    """The library alone, as `build` compiles and links it. It is kept until the compiler changes."""
    patterns = ("studio/core/backends/library/cpu/**/*.py", "studio/core/devices/processor.py", "resources/runtime/*.h")
    files = sorted(file for pattern in patterns for file in ROOT.glob(pattern))
    version = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:8]
    target = replace(this_computer(), cpu=cpu, host=host or this_computer().host)
    stem = f"{'half' if half else source.stem}-{cpu}"
    path = source.with_name(f"{stem}-{version}{target.library_suffix}")
    if not path.exists():
        for stale in source.parent.glob(f"{stem}-*"):
            stale.unlink()
        model, level = legalized(fixed(source), source.name, "cpu"), LibraryOptions().opt_level
        if half:
            round_weights(model)
        with scratch_folder() as folder:
            entry = "studio.core.backends.library.cpu.entry:compile_model"
            done = call_in_worker(TVM, entry, model, "net", find_processor(target, half), level, False, folder)
            linker_for(target).library(done.code, path)
        path.with_suffix(".json").write_text(json.dumps([(each.description, each.operations) for each in done.kernels]))
    return path


def samples_of(source):
    return [dict(np.load(path)) for path in sorted(source.with_name("samples").iterdir())]


def quantized(source, precision, cpu="native"):
    runtime = LibraryBackend.quantized_for(precision, replace(this_computer(), cpu=cpu))
    path = source.with_stem(precision + runtime.removeprefix("library"))
    if not path.exists():
        flags = ["--for", runtime, "--samples", calibration_set(source) or source.with_name("samples"), "--no-check"]
        studio("quantize", source, "-o", path, "--quant_bit", precision, *flags)
    return path


def exported(source, suffix, precision="float"):
    """For another runtime, by Model Studio. None if that runtime lacks one of its layers, or is wrong in float."""
    path, refusal = source.with_name(precision + suffix), source.with_name(f"{precision}{suffix}.refused")
    if not path.exists() and not refusal.exists():
        flags = ["--samples", source.with_name("samples"), "--no-check"] * (precision != "float")
        shapes = [f"--input={name}={'x'.join(map(str, x.shape))}" for name, x in samples_of(source)[0].items()]
        try:
            studio("convert", source, "-o", path, "--quant_bit", precision, *shapes, *flags)
        except subprocess.CalledProcessError:
            refusal.touch()
    return path if path.exists() else None


def quantized_by_nncf(source):
    path = source.with_name("nncf.xml")
    if not path.exists():
        from studio.core.backends.openvino.worker import openvino  # without its telemetry

        os.environ["NNCF_CI"] = "1"
        import nncf

        nncf.disable_logging()
        model, samples = openvino.Core().read_model(source), samples_of(source)
        model.reshape({name: x.shape for name, x in samples[0].items()})
        kinds = {op.get_type_name() for op in model.get_ops()}
        settings = {"model_type": nncf.ModelType.TRANSFORMER if "Softmax" in kinds else None}
        openvino.save_model(nncf.quantize(model, nncf.Dataset(samples), subset_size=len(samples), **settings), path)
    return path


def quantized_by_onnx_runtime(source):
    """As its manual advises for Arm: statically and signed for convolutional networks, dynamically for transformers."""
    path = source.with_stem("int8")
    if not path.exists():
        import onnx
        from onnxruntime import quantization

        if any(node.op_type == "Softmax" for node in onnx.load(source).graph.node):
            quantization.quantize_dynamic(source, path, ["MatMul"], per_channel=True)
            return path
        samples = iter(samples_of(source)[:4])

        class Reader(quantization.CalibrationDataReader):
            def get_next(self):
                return next(samples, None)

        quantization.quant_pre_process(source, path, skip_symbolic_shape=True)
        onnx.save(onnx.version_converter.convert_version(onnx.load(path), 17), path)  # for scales by channel
        quantization.quantize_static(path, path, Reader(), per_channel=True)
    return path
