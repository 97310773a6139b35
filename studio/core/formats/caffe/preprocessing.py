"""The preprocessing that a Caffe network expects, and the part of it that the converted model builds in."""

import contextlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx_ir as ir

from studio.core.data import Preprocessing, PreprocessingOptions
from studio.core.data.infer_input_range import estimate_pixel_range
from studio.core.data.preprocessing import swap_red_blue
from studio.core.formats.caffe.options import CaffeOptions
from studio.core.formats.caffe.prototxt import Message
from studio.core.formats.caffe_mxnet.network import Shape
from studio.core.jobs import StudioError
from studio.core.model.builder import GraphBuilder

_CAFFE_DEFAULT = Preprocessing(channel_order="BGR", layout="NCHW", std=(1.0,), antialias=False)


@dataclass(frozen=True)
class InputTransform:
    """The network's image input, and what the converted model does to it first."""

    name: str
    shape: Shape
    source: Preprocessing
    swaps_channels: bool
    embeds_mean: bool
    is_guess: bool  # neither the files nor the user gave a mean or a scale

    @property
    def record(self) -> Preprocessing:
        record = self.source.with_order("RGB") if self.swaps_channels else self.source
        return record.replace(in_graph=self.embeds_mean, is_guess=self.is_guess)

    def corrected_for(self, model: ir.Model) -> "InputTransform":
        """Correct a guessed pixel range: nets ported to Caffe mostly take 0 to 1, and deploy files do not say so."""
        is_contradicted = self.is_guess and estimate_pixel_range(model) == 1
        return replace(self, source=self.source.replace(std=(255.0,))) if is_contradicted else self

    def scale_in_graph(self, b: GraphBuilder, x: ir.Value) -> ir.Value:
        mean, std = self._mean_and_std()
        if mean.any():
            x = b.op("Sub", x, b.constant(mean, f"{self.name}_mean"), name="subtract_mean")
        if (std != 1).any():
            x = b.op("Div", x, b.constant(std, f"{self.name}_deviation"), name="divide_by_deviation")
        return x

    def for_network(self, x: np.ndarray) -> np.ndarray:
        """Turn the converted model's input into the input of the Caffe network."""
        images = swap_red_blue(x, 1) if self.swaps_channels else x
        if not self.embeds_mean:
            return images
        mean = self.source.mean_array(*self._size())
        return (images - mean) / np.array(self.source.std, np.float32).reshape(-1, 1, 1)

    def messages(self) -> list[str]:
        if self.shape[1] == 1:
            order = "grey pictures"
        elif self.swaps_channels:
            order = "RGB pictures: red and blue were exchanged, as the Caffe model took BGR"
        else:
            order = f"{self.source.channel_order} pictures, as the Caffe model did"
        scaling = " It subtracts the mean itself, so give it plain pixels from 0 to 255." if self.embeds_mean else ""
        pixels = "0 to 255, as is usual in Caffe" if self.source.std == (1,) else "0 to 1, as its first layer suggests"
        guess = (
            f"Its files give no mean or scale, so its pixels are taken from {pixels}. "
            "If it was trained otherwise, set the Mean or the Pixel scaling (--mean, --scaling)."
        )
        return [f"The model takes {order}.{scaling}", *([guess] if self.is_guess else [])]

    def _mean_and_std(self) -> tuple[np.ndarray, np.ndarray]:
        mean, std = self.record.mean_array(*self._size()), np.array(self.record.std, np.float32)
        return mean[None], std.reshape(1, -1, 1, 1)

    def _size(self) -> tuple[int, int]:
        """Return the height and width. A dynamic size counts as huge, so that no mean image covers it."""
        height, width = (size if isinstance(size, int) else 1 << 30 for size in self.shape[2:])
        return height, width


def input_transform_of(
    shapes: dict[str, Shape], trained_with: Preprocessing, options: CaffeOptions
) -> InputTransform | None:
    """Describe the network's image input; None if it has none."""
    name = next((name for name, shape in shapes.items() if len(shape) == 4 and shape[1] in (1, 3, 4)), None)
    if name is None:
        if options.take_rgb or options.embed_mean:
            raise StudioError(
                "This network takes no picture, so it has no colours to exchange or mean to subtract.",
                "Turn those options off.",
            )
        return None
    source, channels = options.merged_over(trained_with) or trained_with, shapes[name][1]
    if options.embed_mean and not any(source.mean) and set(source.std) == {1}:
        raise StudioError("There is no mean to build into the model.", "Give its numbers or its .binaryproto (--mean).")
    if options.embed_mean and not {len(source.mean), len(source.std)} <= {1, channels}:
        raise StudioError(
            f"The mean or the deviation does not suit the {channels} channels of the input {name!r}.",
            "Give one number, or one for each channel.",
        )
    swaps = options.take_rgb and source.channel_order == "BGR" and channels != 1
    is_guess = trained_with == _CAFFE_DEFAULT and not options.gives_scaling
    return InputTransform(name, shapes[name], source, swaps, options.embed_mean, is_guess)


def training_preprocessing(transform: Message, folder: Path) -> Preprocessing:
    """Return the data layer's preprocessing. Its mean file is looked for only beside the prototxt."""
    record = _CAFFE_DEFAULT.replace(
        mean=tuple(transform.numbers("mean_value")) or (0.0,), std=(1 / (transform.number("scale", 1) or 1),)
    )
    mean_file = folder / transform.text("mean_file").replace("\\", "/").rpartition("/")[2]
    with contextlib.suppress(StudioError):
        if mean_file.is_file():
            return PreprocessingOptions(mean=str(mean_file)).merged_over(record) or record
    return record
