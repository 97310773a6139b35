"""Pictures, arrays and text as model inputs; preprocessing, mean files and labels."""

import studio.core.model  # noqa: F401 - before onnx_ir, which it imports in half the time
from studio.core.samples.guessing import expected_preprocessing
from studio.core.samples.labels import read_class_names
from studio.core.samples.loading import load_samples
from studio.core.samples.made_up import InputHints, Sizes
from studio.core.samples.means import read_mean
from studio.core.samples.options import FeedOptions, PictureOptions, SampleOptions
from studio.core.samples.pictures import PictureInput, fit_picture, open_picture, picture_input
from studio.core.samples.preprocessing import (
    Preprocessing,
    class_names_of,
    preprocessing_of,
    set_class_names,
    set_preprocessing,
)
from studio.core.samples.sample import Sample, Samples
from studio.core.samples.text import folders_of

__all__ = [
    "FeedOptions",
    "InputHints",
    "PictureInput",
    "PictureOptions",
    "Preprocessing",
    "Sample",
    "SampleOptions",
    "Samples",
    "Sizes",
    "class_names_of",
    "expected_preprocessing",
    "fit_picture",
    "folders_of",
    "load_samples",
    "open_picture",
    "picture_input",
    "preprocessing_of",
    "read_class_names",
    "read_mean",
    "set_class_names",
    "set_preprocessing",
]
