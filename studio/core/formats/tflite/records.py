"""Our own entry in a file's metadata: what the standard one has no place for."""

import zlib
from collections.abc import Mapping

from pydantic import BaseModel, ValidationError

from studio.core.model.channel_scales import ChannelScales

KEY = "model_studio"
# In the metadata of a model that was read from a file whose float layers take 8-bit weights as they are.
DYNAMIC_RANGE_KEY = "model_studio.dynamic_range"
_MAX_BYTES = 128 << 20


class Records(BaseModel):
    model: dict[str, str] = {}  # the task, the preprocessing and the like, as an ONNX file's metadata has them
    has_integer_inputs: bool = False  # in place of the floats that the preprocessing gives
    channel_scales: dict[str, ChannelScales] = {}  # by tensor

    def packed(self) -> bytes:
        return zlib.compress(self.model_dump_json().encode())

    @classmethod
    def found_in(cls, metadata: Mapping[str, bytes]) -> "Records":
        """The model is of use without them, so damaged ones count as absent."""
        try:
            return cls.model_validate_json(zlib.decompressobj().decompress(metadata.get(KEY, b""), _MAX_BYTES))
        except (zlib.error, ValidationError):
            return cls()
