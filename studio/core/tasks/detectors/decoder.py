"""Builds the one ONNX graph that turns any detector's outputs into its best detections."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

import onnx_ir as ir

from studio.core.data.task_spec import TaskSpec
from studio.core.model.builder import GraphBuilder
from studio.core.passes.boxes import nms
from studio.core.tasks.detectors.base import (
    BOXES,
    KEYPOINTS,
    LABELS,
    LEFT_OUT,
    MAX_CANDIDATES,
    PROTOTYPES,
    SCORES,
    Candidates,
    Decoding,
    Size,
    sizes,
)
from studio.core.tasks.detectors.table import format_of
from studio.core.tasks.facts import Output

OPSET = 13  # the lowest that a decoder can be built in
MIN_SCORE = 0.001  # as low as mAP needs
MAX_DETECTIONS = 300
_FEW_CANDIDATES = 384  # some thirty objects; no fewer than the detections, so that all decoders give the same rows


def decoder_model(spec: TaskSpec, outputs: Sequence[Output], size: Size) -> ir.Model:
    """A model of its own, whose inputs are those of `outputs` that it needs, with the same names."""
    return _model(spec, outputs, size, lambda d: decode(d, d.b.constant([MIN_SCORE])))


def library_decoders(spec: TaskSpec, outputs: Sequence[Output], size: Size) -> list[ir.Model]:
    """As `decoder_model`, the quickest first. Each takes the score to beat as its first input.

    One whose `LEFT_OUT` is not above that score has given just what the last would.
    """
    whole, quick = (_model(spec, outputs, size, partial(_with_left_out, n)) for n in (MAX_CANDIDATES, _FEW_CANDIDATES))
    return [quick, whole] if _leaves_some_out(quick) and format_of(spec).iou_threshold else [whole]


def _with_left_out(max_candidates: int, d: Decoding) -> dict[str, ir.Value]:
    floor = d.b.input(decoded_name("floor"), [1])
    results = decode(replace(d, max_candidates=max_candidates), floor)
    lowest = (d.op("ReduceMax", d.column(kept, sizes(kept)[1] - 1)) for kept in d.cut_offs)
    return results | {LEFT_OUT: d.op("Max", floor, *lowest)}


def _leaves_some_out(decoder: ir.Model) -> bool:
    """Whether its `LEFT_OUT` is the largest of more than the floor alone."""
    largest = decoder.graph.outputs[-1].producer()
    return largest is not None and len(largest.inputs) > 1


def candidates_model(spec: TaskSpec, outputs: Sequence[Output], size: Size) -> ir.Model:
    """As `decoder_model`, but with every row and without NMS."""

    def candidates(d: Decoding) -> dict[str, ir.Value]:
        found = format_of(spec).decode(d)
        return {BOXES: found.boxes, SCORES: found.scores, **found.extras} | (
            {LABELS: found.labels} if found.labels else {}
        )

    return _model(spec, outputs, size, candidates)


def _model(
    spec: TaskSpec, outputs: Sequence[Output], size: Size, results: Callable[[Decoding], dict[str, ir.Value]]
) -> ir.Model:
    b = GraphBuilder("decoder", OPSET, [output.name for output in outputs])

    @cache
    def read(output: Output) -> ir.Value:
        return as_float32(b, b.input(output.name, output.shape, output.dtype))

    for name, value in results(Decoding(b, spec, outputs, size, read)).items():
        b.output(value, decoded_name(name))
    return b.finish()


def decoded_name(name: str) -> str:
    """An output of `decoder_model`. The detector's own outputs, which are its inputs, may have the plain name."""
    return f"decoded/{name}"


def as_float32(b: GraphBuilder, value: ir.Value) -> ir.Value:
    return value if value.dtype == ir.DataType.FLOAT else b.op("Cast", value, to=ir.DataType.FLOAT)


def decode(d: Decoding, floor: ir.Value, max_detections: int = MAX_DETECTIONS) -> dict[str, ir.Value]:
    """Add decoding and NMS. The results have a fixed number of rows, the best first, and are in the input's pixels.

    Scores up to `floor`, a list of one number, become 0.
    """
    d, output_format = replace(d, floor=floor), format_of(d.spec)
    found = output_format.decode(d)
    if found.labels is None:
        scores, labels, rows = _best_pairs(
            d, found, d.max_candidates if output_format.iou_threshold else max_detections
        )
    else:
        scores, rows = d.best(found.scores, sizes(found.scores)[1])
        labels = d.op("Cast", d.op("Round", d.rows(found.labels, rows)), to=ir.DataType.INT64)
    if output_format.iou_threshold:
        scores, kept = d.best(
            _suppressed(d, d.rows(found.boxes, rows), scores, labels, floor, max_detections), max_detections
        )
        labels, rows = d.rows(labels, kept), d.rows(rows, kept)
    results = {
        BOXES: d.rows(found.boxes, rows),
        SCORES: d.op("Where", d.op("Greater", scores, floor), scores, 0.0),
        LABELS: labels,
        **{name: value if name == PROTOTYPES else d.rows(value, rows) for name, value in found.extras.items()},
    }
    if d.spec.normalized:
        height, width = map(float, d.size)
        scales = {BOXES: [width, height, width, height], KEYPOINTS: [width, height, 1.0]}
        results |= {name: d.op("Mul", results[name], scale) for name, scale in scales.items() if name in results}
    return results


def _best_pairs(d: Decoding, found: Candidates, count: int) -> tuple[ir.Value, ir.Value, ir.Value]:
    """The best scores of any class in any row, with their classes and their rows. A box may be there as two classes."""
    scores, likely, classes = found.scores, None, sizes(found.scores)[2]
    if sizes(scores)[1] > count and classes > 1:
        _, likely = d.likeliest(d.op("ReduceMax", scores, axes=[2], keepdims=0), count)
        scores = d.rows(scores, likely)
    scores, pairs = d.likeliest(d.reshape(scores, -1), count)
    rows = d.op("Div", pairs, classes)
    return scores, d.op("Sub", pairs, d.op("Mul", rows, classes)), d.rows(likely, rows) if likely else rows


def _suppressed(
    d: Decoding, boxes: ir.Value, scores: ir.Value, labels: ir.Value, floor: ir.Value, max_detections: int
) -> ir.Value:
    """NMS within each class, in one pass: the classes' boxes are moved apart so that they cannot overlap."""
    distance = 4.0 * (1 if d.spec.normalized else max(d.size))
    shifts = d.op("Mul", d.op("Unsqueeze", d.op("Cast", labels, to=ir.DataType.FLOAT), axes=[2]), distance)
    threshold = d.spec.iou_threshold or format_of(d.spec).iou_threshold or 1.0
    return nms(d.b, d.op("Add", boxes, shifts), scores, threshold, floor, max_detections)
