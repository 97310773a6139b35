"""The sound features that a graph states in the front end that is cut off it."""

from collections.abc import Iterable

from studio.core.data.audio.record import SoundFeatures
from studio.core.formats.tensorflow.worker.graphs import GraphDef, NodeDef, Nodes, by_name, node_name
from studio.core.jobs import StudioError

_ONLY_SHAPING = ("Identity", "Reshape", "ExpandDims", "Squeeze")
_MAX_SHAPING = 8


def stated_mfcc(graph: GraphDef, inputs: Iterable[str]) -> tuple[SoundFeatures | None, list[str]]:
    """The MFCC that the graph computes as one of the tensors `inputs`, if it does, and a note for the user."""
    nodes = by_name(graph)
    mfcc = next(filter(None, (_source(nodes, tensor, "Mfcc") for tensor in inputs)), None)
    spectrogram = _source(nodes, mfcc.input[0], "AudioSpectrogram") if mfcc and len(mfcc.input) > 1 else None
    if not (mfcc and spectrogram and spectrogram.input):
        return None, []
    decoder = _source(nodes, spectrogram.input[0], "DecodeWav")
    if not (decoder or _source(nodes, spectrogram.input[0], "Placeholder")):  # the graph changes the sound first
        return None, []
    constant = _source(nodes, mfcc.input[1], "Const")
    rates = constant.attr["value"].tensor.int_val if constant else []
    length = decoder.attr["desired_samples"].i if decoder and "desired_samples" in decoder.attr else 0
    settings = mfcc.attr  # a file may leave out those that have their default
    try:
        features = SoundFeatures(
            kind="mfcc",
            rate=rates[0] if rates else SoundFeatures().rate,
            length=length if length > 0 else None,
            window_length=spectrogram.attr["window_size"].i,
            hop_length=spectrogram.attr["stride"].i,
            magnitude_squared="magnitude_squared" in spectrogram.attr and spectrogram.attr["magnitude_squared"].b,
            bands=settings["filterbank_channel_count"].i if "filterbank_channel_count" in settings else None,
            coefficients=settings["dct_coefficient_count"].i if "dct_coefficient_count" in settings else 13,
            low_hz=settings["lower_frequency_limit"].f if "lower_frequency_limit" in settings else None,
            high_hz=settings["upper_frequency_limit"].f if "upper_frequency_limit" in settings else None,
        )
    except StudioError:
        return None, []
    usual = "" if rates else " The graph leaves the rate open; this is that of TensorFlow's speech commands."
    return features, [f"Sounds are prepared as: {features.sentence()}.{usual}"]


def _source(nodes: Nodes, tensor: str, operator: str) -> NodeDef | None:
    """The node of that operator which gives the tensor's values."""
    for _ in range(_MAX_SHAPING):
        node = nodes.get(node_name(tensor))
        if node is None or node.op not in _ONLY_SHAPING or not node.input:
            return node if node is not None and node.op == operator else None
        tensor = node.input[0]
    return None
