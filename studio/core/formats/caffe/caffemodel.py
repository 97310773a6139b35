"""Reads the weights of a .caffemodel in any of the three layer formats (current, V1 and V0)."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from studio.core.formats.caffe_mxnet.weights import Weight
from studio.core.jobs import StudioError, check_cancelled
from studio.core.model import WeightFile
from studio.core.model.io.caffe_blobs import read_blob
from studio.core.model.io.protobuf import BYTES, Field, MalformedMessage, Reader, TruncatedMessage

_LAYER, _V1_LAYER, _V0_IN_V1 = 100, 2, 1
# The numbers of the fields that hold a layer's name and its blobs.
_NAME_AND_BLOBS = {_LAYER: (1, 7), _V1_LAYER: (4, 6), _V0_IN_V1: (1, 50)}


class Caffemodel:
    def __init__(self, path: Path) -> None:
        self._file, self._title = WeightFile.at(path), path.name
        self._blobs: dict[str, list[Field]] = {}
        with self._reporting_damage(), self._file.open() as stream:
            reader = Reader(stream)
            layers = [
                field
                for field in reader.fields(0, path.stat().st_size)
                if field.number in (_LAYER, _V1_LAYER) and field.wire_type == BYTES
            ]
            if not layers:
                raise MalformedMessage("it holds no layers")
            for layer in layers:
                check_cancelled()
                self._index_blobs(reader, layer)

    def __contains__(self, layer: str) -> bool:
        return layer in self._blobs

    def blobs(self, layer: str) -> list[Weight]:
        with self._reporting_damage():
            return [read_blob(self._file, field.body, field.end) for field in self._blobs.get(layer, ())]

    def _index_blobs(self, reader: Reader, layer: Field) -> None:
        name_number, blobs_number = _NAME_AND_BLOBS[layer.number]
        fields = [field for field in reader.fields(layer.body, layer.end) if field.wire_type == BYTES]
        for field in fields:
            if (layer.number, field.number) == (_V1_LAYER, _V0_IN_V1):
                self._index_blobs(reader, field)
            elif field.number == name_number and (blobs := [blob for blob in fields if blob.number == blobs_number]):
                self._blobs[reader.read(field.body, field.end).decode(errors="replace")] = blobs

    @contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except MalformedMessage as error:
            is_truncated = isinstance(error, TruncatedMessage)
            state = "is cut short, or is no caffemodel" if is_truncated else "is not a valid caffemodel"
            raise StudioError(f"{self._title} {state}: {error}.", "Copy or download it again.") from error
