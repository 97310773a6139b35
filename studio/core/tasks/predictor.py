"""Turns an engine's outputs into answers."""

import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx_ir as ir

from studio.core.data import Preprocessing, Sample, find_image_input, read_class_names
from studio.core.data.placement import Placement
from studio.core.data.task_spec import TaskSpec
from studio.core.runtime import Arrays, Engine, OnnxEngine
from studio.core.runtime.ort.layers import OnnxModelEngine
from studio.core.runtime.qparams import dequantized
from studio.core.tasks.base import Prediction, Task
from studio.core.tasks.classes import ClassNames, fitted_names
from studio.core.tasks.classification import Classification
from studio.core.tasks.facts import ModelFacts, Output
from studio.core.tasks.from_labels import classifier_by_labels
from studio.core.tasks.numbers import Tensors
from studio.core.tasks.recognition import TASKS, fit_task, resolve_task

_MAX_DECODERS = 8  # one for each set of output shapes


class Predictor:
    """Decodes the outputs of one open engine.

    The task is the engine's, unless one is `stated`. It is completed from the shapes of the first outputs, which an
    engine without a graph, or a model with dynamic sizes, cannot tell before. It never depends on their values.
    A model that shows no task is a classifier if a class list, or the first sample's data set, says so.
    Several threads may call `predict` at once.
    """

    facts: ModelFacts  # known once `predict` has been called

    def __init__(
        self,
        engine: Engine,
        stated: TaskSpec | None = None,
        class_list: Path | None = None,
        preprocessing: Preprocessing | None = None,
    ) -> None:
        """The names in the file `class_list`, and the `preprocessing` that was used, replace the engine's own."""
        self.engine, self._stated, self._class_list = engine, stated, class_list
        self._image = find_image_input(engine.inputs, preprocessing or engine.preprocessing)
        self._task: Task | None = None
        self._decoders: dict[object, Engine | None] = {}  # the last used comes last
        self._lock = threading.Lock()

    @property
    def task(self) -> Task:
        """Known once `predict` has been called."""
        assert self._task
        return self._task

    def predict(self, outputs: Arrays, sample: Sample) -> Prediction:
        """`outputs` are the engine's for `sample.feeds`."""
        real = {name: _as_float32(dequantized(array, self.engine.scales.get(name))) for name, array in outputs.items()}
        size = self._image.size_of(sample.feeds[self._image.spec.name]) if self._image else None
        with self._lock:
            self._task = task = self._task or self._make_task(real, size, sample)
            if sample.feeds and not any(feed.size for feed in sample.feeds.values()):  # an empty batch has no answer
                return Tensors(real)
            decoder = self._decoder(real, size)
        if decoder:
            real = decoder.run({spec.name: real[spec.name] for spec in decoder.inputs})
        return task.predict(real, replace(sample, placement=_placed(sample.placement, size)) if size else sample)

    def _make_task(self, outputs: Arrays, size: tuple[int, int] | None, sample: Sample) -> Task:
        engine = self.engine
        facts = ModelFacts.of_engine(engine, _described(outputs), size)
        if self._class_list:  # their number may tell the task
            facts = replace(facts, class_names=read_class_names(self._class_list))
        spec = fit_task(self._stated, facts) if self._stated else resolve_task(engine.task, facts)
        if not spec.is_known:
            named = self._class_list and Classification.if_told("your class names", facts)
            spec = named or classifier_by_labels(sample, facts) or spec
        self.facts, names = facts, facts.class_names
        if self._class_list:
            names = fitted_names(names, spec.class_count, self._class_list.name)
        return TASKS[spec.kind](spec, ClassNames.own(names, spec.class_count), engine.hints, self._image)

    def _decoder(self, outputs: Arrays, size: tuple[int, int] | None) -> Engine | None:
        key = (size, *(array.shape for array in outputs.values()))
        if key not in self._decoders:
            if len(self._decoders) == _MAX_DECODERS and (oldest := self._decoders.pop(next(iter(self._decoders)))):
                oldest.close()
            graph = self.task.decoder(_described(outputs), size)
            self._decoders[key] = None if graph is None else self.engine.resources.enter_context(self._open(graph))
        self._decoders[key] = self._decoders.pop(key)
        return self._decoders[key]

    def _open(self, decoder: ir.Model) -> Engine:
        """Beside the model if that runs in this process, so that its outputs need not cross to a worker."""
        title = f"the decoder of {self.engine.title}"
        beside = self.engine.sibling(decoder, title) if isinstance(self.engine, OnnxModelEngine) else None
        return beside or OnnxEngine(decoder, title)


def _described(outputs: Arrays) -> list[Output]:
    return [Output(name, array.shape, array.dtype.name) for name, array in outputs.items()]


def _as_float32(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float32, copy=False) if "float" in array.dtype.name else array


def _placed(placement: Placement | None, input_size: tuple[int, int]) -> Placement:
    """An array stands for an image of the input's size. A sample made for another model was stretched to this one."""
    size = input_size[1], input_size[0]
    if placement is None:
        return Placement(size, size)
    across, down = (new / old for new, old in zip(size, placement.input_size, strict=True))
    scale, offset = ((x * across, y * down) for x, y in (placement.scale, placement.offset))
    return Placement(placement.image_size, size, scale, offset)
