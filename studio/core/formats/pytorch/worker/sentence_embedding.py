"""The last stages of a sentence-transformers model, which its folder describes beside the network."""

from pathlib import Path
from typing import Any

import torch

from studio.core.formats.pytorch.hints import read_json
from studio.core.formats.pytorch.hub import sentence_stages

OUTPUT = "sentence_embedding"
_POOLINGS = {
    "pooling_mode_cls_token": lambda tokens, mask: tokens[:, 0],
    "pooling_mode_max_tokens": lambda tokens, mask: (tokens - 1e9 * (1 - mask)).max(1).values,
    "pooling_mode_mean_tokens": lambda tokens, mask: (tokens * mask).sum(1) / mask.sum(1).clamp(min=1e-9),
}


def add_sentence_embedding(network: Any, folder: Path) -> str:
    """Add the pooled embedding as a last output, if the folder describes one. Return a note for the user."""
    if "Pooling" not in (stages := sentence_stages(folder)):
        return ""
    settings = read_json(folder / stages["Pooling"] / "config.json")
    modes = [key for key, is_on in settings.items() if key.startswith("pooling_mode_") and is_on]
    if len(modes) != 1 or modes[0] not in _POOLINGS or stages.keys() - {"Transformer", "Pooling", "Normalize"}:
        return (
            "The stages in modules.json that make a sentence's embedding were left out: these are its tokens' vectors."
        )

    def add(module: Any, args: Any, inputs: dict[str, Any], outputs: Any) -> None:
        tokens = outputs[0]
        mask = inputs["attention_mask"].unsqueeze(-1).to(tokens.dtype) if "attention_mask" in inputs else None
        pooled = _POOLINGS[modes[0]](tokens, torch.ones_like(tokens[..., :1]) if mask is None else mask)
        outputs[OUTPUT] = torch.nn.functional.normalize(pooled) if "Normalize" in stages else pooled

    network.register_forward_hook(add, with_kwargs=True)
    return f"The output {OUTPUT} is the sentence's vector, as sentence-transformers gives it."
