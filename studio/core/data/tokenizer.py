"""A text model's tokenizer: in a file, or packed into the model's metadata so that it travels with it."""

import base64
import re
import zlib
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

import onnx_ir as ir

from studio.core.jobs import StudioError
from studio.core.jobs.files import read_json, read_text

TOKENIZER_KEY = "model_studio.tokenizer"
MAX_TOKENIZER_BYTES = 64 << 20  # twice the largest in common use
_FILES = ("tokenizer.json", "vocab.txt")  # older BERT models have only the second
_MAX_TOKENS = 512

TokenizerSource = Path | str  # a file, or what `pack_tokenizer` made of one


def find_tokenizer(folders: Iterable[Path]) -> Path | None:
    return next((folder / name for folder in folders for name in _FILES if (folder / name).is_file()), None)


def tokenizer_file(path: Path) -> Path:
    """The file that the user means by a file or a folder."""
    if found := path if path.is_file() else find_tokenizer([path]):
        return found
    raise StudioError(f"There is no tokenizer at {path}.", "Choose the model's tokenizer.json or vocab.txt.")


def pack_tokenizer(path: Path) -> str:
    """The file's suffix, a colon, and its compressed text in base 64."""
    suffix, text = _read(path)
    if suffix == ".json" and (pad_id := _pad_id_beside(path)):
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_str(text)
        tokenizer.enable_padding(pad_id=pad_id)
        text = tokenizer.to_str()
    return f"{suffix}:{base64.b64encode(zlib.compress(text.encode(), 3)).decode()}"


def set_tokenizer(model: ir.Model, path: Path) -> None:
    """Store the tokenizer that is in this file or folder in the model. Raises if there is none."""
    path = tokenizer_file(path)
    packed = pack_tokenizer(path)
    _configured(packed, path.name, None, None)
    model.metadata_props[TOKENIZER_KEY] = packed


def has_tokenizer(model: ir.Model) -> bool:
    return TOKENIZER_KEY in model.metadata_props


def open_tokenizer(source: TokenizerSource, length: int | None = None) -> Any:
    """A `tokenizers.Tokenizer` that pads and cuts to `length`, if there is one. It is shared: do not change it."""
    if isinstance(source, Path):
        return _configured(source, source.name, length, source.stat().st_mtime_ns)
    return _configured(source, "What the model holds as its tokenizer", length, None)


@lru_cache(maxsize=4)
def _configured(source: TokenizerSource, title: str, length: int | None, stamp: int | None) -> Any:
    """`stamp` only keeps a changed file from being taken from the cache."""
    from tokenizers import Tokenizer

    try:
        suffix, text = _read(source) if isinstance(source, Path) else _unpacked(source)
        tokenizer = _word_pieces(text) if suffix == ".txt" else Tokenizer.from_str(text)
    except (OSError, StudioError):
        raise
    except Exception as error:  # the library raises nothing narrower
        raise StudioError(
            f"{title} is not a tokenizer.", "Choose the model's tokenizer.json (--tokenizer).", str(error)
        ) from error
    padding = tokenizer.padding or {}
    tokenizer.no_padding()
    tokenizer.enable_truncation(length or _MAX_TOKENS)
    if length:
        tokenizer.enable_padding(length=length, pad_id=padding.get("pad_id", 0))
    return tokenizer


def _read(path: Path) -> tuple[str, str]:
    return path.suffix.lower(), read_text(path, MAX_TOKENIZER_BYTES)


def _pad_id_beside(path: Path) -> int | None:
    """The token that the model's config.json pads with. GPT-2's classifier finds a sentence's end by it."""
    config = read_json(file, noun="settings file") if (file := path.with_name("config.json")).is_file() else None
    pad_id = config.get("pad_token_id") if isinstance(config, dict) else None
    return pad_id if isinstance(pad_id, int) and 0 <= pad_id < open_tokenizer(path).get_vocab_size() else None


def _unpacked(packed: str) -> tuple[str, str]:
    suffix, _, data = packed.partition(":")
    stream = zlib.decompressobj()
    content = stream.decompress(base64.b64decode(data), MAX_TOKENIZER_BYTES + 1)
    if not stream.eof:
        raise ValueError(f"it is cut short, or over {MAX_TOKENIZER_BYTES >> 20} MB")
    return suffix, content.decode()


def _word_pieces(text: str) -> Any:
    """BERT's tokenizer. An uncased vocabulary has capitals only in marks such as [CLS]."""
    from tokenizers import BertWordPieceTokenizer

    words = text.removesuffix("\n").split("\n")
    is_cased = any(re.match("[A-Z]", word) for word in words)
    return BertWordPieceTokenizer({word: number for number, word in enumerate(words)}, lowercase=not is_cased)
