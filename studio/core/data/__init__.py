"""Pictures, arrays and text as model inputs; preprocessing, mean files and labels."""

import studio.core.model  # noqa: F401 - before onnx_ir, which it imports in half the time
from studio.core.data.images import PictureInput, fit_picture, open_picture, picture_input
from studio.core.data.infer_input_range import expected_preprocessing
from studio.core.data.labels import read_class_names
from studio.core.data.loading import load_samples
from studio.core.data.means import read_mean
from studio.core.data.options import FeedOptions, PictureOptions, SampleOptions
from studio.core.data.preprocessing import (
    Preprocessing,
    class_names_of,
    preprocessing_of,
    set_class_names,
    set_preprocessing,
)
from studio.core.data.sample import Sample, Samples
from studio.core.data.synthetic import InputHints, Sizes
from studio.core.data.text import folders_of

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
