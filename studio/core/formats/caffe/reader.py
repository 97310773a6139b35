"""Converts a Caffe network and its weights to ONNX."""

from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

import onnx_ir as ir

from studio.core.data import set_preprocessing
from studio.core.formats.caffe.caffemodel import Caffemodel
from studio.core.formats.caffe.dialects import CaffeLayer, adapt_nvidia_batch_norm, needs_weights
from studio.core.formats.caffe.layers import TYPE_NAMES, converter_of
from studio.core.formats.caffe.layers.context import BuildState, LayerContext
from studio.core.formats.caffe.layers.conv_pool import swapped_channels
from studio.core.formats.caffe.network import read_network
from studio.core.formats.caffe.options import CaffeOptions
from studio.core.formats.caffe.preprocessing import InputTransform, input_transform_of, training_preprocessing
from studio.core.formats.caffe.training_files import transform_beside
from studio.core.formats.caffe_mxnet.network import NetworkReader, Shape, convert_layer, name_results
from studio.core.formats.caffe_mxnet.paired_files import stem_of
from studio.core.formats.caffe_mxnet.patterns import fixed_size
from studio.core.formats.caffe_mxnet.weights import Initializers, Weight
from studio.core.jobs import StudioError, report
from studio.core.model.builder import GraphBuilder, InvalidNode
from studio.core.runtime import Layer

# Settings that matter only to training, to speed, or to what Caffe prints and saves.
_IRRELEVANT_SETTINGS = frozenset(
    """engine force_nd_im2col moving_average_fraction stable_prod_grad debug_info save_output_param visualize
    visualize_threshold save_file cudnn_math_override conv_algos_override""".split()  # noqa: SIM905
)


class CaffeReader(NetworkReader):
    def __init__(self, description: Path, weights: Path | None, options: CaffeOptions) -> None:
        super().__init__(description, weights)
        self.network = network = read_network(description, options.output_names)
        self.options = options
        self.input_transform: InputTransform | None = None
        self.inputs, self.outputs, self.tensor_names = network.inputs, network.outputs, network.blob_names
        self.layers = [_layer_info(layer, top) for layer in network.layers for top in layer.tops]
        resized = network.transform.child("resize_param").integers("height") + network.transform.integers("new_height")
        self.likely_sides = [side for side in network.transform.integers("crop_size") + resized if side]
        found = transform_beside(description, network) if weights and not network.is_training else None
        self._training_file, self._transform = found or (description, network.transform)
        self.trained_with = training_preprocessing(self._transform, description.parent)
        if weights:
            self._attach_weights(Caffemodel(weights))
        self.unsupported = [(layer.name, layer.type) for layer in network.layers if not converter_of(layer)]

    def build(self, shapes: dict[str, Shape], opset: int) -> ir.Model:
        network = self.network
        builder = GraphBuilder(network.name, opset, [*shapes, *(layer.name for layer in self.layers)])
        missing = None if self.weights_path else self.description.with_name(f"{stem_of(self.description)}.caffemodel")
        self.parameters = []
        build = BuildState(builder, Initializers(builder), missing, set(), self.parameters)
        values = {name: builder.input(name, shape) for name, shape in shapes.items()}
        self.input_transform = transform = input_transform_of(shapes, self.trained_with, self.options)
        if transform:
            values[transform.name] = self._preprocess_input(build, transform, values[transform.name])
        for done, layer in enumerate(network.layers):
            report(f"Reading {self.description.name}", done / len(network.layers))
            with self.converting(builder, layer.name, layer.type):
                inputs = [values[bottom] for bottom in layer.bottoms]
                results = name_results(builder, _convert(build, layer, inputs), inputs, layer.type, layer.tops)
            values.update(zip(layer.tops, results, strict=True))
        for name in network.outputs:
            builder.output(values[name])
        if transform:
            self.input_transform = transform.corrected_for(builder.model) if self.weights_path else transform
            set_preprocessing(builder.model, self.input_transform.record)
        self.notes = self._notes()
        return builder.finish()

    def _attach_weights(self, caffemodel: Caffemodel) -> None:
        layers = [part for layer in self.network.layers for part in (layer, layer.scale) if part]
        for name, count in Counter(layer.name for layer in layers if needs_weights(layer)).items():
            if count > 1:
                raise StudioError(
                    f"{self.description.name} has {count} layers with weights that are all called {name!r}.",
                    "Use the prototxt that the model was trained with.",
                )
        shared: dict[str, Weight] = {}
        for layer in [*layers, *self.network.unused_layers]:
            layer.blobs = caffemodel.blobs(layer.name) or layer.blobs
            shared.update((name, blob) for name, blob in zip(layer.shared_names, layer.blobs, strict=False) if name)
        for layer in layers:
            for index, name in enumerate(layer.shared_names):
                if name in shared and index <= len(layer.blobs):
                    layer.blobs[index : index + 1] = [shared[name]]
            adapt_nvidia_batch_norm(layer)

    def _preprocess_input(self, build: BuildState, transform: InputTransform, x: ir.Value) -> ir.Value:
        build.builder.scope = transform.name
        x = transform.scale_in_graph(build.builder, x) if transform.embeds_mean else x
        if not transform.swaps_channels:
            return x
        consumers = [layer for layer in self.network.layers if _reads_values_of(layer, transform.name)]
        if all(_can_swap(layer) for layer in consumers):
            build.rgb_convs.update(layer.name for layer in consumers)
            return x
        return build.builder.op("Gather", x, swapped_channels(fixed_size(x, 1)), axis=1, name="swap_red_and_blue")

    def ignored_settings(self) -> dict[str, list[str]]:
        """Map each setting that only a fork knows to the layers that have it. Ask once the layers are converted."""
        ignored = defaultdict(list)
        for layer in self.network.layers if self.weights_path else ():
            for key in layer.settings.fields.keys() - layer.settings.read_keys - _IRRELEVANT_SETTINGS:
                if not key.endswith("filler"):
                    ignored[key].append(layer.name)
        return ignored

    def _notes(self) -> list[str]:
        network = self.network
        notes = []
        if network.training_layers:
            notes.append(
                f"Layers that only training needs were left out: {', '.join(dict.fromkeys(network.training_layers))}."
            )
        if self.input_transform and self.weights_path and not self.options.gives_scaling:
            notes += self._notes_on_training(self.input_transform)
        for key, names in sorted(self.ignored_settings().items()):
            others = f" and {len(names) - 1} more" if len(names) > 1 else ""
            notes.append(f"The setting {key} of layer {names[0]!r}{others} comes from a fork of Caffe and was ignored.")
        return notes + (self.input_transform.messages() if self.input_transform and self.weights_path else [])

    def _notes_on_training(self, transform: InputTransform) -> list[str]:
        file_name, mean_file = self._training_file.name, self._transform.text("mean_file")
        if mean_file and not any(self.trained_with.mean):
            return [f"{file_name} names the mean file {mean_file}, which is missing or damaged. Choose it as the Mean."]
        is_taken = self._training_file != self.description and not transform.is_guess
        return [f"The mean and scale of its pictures are taken from {file_name}."] if is_taken else []


def _layer_info(layer: CaffeLayer, top: str) -> Layer:
    attributes = {"epsilon": layer.settings.text("eps", "1e-5").rstrip("fF")} if layer.kind == "batchnorm" else {}
    return Layer(top, TYPE_NAMES.get(layer.kind, layer.type), tuple(layer.bottoms), layer.name, attributes=attributes)


def _convert(build: BuildState, layer: CaffeLayer, inputs: list[ir.Value]) -> list[ir.Value]:
    def add_foreign() -> list[ir.Value]:
        settings = {key: ", ".join(map(str, values)) for key, values in layer.settings.fields.items()}
        return build.builder.custom_op("caffe", layer.type, len(layer.tops), inputs, settings)

    converter = converter_of(layer)
    convert = partial(converter, LayerContext(build, layer, inputs)) if converter else None
    results = convert_layer(convert, inputs, add_foreign if build.missing_file else None)
    if len(results) != len(layer.tops):
        raise InvalidNode(f"It has {len(layer.tops)} tops where {len(results)} are expected.", "Correct the prototxt.")
    return results


def _reads_values_of(layer: CaffeLayer, tensor: str) -> bool:
    only_for_size = layer.kind in ("priorbox", "crop", "interp")
    return tensor in (layer.bottoms[:1] if only_for_size else layer.bottoms)


def _can_swap(layer: CaffeLayer) -> bool:
    return layer.kind == "convolution" and len(layer.bottoms) == 1 and layer.settings.text("group", "1") == "1"
