"""Which inputs have a known range, and inputs at the extremes of it."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from studio.core.data import FeedOptions, ImageInput, find_image_input
from studio.core.data.audio.inputs import SoundInput, sound_input
from studio.core.data.images import is_fixed
from studio.core.data.preprocessing import Preprocessing
from studio.core.jobs import StudioError, scratch_folder
from studio.core.model import TensorSpec
from studio.core.runtime import Arrays, Engine

_PLAIN_PIXELS = Preprocessing(std=(1.0,))  # no usual scaling makes a pixel larger
_PATCH_SIZES = (1, 4, 16)
_SOUND_SECONDS = 1


class InputRanges:
    def __init__(self, engine: Engine, options: FeedOptions) -> None:
        self._inputs, self._tables = engine.inputs, engine.hints.table_sizes
        self._sound: SoundInput | None = None
        if features := options.sound_over(engine.hints.sound):
            with suppress(StudioError):  # the record does not fit the inputs
                self._sound = sound_input(engine.inputs, features)
        self._image = None if self._sound else _image_input(engine, options)

    @property
    def masks(self) -> list[str]:
        """Those of ones and zeros. A float mask with an axis for the heads is one that is added to the scores."""
        named = [spec for spec in self._inputs if "mask" in spec.name.lower() and len(spec.shape or ()) > 1]
        return [spec.name for spec in named if "float" not in spec.dtype or len(spec.shape or ()) == 2]

    @property
    def unknown(self) -> list[str]:
        known = {*self._tables, *self.masks, *(form.spec.name for form in (self._image, self._sound) if form)}
        return [spec.name for spec in self._inputs if spec.name not in known and not _is_narrow(spec)]

    def extremes(self, usual: Arrays) -> Iterator[Arrays]:
        """Variants of the feeds `usual` in which the inputs of known range are at its ends."""
        rng = np.random.default_rng(0)
        signals = self._sounds(rng) if self._sound else self._images(usual, rng) if self._image else [{}] * 2
        for number, signal in enumerate(signals):
            feeds = dict(usual)
            for spec in self._inputs:
                shape, dtype = usual[spec.name].shape, usual[spec.name].dtype
                if spec.name in self._tables:
                    feeds[spec.name] = np.asarray(rng.integers(0, self._tables[spec.name], shape), dtype)
                elif spec.name in self.masks:
                    feeds[spec.name] = np.ones(shape, dtype) if number % 2 else usual[spec.name]
                elif _is_narrow(spec) and dtype.kind in "iu":
                    ends = np.iinfo(dtype).max, np.iinfo(dtype).min
                    feeds[spec.name] = np.asarray(rng.choice(ends[: 1 + number % 2], shape), dtype)
            yield feeds | signal

    def _images(self, usual: Arrays, rng: np.random.Generator) -> Iterator[Arrays]:
        """Black, white, and patches of full contrast."""
        assert self._image is not None
        image, name = self._image, self._image.spec.name
        shape = batch, channels, height, width = image.pixels(usual[name]).shape
        for grey in (0, 255):
            yield {name: image.feed(np.full(shape, grey, np.uint8))}
        for size in _PATCH_SIZES:
            patches = rng.integers(0, 2, (batch, channels, -(-height // size), -(-width // size)), np.uint8) * 255
            yield {name: image.feed(patches.repeat(size, 2).repeat(size, 3)[..., :height, :width])}

    def _sounds(self, rng: np.random.Generator) -> Iterator[Arrays]:
        """Silence, a click, and at full scale a constant, noise, a square wave and a sweep."""
        import soundfile

        assert self._sound is not None
        rate = self._sound.record.rate
        ticks = np.arange(round((self._sound.seconds or _SOUND_SECONDS) * rate))
        silence, noise = np.zeros(len(ticks)), rng.choice((-1.0, 1.0), len(ticks))
        square, sweep = (np.sign(np.sin(phase)) for phase in (ticks * 0.2, np.pi * ticks**2 / (2 * len(ticks))))
        with scratch_folder() as folder:
            for wave in (silence, silence + (ticks == len(ticks) // 2), silence + 1, noise, square, sweep):
                soundfile.write(folder / "extreme.wav", wave, rate, "FLOAT")
                yield self._sound.feeds(folder / "extreme.wav")


def _image_input(engine: Engine, options: FeedOptions) -> ImageInput | None:
    """The image, if its preprocessing is known, or if it can only be a colour image."""
    record = options.merged_over(engine.preprocessing)
    if record and not record.is_guess:
        return find_image_input(engine.inputs, record)
    image = find_image_input(engine.inputs, _PLAIN_PIXELS)
    if image is None or not image.batched or any(size and size <= 4 for size in image.fixed_sizes[1:]):
        return None
    channels = (image.spec.shape or ())[1 if image.layout == "NCHW" else 3]
    return image if is_fixed(channels) and channels == 3 else None


def _is_narrow(spec: TensorSpec) -> bool:
    """Whether the type itself bounds the values."""
    return spec.dtype in ("bool", "int8", "uint8", "int16", "uint16")
