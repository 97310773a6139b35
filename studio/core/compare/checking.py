"""Entry points: check a result against its source, or compare any two engines."""

import dataclasses
from collections.abc import Callable
from contextlib import ExitStack, suppress

import onnx_ir as ir

from studio.core.compare.comparator import Comparator, criteria_for
from studio.core.compare.inputs.adapter import EngineFailure, InputAdapter, endless_loop, in_types_of, run_side
from studio.core.compare.inputs.batches import with_one_batch
from studio.core.compare.preprocessing import settle_for_both
from studio.core.compare.randomness import FIXED_DRAWS, adds_noise, with_fixed_draws
from studio.core.compare.report.messages import EDITED
from studio.core.compare.result import CompareSettings, Comparison, Sides
from studio.core.compare.verdict import DEFAULT_MAX_DROP, Effect, Verdict
from studio.core.data import SampleOptions, Samples
from studio.core.data.arrays import InputMismatch
from studio.core.jobs import StudioError, report, worker
from studio.core.jobs.wire import resolve
from studio.core.jobs.workers import propagating_kills
from studio.core.runtime.engine import CannotRun, Engine, Traits
from studio.core.runtime.ort.engine import ONNX_RUNTIME, OnnxEngine


def check(
    open_source: Callable[[], Engine],
    open_result: Callable[[], Engine],
    effect: Effect,
    samples: SampleOptions | Samples,
    every_layer: bool = False,
    max_samples: int | None = 64,
    max_drop: float = DEFAULT_MAX_DROP,
) -> Comparison:
    """Runs a result beside its source, on at most `max_samples` samples. It opens and closes both engines.

    The layers are looked at only if the outputs leave doubt, or with `every_layer`.
    """
    report("Checking the result")
    return compare_sides(
        Sides(open_source, open_result, effect, samples), CompareSettings(every_layer, max_samples, max_drop=max_drop)
    )


def compare_sides(sides: Sides, settings: CompareSettings) -> Comparison:
    """Raises `StudioError` only if the test data or the settings cannot be used, or a worker is killed."""
    with propagating_kills(), ExitStack() as engines:
        found = (_check_edit if sides.effect == "changes" else _compare)(sides, settings, engines)
    return dataclasses.replace(found, settings=settings, sides=found.sides or sides)


def _compare(sides: Sides, settings: CompareSettings, engines: ExitStack) -> Comparison:
    try:
        a = engines.enter_context(sides.open_a())
    except StudioError as error:
        return _check_alone(sides, engines, error)
    try:
        b = engines.enter_context(sides.open_b())
    except StudioError as error:
        return _failed("The result does not load.", error)
    data, notes = sides.samples, []
    is_lossy = criteria_for(a, b, sides.effect, settings).lossy
    if is_lossy and isinstance(data, SampleOptions) and (settled := settle_for_both(a, b, data)):
        sides, notes = dataclasses.replace(sides, samples=data.replace(**settled.settings)), [settled.sentence]
    found = _in_one_worker(a, b, sides, settings) or compare_engines(a, b, sides.effect, sides.samples, settings)
    if not isinstance(found, Comparison):
        return _check_alone(sides, engines, CannotRun(found), b)
    return dataclasses.replace(found, notes=[*notes, *found.notes], sides=sides)


def _check_edit(sides: Sides, settings: CompareSettings, engines: ExitStack) -> Comparison:
    """Check a deliberate edit. One that turns out to change nothing is reported as `same`."""
    with suppress(StudioError), ExitStack() as both:
        a, b = both.enter_context(sides.open_a()), both.enter_context(sides.open_b())
        if (len(a.inputs), len(a.outputs)) == (len(b.inputs), len(b.outputs)):
            found = _in_one_worker(a, b, sides, settings) or compare_engines(
                a, b, sides.effect, sides.samples, settings
            )
            if isinstance(found, Comparison) and found.verdict.kind in ("same", "edited"):
                return found
    return _check_alone(sides, engines, None)


def compare_engines(
    a: Engine, b: Engine, effect: Effect | None, data: SampleOptions | Samples, settings: CompareSettings
) -> Comparison | str:
    """Compare two open engines. Return the reason as a string if nothing here can run A."""
    if endless := endless_loop(a, data):
        return Comparison(Verdict("not checked", f"Not checked. {endless}"), (a.title, b.title))
    notes = [] if settings.gpu is None else [place_on_gpu(side, settings.gpu) for side in (a, b)]
    first, second = with_one_batch(a, b)
    try:
        found = Comparator(first, second, effect, data, settings).run()
        if _drew_other_numbers(first, second, found) and criteria_for(a, b, effect, settings).lossy:
            found = _compare_with_fixed_draws(first, second, effect, data, settings)
    except EngineFailure as failure:
        if isinstance(failure.error, CannotRun):
            return str(failure.error) if failure.engine is first else _failed("", failure.error)
        advice = " Test data of its own may help." if isinstance(data, SampleOptions) and not data.inputs else ""
        verdict = Verdict("not checked", f"Not checked: {a.title} itself does not run. {failure.error}{advice}")
        return Comparison(verdict, (a.title, b.title))
    return dataclasses.replace(found, notes=[*found.notes, *notes])


def _drew_other_numbers(a: Engine, b: Engine, found: Comparison) -> bool:
    is_resized = any(row.shape_a != row.shape_b for row in found.outputs)
    is_rejected = found.verdict.kind == "different" and not found.result_fails
    return is_rejected and is_resized and adds_noise(a) and adds_noise(b)


def _compare_with_fixed_draws(
    a: Engine, b: Engine, effect: Effect | None, data: SampleOptions | Samples, settings: CompareSettings
) -> Comparison:
    """The first comparison that does not pass, or else the last."""
    for deviations in FIXED_DRAWS:
        with with_fixed_draws(a, deviations) as mine, with_fixed_draws(b, deviations) as theirs:
            found = Comparator(mine, theirs, effect, data, settings).run()
        if found.verdict.kind not in ("same", "close"):
            break
    said = f"{found.verdict} Their random numbers were held fixed, since at other lengths they draw other ones."
    return dataclasses.replace(found, verdict=Verdict(found.verdict.kind, said))


def place_on_gpu(engine: Engine, index: int) -> str:
    """Ask the engine to use a GPU, and return a sentence that says where it will run."""
    if engine.use_gpu(index):
        return f"{engine.title} ran on GPU {index}."
    return f"{engine.title} ran on the CPU: the engine that is installed for it offers no GPU {index}."


def _in_one_worker(a: Engine, b: Engine, sides: Sides, settings: CompareSettings) -> Comparison | str | None:
    """Two ONNX models are compared where they run, so that no tensor crosses between processes."""
    if type(a) is not OnnxEngine or type(b) is not OnnxEngine or isinstance(sides.samples, Samples):
        return None
    described = [(side.model, side.title, side.traits()) for side in (a, b)]
    with propagating_kills(), worker(ONNX_RUNTIME) as runtime:
        try:
            return runtime.call(
                f"{__name__}:compare_models_in_worker", described, sides.effect, sides.samples, settings
            )
        except StudioError:
            if runtime.alive:
                raise
    return None  # one of them crashed it; a worker for each will show which


def compare_models_in_worker(
    described: list[tuple[ir.Model, str, Traits]],
    effect: Effect | None,
    data: SampleOptions,
    settings: CompareSettings,
) -> Comparison | str:
    """Open both models in this worker and compare them."""
    with resolve("studio.core.runtime.ort.local_engine:open_together")(described) as (a, b):
        return compare_engines(a, b, effect, data, settings)


def _check_alone(
    sides: Sides, engines: ExitStack, source_error: StudioError | None, result: Engine | None = None
) -> Comparison:
    """Check only that the result runs: its outputs are meant to change, or the source is unavailable."""
    try:
        result = result or engines.enter_context(sides.open_b())
        if endless := endless_loop(result, sides.samples):
            return Comparison(Verdict("not checked", f"Not checked. {endless}"), ("the source", result.title))
        notes = _run_once(result, sides.samples)
    except EngineFailure as failure:
        return _failed_alone(sides, engines, source_error, failure.error)
    except StudioError as error:
        if result is not None:
            raise
        return _failed_alone(sides, engines, source_error, error)
    if source_error:
        verdict = Verdict(
            "not checked", f"Not checked: {source_error} The result does load and run. {result.remark}".strip()
        )
    else:
        verdict = Verdict("edited", f"{EDITED} {result.remark}".strip())
    return Comparison(verdict, ("the source", result.title), notes=notes)


def _run_once(engine: Engine, data: SampleOptions | Samples) -> list[str]:
    adapter = InputAdapter(engine, engine, engine.preprocessing, engine.preprocessing)
    if isinstance(ready := engine.recorded or data, Samples):
        run_side(engine, in_types_of(engine, ready[0].feeds))
        return []
    try:
        adapter.load(ready, lambda sample: run_side(engine, sample.feeds))
    except InputMismatch as misfit:
        adapter.load(ready.replace(inputs=None, text=None), lambda sample: run_side(engine, sample.feeds))
        return [f"Made-up values were used. {misfit.message}"]
    return []


def _failed_alone(sides: Sides, engines: ExitStack, source_error: StudioError | None, error: StudioError) -> Comparison:
    if source_error is None:
        try:
            with suppress(CannotRun):
                _run_once(engines.enter_context(sides.open_a()), sides.samples)
        except (EngineFailure, StudioError) as failure:
            source_error = failure.error if isinstance(failure, EngineFailure) else failure
    if source_error is None or isinstance(source_error, CannotRun):
        return _failed("The result does not run.", error)
    return Comparison(Verdict("not checked", f"Not checked: neither the result nor its source runs here. {error}"))


def _failed(what: str, error: StudioError) -> Comparison:
    if isinstance(error, CannotRun):
        return Comparison(Verdict("not checked", f"Not checked: {error}"))
    return Comparison(Verdict("different", f"{what} {error}"), result_fails=True)
