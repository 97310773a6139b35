"""Pictures, arrays and text as model inputs; preprocessing, mean files and labels."""

from studio.core.samples.loading import Sample, Samples, load_samples
from studio.core.samples.options import PictureOptions, SampleOptions
from studio.core.samples.preprocessing import (
    Preprocessing,
    class_names_of,
    preprocessing_of,
    set_class_names,
    set_preprocessing,
)

__all__ = [
    "PictureOptions",
    "Preprocessing",
    "Sample",
    "SampleOptions",
    "Samples",
    "class_names_of",
    "load_samples",
    "preprocessing_of",
    "set_class_names",
    "set_preprocessing",
]
