"""After fusion, the main function of a TVM module is a list of calls. Both compilers follow it. Runs in a worker."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from tvm import relax

Item = TypeVar("Item")


def follow_calls(
    main: Any,
    inputs: Sequence[Item],
    constant: Callable[[np.ndarray], Item],
    call: Callable[[Any, list[Item], Sequence[Any]], list[Item]],
    needs_runtime: Exception,
) -> list[Item]:
    """The results of `main`. `call` is given a kernel's name, its arguments and the types of its results."""
    values: dict[Any, Any] = dict(zip(main.params, inputs, strict=True))

    def value_of(expression: Any) -> Any:
        if expression in values:
            return values[expression]
        if isinstance(expression, relax.Tuple):
            return [value_of(member) for member in expression.fields]
        if isinstance(expression, relax.TupleGetItem):
            return value_of(expression.tuple_value)[expression.index]
        if not isinstance(expression, relax.Call):
            return values.setdefault(expression, constant(expression.value.numpy()))
        if expression.op.name != "relax.call_tir":
            raise needs_runtime
        types = getattr(expression.ty, "fields", None)
        made = call(expression.args[0], value_of(expression.args[1]), types or [expression.ty])
        return made if types else made[0]

    for block in getattr(main.body, "blocks", ()):
        for binding in block.bindings:
            values[binding.var] = value_of(binding.value)
    results = value_of(main.body.body)
    return results if isinstance(results, list) else [results]
