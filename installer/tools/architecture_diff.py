"""Whether, and how, two networks that take the same weights differ."""

from collections import Counter
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from studio.core.formats.pytorch.architecture_index import digest

Traits = dict[str, tuple[str, dict[str, Any]]]  # by module: its class and its settings

_SAME_VALUES = {"view", "_unsafe_view", "reshape", "clone", "alias", "detach", "squeeze", "unsqueeze"}
_NO_OP_MODULES = ("Identity", "Dropout", "DropPath", "StochasticDepth", "Flatten")
_IGNORED_SETTINGS = (
    "_",
    "training",
    "inplace",
    "momentum",
    "drop",
    "num_features",
    "fused",
    "grad_",
    "fast",
    "in_",
    "out_",
)
_PLAIN_WORDS = {
    "AvgPool2d": "average pooling",
    "AvgPool2dSame": "average pooling with TensorFlow's padding",
    "Conv2d": "fixed padding",
    "Conv2dSame": "TensorFlow's padding",
    "MaxPool2d": "max pooling",
    "MaxPool2dSame": "max pooling with TensorFlow's padding",
    "eps": "epsilon",
    "num_heads": "attention heads",
    "global_pool": "final pooling",
    "pool_type": "final pooling",
}
# These follow from the image size or from another setting, which is named instead.
_DERIVED = {
    "img_size",
    "grid_size",
    "num_patches",
    "window_area",
    "target_shift_size",
    "head_dim",
    "scale",
    "feat_size",
}
_MAX_PHRASES = 3


class _Dataflow(TorchDispatchMode):
    """Gives each tensor a digest of the operations and the weights that it is made from."""

    def __init__(self, sources: dict[str, Any]) -> None:
        super().__init__()
        self.digests = {id(tensor): name for name, tensor in sources.items()}
        self._kept: list[Any] = []  # or their ids would be used again

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = function.overloadpacket.__name__.rstrip("_")
        if name in _SAME_VALUES:
            made_from = self.describe(args[0])[0]
        else:
            # Training alone uses the momentum.
            used = (*args[:6], *args[7:]) if "batch_norm" in name and len(args) >= 8 else args
            made_from = digest([name, str(tree_map(self.describe, (used, kwargs or {})))])
        result = function(*args, **(kwargs or {}))
        for position, tensor in enumerate(tree_leaves(result)):
            self.digests[id(tensor)] = f"{made_from}.{position}" if position else made_from
            self._kept.append(tensor)
        return result

    def describe(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        self._kept.append(value)
        # A tensor of unknown origin could hold anything, so it matches nothing.
        return [self.digests.get(id(value), f"unknown {torch.seed()}"), list(value.shape)]


def dataflow_digest(network: Any, size: list[int]) -> str:
    """Hash the dataflow graph. Two networks match only if they apply the same operations to the same weights."""
    saved = network.state_dict(keep_vars=True)
    unsaved = {}
    for name, buffer in network.named_buffers():
        if name not in saved:
            # Tables that the constructor works out follow from its module's settings.
            owner = network.get_submodule(name.rpartition(".")[0])
            unsaved[digest([name, str(_settings(owner))])] = buffer
    image = torch.empty(1, 3, *size, device="meta")
    with torch.no_grad(), _Dataflow({**saved, **unsaved, "picture": image}) as flow:
        result = network(image)
    return digest([flow.describe(tensor) for tensor in tree_leaves(result)])


def traits_of(network: Any) -> Traits:
    return {
        path: (type(module).__name__, _settings(module))
        for path, module in network.named_modules()
        if not type(module).__name__.startswith(_NO_OP_MODULES)
    }


def _settings(module: Any) -> dict[str, Any]:
    return {
        name: value[0] if isinstance(value, tuple) and len(value) == 2 and value[0] == value[1] else value
        for name, value in vars(module).items()
        if isinstance(value, int | float | str | tuple) and not name.startswith(_IGNORED_SETTINGS)
    }


def describe_difference(own: Traits, baseline: Traits, record: dict[str, Any], baseline_record: dict[str, Any]) -> str:
    layers = _other_layers(own, baseline)
    # Smoothing takes the stride over from the layer before it, which need not be said.
    settings = [] if any("downsampling" in phrase for phrase in layers) else _other_settings(own, baseline)
    phrases = (layers + settings)[:_MAX_PHRASES]
    rescales, baseline_rescales = (bool(traits[""][1].get("transform_input")) for traits in (own, baseline))
    if rescales != baseline_rescales:
        phrases = [f"{'rescales' if rescales else 'does not rescale'} its input"]
    if record["size"] != baseline_record["size"]:
        phrases.append("pictures of {}×{}, not {}×{}".format(*record["size"], *baseline_record["size"]))
    if (record["mean"], record["std"]) != (baseline_record["mean"], baseline_record["std"]):
        phrases.append("another mean and deviation")
    return "; ".join(phrases)


def _other_layers(own: Traits, baseline: Traits) -> list[str]:
    new, old = _kinds_only_in(own, baseline), _kinds_only_in(baseline, own)
    if _count("BlurPool2d", own) > _count("BlurPool2d", baseline):
        return ["blurs before each downsampling"]
    if _count("AvgPool2d", own) > _count("AvgPool2d", baseline):
        return ["averages before each downsampling"]
    if new and old:
        return [f"{new} in place of {old}"]
    return [f"adds {new}"] if new else [f"lacks {old}"] if old else []


def _count(wanted: str, traits: Traits) -> int:
    return sum(kind == wanted for kind, _ in traits.values())


def _kinds_only_in(traits: Traits, other: Traits) -> str:
    parents = {path.rpartition(".")[0] for path in traits}
    known = {kind.replace("Act", "") for kind, _ in other.values()}  # timm's BatchNormAct2d is a BatchNorm2d
    leaves = Counter(kind.replace("Act", "") for path, (kind, _) in traits.items() if path not in parents)
    return " and ".join([_PLAIN_WORDS.get(kind, kind) for kind, _ in leaves.most_common() if kind not in known][:2])


def _other_settings(own: Traits, baseline: Traits) -> list[str]:
    phrases: dict[str, str] = {}
    for path, (kind, settings) in own.items():
        baseline_kind, baseline_settings = baseline.get(path, ("", {}))
        for name, value in settings.items():
            if kind == baseline_kind and baseline_settings.get(name, value) != value and name not in _DERIVED:
                words = _PLAIN_WORDS.get(name, name.replace("_", " "))
                phrases.setdefault(words, f"{words} {_shown(value)}, not {_shown(baseline_settings[name])}")
    return list(phrases.values())


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return f"{value:.3g}" if isinstance(value, float) else str(value) or "none"
