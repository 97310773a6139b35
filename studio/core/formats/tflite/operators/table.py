"""The table of converters, and the walk that applies it."""

from collections.abc import Callable, Sequence

from studio.core.formats.tflite.conversion import Conversion, Unconvertible
from studio.core.formats.tflite.network import DAMAGED, Operator
from studio.core.jobs import StudioError, check_cancelled
from studio.core.model.builder import InvalidNode

Converter = Callable[[Conversion, Operator], None]
CONVERTERS: dict[str, Converter] = {}


def converts(*kinds: str) -> Callable[[Converter], Converter]:
    def enter(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(kinds, converter))
        return converter

    return enter


def convert_operators(conversion: Conversion, operators: Sequence[Operator]) -> None:
    for operator in operators:
        check_cancelled()
        conversion.builder.scope = operator.output.short_name
        try:
            CONVERTERS[operator.kind](conversion, operator)
        except (Unconvertible, InvalidNode, *DAMAGED) as error:
            reason = error.message.rstrip(".") if isinstance(error, InvalidNode) else str(error)
            if not isinstance(error, Unconvertible | InvalidNode):
                reason = "its settings do not suit its inputs"
            raise StudioError(
                f"The {operator.kind} operator {operator.output.short_name!r} cannot be converted: {reason}.",
                "Check the input shapes and give fixed ones, or choose outputs that come before this operator.",
                repr(error),
            ) from error
