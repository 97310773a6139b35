"""Makes resources/architectures.json from the installed timm and torchvision. It takes some minutes.

python -m installer.tools.make_architecture_index [--only PATTERN...] [--add] [--out FILE]
"""

import argparse
import contextlib
import fnmatch
import json
import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
from torch.overrides import TorchFunctionMode

from installer.tools.architecture_diff import dataflow_digest, describe_difference, traits_of
from studio.core.formats.pytorch.architecture_index import INDEX_FILE, ResizableWeights, ScaledAxes, digest, fingerprint
from studio.core.formats.pytorch.checkpoint import Shapes, is_counter
from studio.core.formats.pytorch.torchvision_detectors import detector_task
from studio.core.formats.pytorch.worker.libraries import create

CLASSES, OTHER_CLASSES = 11, 13
CHANNELS, OTHER_CHANNELS = 3, 2
KEYPOINTS, OTHER_KEYPOINTS = 17, 19
SEGMENTATION_SIZE = 520
Record = dict[str, Any]


@dataclass
class Entry:
    name: str
    preprocessing: Record
    popularity: int
    tags: dict[str, Record] = field(default_factory=dict)
    arguments: dict[str, Any] = field(default_factory=dict)
    ends: ResizableWeights = field(default_factory=lambda: ResizableWeights({}, {}))
    shapes: Shapes = field(default_factory=dict)
    behaviour: str = ""
    differs: str = ""

    def build(self, **counts: int) -> Any:
        arguments = {"num_classes": CLASSES, **counts, **self.arguments}
        with contextlib.suppress(RuntimeError), ShapesOnly():
            return create(self.name, arguments)
        with torch.device("meta"), ShapesOnly():  # for a constructor that runs part of its network
            return create(self.name, arguments)


class ShapesOnly(TorchFunctionMode):
    """Weights are made without memory. The small tensors that constructors compute with stay real."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        target = args[0] if args else kwargs.get("tensor")
        if name.endswith("_") and not name.endswith("__") and getattr(target, "is_meta", False):
            return target
        return function(*args, **({**kwargs, "device": "meta"} if function is torch.empty else kwargs))


def record(size: Any, crop: float | None, interpolation: str, mean: Any, std: Any) -> Record:
    return {
        "size": list(size),
        "crop": crop and round(min(crop, 1.0), 4),
        "interpolation": interpolation if interpolation in ("bilinear", "nearest") else "bicubic",
        "mean": [round(255 * value, 4) for value in mean],
        "std": [round(255 * value, 4) for value in std],
    }


def timm_record(name: str) -> Record:
    config = timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    crop = None if config.crop_mode == "squash" else config.crop_pct
    return record(config.input_size[1:], crop, config.interpolation, config.mean, config.std)


def torchvision_record(weights: Any) -> Record:
    steps = weights.transforms()
    size = getattr(steps, "crop_size", [SEGMENTATION_SIZE])[0]
    crop = size / steps.resize_size[0] if hasattr(steps, "crop_size") else None
    return record((size, size), crop, steps.interpolation.value, steps.mean, steps.std)


def timm_entries() -> Iterator[Entry]:
    published = defaultdict(list)
    for tagged in timm.list_models(pretrained=True):
        name, _, tag = tagged.partition(".")
        published[name].append(tag)
    for name in timm.list_models():
        tags = {tag.lower(): timm_record(f"{name}.{tag}") for tag in published[name] if tag}
        # Ported and anti-aliased variants are published more often than they are trained from.
        popularity = 0 if re.search(r"^tf_|aa[_\d]|blur", name) else len(published[name])
        yield Entry(f"timm:{name}", timm_record(name), popularity, tags)


def torchvision_entries() -> Iterator[Entry]:
    models = torchvision.models
    for name in [*models.list_models(models), *models.list_models(models.segmentation)]:
        published = models.get_model_weights(name)
        tags = {weights.name.lower(): torchvision_record(weights) for weights in published}
        variants: list[dict[str, Any]] = [{}]
        if name in ("googlenet", "inception_v3"):
            # The published weights switch transform_input on, and it leaves no trace in a checkpoint.
            variants = [
                {"aux_logits": aux, "transform_input": scaled} for aux in (True, False) for scaled in (True, False)
            ]
        elif name.startswith(("fcn_", "deeplabv3_")):
            variants = [{"aux_loss": True}, {"aux_loss": False}]
        for arguments in variants:
            yield Entry(f"torchvision:{name}", torchvision_record(published.DEFAULT), 1, tags, arguments)


def detector_entries() -> Iterator[Entry]:
    """They resize and normalize a picture themselves, so they take pixels from 0 to 1 at the size that they want."""
    for name in torchvision.models.list_models(torchvision.models.detection):
        # SSDLite's last layers are halved unless its backbone alone was pretrained.
        for arguments in [{}, {"reduced_tail": False}] if name.startswith("ssdlite") else [{}]:
            entry = Entry(f"torchvision:{name}", {}, 1, arguments=arguments)
            resizing = entry.build().transform
            entry.preprocessing = record(resizing.fixed_size or resizing.min_size[-1:] * 2, None, "bilinear", [0], [1])
            entry.preprocessing |= {"antialias": False} | ({} if resizing.fixed_size else {"letterbox": "top-left"})
            yield entry


def shapes_in(network: Any) -> Shapes:
    return {name: tuple(tensor.shape) for name, tensor in network.state_dict().items() if not is_counter(name)}


def find_scaled_sizes(entry: Entry) -> None:
    """Builds the network twice, to see which sizes follow the classes and which the channels."""
    entry.shapes = shapes_in(entry.build())
    ends = {"num_keypoints": OTHER_KEYPOINTS} if detector_task(entry.name) == "keypoints" else {}
    ends |= {} if detector_task(entry.name) else {"in_chans": OTHER_CHANNELS}
    try:
        other = shapes_in(entry.build(num_classes=OTHER_CLASSES, **ends))
    except Exception:
        other = shapes_in(entry.build(num_classes=OTHER_CLASSES))

    def scaled(count: int, other_count: int) -> ScaledAxes:
        return {
            name: (axis, size // count)
            for name, shape in entry.shapes.items()
            for axis, (size, other_size) in enumerate(zip(shape, other.get(name, shape), strict=True))
            if size and size * other_count == other_size * count
        }

    entry.ends = ResizableWeights(
        scaled(CLASSES, OTHER_CLASSES), scaled(CHANNELS, OTHER_CHANNELS), scaled(KEYPOINTS, OTHER_KEYPOINTS)
    )


def describe_variants(variants: list[Entry]) -> None:
    traits = []
    for entry in variants:
        network = entry.build().to("meta").eval()
        traits.append(traits_of(network))
        try:
            entry.behaviour = dataflow_digest(network, entry.preprocessing["size"])
        except Exception as error:  # with no digest, it counts as different from all the others
            print(f"{entry.name} was not traced: {error}"[:200], file=sys.stderr)
    for entry, own in zip(variants[1:], traits[1:], strict=True):
        same = bool(entry.behaviour) and entry.behaviour == variants[0].behaviour
        entry.differs = describe_difference(
            own if not same else traits[0], traits[0], entry.preprocessing, variants[0].preprocessing
        ) or ("" if same else "its layers are connected or set up differently")


def write(entries: list[Entry], out: Path, add: bool) -> None:
    stored = json.loads(out.read_text(encoding="utf-8")) if add else {}
    tables: dict[str, list[Any]] = {name: stored.get(name, []) for name in ("ends", "preprocessing", "architectures")}
    names = {entry.name for entry in entries}
    tables["architectures"] = [row for row in tables["architectures"] if row["name"] not in names]

    def number(table: str, row: Any) -> int:
        if row not in tables[table]:
            tables[table].append(row)
        return tables[table].index(row)

    for entry in entries:
        body, head, layers = fingerprint(entry.ends, entry.shapes)
        optional = {
            "tags": {
                tag: number("preprocessing", own) for tag, own in entry.tags.items() if own != entry.preprocessing
            },
            "arguments": {name: repr(value) for name, value in entry.arguments.items()},
            "behaviour": entry.behaviour,
            "differs": entry.differs,
        }
        row = {"name": entry.name, "body": body, "head": head, "layers": layers}
        numbers = {
            "ends": number("ends", {key: axes for key, axes in vars(entry.ends).items() if axes or key != "keypoints"}),
            "preprocessing": number("preprocessing", entry.preprocessing),
        }
        tables["architectures"].append(row | numbers | {key: value for key, value in optional.items() if value})
    sections = [f'"made_from":"timm {timm.__version__}, torchvision {torchvision.__version__.partition("+")[0]}"']
    for table, rows in tables.items():
        lines = ",\n".join(json.dumps(row, separators=(",", ":")) for row in rows)
        sections.append(f'"{table}":[\n{lines}\n]')
    out.write_text("{\n" + ",\n".join(sections) + "\n}\n", encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=["*"], help="patterns such as '*:resnet*'")
    parser.add_argument("--add", action="store_true", help="keep the other entries that the file has")
    parser.add_argument("--out", type=Path, default=INDEX_FILE)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    entries = []
    for entry in [*timm_entries(), *torchvision_entries(), *detector_entries()]:
        if any(fnmatch.fnmatch(entry.name, pattern) for pattern in options.only):
            try:
                find_scaled_sizes(entry)
                entries.append(entry)
            except Exception as error:
                print(f"{entry.name} is left out: {error}"[:200], file=sys.stderr)
    entries.sort(key=lambda entry: (-entry.popularity, len(entry.name), entry.name))
    by_body = defaultdict(list)
    for entry in entries:
        by_body[digest(ResizableWeights(entry.ends.head, {}).split(entry.shapes)[0])].append(entry)
    for variants in by_body.values():
        if len(variants) > 1:
            describe_variants(variants)
    write(entries, options.out, options.add)
    print(f"{len(entries)} architectures in {options.out}")


if __name__ == "__main__":
    main()
