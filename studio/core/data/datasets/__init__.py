"""Data sets: finding the examples in a file or a folder, with their ground truth. It knows nothing of models."""

from studio.core.data.datasets.base import Dataset, Example
from studio.core.data.datasets.files import SOUND_SUFFIXES
from studio.core.data.datasets.opening import FILE_FILTER, open_dataset

__all__ = ["FILE_FILTER", "SOUND_SUFFIXES", "Dataset", "Example", "open_dataset"]
