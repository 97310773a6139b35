"""From a model to code that is ready to link, and the deploy file that describes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import numpy as np
import onnx_ir as ir

import studio
from studio.core.build.compiler.result import Compiled, TensorInfo, Unsupported
from studio.core.build.deploy import BuildEntry, Deploy, Input, LayerEntry, ModelEntry, Tensor
from studio.core.build.linking import Code
from studio.core.build.options import LibraryOptions
from studio.core.build.processor import Processor
from studio.core.build.subject import Subject
from studio.core.build.target import Target
from studio.core.jobs import StudioError, call_in_worker, report
from studio.core.model import TensorSpec, all_nodes
from studio.core.model.wording import plural
from studio.core.samples import Preprocessing, class_names_of, picture_input, preprocessing_of

TVM = "TVM"
_MOST_LISTED = 12
_ANY_SIZE = (1 << 30, 1 << 30)  # larger than any mean picture, so that its average is given


class CannotBuild(StudioError):
    def __init__(self, title: str, nodes: Sequence[Unsupported]) -> None:
        names: dict[tuple[str, str], list[str]] = {}
        for node in nodes:
            names.setdefault((node.op_type, node.reason), []).append(node.node or node.output)
        lines = [
            f"  {op_type} ({', '.join(named[:_MOST_LISTED])}{', …' * (len(named) > _MOST_LISTED)}): {reason}"
            for (op_type, reason), named in names.items()
        ]
        super().__init__(
            "\n".join([f"{title} has {plural(len(nodes), 'node')} that cannot be built:", *lines, ""]),
            "Cut the model before them (--output, or Extract in the window), or replace them.",
        )
        self.nodes = list(nodes)


@dataclass(frozen=True)
class Compilation:
    code: Code
    deploy: Deploy
    listing: Path | None


def find_processor(target: Target) -> Processor:
    find = "studio.core.build.compiler.toolchain:find_processor"
    found: Processor = call_in_worker(TVM, find, target.triple, target.processor_name)
    return found


def prepared(model: ir.Model, title: str, accelerator: str) -> ir.Model:
    """Raises `CannotBuild` with every node that stands in the way."""
    ready, unsupported = call_in_worker(TVM, "studio.core.build.preparing:prepare", model, accelerator)
    if unsupported:
        raise CannotBuild(title, unsupported)
    assert isinstance(ready, ir.Model)
    return ready


def is_quantized(model: ir.Model) -> bool:
    return any("QLinear" in node.op_type or node.op_type.endswith("uantizeLinear") for node in all_nodes(model))


def quantized(model: ir.Model, options: LibraryOptions) -> ir.Model:
    """`model` is a private copy, with its preprocessing recorded."""
    from studio.core.steps.quantize import Quantize

    bits = "8bit" if options.quant_bit == "none" else options.quant_bit
    return Quantize(quant_bit=bits, samples=options.samples).apply(model).model or model


def compile_library(
    subject: Subject, model: ir.Model, name: str, options: LibraryOptions, processor: Processor, folder: Path
) -> Compilation:
    report("Compiling")
    is_gpu, target = options.accelerator == "gpu", options.target
    entry = f"studio.core.build.{'opencl' if is_gpu else 'compiler'}.entry:compile_model"
    compiled: Compiled = call_in_worker(TVM, entry, model, name, processor, options.opt_level, options.debug, folder)
    record = preprocessing_of(subject.model)
    operators = {value.name: node.op_type for node in model.graph for value in node.outputs}
    has_halves = any(value.dtype == ir.DataType.FLOAT16 for node in model.graph for value in node.outputs)
    deploy = Deploy(
        model=ModelEntry(
            name=name,
            accelerator=options.accelerator,
            path=name + target.library_suffix,
            domain=options.domain,
            inputs=described_inputs(compiled.inputs, record),
            outputs=[Tensor(**vars(info)) for info in compiled.outputs],
            output_layout=subject.carried.get("output_layout"),
            preprocessing=record,
            class_names=class_names_of(subject.model),
        ),
        target=target,
        build=BuildEntry(
            source=subject.title,
            opt_level=options.opt_level,
            quant_bit=options.quant_bit,
            reduced_precision=is_quantized(model) or has_halves,
            processor="any" if is_gpu else processor.cpu,
            instructions=() if is_gpu else processor.features,
            memory_bytes=compiled.memory_bytes,
            versions={"model-studio": studio.__version__} | {p: metadata.version(p) for p in ("apache-tvm", "ziglang")},
            kernels=compiled.kernels,
            layers=[LayerEntry(**vars(info), operator=operators.get(info.name, "")) for info in compiled.layers],
        ),
        dataset=subject.carried.get("dataset"),
        metric=subject.carried.get("metric"),
    )
    code = Code(compiled.folder, compiled.sources, compiled.objects, compiled.exports, loads_libraries=is_gpu)
    return Compilation(code, deploy, compiled.listing)


def described_inputs(tensors: Sequence[TensorInfo], record: Preprocessing | None) -> list[Input]:
    """Inputs of the same shape as the picture, such as a second view, are taken to be pictures too."""
    picture = picture_input([TensorSpec(info.name, info.shape, info.dtype) for info in tensors], record)
    inputs = []
    for info in tensors:
        if picture is None or (info.shape, info.dtype) != (picture.spec.shape, picture.spec.dtype):
            inputs.append(Input(**vars(info), layout="NonImage", channel_order="RGB", mean=(0,), std=(1,)))
            continue
        scaling = (
            np.broadcast_to(numbers, (picture.channels, 1, 1)).ravel() for numbers in picture.scaling(*_ANY_SIZE)
        )
        mean, std = (tuple(float(str(number)) for number in numbers) for numbers in scaling)
        order = picture.record.channel_order
        inputs.append(Input(**vars(info), layout=picture.layout, channel_order=order, mean=mean, std=std))
    return inputs
