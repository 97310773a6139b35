"""ONNX Runtime's time for a model. Runs in a worker."""

import onnx_ir as ir

from studio.core.build.running.loaded import time_calls
from studio.core.compare import Arrays
from studio.core.compare.runtime import open_session


class TimedSession:
    def __init__(self, model: ir.Model, threads: int) -> None:
        self._session = open_session(model, threads=threads)

    def time(self, feeds: Arrays, seconds: float) -> list[float]:
        return time_calls(lambda: self._session.run(None, feeds), seconds)
