"""One model of a trial: its open engine, its own settings, and its answer to the current sample."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from PySide6.QtCore import QObject, Signal

from studio.core.data import Samples
from studio.core.data.audio.reading import read_sound
from studio.core.data.audio.record import MAX_SECONDS
from studio.core.jobs import StudioError
from studio.core.workflows.on_device import on_device
from studio.core.workflows.run import InferenceSession, RunResult, TryOptions
from studio.core.workflows.runnables import Runnable
from studio.gui.background.engine_cache import EngineCache, release_all
from studio.gui.background.latest import LatestJob
from studio.gui.panels.try_it.sources import InputKind, input_kind
from studio.gui.panels.try_it.waveform import WAVEFORM_RATE

if TYPE_CHECKING:
    from PIL.Image import Image

R = TypeVar("R")

_LARGEST_SHOWN = 2560  # pixels


@dataclass(frozen=True)
class Item:
    """A sample, by where it comes from. With neither a file nor a text, it is made-up values."""

    inputs: str | None = None
    text: str | None = None
    index: int = 0  # in a file that holds several


@dataclass(frozen=True)
class Answer:
    item: Item
    session: InferenceSession
    samples: Samples  # all that the item's file holds
    result: RunResult
    image: "Image | None"
    sound: np.ndarray | None

    @property
    def has_no_task(self) -> bool:
        return self.session.has_no_task


class _OpenModel:
    """Keeps what the next sample can use again. `EngineCache` lends it to one thread at a time."""

    def __init__(self, placed: Callable[[], Runnable], stack: ExitStack) -> None:
        self.engine = stack.enter_context(closing(placed().open()))
        self._session: InferenceSession | None = None

    def session(self, options: TryOptions) -> InferenceSession:
        if self._session is None or self._session.options is not options:
            self._session = InferenceSession(self.engine, options)
        return self._session

    def answer(self, options: TryOptions, item: Item, last: Answer | None) -> Answer:
        session = self.session(options)
        is_loaded = last and last.session is session and len(last.samples) > 1 and last.item.inputs == item.inputs
        samples = last.samples if last and is_loaded else session.load(item.inputs, item.text)
        sample = samples[min(item.index, len(samples) - 1)]
        result, image = session.run(sample), session.image_of(sample, _LARGEST_SHOWN // 2)
        if image:
            image.thumbnail((_LARGEST_SHOWN, _LARGEST_SHOWN))
        sound = read_sound(sample.sound, WAVEFORM_RATE, MAX_SECONDS) if sample.sound else None
        return Answer(item, session, samples, result, image, sound)


class Side(QObject):
    changed = Signal()

    def __init__(self, parent: QObject, subject: Runnable) -> None:
        super().__init__(parent)
        self.subject, self.options = subject, TryOptions()
        self.takes: InputKind | None = None  # known once the engine is open
        self.answer: Answer | None = None
        self.earlier: Answer | None = None  # to the sample before
        self.error: StudioError | None = None
        self._held: list[EngineCache[_OpenModel]] = []
        self._held_on: dict[str | None, EngineCache[_OpenModel]] = {}  # by device
        self._placed = cache(partial(on_device, subject))  # so that a model is built once for each
        self._asked: tuple[Item | None, TryOptions] | None = None
        self._job = LatestJob(self, interrupts=False)
        self._job.failed.connect(self._fail)
        self.destroyed.connect(partial(release_all, self._held))

    @property
    def busy(self) -> bool:
        return self._job.busy

    def set_subject(self, subject: Runnable) -> None:
        self.close_engine()
        self.subject, self.takes, self.answer, self.earlier, self.error = subject, None, None, None, None
        self._placed, self._asked = cache(partial(on_device, subject)), None
        self.changed.emit()

    def close_engine(self) -> None:
        """It opens again when it is needed."""
        self._asked = None if self.busy else self._asked
        self._job.drop()
        release_all(self._held)
        self._held_on.clear()

    def forget(self) -> None:
        """Have the next `ask` run even the same item, whose file may have changed."""
        self._asked = None

    def ask(self, item: Item | None) -> None:
        """Run the item, unless it is the one that is shown. Without one, only open the engine."""
        item = item or (Item() if self.takes == "array" else None)  # nobody has such a file at hand
        if self._asked == (item, self.options):
            return
        self._asked, options, last = (item, self.options), self.options, self.answer
        if self.takes is None:
            self._job.run(
                self._on_model(lambda model: input_kind(model.engine), options.device), partial(self._opened, item)
            )
        elif item:
            self._job.run(
                self._on_model(lambda model: model.answer(options, item, last), options.device), self._answered
            )
        self.changed.emit()

    def tracer(self, answer: Answer, name: str) -> Callable[[], np.ndarray]:
        """A function that gives the tensor `name` for that answer's sample, on any thread."""
        options, sample = answer.session.options, answer.result.sample
        device = None if self.subject.model else options.device  # a model's own build shows no layers
        return self._on_model(lambda model: model.session(options).activations(sample, [name])[name], device)

    def _on_model(self, work: Callable[[_OpenModel], R], device: str | None) -> Callable[[], R]:
        if device not in self._held_on:
            self._held_on[device] = EngineCache(partial(_OpenModel, partial(self._placed, device)))
            self._held.append(self._held_on[device])
        return partial(self._held_on[device].use, work)

    def _opened(self, item: Item | None, takes: InputKind) -> None:
        self.takes, self._asked = takes, None
        self.ask(item)

    def _answered(self, answer: Answer) -> None:
        if self.answer and self.answer.item != answer.item:
            self.earlier = self.answer
        if self.earlier and self.earlier.session.options is not answer.session.options:
            self.earlier = None
        self.answer, self.error = answer, None
        self.changed.emit()

    def _fail(self, error: StudioError) -> None:
        self.earlier, self.answer, self.error = self.answer or self.earlier, None, error
        self.changed.emit()
