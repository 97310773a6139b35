"""Builds the candidate models of the mixed-precision search, and has a worker evaluate them."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from studio.core.data import Samples
from studio.core.jobs import Worker
from studio.core.model import copy_model
from studio.core.passes.opset import raise_opset
from studio.core.steps.quantize.insert_qdq import SIXTEEN_BIT_OPSET, QDQWriter
from studio.core.steps.quantize.layers import Plan, QuantSite
from studio.core.steps.quantize.random_seeds import freeze_random_ops


class CandidateRunner:
    def __init__(self, runtime: Worker, model: ir.Model, writer: QDQWriter, samples: Samples) -> None:
        self._model, self._writer = copy_model(model), writer
        raise_opset(self._model, SIXTEEN_BIT_OPSET)
        freeze_random_ops(self._model)
        self.sample_count = len(samples)
        feeds = [sample.feeds for sample in samples]
        self._remote = runtime.create(
            "studio.core.steps.quantize.evaluate:Evaluator", self._model, writer.ranges, feeds
        )

    def errors(self, plan: Plan, samples: Sequence[int], limit: float) -> list[float]:
        """Return the error of each sample, given by index, stopping after the first that exceeds `limit`."""
        candidate = copy_model(self._model)
        self._writer.write(candidate, plan)
        return list(self._remote.call("errors", candidate, samples, limit))

    def sensitivities(self, sites: Sequence[QuantSite], samples: Sequence[int]) -> np.ndarray:
        """Return the error on each sample when only one site is quantized, as sites × samples."""
        return np.array(self._remote.call("sensitivities", sites, samples))
