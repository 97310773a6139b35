"""Steps: model in, model out."""

import difflib
import functools

import studio.core.model  # noqa: F401 - before onnx_ir, which it imports in half the time
from studio.core.jobs import StudioError
from studio.core.steps.base import Change, Step

__all__ = ["Change", "Step", "all_steps", "step_named"]


@functools.cache
def all_steps() -> dict[str, type[Step]]:
    from studio.core.steps import edit, optimize, quantize

    return {step.id: step for family in (edit, optimize, quantize) for step in family.STEPS}


def step_named(name: str) -> type[Step]:
    steps = all_steps()
    if step := steps.get(name.strip().lower().replace("_", "-")):
        return step
    near = difflib.get_close_matches(name, steps, n=1)
    raise StudioError(
        f"There is no step called {name!r}.",
        f"Did you mean {near[0]}?" if near else f"The steps are: {', '.join(steps)}.",
    )
