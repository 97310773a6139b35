"""Which files an export consists of, and writing them."""

import difflib
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from studio.core.backends.athos.dumps import NamedArrays, looks_like_dump, require_fit, write_dump
from studio.core.backends.athos.engine import node_inputs
from studio.core.backends.athos.graph_text import graph_text, size_text
from studio.core.backends.athos.lowering.graph import sanitize_name
from studio.core.backends.athos.manifest import GRAPH, MANIFEST, SIZES, manifest_text
from studio.core.backends.athos.options import FixedPointSettings
from studio.core.backends.athos.program import Program
from studio.core.data import Samples
from studio.core.jobs import StudioError


@dataclass(frozen=True)
class Export:
    program: Program
    samples: Samples
    scale: int
    settings: FixedPointSettings

    @property
    def can_be_read_back(self) -> bool:
        return self.settings.part == "all" and not self.settings.floats and not self.settings.append_to

    def write_into(self, folder: Path) -> list[str]:
        """Gives the names of the files. Numbers that are to be appended elsewhere are left for `append`."""
        dumps = {} if self.settings.append_to else self._dumps()
        for name, tensors in dumps.items():
            self._dump(folder / name, "wb", tensors())
        if self.settings.part != "all":
            return list(dumps)
        names = list(dumps) if self.can_be_read_back else []
        files = {"input": names[0], "weights": names[-1]} if names else {}
        texts = {
            GRAPH: graph_text(self.program.nodes),
            SIZES: size_text(self.program.nodes),
            MANIFEST: manifest_text(self.program, self.scale, self.settings.bits, files),
        }
        for name, text in texts.items():
            (folder / name).write_text(text, encoding="utf-8", newline="\n")
        return [GRAPH, SIZES, *dumps, MANIFEST]

    def append(self, existing: Path, result: Path) -> None:
        """Writes `result` as `existing` with the numbers after it."""
        if existing.exists():
            if not looks_like_dump(existing):
                raise StudioError(
                    f"{existing} is not a file of numbers.", "Append to an earlier dump, or to a new file."
                )
            shutil.copyfile(existing, result)
        with result.open("ab+") as stream:
            stream.seek(max(stream.tell() - 1, 0))
            stream.write(b"\n" if stream.read().strip() else b"")  # or two numbers would run together
        for tensors in self._dumps().values():
            self._dump(result, "ab", tensors())

    def _dump(self, path: Path, mode: str, tensors: NamedArrays) -> None:
        scale = None if self.settings.floats else self.scale
        require_fit(tensors, scale, self.settings.bits)
        with path.open(mode) as stream:
            write_dump(stream, tensors, scale)

    def _dumps(self) -> dict[str, Callable[[], NamedArrays]]:
        """Each is read only when it is written, so that memory does not grow with the number of samples."""
        settings, dumps = self.settings, dict[str, Callable[[], NamedArrays]]()
        if settings.part == "weights":
            dumps["chosen_weights" if settings.weights else "weights"] = self._weights
        elif settings.part == "input" and len(self.samples) > 1:
            for index, sample in enumerate(self.samples):
                words = re.sub(r"\W+", "_", sample.name).strip("_")[-80:]
                dumps[f"input_{index + 1:0{len(str(len(self.samples)))}}_{words}"] = partial(self._input, index)
        elif settings.part == "all" and settings.one_file:
            dumps["input_and_weights"] = lambda: [*self._input(), *self._weights()]
        else:
            dumps = {"input": self._input} | ({"weights": self._weights} if settings.part == "all" else {})
        return {f"{name}{'_float' * settings.floats}.txt": tensors for name, tensors in dumps.items()}

    def _input(self, index: int = 0) -> NamedArrays:
        return list(node_inputs(self.program, self.samples[index].feeds).items())

    def _weights(self) -> NamedArrays:
        weights = {node.name: node.array for node in self.program.weights}
        chosen = [name if name in weights else sanitize_name(name.strip()) for name in self.settings.weights]
        for name in (name for name in chosen if name not in weights):
            near = difflib.get_close_matches(name, weights, 8, 0)
            raise StudioError(
                f"The export has no weight called “{name}”.",
                f"The manifest lists them. The nearest: {', '.join(near)}.",
            )
        return [(name, weights[name]) for name in chosen or weights]
