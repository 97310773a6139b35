"""What the steps that change to a narrower type share: they go by the range that the inputs can have."""

from collections.abc import Sequence
from typing import Annotated, Any

import onnx_ir as ir
from pydantic import Field

from studio.core.data import FeedOptions, SampleOptions
from studio.core.data.datasets import FILE_FILTER
from studio.core.data.options import Text
from studio.core.jobs import StudioError, call_in_worker, log
from studio.core.jobs.options import FilePicker
from studio.core.jobs.workers import propagating_kills
from studio.core.passes.matching import first_input, is_op
from studio.core.runtime import OnnxEngine
from studio.core.runtime.ort.engine import ONNX_RUNTIME
from studio.core.steps.base import Change, Step
from studio.core.steps.optimize.base import Rewrite
from studio.core.steps.optimize.input_ranges import InputRanges
from studio.core.steps.optimize.integer_bounds import IntegerBounds, is_integer

MASK_THRESHOLD = 1e8  # masks add such numbers to rule a score out
_INTEGER_HEADROOM = 16  # times the largest integer in the samples
_MEASURE = "studio.core.steps.optimize.activation_ranges:measure_peaks"

Peaks = dict[str, tuple[float, float]]  # see `measure_peaks`


class Narrowing(Rewrite, FeedOptions):
    samples: Annotated[Text, FilePicker("either", FILE_FILTER)] = Field(
        None,
        title="Samples",
        description="Real inputs, the largest among them, that show how large the values get. Without them, what "
        "depends on an input of unknown range keeps its type. If empty, the test data of the check is used.",
    )

    @classmethod
    def questions(cls, model: ir.Model) -> dict[str, Any]:
        unasked = {*FeedOptions.model_fields, *([] if cls().input_ranges(model).unknown else ["samples"])}
        return {name: None for name in cls.model_fields if name not in unasked}

    def input_ranges(self, model: ir.Model) -> InputRanges:
        return InputRanges(OnnxEngine(model, "the model"), self)

    def measure(self, model: ir.Model) -> Peaks | None:
        """None if the model does not run, which the check then says."""
        data = SampleOptions.from_options(self).replace(inputs=self.samples)
        try:
            with propagating_kills():
                return dict(call_in_worker(ONNX_RUNTIME, _MEASURE, model, data, MASK_THRESHOLD))
        except StudioError as error:
            if self.samples:
                raise
            log(f"The sizes of the values could not be measured: {error}")
            return None

    def integer_bounds(self, nodes: Sequence[ir.Node], ranges: InputRanges, peaks: Peaks | None) -> IntegerBounds:
        """Samples bound the inputs, and the floats that are cast to integers. The rest is worked out from those."""
        known: dict[str, float] = {}
        if self.samples and peaks:
            casts = [node for node in nodes if is_op(node, "Cast") and not is_integer(first_input(node))]
            sources = [*ranges.unknown, *(node.outputs[0].name for node in casts)]
            known = {name: _INTEGER_HEADROOM * max(peaks[name][0], 1) for name in sources if name in peaks}
        return IntegerBounds(nodes, known | dict.fromkeys(ranges.masks, 1))

    def explained(self, change: Change, left: str, unknown: list[str]) -> Change:
        """Add to the summary what was `left` in the wide type, and how to get it narrowed."""
        if unknown and not self.samples:
            left += f", since the range of {', '.join(unknown[:3])} is not known: give test data (--inputs) to go by"
        return Change(f"{change.summary}; {left}", change.touched)


def with_test_data(step: Step, data: SampleOptions) -> Step:
    """Give a narrowing step that has no samples of its own those of the check, with the way to prepare them."""
    if not isinstance(step, Narrowing) or step.samples:
        return step
    feeding = {name: value for name, value in FeedOptions.from_options(data).given().items() if value is not None}
    return step.replace(**feeding | step.given() | ({"samples": data.inputs} if data.inputs else {}))
