"""A listing of a file's tensors, for files that have no graph until code is run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ListedTensor:
    name: str
    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Contents:
    summary: str
    facts: dict[str, str]  # what was saved beside the weights, such as the epoch
    tensors: list[ListedTensor]
