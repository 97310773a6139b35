"""Checks a library's picture functions, by running its ready program on one photo.

The model between them has a check of its own. So the input that the library made is held against Model Studio's
preprocessing, and the library's answer against Model Studio's decoding of the library's own outputs.
"""

import io
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import numpy as np

from studio.core.backends.library.counts import without_padding
from studio.core.backends.library.pictures.interface import PictureInterface
from studio.core.backends.library.running import LibraryEngine, open_library
from studio.core.data import ImageInput, Sample
from studio.core.data.images import open_image, placement_of
from studio.core.jobs import StudioError, WorkerFailure, scratch_folder
from studio.core.runtime import Arrays
from studio.core.runtime.qparams import dequantized
from studio.core.tasks import Predictor
from studio.core.tasks.classification import Classes
from studio.core.tasks.detectors import Detections
from studio.core.tasks.semantic_segmentation import ClassMap

if TYPE_CHECKING:
    from PIL.Image import Image

_MAX_SIDE, _MADE_UP_SIZE, _ANSWERS = 800, (333, 251), 10
_LEVELS = 2.01  # of 255: each of a resize's two passes may round the other way
_SCORE_ROUNDING, _PLACE_ROUNDING = 1e-4, 1e-4  # the second as a share of the image's longer side
_MAX_CHANGED_PIXELS = 0.002  # of a mask, at whose edge a score is a tie
_NOISE = 1e-6


class PicturesDiffer(StudioError):
    def __init__(self, fault: str) -> None:
        super().__init__(
            f"The library's picture functions are wrong: {fault}.",
            "Nothing was written. Please report it. To build without the check, add --no-check, and use only tensors.",
        )


@runtime_checkable
class RecordsPictures(Protocol):
    """An engine that calls the picture functions itself, for a target that has no ready program."""

    def record_pictures(self, pixels: np.ndarray, answers: int) -> bytes: ...


def check_pictures(engine: LibraryEngine, program: Path, picture: Path | None) -> None:
    """`picture` is one of the user's; without it one is made up."""
    image = _photo(picture)
    recording = _Recording(_record(engine, program, image))
    size = int(recording.read("i4"))
    place = (engine.manifest, engine.library.parent, 1, size, engine.device_name)
    with open_library(*place) if size else nullcontext(engine) as chosen:
        _check_recording(recording, chosen, image)


def _check_recording(recording: "_Recording", engine: LibraryEngine, image: "Image") -> None:
    model, interface = engine.manifest.model, PictureInterface.of(engine.manifest.model)
    assert interface and model.pictures
    fed, *outputs = (recording.read(entry.dtype, *entry.shape) for entry in (*model.inputs, *model.outputs))
    _check_input(interface.image, fed, image)
    named = without_padding(model, {entry.name: array for entry, array in zip(model.outputs, outputs, strict=True)})
    placement = placement_of(image.size, *interface.size, interface.image.record)
    predictor, sample = Predictor(engine), Sample("", {model.inputs[0].name: fed}, placement=placement)
    match expected := predictor.predict(named, sample):
        case Classes():
            _check_classes(recording, expected)
        case ClassMap():
            _check_pixels(recording.read("i4", image.height, image.width), expected.in_image(), "pixels' classes")
        case Detections():
            shaken = predictor.predict(_with_noise(named, engine), sample)
            assert isinstance(shaken, Detections)
            _check_detections(recording, expected.shown(0), shaken.shown(0), model.pictures.keypoint_count)


class _Recording(io.BytesIO):
    def read(self, dtype: str, *shape: int) -> np.ndarray:  # type: ignore[override]
        array = np.zeros(shape, dtype)
        self.readinto(array.reshape(-1).view("u1").data)
        return array


def _photo(picture: Path | None) -> "Image":
    from PIL import Image

    if picture:
        image = open_image(picture, least_side=_MAX_SIDE)
        image.thumbnail((_MAX_SIDE, _MAX_SIDE))
        return image
    patches = np.random.default_rng(0).integers(0, 256, (40, 50, 3), "u1")
    return Image.fromarray(patches).resize(_MADE_UP_SIZE, Image.Resampling.BICUBIC)


def _record(engine: LibraryEngine, program: Path, image: "Image") -> bytes:
    if isinstance(engine, RecordsPictures):
        return engine.record_pictures(np.asarray(image.convert("RGB")), _ANSWERS)
    with scratch_folder() as folder:
        image.save(photo := folder / "photo.ppm")
        engine.device.push([engine.library, program, photo])
        options = ["--score", "0", "--most", str(_ANSWERS), "--record", "record.bin"]
        finished = engine.device.execute(program.name, [*options, photo.name])
        if finished.status:
            cause = finished.output.rpartition("\n")[2]
            raise WorkerFailure(f"{program.name} stopped {engine.device.place}.", cause, finished.output)
        engine.device.pull("record.bin", folder / "record.bin")
        return (folder / "record.bin").read_bytes()


def _check_input(image_input: ImageInput, fed: np.ndarray, image: "Image") -> None:
    size = image_input.size_of(fed)
    expected = image_input.feed_of(image, image_input.fixed_sizes[0] or 1, *size)
    # Pillow's versions differ in which way they resize first, and so in where they clip a sharp edge's overshoot.
    overshoots = image_input.record.antialias and image_input.record.interpolation in ("bicubic", "lanczos")
    levels = np.quantile(np.abs(image_input.pixels(fed) - image_input.pixels(expected)), 0.9 if overshoots else 1)
    step = 1 if fed.dtype.kind in "iu" else np.spacing(np.abs(expected).max())
    if not levels <= _LEVELS + step * np.abs(image_input.scaling(*size)[1]).max():
        raise PicturesDiffer(f"the input that they make of a photo is {levels:.3g} levels of 255 off")


def _check_classes(recording: _Recording, expected: Classes) -> None:
    best = expected.best(_ANSWERS)
    found = recording.read("i4,f4", _ANSWERS)[: len(best)]
    if np.isfinite(expected.scores).all() and not (
        np.allclose(expected.scores[found["f0"]], expected.scores[best], _NOISE, _NOISE)
        and np.allclose(found["f1"], expected.probabilities[best], 0, _SCORE_ROUNDING)
    ):
        raise PicturesDiffer("they give other classes or scores than the outputs hold")


def _check_pixels(found: np.ndarray, expected: np.ndarray, what: str) -> None:
    if (share := np.mean(found != expected)) > _MAX_CHANGED_PIXELS:
        raise PicturesDiffer(f"{share:.1%} of the {what} are not those that the outputs hold")


def _with_noise(outputs: Arrays, engine: LibraryEngine) -> Arrays:
    """The outputs, with their real numbers moved about as far as rounding moves them."""
    random = np.random.default_rng(0)
    real = {name: dequantized(array, engine.scales.get(name)) for name, array in outputs.items()}
    return {
        name: array * random.normal(1, _NOISE, array.shape).astype("f4") if array.dtype.kind == "f" else array
        for name, array in real.items()
    }


def _same_rows(expected: Detections, labels: np.ndarray, scores: np.ndarray, boxes: np.ndarray) -> int:
    """How many of the best boxes are the same, before the first that is not."""
    count = min(len(expected), len(labels))
    is_same = (
        (labels[:count] == expected.labels[:count])
        & (np.abs(scores[:count] - expected.scores[:count]) <= _SCORE_ROUNDING)
        & (np.abs(boxes[:count] - expected.boxes[:count]) <= _PLACE_ROUNDING * max(expected.image_size)).all(1)
    )
    return int(is_same.cumprod().sum())


def _check_detections(recording: _Recording, expected: Detections, shaken: Detections, keypoints: int | None) -> None:
    """Where rounding decides between two boxes, NMS may go either way. Only the boxes before that must be the same."""
    found = recording.read("i4,f4,4f4", int(recording.read("i4")))
    settled = min(_same_rows(expected, shaken.labels, shaken.scores, shaken.boxes), _ANSWERS)
    best_scores = (scores.max(initial=0) for scores in (found["f1"], expected.scores))
    same = _same_rows(expected, found["f0"], found["f1"], found["f2"])
    if same < settled or abs(next(best_scores) - next(best_scores)) > _SCORE_ROUNDING:
        raise PicturesDiffer(f"box {same + 1} is not the one that the outputs hold")
    if expected.masks:
        for row, mask in enumerate(recording.read("u1", len(found), *expected.image_size[::-1])[:same]):
            _check_pixels(mask, expected.masks.in_image(row, found["f2"][row], expected.image_size), "masks' pixels")
    if keypoints and expected.keypoints is not None:
        points = recording.read("f4", len(found), keypoints, 3)[:same]
        if not np.allclose(points, expected.keypoints[:same], _PLACE_ROUNDING, 0.01, equal_nan=True):
            raise PicturesDiffer("they give other keypoints than the outputs hold")
