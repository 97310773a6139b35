"""The small file that says what an export's other files hold, and reading an export back by it."""

import hashlib
import itertools
import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from studio.core.backends.athos.dumps import read_integers
from studio.core.backends.athos.engine import FixedPointEngine
from studio.core.backends.athos.graph_text import graph_text, read_nodes, size_text
from studio.core.backends.athos.options import FixedPointSettings
from studio.core.backends.athos.program import Node, Port, Program
from studio.core.backends.athos.simulation import Simulation
from studio.core.data import Preprocessing
from studio.core.jobs import StudioError
from studio.core.runtime import Engine

MANIFEST, GRAPH, SIZES = "manifest.athos.json", "graphDef.mtdata", "sizeInfo.mtdata"
VERSION = 1


def manifest_text(program: Program, scale: int, bits: int, files: dict[str, str]) -> str:
    """One tensor to a line. `files` names the file of the "input" and of the "weights", where they hold integers."""

    def ports(ports: list[Port]) -> list[dict[str, Any]]:
        return [
            {
                **_described(port.node),
                "model": {"name": port.name, "shape": port.shape, "dtype": port.dtype, "axes": port.axes},
            }
            for port in ports
        ]

    record = program.preprocessing and program.preprocessing.model_dump(mode="json", exclude_none=True)
    head = {
        "version": VERSION,
        "scale": scale,
        "bits": bits,
        "graph": fingerprint(program),
        "files": files,
        "preprocessing": record,
        "records": program.records,
    }
    weights = [_described(node) for node in program.weights]
    parts = [f'  "{key}": {json.dumps(value)}' for key, value in head.items()]
    for key, entries in {
        "inputs": ports(program.inputs),
        "outputs": ports(program.outputs),
        "weights": weights,
    }.items():
        parts.append(f'  "{key}": [' + ",".join(f"\n    {json.dumps(entry)}" for entry in entries) + "\n  ]")
    return "{\n" + ",\n".join(parts) + "\n}\n"


def _described(node: Node) -> dict[str, Any]:
    return {"name": node.name, "shape": node.shape}


def fingerprint(program: Program) -> str:
    return hashlib.sha256((graph_text(program.nodes) + size_text(program.nodes)).encode()).hexdigest()[:16]


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise StudioError(
            f"The fixed-point export in {folder} is damaged, or its files do not belong together.",
            "Export the model again.",
            repr(error),
        ) from error


def _read_manifest(folder: Path) -> dict[str, Any]:
    manifest: dict[str, Any] = json.loads((folder / MANIFEST).read_text(encoding="utf-8-sig"))
    if manifest["version"] > VERSION:
        raise StudioError(f"{folder / MANIFEST} is from a newer Model Studio.", "Update Model Studio.")
    return manifest


def settings_in(folder: Path) -> FixedPointSettings | None:
    """The scale and the bits of the export that `folder` holds, if it holds one."""
    if not (folder / MANIFEST).is_file():
        return None
    with _reading(folder):
        manifest = _read_manifest(folder)
        return FixedPointSettings(scale=int(manifest["scale"]), bits=manifest["bits"])


def require_same_graph(folder: Path, program: Program) -> None:
    """Numbers that are written alone must fit the export that `folder` holds, if it holds one."""
    if (folder / MANIFEST).is_file():
        with _reading(folder):
            is_same = _read_manifest(folder)["graph"] == fingerprint(program)
        if not is_same:
            raise StudioError(
                f"{folder} holds the export of another graph, which these numbers may not fit.",
                "Use the model, the outputs and the weight layout of that export, or save into another folder.",
            )


def read_program(folder: Path) -> Program:
    with _reading(folder):
        manifest = _read_manifest(folder)
        if "weights" not in manifest["files"]:
            raise StudioError(
                f"{folder} holds no file of integer weights.", "Export the model again, with the defaults."
            )
        nodes = read_nodes(*((folder / name).read_text(encoding="utf-8-sig") for name in (GRAPH, SIZES)))
        by_name = {node.name: node for node in nodes}
        inputs, outputs = (
            [_port(by_name[entry["name"]], **entry["model"]) for entry in manifest[key]]
            for key in ("inputs", "outputs")
        )
        layers = [Port(node.name, node, tuple(range(len(node.shape))), node.shape) for node in nodes if node.inputs]
        record = manifest["preprocessing"] and Preprocessing(**manifest["preprocessing"])
        program = Program(nodes, inputs, outputs, layers, record, dict(manifest.get("records", {})))
        if fingerprint(program) != manifest["graph"]:
            raise ValueError("the graph is not the one that the manifest describes")
        _read_weights(program, folder, manifest["files"], int(manifest["scale"]))
        return program


def _port(node: Node, name: str, shape: list[int], dtype: str, axes: list[int]) -> Port:
    port = Port(str(name), node, tuple(axes), tuple(shape), np.dtype(dtype).name)
    port.to_model_layout(np.empty(node.shape, "V0"))  # raises if the two do not fit
    return port


def _read_weights(program: Program, folder: Path, files: dict[str, str], scale: int) -> None:
    """Integers that were made from float32 values are float32 values again, exactly."""
    blocks = read_integers(folder / Path(files["weights"]).name)
    numbers = np.concatenate([block.astype(np.float32) * np.float32(2.0**-scale) for block in blocks])
    skipped = [port.node for port in program.inputs] if files.get("input") == files["weights"] else []
    ends = list(itertools.accumulate(math.prod(node.shape) for node in (*skipped, *program.weights)))
    if len(numbers) != max(ends, default=0):
        raise ValueError(f"{len(numbers)} numbers, not {max(ends, default=0)}")
    for node, values in zip(program.weights, np.split(numbers, ends)[len(skipped) :], strict=False):
        node.value = values.reshape(node.shape)


def open_export(manifest: Path) -> Engine:
    folder = manifest.parent
    settings = settings_in(folder)
    if settings is None or settings.scale is None:
        raise StudioError(f"{folder} holds no {MANIFEST}.", "Give the manifest its name back.")
    title = f"the fixed-point export in {folder.absolute().name}"
    return FixedPointEngine(Simulation(read_program(folder), settings.scale, settings.bits), title)
