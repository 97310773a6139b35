"""Steps: model in, model out."""

import functools

import studio.core.model  # noqa: F401 - before onnx_ir, which it imports in half the time
from studio.core.steps.base import Change, Step, find_step  # noqa: F401 - other packages import them from here


@functools.cache
def all_steps() -> dict[str, type[Step]]:
    from studio.core.steps import edit, optimize, quantize

    return {step.id: step for family in (edit, optimize, quantize) for step in family.STEPS}


def step_named(name: str) -> type[Step]:
    return find_step(name, all_steps())
