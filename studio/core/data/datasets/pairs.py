"""Images that each have another as their answer: a mask of classes, or the picture that the model should give."""

import re
from pathlib import Path

from studio.core.data.annotations import Annotation
from studio.core.data.datasets.base import Dataset, Example, left_out
from studio.core.data.datasets.files import IMAGE_SUFFIXES, companion, stem, walk
from studio.core.data.datasets.legends import class_names_in, legend_near
from studio.core.jobs import StudioError

MASK_FOLDERS = ("masks", "mask", "segmentationclass", "labels", "annotations", "gt", "ground_truth", "groundtruth")
TARGET_FOLDERS = ("targets", "target", "outputs", "hr", "hq")
_MASK_ENDING = "_mask"  # Roboflow's masks lie beside their images
_ENDING = re.compile(
    r"([_.-](mask|masks|gt|label|labels|seg|segmentation|l|lr|hr|input|target)|_?x[2348])$", re.IGNORECASE
)


def pairs_of(folder: Path, names: list[str]) -> Dataset | None:
    """The images of a folder, if their masks lie beside them, or their masks or targets in a folder that mirrors it."""
    names = [name for name in names if name.lower().endswith(IMAGE_SUFFIXES)]
    masks = {name for name in names if stem(name).endswith(_MASK_ENDING)}
    if masks and len(masks) > len(names) / 4:
        beside = {stem(name).removesuffix(_MASK_ENDING): name for name in masks}
        inputs = [name for name in names if name not in masks]
        if any(stem(name) in beside for name in inputs):
            return _paired(folder, {name: beside.get(stem(name)) for name in inputs}, folder, are_masks=True)
    for kind in (*MASK_FOLDERS, *TARGET_FOLDERS):
        if names and (mirror := companion(folder, kind)) and (answers := walk(mirror, IMAGE_SUFFIXES)):
            by_stem = {_ENDING.sub("", stem(name)): name for name in answers} | {stem(name): name for name in answers}
            found = {name: by_stem.get(stem(name)) or by_stem.get(_ENDING.sub("", stem(name))) for name in names}
            if not any(found.values()):
                raise StudioError(
                    f"No file in {mirror} has the name of a picture in {folder}, such as {names[0]}.",
                    "Give each mask or target the name of its picture, as in 1.jpg and 1.png.",
                )
            return _paired(folder, found, mirror, kind in MASK_FOLDERS)
    return None


def _paired(folder: Path, answers: dict[str, str | None], answers_folder: Path, are_masks: bool) -> Dataset:
    legend = legend_near(answers_folder) if are_masks else {}
    examples = [
        Example(name, folder / name, Annotation(target=answers_folder / answer, legend=legend or None))
        for name, answer in answers.items()
        if answer
    ]
    alone = [name for name, answer in answers.items() if not answer]
    notes = left_out(alone, f"they have no {'mask' if are_masks else 'target'}")
    found = "masks" if are_masks else "target pictures"
    return Dataset(examples, class_names_in(legend), found, notes, may_hold_strays=True)
