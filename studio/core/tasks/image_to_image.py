"""Models that give an image: super-resolution, denoising, style transfer, depth."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from studio.core.data import Sample, open_image
from studio.core.data.preprocessing import swap_red_blue
from studio.core.data.task_spec import TaskSpec
from studio.core.runtime import Arrays
from studio.core.tasks.base import SCORE_THRESHOLD, Prediction, Task
from studio.core.tasks.classes import ClassNames
from studio.core.tasks.facts import ModelFacts, Output
from studio.core.tasks.maps import map_layout, planes_of
from studio.core.tasks.metrics.base import Metric, Score, no_ground_truth
from studio.core.tasks.metrics.uncertainty import jackknife

if TYPE_CHECKING:
    from PIL.Image import Image

_MAX_PSNR = 100.0  # stands for two equal images
# A segmenter of one or three classes ends in these too, with logits that are no picture.
_PLAIN_HEAD = {"Conv", "ConvTranspose", "Resize", "Upsample", "Slice", "BatchNormalization"}


@dataclass(frozen=True)
class OutputImage(Prediction):
    pixels: np.ndarray  # height x width x channels; RGB or grey, from 0 to 255

    def lines(self, names: ClassNames, threshold: float = SCORE_THRESHOLD) -> list[str]:
        return [f"A picture of {self.pixels.shape[1]}×{self.pixels.shape[0]} pixels."]

    def draw(self, image: Image | None, names: ClassNames, threshold: float = SCORE_THRESHOLD) -> Image:
        from PIL import Image

        return Image.fromarray(np.broadcast_to(self.pixels, (*self.pixels.shape[:2], 3)).copy())


class ImageToImage(Task):
    kind = "image-to-image"
    title = "Gives a picture"
    settings = ("output", "output_range")
    needs = "a picture as input, and an output of the same proportions with 1, 3 or 4 channels"

    @classmethod
    def recognise(cls, facts: ModelFacts) -> TaskSpec | None:
        layout = map_layout(facts.outputs[0], facts) if len(facts.outputs) == 1 else None
        if layout and layout.channels in (1, 3) and _ends_as_an_image(facts.outputs[0], layout.scale, facts):
            return cls.fit(TaskSpec(kind=cls.kind, evidence="the shape of its output"), facts)
        return None

    @classmethod
    def fit(cls, spec: TaskSpec, facts: ModelFacts) -> TaskSpec | None:
        for output in facts.candidates(spec.output):
            if (layout := map_layout(output, facts)) and layout.channels in (1, 3, 4) and output.is_real:
                bounded = {"Sigmoid": (0, 1), "Tanh": (-1, 1)}.get(output.last_operator)
                return spec.replace(
                    output=output.name, channels_last=layout.channels_last, output_range=spec.output_range or bounded
                )
        return None

    def predict(self, outputs: Arrays, sample: Sample) -> OutputImage:
        planes = planes_of(outputs[self.spec.output or ""], self.spec.channels_last)[:3]
        values = np.nan_to_num(planes.astype(np.float32), posinf=0, neginf=0)
        if self.spec.output_range is None and self.image and len(values) == min(self.image.channels, 3):
            mean, std = self.image.scaling(*values.shape[1:])  # it is scaled as the input is
            values = values * (std[:3] if std.ndim else std) + (mean[:3] if mean.ndim else mean)
        else:  # a depth map has no scale of its own
            black, white = self.spec.output_range or (float(values.min()), float(values.max()))
            values = (values - black) * (255 / ((white - black) or 1))
        if self.image and self.image.record.channel_order == "BGR":
            values = swap_red_blue(values)
        return OutputImage(values.round().clip(0, 255).astype(np.uint8).transpose(1, 2, 0))

    def metric(self, data_classes: Sequence[str]) -> Metric:
        return Psnr()


def _ends_as_an_image(output: Output, scale: float | None, facts: ModelFacts) -> bool:
    operators = output.head_operators
    if scale is None:  # until a run shows its size, only a pixel shuffle tells
        return "DepthToSpace" in operators
    if scale < 0.9 or operators & {"Softmax", "LogSoftmax", "ArgMax"}:
        return False
    if scale > 1.1 or output.value is None or not _has_plain_head(output):
        return True
    node, graph = output.last_node, facts.model.graph if facts.model else ()
    weights = node.inputs[1] if node and node.op_type == "Conv" else None
    kernel = weights.shape[-1] if weights is not None and weights.shape else None
    # Style transfer and SRCNN end in a wide kernel, where a class head looks at one pixel or at nine.
    return (isinstance(kernel, int) and kernel >= 5) or any(each.op_type == "DepthToSpace" for each in graph)


def _has_plain_head(output: Output) -> bool:
    node = output.last_node
    if node and node.op_type == "Add":  # of a bias; adding the input back is how a restorer ends
        constants = [value for value in node.inputs if value is not None and value.is_initializer()]
        return bool(constants) and output.head_operators - {"Add"} <= _PLAIN_HEAD
    return output.head_operators <= _PLAIN_HEAD


class Psnr(Metric[OutputImage]):
    """The mean over the images of the peak signal-to-noise ratio, on all channels, where the model saw the image."""

    def __init__(self) -> None:
        self._values: list[float] = []

    def add(self, prediction: OutputImage, sample: Sample) -> float | None:
        from PIL.Image import Resampling

        if sample.annotation.target is None or sample.placement is None:
            return None
        height, width, channels = prediction.pixels.shape
        target = open_image(sample.annotation.target).convert("RGB" if channels == 3 else "L")
        in_target, (left, top, right, bottom) = sample.placement.resized(target.size).shared_boxes((width, height))
        resized = target.resize((right - left, bottom - top), Resampling.BICUBIC, in_target)
        expected = np.atleast_3d(np.asarray(resized, np.float32))
        error = np.mean(np.square(prediction.pixels[top:bottom, left:right] - expected))
        self._values.append(min(float(10 * np.log10(255**2 / error)), _MAX_PSNR) if error else _MAX_PSNR)
        return self._values[-1] / _MAX_PSNR

    def score(self) -> Score:
        if not self._values:
            raise no_ground_truth("target pictures", "Give a folder with the subfolders “inputs” and “targets”.")
        values = np.array(self._values)
        partials = jackknife(lambda kept: values[kept].mean(), len(values))
        return Score("PSNR", float(values.mean()), len(values), unit="dB", partials=partials)
