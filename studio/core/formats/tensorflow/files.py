"""Tells which of TensorFlow's kinds of file the user named, and finds those that go with it."""

import re
from collections.abc import Sequence
from pathlib import Path

from studio.core.jobs import StudioError
from studio.core.model.io.file_checks import read_head
from studio.core.model.io.protobuf import MalformedMessage, Reader

GRAPH_SUFFIXES = (".pb", ".pbtxt", ".graphdef")
KERAS_SUFFIXES = (".keras", ".h5", ".hdf5")
MAX_GRAPH_BYTES = 2**31 - 1  # bytes; the most that protobuf reads
_SAVED_MODEL_NAMES = ("saved_model.pb", "saved_model.pbtxt")
_CHECKPOINT_PART = re.compile(r"\.(index|data-\d+-of-\d+)$")
_TEXT_GRAPH = re.compile(rb"(\xef\xbb\xbf)?(\s*#.*)*\s*(node|versions|library)\s*:?\s*[{<]", re.IGNORECASE)


def is_text_graph(path: Path) -> bool:
    return bool(_TEXT_GRAPH.match(read_head(path)))


def is_keras_description(path: Path) -> bool:
    return path.suffix.lower() == ".json" and b'"class_name"' in read_head(path, 400)


def saved_model_file(folder: Path) -> Path | None:
    return next((folder / name for name in _SAVED_MODEL_NAMES if (folder / name).is_file()), None)


def checkpoint_prefix(path: Path) -> Path:
    """Return the checkpoint's name as TensorFlow takes it: its files' path without their endings."""
    return path.with_name(_CHECKPOINT_PART.sub("", path.name).removesuffix(".meta"))


def find_files(paths: Sequence[Path]) -> tuple[Path, ...] | None:
    """Return a SavedModel's folder, or the graph's file followed by any file that holds its weights."""
    if len(paths) > 1:
        graphs = [path for path in paths if _holds_graph(path) or is_keras_description(path)]
        weights = [path for path in paths if _holds_variables(path) or path.suffix.lower() in KERAS_SUFFIXES]
        return (graphs[0], weights[0]) if len(graphs) == 1 and len(weights) == len(paths) - 1 else None
    (path,) = paths
    folder = path if path.is_dir() else path.absolute().parent
    if path.is_dir() or path.name in _SAVED_MODEL_NAMES or path.name == "checkpoint":
        return (folder.resolve(),) if saved_model_file(folder) else _newest_checkpoint(folder)
    if _holds_variables(path):
        return (folder.parent,) if saved_model_file(folder.parent) else (_graph_for(path), path)
    if is_keras_description(path):
        return path, keras_partner(path)
    return (path,) if _holds_graph(path) or path.suffix.lower() in KERAS_SUFFIXES else None


def check_graph_file(path: Path) -> None:
    """Check quickly, without TensorFlow, that a binary graph is a complete protobuf."""
    if path.is_dir():
        path = saved_model_file(path) or path
    if path.suffix.lower() not in (".pb", ".meta") or is_text_graph(path):
        return
    if (size := path.stat().st_size) > MAX_GRAPH_BYTES:
        raise StudioError(f"{path.name} is over 2 GB, which TensorFlow cannot read.", "Convert a smaller model.")
    try:
        with path.open("rb") as file:
            for _ in Reader(file).fields(0, size):
                pass
    except MalformedMessage as error:
        raise StudioError(
            f"{path.name} is not a TensorFlow graph, or is cut short: {error}.", "Copy or download it again."
        ) from error


def checkpoint_beside(graph: Path) -> Path | None:
    """Find the checkpoint named like the graph; else the only one in its folder, or the only run's latest step."""
    own = checkpoint_prefix(graph) if graph.suffix == ".meta" else graph.with_suffix("")
    if own.with_name(f"{own.name}.index").is_file() or (graph.suffix == ".meta" and own.is_file()):
        return own
    found = {checkpoint_prefix(path) for path in graph.parent.glob("*.index")}
    runs = {re.sub(r"-\d+$", "", path.name) for path in found}
    is_one_step = graph.suffix == ".meta" and re.search(r"-\d+$", own.name)
    return max(found, key=_step) if len(runs) == 1 and not is_one_step else None


def _holds_graph(path: Path) -> bool:
    if path.suffix.lower() in (".prototxt", ".txt"):
        return path.is_file() and is_text_graph(path)
    return path.suffix.lower() in (*GRAPH_SUFFIXES, ".meta") and path.is_file()


def _holds_variables(path: Path) -> bool:
    is_old_checkpoint = ".ckpt" in path.name and path.with_name(f"{path.name}.meta").is_file()
    return is_old_checkpoint or bool(_CHECKPOINT_PART.search(path.name))


def _step(path: Path) -> int:
    return int((re.findall(r"\d+", path.name) or [0])[-1])


def _newest_checkpoint(folder: Path) -> tuple[Path, ...] | None:
    graphs = list(folder.glob("*.meta"))
    return (max(graphs, key=_step),) if graphs else None


def _graph_for(weights: Path) -> Path:
    prefix = checkpoint_prefix(weights)
    own = prefix.with_name(f"{prefix.name}.meta")
    others = [own] if own.is_file() else [*weights.parent.glob("*.meta")] or [*weights.parent.glob("*.pbtxt")]
    if len(others) != 1:
        raise StudioError(
            f"{weights.name} holds only weights. Their graph, {own.name}, is missing.",
            "Put it in the same folder, or name the graph's file as well. A TensorFlow 2 checkpoint has no graph: "
            "export the model as a SavedModel.",
        )
    return others[0]


def keras_partner(path: Path) -> Path:
    """Find the weights beside a network's description, or the description beside the weights."""
    wants_weights = is_keras_description(path)
    siblings = [other for other in path.parent.iterdir() if other.is_file()]
    if wants_weights:
        found = [other for other in siblings if other.suffix.lower() in (".h5", ".hdf5")]
        problem = f"describes a Keras network, but has no weights. {path.stem}.h5 is missing"
    else:
        found = list(filter(is_keras_description, siblings))
        problem = "holds only weights. The network's description, a .json file, is missing"
    found = [other for other in found if other.name.startswith(path.stem) or path.name.startswith(other.stem)] or found
    if len(found) != 1:
        raise StudioError(
            f"{path.name} {problem}.",
            "Put it in the same folder or name both files; or save the whole model with model.save(...).",
        )
    return found[0]
