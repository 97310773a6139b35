"""A tag's scale and zero point in words."""

import onnx_ir as ir

from studio.core.jobs import StudioError
from studio.core.layout.tags import Tag
from studio.core.model import constant_of
from studio.core.model.formatting import element_text


def tag_facts(tag: Tag) -> dict[str, str]:
    scales, zero_points = zip(*tag.parameters(), strict=True)
    columns = {"Scale": scales, "Zero point": zero_points}
    return {name: ", then ".join(dict.fromkeys(map(_range_text, values))) for name, values in columns.items()}


def _range_text(value: ir.Value | None) -> str:
    """Give the one number, or the range of those for each channel or block."""
    if value is None:
        return "0"
    try:
        array = constant_of(value)
        if array is None:
            return "unknown"
        numbers = array.astype(float)
        low, high = (element_text(number) for number in (numbers.min(), numbers.max()))
    except (StudioError, ValueError, TypeError):  # damaged, empty, or not numbers: Problems says which
        return "unknown"
    return low if low == high else f"{low} to {high} ({array.size:,} values)"
