"""The base of the two-file formats: pairs the files, resolves the input shapes and lists unsupported layers."""

import contextlib
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from studio.core.formats.base import DEFAULT_OPSET, Format, Proposal, ReadOptions, ReadResult, Source
from studio.core.formats.caffe_mxnet.cutting import cutting_advice, last_tensors_before
from studio.core.formats.caffe_mxnet.network import NetworkReader, Shape, check_tensor_size
from studio.core.formats.caffe_mxnet.paired_files import Fit, find_partner
from studio.core.jobs import StudioError
from studio.core.model import InputShape
from studio.core.model.builder import InvalidNode
from studio.core.model.io.file_checks import check_model_file
from studio.core.runtime import CannotRun

MIN_OPSET = 11
_COMMON_IMAGE_SIDES = (224, 227, 299, 112, 32, 28, 48, 24, 12, 64, 96, 100, 128, 256, 300, 416, 512)


@dataclass(frozen=True)
class TwoFileReadResult(ReadResult):
    reader: Any = field(default=None, repr=False)


class TwoFileFormat(Format):
    description_kind: ClassVar[str]  # in messages: ".prototxt"
    weights_suffix: ClassVar[str]

    @abstractmethod
    def is_description(self, path: Path) -> bool: ...

    @abstractmethod
    def fit(self, description: Path, weights: Path) -> Fit: ...

    @abstractmethod
    def reader(self, description: Path, weights: Path | None, options: Any) -> NetworkReader: ...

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
        reader = self._open(source, options)
        warnings, obstacles, outputs = [], [], reader.outputs
        shapes, guessed = _resolve_shapes(reader, options.input_shapes)
        if guessed:
            warnings.append(f"The files do not give the size of {_inputs_text(guessed)}. Check the size proposed here.")
        if reader.weights_path and reader.unsupported:
            obstacles = ["These layers cannot be converted:", *_group_by_type(reader.unsupported)]
            if ends := _ends_before_unsupported(reader):
                obstacles.append(f"The outputs proposed here convert the part before them: {', '.join(ends)}.")
                outputs = ends
            else:
                obstacles.append("To convert the part before them, choose its last tensors as the outputs.")
        else:
            try:
                reader.build(shapes, _opset_of(options))
            except InvalidNode as error:
                warnings.append(str(error))
        weights = f"the weights in {reader.weights_path.name}" if reader.weights_path else "no weights"
        count = len({layer.node for layer in reader.layers})
        return Proposal(
            f"{self.title} network of {count} layers in {reader.description.name}, with {weights}.",
            {"input_shapes": [InputShape(*entry) for entry in shapes.items()], "output_names": outputs},
            {"output_names": reader.tensor_names},
            [*self._weightless_notes(reader), *warnings],
            obstacles,
        )

    def read(self, source: Source, options: ReadOptions) -> TwoFileReadResult:
        reader = self._open(source, options)
        if reader.weights_path and reader.unsupported:
            layers = "; ".join(_group_by_type(reader.unsupported))
            raise StudioError(
                f"{reader.description.name} has layers that cannot be converted: {layers}.",
                cutting_advice(_ends_before_unsupported(reader)),
            )
        shapes, guessed = _resolve_shapes(reader, options.input_shapes)
        inputs = [InputShape(*entry) for entry in shapes.items()]
        proposed = " ".join(f"--input {entry}" for entry in inputs if entry.name in guessed)
        if guessed and reader.weights_path:
            raise StudioError(
                f"{reader.description.name} does not give the size of {_inputs_text(guessed)}.",
                f"Give the size that the model was trained with, as in {proposed}.",
            )
        model = reader.build(shapes, _opset_of(options))
        paired = [f"Read {reader.description.name} with the weights in {source.path.name}."]
        notes = [*(paired if reader.weights_path else self._weightless_notes(reader)), *reader.notes]
        if guessed:
            notes.append(
                f"The file gives no input size, so the shapes shown are for {proposed.replace('--input ', '')}."
            )
        if not reader.weights_path:
            model.doc_string, model.graph.name = notes[0], f"{model.graph.name} (no weights)"
        return TwoFileReadResult(model, options.replace(input_shapes=inputs), notes, reader=reader)

    def runnable_reader(self, reading: ReadResult) -> Any:
        """Return the reader behind a result, for an engine. Raise if the network has no weights."""
        assert isinstance(reading, TwoFileReadResult)
        if not reading.reader.weights_path:
            raise CannotRun(
                f"{reading.reader.description.name} has no weights, so it can only be viewed.",
                f"Put its {self.weights_suffix} file in the same folder and open it again.",
            )
        return reading.reader

    def _open(self, source: Source, options: ReadOptions) -> NetworkReader:
        for path in source.paths:
            check_model_file(path)
        return self.reader(source.paths[-1], source.path if len(source.paths) > 1 else None, options)

    def _description_for(self, weights: Path) -> Path:
        candidates = [path for path in weights.parent.iterdir() if path.is_file() and self.is_description(path)]
        if found := find_partner(weights, candidates, lambda path: self.fit(path, weights)):
            return found
        raise StudioError(
            f"{weights.name} holds only weights, and no {self.description_kind} file in its folder goes with them.",
            f"Put the network's {self.description_kind} file beside it, or name both files.",
        )

    def _weightless_notes(self, reader: NetworkReader) -> list[str]:
        if reader.weights_path:
            return []
        return [
            f"No weights: the folder of {reader.description.name} has no {self.weights_suffix} file that goes with it. "
            "The network can be viewed, but not run or saved."
        ]


def _opset_of(options: ReadOptions) -> int:
    if options.opset is not None and options.opset < MIN_OPSET:
        raise StudioError(f"This model cannot be written at opset {options.opset}.", f"Choose {MIN_OPSET} or later.")
    return options.opset or DEFAULT_OPSET


def _ends_before_unsupported(reader: NetworkReader) -> list[str]:
    return last_tensors_before({name for name, _ in reader.unsupported}, reader.layers, reader.outputs)


def _group_by_type(layers: Sequence[tuple[str, str]]) -> list[str]:
    names: dict[str, list[str]] = {}
    for name, kind in layers:
        names.setdefault(kind, []).append(name)
    return [f"{', '.join(of_kind)} ({kind})" for kind, of_kind in names.items()]


def _inputs_text(names: Sequence[str]) -> str:
    return f"the input{'s' * (len(names) > 1)} {' and '.join(map(repr, names))}"


def _resolve_shapes(reader: NetworkReader, requested: Sequence[InputShape]) -> tuple[dict[str, Shape], list[str]]:
    """Return every input's shape, and the names of the inputs whose shape is a guess."""
    for entry in requested:
        if entry.name not in reader.inputs:
            raise StudioError(
                f"{reader.description.name} has no input called {entry.name!r}.",
                f"Its inputs are: {', '.join(reader.inputs)}.",
            )
        if entry.dtype not in (None, "float32"):
            raise StudioError(f"The input {entry.name!r} is float32, not {entry.dtype}.", "Leave the type out.")
    given = {**reader.inputs, **{entry.name: entry.shape for entry in requested if entry.shape is not None}}
    for name, shape in given.items():
        check_tensor_size(f"The input {name!r} of {reader.description.name}", shape or ())
    unknown = [name for name, shape in given.items() if shape is None]
    sides = dict.fromkeys([*reader.likely_sides, *_COMMON_IMAGE_SIDES])
    guesses = [
        {name: image if shape is None else shape for name, shape in given.items()}
        for side in sides
        for image in (*((1, channels, side, side) for channels in (3, 1, 2, 4)), (1, side, side, 3))
    ]
    for guess in guesses if unknown and not (reader.weights_path and reader.unsupported) else ():
        with contextlib.suppress(InvalidNode):
            reader.build(guess, DEFAULT_OPSET)
            return guess, unknown
    return guesses[0], unknown
