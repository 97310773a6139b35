"""Sentences as the inputs of a text model."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from studio.core.data.arrays import InputMismatch
from studio.core.data.sample import Arrays
from studio.core.data.synthetic import InputHints
from studio.core.data.tokenizer import find_tokenizer, open_tokenizer, tokenizer_file
from studio.core.jobs import StudioError
from studio.core.model import StoredTensor, TensorSpec

_ROLES = {"mask": "mask", "type": "type|segment", "position": "position"}
_QUOTED_WORDS = 4


class TextEncoder:
    def __init__(
        self, inputs: Sequence[TensorSpec], tokenizer: Path | None, folders: Sequence[Path], packed: str = ""
    ) -> None:
        """Without `tokenizer`, the model's own `packed` one is used, or else one is looked for in `folders`."""
        self._strings = [spec for spec in inputs if spec.dtype == "object"]
        self._integers = list(filter(_holds_tokens, inputs))
        if self._strings:
            return
        if not self._integers:
            raise InputMismatch(
                "This model does not take text.", "Give a picture, a .npy or a .npz file as the test data."
            )
        nearby = (place for folder in folders for place in (folder, folder.parent))
        source = tokenizer_file(tokenizer) if tokenizer else packed or find_tokenizer(nearby)
        if not source:
            raise StudioError(
                "Text needs the model's tokenizer, and there is no tokenizer.json or vocab.txt beside the model.",
                "Choose that file under Tokenizer (--tokenizer).",
            )
        usual = _length(self._integers[0])  # a decoder's inputs may have another
        self._lengths = {spec.name: _length(spec) or usual for spec in self._integers}
        self._tokenizers = {length: open_tokenizer(source, length) for length in self._lengths.values()}
        self._tokenizer = self._tokenizers[usual]

    def feeds(self, sentence: str) -> Arrays:
        if self._strings:
            return {spec.name: _batch(spec, np.array(sentence, object)) for spec in self._strings}
        encodings = {length: tokenizer.encode(sentence) for length, tokenizer in self._tokenizers.items()}
        return {spec.name: _batch(spec, _row(spec, encodings[self._lengths[spec.name]])) for spec in self._integers}

    def note_on_length(self, sentences: Sequence[str]) -> list[str]:
        """A warning, if one is longer than the model takes: the end of a text can reverse its meaning."""
        for sentence in () if self._strings else sentences:
            if (encoded := self._tokenizer.encode(sentence)).overflowing:
                end = max(end for _, end in encoded.offsets)
                read = " ".join(sentence[:end].split()[-_QUOTED_WORDS:])[-60:]
                return [f"The model takes only {len(encoded.ids)} tokens, so it did not read what follows “…{read}”."]
        return []


def _length(spec: TensorSpec) -> int | None:
    length = (spec.shape or (None, None))[1]
    return length if isinstance(length, int) and length > 0 else None


def _row(spec: TensorSpec, encoded: Any) -> np.ndarray:
    parts = {"ids": encoded.ids, "mask": encoded.attention_mask, "type": encoded.type_ids}
    parts["position"] = range(len(encoded.ids))
    return np.array(parts[token_role(spec.name)], spec.dtype)


def token_role(name: str) -> str:
    """What the input of this name takes of a sentence: "ids", "mask", "type" or "position"."""
    return next((role for role, words in _ROLES.items() if re.search(words, name.lower())), "ids")


def takes_tokens(inputs: Sequence[TensorSpec]) -> bool:
    return any(map(_holds_tokens, inputs))


def _holds_tokens(spec: TensorSpec) -> bool:
    return spec.dtype in ("int32", "int64") and len(spec.shape or "??") == 2


def model_folders(model: ir.Model) -> list[str]:
    """The folders that the model's weights were read from, where its tokenizer may be."""
    tensors = (value.const_value for value in model.graph.initializers.values())
    paths = dict.fromkeys(tensor.file.path for tensor in tensors if isinstance(tensor, StoredTensor))
    return list(dict.fromkeys(str(path.parent) for path in paths))


def _batch(spec: TensorSpec, row: np.ndarray) -> np.ndarray:
    declared = (None,) * (row.ndim + 1) if spec.shape is None else spec.shape
    leading = [size if isinstance(size, int) and size > 0 else 1 for size in declared[: len(declared) - row.ndim]]
    return np.broadcast_to(row, (*leading, *row.shape)).copy()


def token_names(hints: InputHints, ids: Iterable[int]) -> list[str]:
    """The text of each token, or its number if the model has no tokenizer."""
    source = hints.tokenizer or find_tokenizer(map(Path, hints.tokenizer_folders))
    tokenizer = open_tokenizer(source) if source else None
    return [tokenizer.decode([int(each)], skip_special_tokens=False) if tokenizer else f"token {each}" for each in ids]
