"""An open model with its data set, which answers many samples at once."""

import collections
import contextvars
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from studio.core.compare.inputs.adapter import InputAdapter
from studio.core.data import Sample, SampleOptions, Samples
from studio.core.data.task_spec import TaskSpec
from studio.core.jobs import StudioError, check_cancelled
from studio.core.runtime import Arrays, Engine
from studio.core.tasks import Prediction, Predictor, Task
from studio.core.tasks.from_labels import tasks_for_labels
from studio.core.tasks.metrics.base import Metric
from studio.core.workflows.evaluate.options import ScoringOptions

T = TypeVar("T")


class Answer(NamedTuple):
    sample: Sample
    prediction: Prediction


class Runner:
    def __init__(self, engine: Engine, options: ScoringOptions, runs_at_once: int = 1) -> None:
        if engine.recorded:
            raise StudioError(
                f"{engine.title} holds only stored results, and cannot run on a data set.",
                "Choose the model, or the deploy file of its library.",
            )
        self.engine, self.options, self.runs_at_once = engine, options, runs_at_once
        self._turns = threading.Semaphore(runs_at_once)
        samples, self.first, outputs = self._load()
        self.samples = samples.spread(options.max_samples or len(samples))
        self._predictor = self._predictor_for(
            options.task and TaskSpec(kind=options.task, evidence="your setting"), outputs
        )
        self.found_task = self.task.kind == "numbers" and not self.task.spec.evidence
        if self.found_task:
            self._predictor = self._predictor_from_labels(outputs)

    @property
    def task(self) -> Task:
        return self._predictor.task

    def metric(self) -> Metric:
        return self.task.metric(self.samples.label_names)

    def answer(self, index: int) -> Answer | StudioError:
        """The error is the reason why the sample cannot be read. One of the model's own is raised."""
        try:
            sample = self.samples[index]
        except StudioError as error:
            return error
        with self._turns:
            outputs = self.engine.run(sample.feeds)
        return Answer(sample, self._predictor.predict(outputs, sample))

    def _load(self) -> tuple[Samples, Sample, Arrays]:
        """The samples at the first size that runs, one of them, and its outputs."""
        engine, failures = self.engine, []
        adapter = InputAdapter(engine, engine, engine.preprocessing, engine.preprocessing)
        asked = SampleOptions.from_options(self.options).replace(inputs=self.options.dataset)
        for sizes in adapter.sizes_to_try(asked):
            samples = adapter.load_at(asked, sizes)
            first = _first_readable(samples)
            try:
                return samples, first, engine.run(first.feeds)
            except StudioError as error:
                failures.append(error)
        raise failures[0]

    def _predictor_for(self, stated: TaskSpec | None, outputs: Arrays) -> Predictor:
        record = self.options.merged_over(self.engine.preprocessing)
        predictor = Predictor(self.engine, stated, self.options.labels, record)
        predictor.predict(outputs, self.first)
        return predictor

    def _predictor_from_labels(self, outputs: Arrays) -> Predictor:
        for spec in tasks_for_labels(self.first.annotation, self.samples.label_names, outputs):
            try:
                return self._predictor_for(spec, outputs)
            except StudioError:
                continue
        raise StudioError(
            f"What {self.engine.title} does is not known, and the data set's labels do not tell.",
            "Set its task in the inspector or with --task, and choose a data set with labels for that task.",
        )


def _first_readable(samples: Samples) -> Sample:
    errors = []
    for index in range(len(samples)):
        check_cancelled()
        try:
            return samples[index]
        except StudioError as error:
            errors = errors or [error]
    raise errors[0] if errors else StudioError("The data set holds no samples.", "Choose another one.")


def in_parallel(function: Callable[[int], T], indices: Iterable[int], threads: int) -> Generator[T, None, None]:
    """The results in their order. Only a few are ahead of the caller, so memory does not grow with their number."""
    waiting: collections.deque[Future[T]] = collections.deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for index in indices:
            waiting.append(pool.submit(contextvars.copy_context().run, function, index))  # the job, for its cancel
            if len(waiting) > 2 * threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
