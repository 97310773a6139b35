"""Pictures, arrays and text as model inputs; preprocessing, mean files and labels."""

import studio.core.model  # noqa: F401 - before onnx_ir, which it imports in half the time
from studio.core.data.images import ImageInput, find_image_input, open_image
from studio.core.data.infer_input_range import expected_preprocessing
from studio.core.data.labels import read_class_names
from studio.core.data.loading import load_samples
from studio.core.data.means import read_mean
from studio.core.data.options import FeedOptions, PreprocessingOptions, SampleOptions
from studio.core.data.preprocessing import (
    Preprocessing,
    class_names_of,
    preprocessing_of,
    set_class_names,
    set_preprocessing,
)
from studio.core.data.sample import Sample, Samples
from studio.core.data.synthetic import DynamicSizes, InputHints
from studio.core.data.text import model_folders

__all__ = [
    "DynamicSizes",
    "FeedOptions",
    "ImageInput",
    "InputHints",
    "Preprocessing",
    "PreprocessingOptions",
    "Sample",
    "SampleOptions",
    "Samples",
    "class_names_of",
    "expected_preprocessing",
    "find_image_input",
    "load_samples",
    "model_folders",
    "open_image",
    "preprocessing_of",
    "read_class_names",
    "read_mean",
    "set_class_names",
    "set_preprocessing",
]
