"""Sentences as the inputs of a text model."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from studio.core.data.arrays import InputMismatch
from studio.core.data.images import is_fixed
from studio.core.data.sample import Arrays
from studio.core.data.synthetic import InputHints
from studio.core.jobs import StudioError
from studio.core.model import StoredTensor, TensorSpec

_MAX_TOKENS = 512
_FILES = ("tokenizer.json", "vocab.txt")  # older BERT models have only the second


class TextEncoder:
    def __init__(self, inputs: Sequence[TensorSpec], tokenizer: Path | None, folders: Sequence[Path]) -> None:
        """Without `tokenizer`, one is looked for in `folders`."""
        self._strings = [spec for spec in inputs if spec.dtype == "object"]
        self._integers = [spec for spec in inputs if spec.dtype in ("int32", "int64") and len(spec.shape or "??") == 2]
        if self._strings:
            return
        if not self._integers:
            raise InputMismatch(
                "This model does not take text.", "Give a picture, a .npy or a .npz file as the test data."
            )
        nearby = [place / name for folder in folders for place in (folder, folder.parent) for name in _FILES]
        if tokenizer and tokenizer.is_dir():
            nearby = [tokenizer / name for name in _FILES]
            tokenizer = None
        path = tokenizer or next((path for path in nearby if path.is_file()), None)
        if path is None:
            raise StudioError(
                "Text needs the model's tokenizer, and there is no tokenizer.json or vocab.txt beside the model.",
                "Choose that file under Tokenizer (--tokenizer).",
            )
        self._tokenizer = _open_tokenizer(path)
        length = (self._integers[0].shape or (None, None))[1]
        padding = self._tokenizer.padding or {}
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(length if is_fixed(length) else _MAX_TOKENS)
        if is_fixed(length):
            self._tokenizer.enable_padding(length=length, pad_id=padding.get("pad_id", 0))

    def feeds(self, sentence: str) -> Arrays:
        if self._strings:
            return {spec.name: _batch(spec, np.array(sentence, object)) for spec in self._strings}
        encoded = self._tokenizer.encode(sentence)
        parts = {"mask": encoded.attention_mask, "type|segment": encoded.type_ids, "position": range(len(encoded.ids))}
        feeds = {}
        for spec in self._integers:
            row = next((part for word, part in parts.items() if re.search(word, spec.name.lower())), encoded.ids)
            feeds[spec.name] = _batch(spec, np.array(row, spec.dtype))
        return feeds


def model_folders(model: ir.Model) -> list[str]:
    """The folders that the model's weights were read from, where its tokenizer may be."""
    tensors = (value.const_value for value in model.graph.initializers.values())
    paths = dict.fromkeys(tensor.file.path for tensor in tensors if isinstance(tensor, StoredTensor))
    return list(dict.fromkeys(str(path.parent) for path in paths))


def _batch(spec: TensorSpec, row: np.ndarray) -> np.ndarray:
    declared = (None,) * (row.ndim + 1) if spec.shape is None else spec.shape
    leading = [size if isinstance(size, int) and size > 0 else 1 for size in declared[: len(declared) - row.ndim]]
    return np.broadcast_to(row, (*leading, *row.shape)).copy()


def _word_pieces(text: str) -> Any:
    """BERT's tokenizer. An uncased vocabulary has capitals only in marks such as [CLS]."""
    from tokenizers import BertWordPieceTokenizer

    words = text.removesuffix("\n").split("\n")
    is_cased = any(re.match("[A-Z]", word) for word in words)
    return BertWordPieceTokenizer({word: number for number, word in enumerate(words)}, lowercase=not is_cased)


def _open_tokenizer(path: Path) -> Any:
    from tokenizers import Tokenizer

    try:
        text = path.read_text(encoding="utf-8-sig")
        return _word_pieces(text) if path.suffix.lower() == ".txt" else Tokenizer.from_str(text)
    except OSError:
        raise
    except Exception as error:  # the library raises nothing narrower
        raise StudioError(
            f"{path.name} is not a tokenizer.", "Choose the model's tokenizer.json.", str(error)
        ) from error


def token_names(hints: InputHints, ids: Iterable[int]) -> list[str]:
    """The text of each token, or its number if the model has no tokenizer."""
    paths = (Path(folder, name) for folder in hints.tokenizer_folders for name in _FILES)
    path = next((path for path in paths if path.is_file()), None)
    tokenizer = path and _open_tokenizer(path)
    return [tokenizer.decode([int(each)], skip_special_tokens=False) if tokenizer else f"token {each}" for each in ids]
