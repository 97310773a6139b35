"""What a web module needs to take a sentence: its tokenizer's tables, and how the classes are read."""

import json
from typing import Any

from studio.core.backends.library.manifest import ModelEntry
from studio.core.data.task_spec import TASK_KEY, TaskSpec
from studio.core.data.text import token_role
from studio.core.data.tokenizer import TOKENIZER_KEY, open_tokenizer
from studio.core.model.metadata import read_metadata
from studio.core.tasks import ClassNames

_NORMAL_FORMS = (None, "NFC", "NFD", "NFKC", "NFKD")
_OTHER_BYTE_PAIR_RULES = ("dropout", "continuing_subword_prefix", "end_of_word_suffix", "ignore_merges")
# How a byte-level vocabulary spells the bytes that occur in UTF-8. With all of them, no text is unknown.
_TEXT_BYTES = set(map(chr, [*range(33, 127), *range(161, 173), *range(174, 192), *range(194, 245), *range(256, 324)]))


class NoTextInterface(Exception):
    """Raised with the reason why a model that has a tokenizer takes only tensors."""


def tokenizer_table(model: ModelEntry) -> dict[str, Any] | None:
    """None for a model without a tokenizer."""
    if TOKENIZER_KEY not in model.records:
        return None
    shape = model.inputs[0].shape
    if (
        len(shape) != 2
        or shape[0] != 1
        or any(x.shape != shape or x.dtype not in ("int32", "int64") for x in model.inputs)
    ):
        raise NoTextInterface("its inputs are not the tokens of one sentence")
    tokenizer = open_tokenizer(model.records[TOKENIZER_KEY], shape[1])
    saved = json.loads(tokenizer.to_str())
    rules = _word_piece_rules(saved) or _byte_pair_rules(saved)
    if rules is None:
        raise NoTextInterface("its tokenizer is neither BERT's WordPiece nor GPT-2's byte-level BPE")
    framed = tokenizer.encode("a")  # shows what the tokenizer puts around a sentence
    ids = [number for number, is_used in zip(framed.ids, framed.attention_mask, strict=True) if is_used]
    word = [at for at, is_special in enumerate(framed.special_tokens_mask) if not is_special]
    if not word or any(framed.type_ids) or any(token["single_word"] for token in saved["added_tokens"]):
        raise NoTextInterface("its tokenizer has rules of its own")
    return {
        **rules,
        "normalizer": saved["normalizer"],
        "pieces": list(saved["model"]["vocab"]),
        "ids": list(saved["model"]["vocab"].values()),
        "added": saved["added_tokens"],
        "before": ids[: word[0]],
        "after": ids[word[-1] + 1 :],
        "padding": saved["padding"]["pad_id"],
        "roles": [token_role(each.name) for each in model.inputs],
    }


def _stages(saved: dict[str, Any]) -> list[str | None]:
    return [(saved[stage] or {}).get("type") for stage in ("normalizer", "pre_tokenizer", "model")]


def _word_piece_rules(saved: dict[str, Any]) -> dict[str, Any] | None:
    pieces = saved["model"]
    if _stages(saved) != ["BertNormalizer", "BertPreTokenizer", "WordPiece"]:
        return None
    if pieces["unk_token"] not in pieces["vocab"]:
        return None
    return {
        "kind": "word_piece",
        "prefix": pieces["continuing_subword_prefix"],
        "longestWord": pieces["max_input_chars_per_word"],
        "unknown": pieces["vocab"][pieces["unk_token"]],
    }


def _byte_pair_rules(saved: dict[str, Any]) -> dict[str, Any] | None:
    (normalizer, *stages), pairs, splitter = _stages(saved), saved["model"], saved["pre_tokenizer"]
    if normalizer not in _NORMAL_FORMS or stages != ["ByteLevel", "BPE"] or not splitter["use_regex"]:
        return None
    if any(map(pairs.get, _OTHER_BYTE_PAIR_RULES)) or not pairs["vocab"].keys() >= _TEXT_BYTES:
        return None
    merges = [" ".join(pair) for pair in pairs["merges"]]
    return {"kind": "byte_pairs", "addsSpace": splitter["add_prefix_space"], "merges": merges}


def classes_table(model: ModelEntry) -> dict[str, Any] | None:
    """None unless the model is a classifier whose scores JavaScript can read."""
    spec = read_metadata(model.records, TASK_KEY, TaskSpec, None)
    if spec is None or spec.kind != "classification" or not (spec.class_count and spec.activation):
        return None
    names = ClassNames.own(model.class_names, spec.class_count)
    for number, output in enumerate(model.outputs):
        if output.name == spec.output and output.dtype == "float32":
            shown = [names[label] for label in range(spec.class_count)]
            return {"output": number, "activation": spec.activation, "names": shown}
    return None
