"""Everything that sdnn_build needs for one model, in a folder that can be taken to the computer that has it."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from studio.core.backends.library.build_input import BuildInput
from studio.core.backends.library.make_manifest import image_input_specs
from studio.core.backends.library.manifest import ImageInputSpec
from studio.core.backends.semidrive.cfg import LEVELS, Cfg, write_cfg
from studio.core.backends.semidrive.model_json import write_model_json
from studio.core.backends.semidrive.options import SemiDriveOptions
from studio.core.backends.static_shapes import input_specs
from studio.core.data import ImageInput, Sample, Samples, class_names_of, expected_preprocessing, find_image_input
from studio.core.jobs import StudioError, report
from studio.core.model import copy_model, save_model
from studio.core.model.formatting import plural

OPSET = 11
_MAX_OUTPUTS, _MAX_RANK = 32, 4
_MAX_IMAGES = 200


def vendor_model(source: BuildInput, for_slimai: bool) -> ir.Model | None:
    """The model at opset 11. None for a quantized TFLite file, which sdnn_build takes as it is."""
    from studio.core.passes.constant_folding import fold_constants
    from studio.core.passes.opset import change_opset

    model = copy_model(source.model)
    fold_constants(model)
    if for_slimai:
        _refuse_past_limits(model, source.title)
    if source.is_quantized and source.file and source.file.suffix.lower() == ".tflite":
        return None
    if source.is_quantized and for_slimai:
        raise StudioError(
            f"{source.title} is quantized, and SlimAI's compiler takes quantized models only as .tflite files.",
            "Build the float model: that compiler quantizes it.",
        )
    change_opset(model, OPSET)
    model.ir_version = 6  # that of opset 11; the vendor's ONNX reads no later one
    return model


def _refuse_past_limits(model: ir.Model, title: str) -> None:
    inputs, outputs = input_specs(model), model.graph.outputs
    faults = [f"it has {plural(len(inputs), 'input')}, and SlimAI takes one"] * (len(inputs) != 1)
    if len(outputs) > _MAX_OUTPUTS:
        faults.append(f"it has {len(outputs)} outputs, and SlimAI gives {_MAX_OUTPUTS} at most")
    faults += [
        f"{value.name} has {len(value.shape)} dimensions, and SlimAI allows {_MAX_RANK}"
        for value in (*model.graph.inputs, *outputs)
        if value.shape is not None and len(value.shape) > _MAX_RANK
    ]
    if faults:
        raise StudioError(f"{title} does not fit SlimAI: {'; '.join(faults)}.", "Build it for cpu.")


def write_inputs(
    source: BuildInput, model: ir.Model | None, name: str, options: SemiDriveOptions, cfg: Cfg | None, folder: Path
) -> list[str]:
    """Returns notes. `options.samples` are the user's own here, never the cfg's."""
    if model is not None:
        file = save_model(model, folder / f"{name}.onnx")[0]
    else:
        file = Path(shutil.copyfile(source.file or "", folder / f"{name}.tflite"))
    described = image_input_specs(input_specs(source.model), expected_preprocessing(source.model))
    entry = next((entry for entry in described if entry.layout != "NonImage"), described[0])
    settings: dict[str, Any] = {
        "name": name,
        "domain": options.domain_of(source.model),
        "channel_order": entry.channel_order,
        "output_layout": options.output_layout,
    }
    notes: list[str] = []
    if options.for_slimai:
        entries, notes = _cfg_entries(source, entry, name, options, cfg, folder)
        entries["model_type"] = "float" if model is not None else "quantized"
        write_cfg(folder / f"{name}.cfg", entries, cfg.unknown if cfg else {})
        settings["cfg"] = str(folder / f"{name}.cfg")
        entry.mean, entry.std = (tuple(map(float, entries[key].split(","))) for key in ("mean", "stddev"))
    values = SemiDriveOptions(**settings, mean=",".join(map(str, entry.mean)), std=entry.std)
    write_model_json(folder / f"{name}.json", [file], values, source.carried)
    return notes


def _cfg_entries(
    source: BuildInput, entry: ImageInputSpec, name: str, options: SemiDriveOptions, cfg: Cfg | None, folder: Path
) -> tuple[dict[str, str], list[str]]:
    entries = {"output_dir": f"{name}_output", "range": "98:98", "optimization": "level2"}
    entries |= cfg.entries if cfg else {}
    if "accuracy_level" not in entries or (cfg and cfg.quant_bit != options.quant_bit):
        entries["accuracy_level"] = LEVELS[options.quant_bit]
    entries |= {
        "class": options.domain_of(source.model),
        "input_data_layout": entry.layout,
        "channel_order": entry.channel_order,
    }
    mean, std = entry.mean, entry.std
    if entry.layout == "NonImage" and cfg and "calibration_set" in entries and not options.samples:
        return {"mean": "0.0", "stddev": "1.0", **entries}, []
    notes: list[str] = []
    if options.samples:
        samples = source.samples(options.samples).spread(_MAX_IMAGES)
        if entry.layout == "NonImage":
            mean, std = spanning_scale(samples)
        listed, notes = _write_samples(source, samples, mean[0], std[0], folder / f"{name}_samples")
        entries |= listed
    elif "calibration_set" not in entries:
        notes = [f"{name}.cfg names no calibration pictures yet: give samples, and build again."]
    return entries | {"mean": ",".join(map(str, mean)), "stddev": ",".join(map(str, std))}, notes


def spanning_scale(samples: Samples) -> tuple[tuple[float], tuple[float]]:
    """SlimAI takes every input as bytes. These spread the samples' values over 0 to 255."""
    ranges = [(float(values.min()), float(values.max())) for sample in samples for values in sample.feeds.values()]
    lowest, highest = min(low for low, _ in ranges), max(high for _, high in ranges)
    std = 255 / ((highest - lowest) or 1)
    return (0 - lowest * std,), (std,)


def _write_samples(
    source: BuildInput, samples: Samples, mean: float, std: float, folder: Path
) -> tuple[dict[str, str], list[str]]:
    image = find_image_input(input_specs(source.model), expected_preprocessing(source.model))
    numbers = {
        word: number
        for words in (samples.label_names, class_names_of(source.model))
        for number, word in enumerate(words)
    }
    folder.mkdir()
    rows = []
    for index, sample in enumerate(samples):
        report("Writing the calibration pictures", index / len(samples))
        file = _write_sample(sample, image, mean, std, folder / f"sample_{index:04}")
        rows.append((file.name, numbers[sample.label] if isinstance(sample.label, str) else sample.label))
    labelled = [f"{file} {label}" for file, label in rows if label is not None]
    lists = {"calibration": [file for file, _ in rows], "validation": labelled or [file for file, _ in rows]}
    entries = {"image_dir": folder.name}
    for use, lines in lists.items():
        (folder / f"{use}.txt").write_text("\n".join([str(len(lines)), *lines, ""]), encoding="utf-8", newline="\n")
        entries |= {f"{use}_set": f"{use}.txt", f"{use}_count": str(len(lines))}
    unlabelled = (
        "The samples have no labels, so SlimAI's compiler cannot measure accuracy or search for the best level."
    )
    return entries, [] if labelled else [unlabelled]


def _write_sample(sample: Sample, image: ImageInput | None, mean: float, std: float, stem: Path) -> Path:
    from PIL import Image

    (values,) = sample.feeds.values()
    pixels = (image.pixels(values)[0] if image else values * std + mean).round().clip(0, 255).astype(np.uint8)
    if image and image.channels == 3:
        Image.fromarray(pixels.transpose(1, 2, 0)).save(stem.with_suffix(".png"))
        return stem.with_suffix(".png")
    np.save(stem.with_suffix(".npy"), pixels.transpose(1, 2, 0) if image and image.layout == "NHWC" else pixels)
    return stem.with_suffix(".npy")
