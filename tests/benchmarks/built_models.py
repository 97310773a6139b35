"""The models that built libraries are timed on. Each is made once, with seeded weights, and kept in a folder."""

import hashlib
import subprocess
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

from studio.core.backends.library.backend import TVM, find_processor, legalized
from studio.core.backends.library.linking import linker_for
from studio.core.backends.library.options import LibraryOptions
from studio.core.devices.target import this_computer
from studio.core.jobs import call_in_worker, scratch_folder
from studio.core.model import open_model

ROOT = Path(__file__).resolve().parents[2]
TOKENS = 128
ENCODERS = {
    "minilm": {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536},
    "bert-base": {},
}
CALIBRATION_SAMPLES = 4


def studio(*arguments):
    subprocess.run([sys.executable, "-m", "studio", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def _picture_network(name):
    """Batch norms are fitted to the inputs, or the activations of an untrained network would die away."""
    import timm
    import torch

    network = timm.create_model(name).train()
    pictures = torch.randn(CALIBRATION_SAMPLES, *network.default_cfg["input_size"])
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.constant_(layer.weight, 0.5)
            torch.nn.init.constant_(layer.bias, 0.5)
    with torch.no_grad():
        network(pictures)
    return network, {"x": pictures}


def _text_encoder(name):
    import torch
    import transformers

    class Encoder(transformers.BertModel):
        def forward(self, ids, mask):
            return super().forward(input_ids=ids, attention_mask=mask)[0]

    config = transformers.BertConfig(**ENCODERS[name], attn_implementation="eager")
    ids = torch.randint(1000, 2000, (CALIBRATION_SAMPLES, TOKENS))
    return Encoder(config, add_pooling_layer=False), {"ids": ids, "mask": torch.ones_like(ids)}


def float_model(folder, name):
    """`name` is a key of ENCODERS or a timm architecture. Its samples lie beside it."""
    path = folder / name / "float32.onnx"
    if not path.exists():
        import torch

        torch.manual_seed(0)
        network, inputs = (_text_encoder if name in ENCODERS else _picture_network)(name)
        (path.parent / "samples").mkdir(parents=True, exist_ok=True)
        for index in range(CALIBRATION_SAMPLES):
            np.savez(path.parent / "samples" / f"{index}.npz", **{key: x[index, None] for key, x in inputs.items()})
        example = tuple(x[:1] for x in inputs.values())
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(network.eval(), example, path, input_names=list(inputs), opset_version=17, dynamo=False)
    return path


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


def built(source, cpu="native"):
    """The library alone, as `build` compiles and links it for this computer. It is kept until the compiler changes."""
    patterns = ("studio/core/backends/library/**/*.py", "resources/runtime/*", "resources/templates/driver.c.j2")
    files = sorted(file for pattern in patterns for file in ROOT.glob(pattern))
    version = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:8]
    target = replace(this_computer(), cpu=cpu)
    path = source.with_name(f"{source.stem}-{cpu}-{version}{target.library_suffix}")
    if not path.exists():
        for stale in source.parent.glob(f"{source.stem}-{cpu}-*"):
            stale.unlink()
        model, level = legalized(open_model(source), source.name, "cpu"), LibraryOptions().opt_level
        with scratch_folder() as folder:
            entry = "studio.core.backends.library.cpu.entry:compile_model"
            done = call_in_worker(TVM, entry, model, "net", find_processor(target), level, False, folder)
            linker_for(target).library(done.code, path)
    return path


def samples_of(source):
    return [dict(np.load(path)) for path in sorted(source.with_name("samples").iterdir())]


def quantized(source, precision):
    path = source.with_stem(precision)
    if not path.exists():
        samples = source.with_name("samples")
        studio("quantize", source, "-o", path, "--quant_bit", precision, "--samples", samples, "--no-check")
    return path


def quantized_by_onnx_runtime(source):
    """As its manual advises: statically for convolutional networks, dynamically for transformers."""
    path = source.with_stem("int8")
    if not path.exists():
        import onnx
        from onnxruntime import quantization

        if any(node.op_type == "Softmax" for node in onnx.load(source).graph.node):
            quantization.quantize_dynamic(source, path, ["MatMul"], per_channel=True)
            return path
        samples = iter(samples_of(source))

        class Reader(quantization.CalibrationDataReader):
            def get_next(self):
                return next(samples, None)

        quantization.quant_pre_process(source, path, skip_symbolic_shape=True)
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(path, path, Reader(), per_channel=True, activation_type=unsigned)
    return path
