"""The inference network of a prototxt: training layers removed, and a unique name for each tensor."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from studio.core.formats.caffe.dialects import CaffeLayer, layers_of
from studio.core.formats.caffe.layers import TYPE_NAMES
from studio.core.formats.caffe.prototxt import Message, read_prototxt
from studio.core.formats.caffe_mxnet.network import Shape
from studio.core.jobs import StudioError
from studio.core.model.builder import InvalidNode

_METRIC_SUFFIXES = ("accuracy", "evaluate", "hdf5output")
_CONSTANTS = ("parameter", "dummydata")


@dataclass
class Network:
    """The result of an in-place layer takes the layer's name, unless it is an output, which keeps the blob's."""

    name: str
    inputs: dict[str, Shape | None] = field(default_factory=dict)
    layers: list[CaffeLayer] = field(default_factory=list)  # their bottoms and tops are tensors
    outputs: list[str] = field(default_factory=list)
    blob_names: list[str] = field(default_factory=list)
    transform: Message = field(default_factory=Message)  # the data layer's preprocessing
    training_layers: list[str] = field(default_factory=list)  # the data, loss and accuracy layers
    unused_layers: list[CaffeLayer] = field(default_factory=list)  # not needed, but may own shared weights
    is_training: bool = False


def read_network(path: Path, outputs: Sequence[str] = ()) -> Network:
    net = read_prototxt(path)
    try:
        _refuse_solver(path, net)
        network = Network(net.text("name") or path.name.partition(".")[0], _top_level_inputs(net))
        labels, silenced = _select_layers(network, net)
    except InvalidNode as error:
        raise StudioError(f"{path.name} cannot be read. {error.message}", error.advice) from error
    latest = _number_tensors(path, network)
    network.blob_names = list(latest)
    for name in outputs:
        if name not in latest and (name not in _layer_results(network)):
            raise StudioError(
                f"{path.name} has no blob called {name!r}.", f"Its last are: {', '.join([*latest][-8:])}."
            )
    chosen = {name: latest.get(name) or _layer_results(network)[name] for name in outputs}
    _name_tensors(network, chosen or _default_outputs(network, latest, labels, silenced))
    if not network.outputs:
        raise StudioError(f"{path.name} describes no layers that compute anything.", "Choose the network's prototxt.")
    _remove_unused(network)
    _merge_batch_norms(network)
    return network


def _refuse_solver(path: Path, net: Message) -> None:
    if "base_lr" in net or "net" in net or "train_net" in net:
        named = net.text("net") or net.text("train_net")
        raise StudioError(
            f"{path.name} is a solver: it holds the settings for training, not the network.",
            f"Choose the network's prototxt{f', such as {Path(named).name}' if named else ''}.",
        )


def _top_level_inputs(net: Message) -> dict[str, Shape | None]:
    names, sizes = net.texts("input"), net.integers("input_dim")
    shapes = [shape.integers("dim") for shape in net.children("input_shape")]
    rank = len(sizes) // len(names) if names else 0
    return _shapes_by_name(names, shapes or [sizes[at * rank : (at + 1) * rank] for at in range(len(names))])


def _shapes_by_name(names: list[str], shapes: list[list[int]]) -> dict[str, Shape | None]:
    shapes = shapes * len(names) if len(shapes) == 1 else shapes + [[]] * len(names)
    return {
        name: tuple(shape) if shape and min(shape) > 0 else None for name, shape in zip(names, shapes, strict=False)
    }


def _select_layers(network: Network, net: Message) -> tuple[set[str], set[str]]:
    """Fill in the network's inputs and layers. Return the label inputs and the silenced blobs."""
    layers, state = layers_of(net), net.child("state")
    tested = [layer for layer in layers if _in_test_phase(layer.message, state)]
    # A file for training alone has no data layer for the test phase.
    has_source = network.inputs or any(_is_source(layer) for layer in tested)
    tested = tested if has_source else [*[layer for layer in layers if _is_source(layer)][:1], *tested]
    labels: set[str] = set()
    silenced: set[str] = set()
    dropped: set[str] = set()
    read = {bottom for layer in tested for bottom in layer.bottoms}
    for layer in tested:
        if layer.kind == "input":
            shapes = [shape.integers("dim") for shape in layer.settings.children("shape")]
            network.inputs.update(_shapes_by_name(layer.tops, shapes))
        elif _is_source(layer) and not (layer.kind in _CONSTANTS and network.inputs):
            _add_data_layer(network, layer)
            labels.update(layer.tops[1:])
        elif layer.kind == "silence":
            silenced.update(layer.bottoms)
        elif _is_loss_or_metric(layer, labels, read) or dropped.intersection(layer.bottoms):
            dropped.update(layer.tops)
            network.training_layers.append(layer.name)
        else:
            network.layers.append(layer)
    return labels | {name for name in network.inputs if name.lower().startswith("label")}, silenced


def _in_test_phase(layer: Message, state: Message) -> bool:
    def meets(rule: Message) -> bool:
        level, stages = state.integer("level", 0), set(state.texts("stage"))
        return (
            rule.choice("phase", ("TRAIN", "TEST"), "TEST") == "TEST"
            and rule.integer("min_level", level) <= level <= rule.integer("max_level", level)
            and stages.issuperset(rule.texts("stage"))
            and stages.isdisjoint(rule.texts("not_stage"))
        )

    if "include" in layer:
        return any(map(meets, layer.children("include")))
    return not any(map(meets, layer.children("exclude")))


def _is_source(layer: CaffeLayer) -> bool:
    return not layer.bottoms and layer.kind != "parameter"


def _is_loss_or_metric(layer: CaffeLayer, labels: set[str], read: set[str]) -> bool:
    """Whether it is a loss or a metric. A fork's has a loss weight, or ends the network and reads the labels."""
    if layer.kind in TYPE_NAMES:
        return False
    ends_with_labels = read.isdisjoint(layer.tops) and not labels.isdisjoint(layer.bottoms)
    is_weighted = any(layer.message.numbers("loss_weight"))
    return "loss" in layer.kind or layer.kind.endswith(_METRIC_SUFFIXES) or is_weighted or ends_with_labels


def _add_data_layer(network: Network, layer: CaffeLayer) -> None:
    settings = layer.settings
    sizes = [settings.integer(key, 0) for key in ("channels", "height", "width")]
    shapes = [shape.integers("dim") for shape in settings.children("shape")]
    network.inputs.update(_shapes_by_name(layer.tops, shapes or [[settings.integer("batch_size", 1), *sizes], []]))
    # These settings lay in the layer's own block before transform_param was introduced.
    network.transform = Message({**settings.fields, **layer.message.child("transform_param").fields})
    network.training_layers.append(layer.name)
    network.is_training = True


def _number_tensors(path: Path, network: Network) -> dict[str, str]:
    """Rename each version of a blob to "blob\\nnumber" (SSA form). Return the last version of each blob."""
    latest = {name: name for name in network.inputs}
    for number, layer in enumerate(network.layers):
        for bottom in layer.bottoms:
            if bottom not in latest:
                raise StudioError(
                    f"Layer {layer.name!r} of {path.name} reads the blob {bottom!r}, which nothing before it makes.",
                    "Correct the name, or declare that blob as an input.",
                )
        layer.bottoms = [latest[bottom] for bottom in layer.bottoms]
        latest.update({top: f"{top}\n{number}" for top in layer.tops})
        layer.tops = [latest[top] for top in layer.tops]
    return latest


def _layer_results(network: Network) -> dict[str, str]:
    return {layer.name: layer.tops[0] for layer in network.layers if layer.tops}


def _default_outputs(network: Network, latest: dict[str, str], labels: set[str], silenced: set[str]) -> dict[str, str]:
    """Return the tensors that no layer reads and that depend on the data, not only on the labels."""
    from_data = set(network.inputs) - labels or set(network.inputs)
    read = set(network.inputs)
    for layer in network.layers:
        read.update(layer.bottoms)
        if from_data.intersection(layer.bottoms):
            from_data.update(layer.tops)
    ends = {blob: last for blob, last in latest.items() if last not in read and last in from_data}
    return {blob: last for blob, last in ends.items() if blob not in silenced} or ends


def _name_tensors(network: Network, outputs: dict[str, str]) -> None:
    names = {name: name for name in network.inputs}
    taken = set(names)
    blobs = set(network.blob_names)

    def assign(tensor: str, *candidates: str) -> None:
        name = next((candidate for candidate in candidates if candidate not in taken), candidates[-1])
        while name in taken:
            name += "_"
        names[tensor] = name
        taken.add(name)

    for name, tensor in outputs.items():
        if tensor not in names:
            assign(tensor, name)
    for layer in network.layers:
        for top in [top for top in layer.tops if top not in names]:
            blob = top.rpartition("\n")[0]
            assign(top, blob, *[layer.name] * (layer.name not in blobs), f"{blob}/{layer.type}")
        layer.bottoms, layer.tops = ([names[tensor] for tensor in side] for side in (layer.bottoms, layer.tops))
    network.outputs = list(dict.fromkeys(names[tensor] for tensor in outputs.values()))


def _remove_unused(network: Network) -> None:
    needed, kept = set(network.outputs), []
    for layer in reversed(network.layers):
        if needed.intersection(layer.tops):
            needed.update(layer.bottoms)
            kept.append(layer)
        elif any(layer.shared_names):
            network.unused_layers.append(layer)
    network.layers = kept[::-1]
    network.inputs = {name: shape for name, shape in network.inputs.items() if name in needed}


def _merge_batch_norms(network: Network) -> None:
    """Merge into each BatchNorm the Scale that is its only consumer, as its gamma and beta."""
    use_counts = Counter([*network.outputs, *(bottom for layer in network.layers for bottom in layer.bottoms)])
    norms = {
        layer.tops[0]: layer
        for layer in network.layers
        if layer.kind == "batchnorm" and use_counts[layer.tops[0]] == 1 and not _has_gamma_beta(layer)
    }
    blobs, kept = set(network.blob_names) | set(network.outputs), []
    renamed: dict[str, str] = {}
    for layer in network.layers:
        per_channel = layer.settings.text("axis", "1") == layer.settings.text("num_axes", "1") == "1"
        if layer.kind == "scale" and len(layer.bottoms) == 1 and layer.bottoms[0] in norms and per_channel:
            norm = norms[layer.bottoms[0]]
            norm.scale = layer
            if layer.tops[0] in blobs:
                norm.tops = layer.tops
            else:  # it worked in place, so the pair's result keeps the BatchNorm's name
                renamed[layer.tops[0]] = norm.tops[0]
        else:
            layer.bottoms = [renamed.get(bottom, bottom) for bottom in layer.bottoms]
            kept.append(layer)
    network.layers = kept


def _has_gamma_beta(norm: CaffeLayer) -> bool:
    """Whether a BatchNorm holds its own gamma and beta, as it can in NVIDIA's fork."""
    return norm.settings.flag("scale_bias") or "scale_filler" in norm.settings or "bias_filler" in norm.settings
