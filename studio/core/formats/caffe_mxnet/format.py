"""The part of a format that pairs its two files, settles the inputs' sizes and lists what cannot be converted."""

import contextlib
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from studio.core.formats.base import DEFAULT_OPSET, Format, Proposal, ReadOptions, ReadResult, Source
from studio.core.formats.caffe_mxnet.cutting import cutting_advice, last_tensors_before
from studio.core.formats.caffe_mxnet.network import NetworkDescription, Shape, refuse_vast
from studio.core.formats.caffe_mxnet.paired_files import Fit, find_partner
from studio.core.jobs import StudioError
from studio.core.model import InputShape
from studio.core.model.builder import InvalidNode
from studio.core.model.io.file_checks import check_model_file
from studio.core.runtime import CannotRun

OLDEST_OPSET = 11
_USUAL_SIDES = (224, 227, 299, 112, 32, 28, 48, 24, 12, 64, 96, 100, 128, 256, 300, 416, 512)


@dataclass(frozen=True)
class LayeredReading(ReadResult):
    blueprint: Any = field(default=None, repr=False)


class LayeredFormat(Format):
    description_kind: ClassVar[str]  # in messages: ".prototxt"
    weights_suffix: ClassVar[str]

    @abstractmethod
    def is_description(self, path: Path) -> bool: ...

    @abstractmethod
    def fit(self, description: Path, weights: Path) -> Fit: ...

    @abstractmethod
    def blueprint(self, description: Path, weights: Path | None, options: Any) -> NetworkDescription: ...

    def is_weights(self, path: Path) -> bool:
        return path.name.lower().endswith(self.weights_suffix)

    def recognise(self, paths: Sequence[Path]) -> Source | None:
        """A source's paths are the weights and then the description, or the description alone."""
        weights = [path for path in paths if self.is_weights(path)]
        others = [path for path in paths if path not in weights]
        if not all(path.is_file() for path in paths):
            return None
        if len(weights) == 1 and len(others) <= 1:
            return Source(self, (weights[0], others[0] if others else self._description_for(weights[0])))
        if weights or len(others) != 1 or not self.is_description(others[0]):
            return None
        candidates = [path for path in others[0].parent.iterdir() if self.is_weights(path) and path.is_file()]
        found = find_partner(others[0], candidates, lambda path: self.fit(others[0], path))
        return Source(self, (found, others[0]) if found else (others[0],))

    def is_view_only(self, source: Source) -> bool:
        return len(source.paths) == 1

    def inspect(self, source: Source, options: ReadOptions) -> Proposal:
        plan = self._blueprint_of(source, options)
        warnings, obstacles, outputs = [], [], plan.outputs
        shapes, guessed = _settle_shapes(plan, options.input_shapes)
        if guessed:
            warnings.append(f"The files do not give the size of {_listed(guessed)}. Check the size proposed here.")
        if plan.weights_path and plan.unsupported:
            obstacles = ["These layers cannot be converted:", *_by_type(plan.unsupported)]
            if ends := _ends_before_unsupported(plan):
                obstacles.append(f"The outputs proposed here convert the part before them: {', '.join(ends)}.")
                outputs = ends
            else:
                obstacles.append("To convert the part before them, choose its last tensors as the outputs.")
        else:
            try:
                plan.build(shapes, _opset_of(options))
            except InvalidNode as error:
                warnings.append(str(error))
        weights = f"the weights in {plan.weights_path.name}" if plan.weights_path else "no weights"
        count = len({layer.node for layer in plan.layers})
        return Proposal(
            f"{self.title} network of {count} layers in {plan.description.name}, with {weights}.",
            {"input_shapes": [InputShape(*entry) for entry in shapes.items()], "output_names": outputs},
            {"output_names": plan.tensor_names},
            [*self._weightless_notes(plan), *warnings],
            obstacles,
        )

    def read(self, source: Source, options: ReadOptions) -> LayeredReading:
        plan = self._blueprint_of(source, options)
        if plan.weights_path and plan.unsupported:
            layers = "; ".join(_by_type(plan.unsupported))
            raise StudioError(
                f"{plan.description.name} has layers that cannot be converted: {layers}.",
                cutting_advice(_ends_before_unsupported(plan)),
            )
        shapes, guessed = _settle_shapes(plan, options.input_shapes)
        inputs = [InputShape(*entry) for entry in shapes.items()]
        proposed = " ".join(f"--input {entry}" for entry in inputs if entry.name in guessed)
        if guessed and plan.weights_path:
            raise StudioError(
                f"{plan.description.name} does not give the size of {_listed(guessed)}.",
                f"Give the size that the model was trained with, as in {proposed}.",
            )
        model = plan.build(shapes, _opset_of(options))
        paired = plan.weights_path and f"Read {plan.description.name} with the weights in {plan.weights_path.name}."
        notes = [*([paired] if paired else self._weightless_notes(plan)), *plan.notes]
        if guessed:
            notes.append(
                f"The file gives no input size, so the shapes shown are for {proposed.replace('--input ', '')}."
            )
        if not plan.weights_path:
            model.doc_string, model.graph.name = notes[0], f"{model.graph.name} (no weights)"
        return LayeredReading(model, options.replace(input_shapes=inputs), notes, blueprint=plan)

    def runnable(self, reading: ReadResult) -> Any:
        """The blueprint behind a reading, for an engine."""
        assert isinstance(reading, LayeredReading)
        if not reading.blueprint.weights_path:
            raise CannotRun(
                f"{reading.blueprint.description.name} has no weights, so it can only be viewed.",
                f"Put its {self.weights_suffix} file in the same folder and open it again.",
            )
        return reading.blueprint

    def _blueprint_of(self, source: Source, options: ReadOptions) -> NetworkDescription:
        for path in source.paths:
            check_model_file(path)
        return self.blueprint(source.paths[-1], source.path if len(source.paths) > 1 else None, options)

    def _description_for(self, weights: Path) -> Path:
        candidates = [path for path in weights.parent.iterdir() if path.is_file() and self.is_description(path)]
        if found := find_partner(weights, candidates, lambda path: self.fit(path, weights)):
            return found
        raise StudioError(
            f"{weights.name} holds only weights, and no {self.description_kind} file in its folder goes with them.",
            f"Put the network's {self.description_kind} file beside it, or name both files.",
        )

    def _weightless_notes(self, plan: NetworkDescription) -> list[str]:
        if plan.weights_path:
            return []
        return [
            f"No weights: the folder of {plan.description.name} has no {self.weights_suffix} file that goes with it. "
            "The network can be viewed, but not run or saved."
        ]


def _opset_of(options: ReadOptions) -> int:
    if options.opset is not None and options.opset < OLDEST_OPSET:
        raise StudioError(f"This model cannot be written at opset {options.opset}.", f"Choose {OLDEST_OPSET} or later.")
    return options.opset or DEFAULT_OPSET


def _ends_before_unsupported(plan: NetworkDescription) -> list[str]:
    return last_tensors_before({name for name, _ in plan.unsupported}, plan.layers, plan.outputs)


def _by_type(layers: Sequence[tuple[str, str]]) -> list[str]:
    names: dict[str, list[str]] = {}
    for name, kind in layers:
        names.setdefault(kind, []).append(name)
    return [f"{', '.join(of_kind)} ({kind})" for kind, of_kind in names.items()]


def _listed(names: Sequence[str]) -> str:
    return f"the input{'s' * (len(names) > 1)} {' and '.join(map(repr, names))}"


def _settle_shapes(plan: NetworkDescription, asked: Sequence[InputShape]) -> tuple[dict[str, Shape], list[str]]:
    """Every input's shape, and the names of those for which it is a guess."""
    for entry in asked:
        if entry.name not in plan.inputs:
            raise StudioError(
                f"{plan.description.name} has no input called {entry.name!r}.",
                f"Its inputs are: {', '.join(plan.inputs)}.",
            )
        if entry.dtype not in (None, "float32"):
            raise StudioError(f"The input {entry.name!r} is float32, not {entry.dtype}.", "Leave the type out.")
    given = {**plan.inputs, **{entry.name: entry.shape for entry in asked if entry.shape is not None}}
    for name, shape in given.items():
        refuse_vast(f"The input {name!r} of {plan.description.name}", shape or ())
    unknown = [name for name, shape in given.items() if shape is None]
    sides = dict.fromkeys([*plan.likely_sides, *_USUAL_SIDES])
    guesses = [
        {name: picture if shape is None else shape for name, shape in given.items()}
        for side in sides
        for picture in (*((1, channels, side, side) for channels in (3, 1, 2, 4)), (1, side, side, 3))
    ]
    for guess in guesses if unknown and not (plan.weights_path and plan.unsupported) else ():
        with contextlib.suppress(InvalidNode):
            plan.build(guess, DEFAULT_OPSET)
            return guess, unknown
    return guesses[0], unknown
