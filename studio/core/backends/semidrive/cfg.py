"""sdnn_build's quantization file."""

import configparser
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from studio.core.backends.library.options import LibraryOptions
from studio.core.backends.semidrive.typed_values import as_option, path_from, plain_key, unknown_key
from studio.core.data.arrays import read_arrays
from studio.core.data.datasets.lists import read_list
from studio.core.data.labels import read_lines
from studio.core.data.means import parse_mean
from studio.core.jobs import StudioError, store_path

SECTIONS = {
    "path": ("output_dir", "image_dir"),
    "network": ("class", "model_type", "input_data_layout", "channel_order", "mean", "stddev"),
    "dataset": ("calibration_set", "calibration_count", "validation_set", "validation_count"),
    "quantization": ("accuracy_level", "range"),
    "performance": ("optimization",),
    "metric": ("output_debug", "metric_cls", "metric_input", "replace_output"),
}
LEVELS = {"none": "3", "8bit": "3", "16bit": "4", "auto": "0,1,2,3,4"}

_SECTION_OF = {key: section for section, keys in SECTIONS.items() for key in keys}
_PATHS = ("output_dir", "image_dir", "metric_input")
_OPTIONS = {"class": "domain", "channel_order": "channel_order", "mean": "mean", "stddev": "std"}
_WORDS = {"model_type": ("float", "quantized"), "input_data_layout": ("NCHW", "NHWC", "NonImage")}
_MAX_FILE_BYTES = 1 << 20
_COUNT = re.compile(r"\d{1,9}")
_COMMENT = re.compile(r"^[#;].*|\s(#|;\s*[^\W\d]).*")  # a semicolon between numbers is a separator


@dataclass(frozen=True)
class Cfg:
    path: Path
    entries: dict[str, str]  # by key, with absolute paths
    unknown: dict[str, dict[str, str]] = field(default_factory=dict)  # by section; passed on to sdnn_build
    notes: list[str] = field(default_factory=list)

    @property
    def quant_bit(self) -> str:
        if self.entries.get("model_type") == "quantized":
            return "none"
        levels = self.entries.get("accuracy_level", LEVELS["8bit"])
        return "auto" if "," in levels else "16bit" if levels == "4" else "8bit"

    def values(self) -> dict[str, Any]:
        """The build options that it sets."""
        values = {
            name: as_option(LibraryOptions, name, self.entries[key])
            for key, name in _OPTIONS.items()
            if key in self.entries
        }
        if self.entries.get("input_data_layout") in ("NCHW", "NHWC"):
            values["picture_layout"] = self.entries["input_data_layout"]
        return values | ({"quant_bit": self.quant_bit} if {"accuracy_level", "model_type"} & set(self.entries) else {})

    def calibration_samples(self) -> Path | None:
        """A list of the calibration set that `load_samples` reads."""
        if "calibration_set" not in self.entries:
            return None
        folder = Path(self.entries.get("image_dir", self.path.parent))
        listing = path_from(folder, self.entries["calibration_set"])
        if not listing.is_file():
            raise StudioError(
                f"The calibration list {listing} does not exist.",
                f"Correct image_dir or calibration_set in {self.path.name}, or give samples of your own.",
            )
        lines = read_lines(listing)
        stated = int(lines.pop(0)) if lines and _COUNT.fullmatch(lines[0]) else len(lines)
        count = min(stated, int(self.entries.get("calibration_count", stated)))
        if not (listed := read_list(folder / listing.name, lines[:count])):
            raise StudioError(f"{listing} lists no pictures.", "Write their number, and then one on each line.")
        ours = store_path(".txt")
        ours.write_text(
            "".join(f"{self._as_sample(Path(each.source))}\n" for each in listed.examples), encoding="utf-8"
        )
        return ours

    def _as_sample(self, file: Path) -> Path:
        """The vendor's arrays hold plain pixels, and ours are ready for the model."""
        if file.suffix.lower() != ".npy":
            return file.absolute()
        (pixels,) = read_arrays(file).values()
        mean, std = (parse_mean(self.entries.get(key, usual)) for key, usual in (("mean", "0"), ("stddev", "1")))
        if self.entries.get("input_data_layout") != "NCHW" or pixels.ndim < 3:
            mean, std = mean.ravel(), std.ravel()
        scaled = store_path(".npy")
        np.save(scaled, ((pixels - mean) / std).astype(np.float32))
        return scaled


def read_cfg(path: Path) -> Cfg:
    entries: dict[str, str] = {}
    unknown: dict[str, dict[str, str]] = {}
    notes = []
    for section, key, value in _settings_in(path):
        if key not in _SECTION_OF:
            notes.append(unknown_key(key, _SECTION_OF, path))
            if section:
                unknown.setdefault(section, {})[key] = value
        elif entries.setdefault(key, checked := _checked(key, value, path)) != checked:
            raise StudioError(f"{path.name} gives {key} two different values.", "Remove one of them.")
    if not entries:
        raise StudioError(f"{path.name} has no quantization settings.", "Choose a .cfg file of sdnn_build's.")
    cfg = Cfg(path, entries, unknown, notes)
    try:
        LibraryOptions(**cfg.values()).merged_over(None)
    except StudioError as error:
        raise StudioError(f"In {path.name}: {error.message}", error.advice) from error
    return cfg


def write_cfg(path: Path, entries: dict[str, str], unknown: dict[str, dict[str, str]]) -> None:
    parser = configparser.ConfigParser(interpolation=None)
    known = {section: {key: entries[key] for key in keys if key in entries} for section, keys in SECTIONS.items()}
    parser.read_dict({section: settings for section, settings in known.items() if settings})
    parser.read_dict(unknown)
    with path.open("w", encoding="utf-8", newline="\n") as file:
        parser.write(file)


def _settings_in(path: Path) -> list[tuple[str, str, str]]:
    if path.is_file() and path.stat().st_size > _MAX_FILE_BYTES:
        raise StudioError(f"{path.name} is over 1 MB, which no quantization file is.", "Choose a .cfg file.")
    settings, section = [], ""
    for line in filter(None, (_COMMENT.sub("", line).strip() for line in read_lines(path))):
        if heading := re.fullmatch(r"\[(.*)\]", line):
            section = plain_key(heading[1])
        elif setting := re.fullmatch(r"(\w[\w\s-]*)[=:](.*)", line):
            settings.append((section, plain_key(setting[1]), setting[2].strip().strip("\"'")))
        elif section:  # what stands above the first section is a title
            raise StudioError(
                f"The line {line[:80]!r} of {path.name} is not a setting.",
                "Write it as name = value, or start it with # to make it a comment.",
            )
    return [setting for setting in settings if setting[2]]


def _checked(key: str, value: str, path: Path) -> str:
    def refuse(expected: str) -> StudioError:
        return StudioError(f"In {path.name}, {key} cannot be {value[:80]!r}.", f"Write {expected}.")

    if key in _PATHS:
        return str(path_from(path.absolute().parent, value))
    if key in _WORDS:
        if not (word := next((word for word in _WORDS[key] if word.lower() == value.lower()), None)):
            raise refuse(" or ".join(_WORDS[key]))
        return word
    if key == "accuracy_level":
        levels = re.split(r"[\s,;]+", value.strip(",; "))
        if not set(levels) <= set("01234"):
            raise refuse("a level from 0 to 4, or several with commas between them")
        return ",".join(levels)
    if key.endswith("_count") and not (_COUNT.fullmatch(value) and int(value) > 0):
        raise refuse("a whole number above 0")
    return "".join(value.lower().split()) if key in ("range", "optimization") else value
