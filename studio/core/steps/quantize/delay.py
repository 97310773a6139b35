"""Times a plan beside the float model. Runs in a worker: two processes could sit on cores that are not equally busy."""

import onnx_ir as ir

from studio.core.runtime import Arrays
from studio.core.runtime.ort.local_engine import LocalEngine
from studio.core.runtime.timing import time_ratio

_MIN_TIMED_SECONDS = 1e-3  # a run that is shorter is mostly the call itself


def delay(plan: ir.Model, model: ir.Model, feeds: Arrays, limit: float) -> float:
    """The time that the plan adds, as a share of the model's. It is measured until it can be told from `limit`."""
    with LocalEngine(plan, "the plan", threads=1) as first, LocalEngine(model, "the model", threads=1) as second:
        return time_ratio(first, second, feeds, 1 + limit, _MIN_TIMED_SECONDS) - 1
