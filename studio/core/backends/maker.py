"""The bases of the backends and engines that work through a runtime maker's own package."""

import shutil
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx_ir as ir

from studio.core.backends.precision import QuantizingBackend
from studio.core.jobs import StudioError, WorkerFailure, store_path, worker
from studio.core.jobs.extras import Extra
from studio.core.runtime import Arrays, CannotRun, Engine


class MakerBackend(QuantizingBackend):
    """`lower` leaves its files in the store, so that those of a rejected result can still be looked into."""

    def lower(self) -> None:
        if self.extra:
            self.extra.require()
        main, *companions = self.targets
        for file in (file for file in companions if file.exists() and not main.exists()):
            raise StudioError(f"{file.name} belongs to another model, and would be lost.", "Save under another name.")
        (folder := store_path("")).mkdir()
        self.made = self.convert(folder)

    @abstractmethod
    def convert(self, folder: Path) -> list[Path]:
        """Write the files into an empty folder under the names of `targets`, with the main one first."""

    def emit(self, folder: Path) -> list[Path]:
        return [Path(shutil.copyfile(file, folder / file.name)) for file in self.made]

    def simplified(self) -> ir.Model:
        from studio.core.model import copy_model
        from studio.core.passes.opset import inline_and_raise_opset
        from studio.core.steps.optimize.simplify import Simplify

        inline_and_raise_opset(model := copy_model(self.model), 13)
        Simplify().apply(model)
        return model


class MakerEngine(Engine):
    """Drives an object in a worker that has `run`, `time` and perhaps `trace`."""

    def __init__(self, title: str, extra: Extra, runner: str, *arguments: Any) -> None:
        extra.require()
        super().__init__(title, [], [])
        self._maker = extra.title
        with self.resources, self.as_cannot_run():
            self.runner = self.resources.enter_context(worker(extra.title)).create(runner, *arguments)
            self.resources = self.resources.pop_all()

    def run(self, feeds: Arrays) -> Arrays:
        return dict(self.runner.call("run", feeds))

    def time(self, feeds: Arrays, seconds: float) -> list[float]:
        with self.as_cannot_run():
            return list(self.runner.call("time", feeds, seconds, self.threads))

    @contextmanager
    def as_cannot_run(self) -> Iterator[None]:
        try:
            yield
        except WorkerFailure as error:
            raise CannotRun(f"{self._maker} cannot run {self.title}. {error.message}", details=error.details) from error
