"""Writes the plans that a search tries, and has a worker judge them."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from studio.core.data import Samples
from studio.core.jobs import Worker
from studio.core.model import copy_model
from studio.core.passes.opset import raise_opset
from studio.core.steps.quantize.insert_qdq import SIXTEEN_BIT_OPSET, Writer
from studio.core.steps.quantize.layers import Plan, Rounding
from studio.core.steps.quantize.random_seeds import hold_noise_still


class WorkerTrials:
    def __init__(self, runtime: Worker, model: ir.Model, writer: Writer, samples: Samples) -> None:
        self._model, self._writer = copy_model(model), writer
        raise_opset(self._model, SIXTEEN_BIT_OPSET)
        hold_noise_still(self._model)
        feeds = [sample.feeds for sample in samples]
        self._judge = runtime.create("studio.core.steps.quantize.evaluate:Evaluator", self._model, writer.ranges, feeds)

    def errors(self, plan: Plan, samples: Sequence[int], limit: float) -> list[float]:
        candidate = copy_model(self._model)
        self._writer.write(candidate, plan)
        return list(self._judge.call("errors", candidate, samples, limit))

    def sensitivities(self, roundings: Sequence[Rounding], samples: Sequence[int]) -> np.ndarray:
        return np.array(self._judge.call("sensitivities", roundings, samples))
