"""Files whose class is the name of the folder that they lie in."""

from pathlib import Path

from studio.core.data.annotations import Annotation
from studio.core.data.datasets.base import UNLABELLED, Dataset, Example, class_names_among
from studio.core.data.datasets.files import Folder, is_part
from studio.core.data.labels import as_labels

FOLDER_NAMES = "class labels (the folders' names)"
_NO_CLASS = ("no_label", "unlabeled", "unlabelled")  # CVAT's and Roboflow's


def read_class_folders(folder: Path, names: list[str]) -> Dataset:
    """Fewer than two classes are none, unless the data set's other parts have more."""
    parents = [name.rpartition("/")[0] for name in names]
    distinct = dict.fromkeys(parents)
    # Once a folder at the top holds files, those at the top are the classes, and deeper ones only sort their files.
    is_top = (
        any(parent and "/" not in parent for parent in distinct)
        and len({parent.partition("/")[0] for parent in distinct if parent}) > 1
    )
    words = {parent: _class_of(parent.partition("/")[0] if is_top else parent) for parent in distinct}
    classes = set(filter(None, words.values()))
    if classes and is_part(folder.name):  # a small part may lack some classes, which would shift the others' positions
        parts = [Folder(folder.parent / name) for name in Folder(folder.parent).folders if is_part(name)]
        classes.update(*(filter(_class_of, part.folders) for part in parts if classes & set(part.folders)))
    if len(classes) < 2 or all(map(is_part, classes)):
        return Dataset([Example(name, folder / name) for name in names], may_hold_strays=True)
    labels = dict(zip(sorted(classes), as_labels(sorted(classes)), strict=True))
    truths = {word: Annotation((label,)) for word, label in labels.items() if label is not None}
    examples = [
        Example(name, folder / name, truths.get(words[parent], UNLABELLED))
        for name, parent in zip(names, parents, strict=True)
    ]
    class_names = class_names_among(labels.values())
    return Dataset(examples, class_names, FOLDER_NAMES, may_hold_strays=True)


def _class_of(parent: str) -> str:
    *_, outer, name = ["", *parent.split("/")]
    name = outer if name.lower() == "images" else name  # as in cats/images/1.jpg
    return "" if name.lower() in _NO_CLASS else name
