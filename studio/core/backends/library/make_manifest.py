"""The deploy file of a model that has just been compiled."""

from collections.abc import Sequence
from importlib import metadata
from typing import Any

import numpy as np
import onnx_ir as ir

import studio
from studio.core.backends.library.build_input import BuildInput
from studio.core.backends.library.compiled import CompiledModel, CompiledSize
from studio.core.backends.library.manifest import (
    BuildEntry,
    ImageInputSpec,
    Input,
    LayerEntry,
    Manifest,
    ModelEntry,
    Output,
    SizeEntry,
)
from studio.core.backends.library.options import LibraryOptions
from studio.core.backends.library.replacing import source_id
from studio.core.data import Preprocessing, find_image_input
from studio.core.data.preprocessing import CLASS_NAMES_KEY
from studio.core.devices.processor import Processor
from studio.core.model import TensorSpec
from studio.core.runtime import Layer, OnnxEngine
from studio.core.tasks import records_for_artifact

_ANY_SIZE = (1 << 30, 1 << 30)  # larger than any mean picture, so that its average is given
_PACKAGES = ("apache-tvm", "ziglang")


def make_manifest(
    source: BuildInput,
    model: ir.Model,
    compiled: CompiledModel,
    name: str,
    options: LibraryOptions,
    processor: Processor,
) -> Manifest:
    """`model` is what was compiled."""
    original, built = OnnxEngine(source.model, source.title), OnnxEngine(model, name)
    on_gpu, layers = options.target.uses_opencl, {layer.name: layer for layer in built.layers()}
    scales: dict[str | None, dict[str, Any]] = {
        value.name: {"scale": scale.step, "zero_point": scale.zero}
        for value, (scale, _) in built.graph.quantization.items()
    }
    half = processor.isa.floats.source_type if processor.isa.floats.is_half else "float16"
    image_specs = image_input_specs([TensorSpec(**vars(info)) for info in compiled.inputs], original.preprocessing)
    inputs = [
        Input(
            **vars(info),
            **dict(image_spec),
            **scales.get(info.name, {}),
            table_size=built.hints.table_sizes.get(info.name),
        )
        for info, image_spec in zip(compiled.inputs, image_specs, strict=True)
    ]
    return Manifest(
        model=ModelEntry(
            name=name,
            accelerator=options.accelerator,
            path=name + options.target.library_suffix,
            domain=options.domain_of(source.model),
            inputs=inputs,
            outputs=[
                Output(**vars(info), **scales.get(info.name, {}), counts=compiled.counted.get(info.name))
                for info in compiled.outputs
            ],
            sizes=[_size_entry(compiled), *map(_size_entry, compiled.further)] if compiled.further else None,
            output_layout=options.output_layout,
            preprocessing=original.preprocessing,
            class_names=original.class_names,
            records={key: text for key, text in records_for_artifact(source.model).items() if key != CLASS_NAMES_KEY},
        ),
        target=options.target,
        build=BuildEntry(
            source=source.title,
            source_id=source_id(source.origin),
            opt_level=options.opt_level,
            quant_bit=options.quant_bit,
            quantized=built.quantized,
            narrowest_float=half if options.quant_bit == "half" and not built.quantized else built.narrowest_float,
            processor="any" if on_gpu else processor.cpu,
            instructions=() if on_gpu else processor.features,
            memory_bytes=compiled.memory_bytes,
            versions={"model-studio": studio.__version__}
            | {package: metadata.version(package) for package in _PACKAGES},
            kernels=compiled.kernels,
            layers=[
                LayerEntry(**vars(info), **scales.get(info.name, {}), **_layer_fields(layers.get(info.name, Layer(""))))
                for info in compiled.layers
            ],
        ),
        dataset=source.carried.get("dataset"),
        metric=source.carried.get("metric"),
    )


def _size_entry(size: CompiledModel | CompiledSize) -> SizeEntry:
    return SizeEntry(inputs=[info.shape for info in size.inputs], outputs=[info.shape for info in size.outputs])


def _layer_fields(layer: Layer) -> dict[str, Any]:
    return {key: getattr(layer, key) for key in ("operator", "node", "inputs", "step", "origin", "channel_scales")}


def image_input_specs(specs: Sequence[TensorSpec], record: Preprocessing | None) -> list[ImageInputSpec]:
    """Inputs of the same shape as the picture, such as a second view, are taken to be pictures too."""
    other = ImageInputSpec(layout="NonImage", channel_order="RGB", mean=(0,), std=(1,))
    if (image := find_image_input(specs, record)) is None:
        return [other] * len(specs)
    scaling = (np.broadcast_to(numbers, (image.channels, 1, 1)).ravel() for numbers in image.scaling(*_ANY_SIZE))
    mean, std = (tuple(float(str(number)) for number in numbers) for numbers in scaling)
    image_spec = ImageInputSpec(layout=image.layout, channel_order=image.record.channel_order, mean=mean, std=std)
    return [image_spec if (spec.shape, spec.dtype) == (image.spec.shape, image.spec.dtype) else other for spec in specs]
