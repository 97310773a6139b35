"""Rewrites of a model's image input. Both update the record of its preprocessing."""

import dataclasses
from collections.abc import Callable
from typing import Annotated

import numpy as np
import onnx_ir as ir
from pydantic import Field

from studio.core.compare.preprocessing import record_preprocessing, settle_preprocessing
from studio.core.data import (
    ImageInput,
    Preprocessing,
    PreprocessingOptions,
    SampleOptions,
    expected_preprocessing,
    find_image_input,
    preprocessing_of,
    set_preprocessing,
)
from studio.core.data.preprocessing import Layout
from studio.core.jobs import StudioError
from studio.core.jobs.options import ChoiceLabels
from studio.core.model import TensorSpec, real_inputs
from studio.core.passes.rewriter import Rewriter, rewriting
from studio.core.runtime import OnnxEngine
from studio.core.steps.base import Change, Step
from studio.core.steps.optimize.base import MatchedNames, Rewrite, output_names
from studio.core.steps.optimize.no_ops import no_op
from studio.core.steps.optimize.transposes import transpose_chain, transposes_around


class InputLayout(Rewrite):
    """Makes the model take its picture with the channels last (NHWC), as cameras give it, or first (NCHW)."""

    id = "input-layout"
    title = "NCHW or NHWC input"

    layout: Annotated[
        Layout | None,
        ChoiceLabels({None: "The other one", "NHWC": "NHWC: channels last", "NCHW": "NCHW: channels first"}),
    ] = Field(None, title="Layout", description="The order of the input's dimensions.")

    def find(self, rewriter: Rewriter) -> list[MatchedNames]:
        found = _image_input(rewriter.model)
        return [output_names(found[1].consumers())] if found and found[0].layout != self.layout else []

    def apply(self, model: ir.Model) -> Change:
        image, value = _require_image_input(model)
        layout = self.layout or ("NHWC" if image.layout == "NCHW" else "NCHW")
        if layout == image.layout:
            return Change(f"{value.name} was {layout} already")
        record = expected_preprocessing(model) or Preprocessing(is_guess=True)
        order = [0, 2, 3, 1] if layout == "NHWC" else [0, 3, 1, 2]
        order = order if image.batched else [axis - 1 for axis in order[1:]]
        value.shape = ir.Shape([(image.spec.shape or (None,) * 4)[axis] for axis in order])
        with rewriting(model) as rewriter:
            _insert_after(rewriter, value, lambda: rewriter.op("Transpose", value, perm=np.argsort(order)))
            rewriter.run([transpose_chain, transposes_around, no_op])
        set_preprocessing(model, record.replace(layout=layout))
        return Change(f"Made {value.name} {layout}", (value.name or "",))


class BuildInPreprocessing(Rewrite, PreprocessingOptions):
    """Builds the subtraction of the mean and the division by the deviation into the model, which then takes plain
    pixels from 0 to 255."""

    id = "build-in-preprocessing"
    title = "Build preprocessing into the model"

    take_bytes: bool = Field(False, title="Take bytes", description="The input becomes uint8, as a camera gives it.")

    def find(self, rewriter: Rewriter) -> list[MatchedNames]:
        found = _image_input(rewriter.model)
        applies = found and not found[0].record.in_graph and found[0].spec.dtype.startswith("float")
        return [output_names(found[1].consumers())] if found and applies else []

    def apply(self, model: ir.Model) -> Change:
        image, value = _require_image_input(model)
        if image.record.in_graph or not image.spec.dtype.startswith("float"):
            raise StudioError("The model takes plain pixels already.", "Its preprocessing must not be applied twice.")
        record_preprocessing(model, "The model", SampleOptions.from_options(self), builds_in=True)
        record = preprocessing_of(model)
        assert record
        _, height, width = image.fixed_sizes
        if record.mean_picture and not (height and width):
            raise StudioError("A mean picture needs an input of fixed size.", "Set the input's shape first.")
        mean, std = dataclasses.replace(image, record=record).scaling(height or 1, width or 1)
        if image.layout == "NHWC":
            mean, std = mean.transpose(1, 2, 0), std.transpose(1, 2, 0)
        working_type = value.dtype
        if self.take_bytes:
            value.type = ir.TensorType(ir.DataType.UINT8)

        def prepare() -> ir.Value:
            result = rewriter.op("Cast", value, to=working_type) if self.take_bytes else value
            result = rewriter.op("Sub", result, rewriter.weight(mean, result)) if mean.any() else result
            return rewriter.op("Mul", result, rewriter.weight(1 / std, result)) if (std != 1).any() else result

        with rewriting(model) as rewriter:
            _insert_after(rewriter, value, prepare)
        set_preprocessing(model, record.replace(in_graph=True))
        return Change(f"Built the preprocessing into the model ({record.sentence()})", (value.name or "",))


def with_known_preprocessing(step: Step, model: ir.Model, data: SampleOptions) -> Step:
    """Tell a step that builds the preprocessing in what the test data's settings, or its pictures, show of it.

    Raises `UnknownPreprocessing`, with the model's answers to those pictures. Any other step comes back as it is.
    """
    if not isinstance(step, BuildInPreprocessing) or not step.leaves_guess(preprocessing_of(model)):
        return step
    data = data.replace(**PreprocessingOptions.from_options(step).given())
    with OnnxEngine(model, "The model") as engine:
        settled = settle_preprocessing(engine, data, builds_in=True)
    return step.replace(**PreprocessingOptions.from_options(data).given() | (settled.settings if settled else {}))


def _image_input(model: ir.Model) -> tuple[ImageInput, ir.Value] | None:
    inputs = {value.name: value for value in real_inputs(model) if value.uses()}
    found = find_image_input([TensorSpec.of(value) for value in inputs.values()], preprocessing_of(model))
    return (found, inputs[found.spec.name]) if found else None


def _require_image_input(model: ir.Model) -> tuple[ImageInput, ir.Value]:
    if found := _image_input(model):
        return found
    raise StudioError("No input of this model takes a picture.", "This rewrite is for models of pictures.")


def _insert_after(rewriter: Rewriter, value: ir.Value, make: Callable[[], ir.Value]) -> None:
    uses = list(value.uses())
    rewriter.insert_at(rewriter.model.graph[0])
    rewriter.scope = value.name or "input"
    made = make()
    for node, index in uses:
        node.replace_input_with(index, made)
