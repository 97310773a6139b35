"""The deploy file of a model that has just been compiled."""

from collections.abc import Sequence
from importlib import metadata
from typing import Any

import numpy as np
import onnx_ir as ir

import studio
from studio.core.backends.library.build_input import BuildInput
from studio.core.backends.library.compiled import CompiledModel
from studio.core.backends.library.manifest import (
    BuildEntry,
    ImageInputSpec,
    Input,
    LayerEntry,
    Manifest,
    ModelEntry,
    Tensor,
)
from studio.core.backends.library.options import LibraryOptions
from studio.core.data import Preprocessing, find_image_input
from studio.core.devices.processor import Processor
from studio.core.model import TensorSpec
from studio.core.runtime import Layer, OnnxEngine

_ANY_SIZE = (1 << 30, 1 << 30)  # larger than any mean picture, so that its average is given
_PACKAGES = ("apache-tvm", "ziglang")


def describe(
    subject: BuildInput,
    model: ir.Model,
    compiled: CompiledModel,
    name: str,
    options: LibraryOptions,
    processor: Processor,
) -> Manifest:
    """`model` is what was compiled."""
    source, built = OnnxEngine(subject.model, subject.title), OnnxEngine(model, name)
    on_gpu, layers = options.accelerator == "gpu", {layer.name: layer for layer in built.layers()}
    scales: dict[str | None, dict[str, Any]] = {
        value.name: {"scale": scale.step, "zero_point": scale.zero}
        for value, (scale, _) in built.graph.quantization.items()
    }
    feedings = image_input_specs([TensorSpec(**vars(info)) for info in compiled.inputs], source.preprocessing)
    inputs = [
        Input(
            **vars(info),
            **dict(feeding),
            **scales.get(info.name, {}),
            table_size=built.hints.table_sizes.get(info.name),
        )
        for info, feeding in zip(compiled.inputs, feedings, strict=True)
    ]
    return Manifest(
        model=ModelEntry(
            name=name,
            accelerator=options.accelerator,
            path=name + options.target.library_suffix,
            domain=options.domain,
            inputs=inputs,
            outputs=[Tensor(**vars(info), **scales.get(info.name, {})) for info in compiled.outputs],
            output_layout=subject.carried.get("output_layout"),
            preprocessing=source.preprocessing,
            class_names=source.class_names,
        ),
        target=options.target,
        build=BuildEntry(
            source=subject.title,
            opt_level=options.opt_level,
            quant_bit=options.quant_bit,
            quantized=built.quantized,
            narrowest_float=built.narrowest_float,
            processor="any" if on_gpu else processor.cpu,
            instructions=() if on_gpu else processor.features,
            memory_bytes=compiled.memory_bytes,
            versions={"model-studio": studio.__version__}
            | {package: metadata.version(package) for package in _PACKAGES},
            kernels=compiled.kernels,
            layers=[
                LayerEntry(**vars(info), **scales.get(info.name, {}), **_place_of(layers.get(info.name, Layer(""))))
                for info in compiled.layers
            ],
        ),
        dataset=subject.carried.get("dataset"),
        metric=subject.carried.get("metric"),
    )


def _place_of(layer: Layer) -> dict[str, Any]:
    return {key: getattr(layer, key) for key in ("operator", "node", "inputs", "step", "origin")}


def image_input_specs(specs: Sequence[TensorSpec], record: Preprocessing | None) -> list[ImageInputSpec]:
    """Inputs of the same shape as the picture, such as a second view, are taken to be pictures too."""
    other = ImageInputSpec(layout="NonImage", channel_order="RGB", mean=(0,), std=(1,))
    if (picture := find_image_input(specs, record)) is None:
        return [other] * len(specs)
    scaling = (np.broadcast_to(numbers, (picture.channels, 1, 1)).ravel() for numbers in picture.scaling(*_ANY_SIZE))
    mean, std = (tuple(float(str(number)) for number in numbers) for numbers in scaling)
    pictured = ImageInputSpec(layout=picture.layout, channel_order=picture.record.channel_order, mean=mean, std=std)
    return [
        pictured if (spec.shape, spec.dtype) == (picture.spec.shape, picture.spec.dtype) else other for spec in specs
    ]
