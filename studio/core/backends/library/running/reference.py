"""ONNX Runtime's time for a model. Runs in a worker."""

import onnx_ir as ir

from studio.core.backends.library.running.loaded import time_calls
from studio.core.runtime import Arrays
from studio.core.runtime.ort.session import session_for, session_options, spare_memory


class TimedSession:
    def __init__(self, model: ir.Model, threads: int, sparing: bool) -> None:
        options = session_options(threads=threads)
        self._session = session_for(model, spare_memory(options, model) if sparing else options)

    def time(self, feeds: Arrays, seconds: float) -> list[float]:
        return time_calls(lambda: self._session.run(None, feeds), seconds)
