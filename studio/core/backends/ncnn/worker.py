"""Runs ncnn. Runs in a worker."""

import functools
import os
from pathlib import Path
from typing import Any

import ncnn
import numpy as np

from studio.core.backends.ncnn.description import Description
from studio.core.jobs import WorkerFailure
from studio.core.jobs.stopwatch import time_calls
from studio.core.runtime import Arrays

_HALVES = ("use_fp16_packed", "use_fp16_storage", "use_fp16_arithmetic", "use_bf16_storage")


def has_layer(kind: str) -> bool:
    return kind in ("Input", "Split") or ncnn.layer_to_index(kind) >= 0


class Runner:
    """It computes in float32, and not in the float16 that ncnn would choose on some processors."""

    def __init__(self, graph: Path, description: Description) -> None:
        self._graph, self._description = graph, description
        self._net = functools.cache(self._load)
        self._net(0)

    def run(self, feeds: Arrays, threads: int = 0) -> Arrays:
        results = {}
        with self._net(threads).create_extractor() as extractor:
            for index, blob in enumerate(self._description.inputs):
                array = np.ascontiguousarray(feeds[blob.name], np.float32 if blob.dtype == "float32" else np.int32)
                extractor.input(
                    f"in{index}", ncnn.Mat(array[0] if array.ndim > 1 and len(array) == 1 else array).clone()
                )
            for index, blob in enumerate(self._description.outputs):
                status, found = extractor.extract(f"out{index}")
                if status:
                    raise WorkerFailure(f"ncnn could not compute {blob.name}.")
                array = np.array(found)
                is_whole = [size for size in array.shape if size != 1] == [size for size in blob.shape if size != 1]
                results[blob.name] = array.reshape(blob.shape) if is_whole else array
        return results

    def time(self, feeds: Arrays, seconds: float, threads: int) -> list[float]:
        self._net(threads)
        return time_calls(lambda: self.run(feeds, threads), seconds)

    def _load(self, threads: int) -> Any:
        net = ncnn.Net()
        net.opt.use_vulkan_compute, net.opt.num_threads = False, threads or os.cpu_count()
        for name in _HALVES:
            setattr(net.opt, name, False)
        if net.load_param(str(self._graph)) or net.load_model(str(self._graph.with_suffix(".bin"))):
            raise WorkerFailure("Its files do not load: one is missing or damaged, or has a layer that ncnn lacks.")
        return net
