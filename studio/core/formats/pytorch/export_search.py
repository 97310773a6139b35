"""Finds an export that holds for other inputs than its example, or refuses with the line of code in the way."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from studio.core.compare import diff_stats
from studio.core.compare.metrics import DRIFT
from studio.core.formats.pytorch.checkpoint import Shapes
from studio.core.formats.pytorch.engine import TorchEngine
from studio.core.formats.pytorch.exporting import Exported, Exporter
from studio.core.formats.pytorch.frozen_value import Dependence, FrozenValue, changed_values
from studio.core.formats.pytorch.interface import declare_output_shapes
from studio.core.formats.pytorch.planning import Plan
from studio.core.formats.pytorch.probing import Probes, plan_probes
from studio.core.jobs import StudioError, log, report
from studio.core.model.specs import format_shape
from studio.core.runtime import Arrays, OnnxEngine

_MAX_CODE_LENGTH = 200


@dataclass(frozen=True)
class _Trial:
    feeds: Arrays
    expected: Arrays


class ExportSearch:
    """Tries the tracer, which is quick, then the ways round a value that it froze, then torch.export."""

    def __init__(self, engine: TorchEngine, exporter: Exporter, examples: list[Arrays], plan: Plan) -> None:
        """`examples` holds the inputs to export with, and a second set of another size if any size is open."""
        self._engine, self._exporter, self._plan = engine, exporter, plan
        self._example, *self._others = examples
        self._frozen: list[FrozenValue] = []
        self._is_watched = False  # whether a trace ran to its end
        self._culprits: list[FrozenValue] = []
        self._shown: list[FrozenValue] = []  # the culprits for which a probe made the trace wrong
        self._witness: Arrays | None = None  # the first inputs for which an export was wrong

    def run(self) -> Exported:
        traced = self._exporter.trace()
        frozen = self._engine.network.call("frozen_values")
        self._frozen, self._is_watched = frozen or [], frozen is not None
        self._culprits += self._probes.unproven
        if traced and self._holds(traced, is_traced=True) and not self._culprits:
            return traced
        # The exporter has faults of its own in scripts, so a branch counts only if a probe takes its other side.
        if self._culprits and all(culprit in self._shown or not culprit.is_branch for culprit in self._culprits):
            if retraced := self._trace_other_side():
                return retraced
            if scripted := self._script():
                return replace(scripted, notes=self._notes())
        captured = self._exporter.capture()
        if captured and not self._is_limited(captured) and self._holds(captured):
            return replace(captured, notes=self._notes())
        raise self._refusal() if self._culprits or self._witness or captured else self._exporter.refusal()

    def _trace_other_side(self) -> Exported | None:
        """The branch that handles an odd or a large size is often right for every size."""
        if self._probes.unproven or not self._witness or _shapes(self._witness) == _shapes(self._example):
            return None
        exported = self._exporter.trace(self._witness)
        if not exported:
            return None
        frozen = self._engine.network.call("frozen_values")
        is_clean = not plan_probes(self._engine, self._witness, frozen, self._plan.stride).unproven
        return exported if is_clean and self._holds(exported) else None

    def _script(self) -> Exported | None:
        if not all(culprit.is_suspect for culprit in self._culprits):
            return None
        exported = self._exporter.script([path for culprit in self._culprits for path in culprit.modules])
        return exported if exported and self._holds(exported) else None

    @cached_property
    def _probes(self) -> Probes:
        return plan_probes(self._engine, self._example, self._frozen, self._plan.stride)

    @cached_property
    def _second_size(self) -> list[_Trial]:
        try:
            return [_Trial(feeds, self._engine.run(feeds)) for feeds in self._others]
        except StudioError as error:
            raise StudioError(
                f"The network cannot keep those sizes open. {error.message}",
                "Give a number for each size.",
                error.details,
            ) from error

    @cached_property
    def _probe_trials(self) -> list[_Trial]:
        trials = []
        for feeds in (self._example, *self._probes.feeds) if self._probes.feeds else ():
            try:
                trials.append(_Trial(feeds, self._engine.run(feeds)))
            except StudioError as error:  # the network itself does not take these
                log(str(error))
        return [trial for trial in trials if not any(np.isnan(x).any() for x in trial.expected.values())]

    def _holds(self, exported: Exported, is_traced: bool = False) -> bool:
        """Whether it agrees with PyTorch at the second size and on the probes. Notes what is to blame if not."""
        self._engine.outputs = [value.name or "" for value in exported.model.graph.outputs]
        runs = [(_shapes(exported.example), list(exported.outputs.values()))]
        seen = self._second_size if is_traced else [*self._second_size, *self._probe_trials]
        runs += [(_shapes(trial.feeds), list(_shapes(trial.expected).values())) for trial in seen]
        declare_output_shapes(exported.model, runs, self._plan.sure_from)
        if not self._others and not self._probes.feeds:
            return True
        report("Checking other inputs")
        with OnnxEngine(exported.model, "the export") as result:
            wrong_size = [trial.feeds for trial in self._second_size if not _agrees(result, trial)]
            wrong = [trial.feeds for trial in self._probe_trials if not _agrees(result, trial)]
            is_always_wrong = bool(wrong_size or wrong) and not _agrees(
                result, _Trial(exported.example, self._engine.run(exported.example))
            )
        if is_always_wrong:
            return not self._culprits  # the check will say where
        failures = [*wrong_size, *wrong]
        if is_traced:
            blamed = [(feeds, culprit) for feeds in failures for culprit in self._blame(feeds)]
            self._shown = [culprit for _, culprit in blamed]
            self._culprits += self._shown
            # Where no frozen value changed, a probe's difference is not the tracer's doing.
            failures = [*wrong_size, *(feeds for feeds, _ in blamed)]
        elif not self._culprits:
            self._culprits += [culprit for feeds in failures[:1] for culprit in self._blame(feeds)]
        self._witness = self._witness or next(iter(failures), None)
        return not failures

    def _blame(self, feeds: Arrays) -> list[FrozenValue]:
        changed = changed_values(self._frozen, self._engine.frozen_at(feeds)) if self._frozen else []
        return [frozen for frozen in changed if frozen.is_suspect] or changed[:1]

    def _is_limited(self, captured: Exported) -> bool:
        """torch.export too takes one side of a branch on a size. It keeps a guard for that, which ONNX drops."""
        if not self._is_watched:
            return captured.has_size_limit
        on_sizes = [frozen for frozen in self._probes.unproven if frozen.depends_on == Dependence.OPEN_SIZES]
        return any(frozen.is_branch or captured.has_size_limit for frozen in on_sizes)

    def _notes(self) -> list[str]:
        places = "; ".join(dict.fromkeys(culprit.place for culprit in self._culprits))
        return [f"What the code decides from its input ({places}) is part of the graph."] if places else []

    def _refusal(self) -> StudioError:
        details = self._exporter.details()
        culprit = max(self._culprits, key=lambda frozen: frozen.depends_on, default=None)
        where = f"{culprit.place}: {culprit.code[:_MAX_CODE_LENGTH]}" if culprit else ""
        if culprit and culprit.depends_on == Dependence.DATA:
            advice = (
                "Compute both results and choose between them with torch.where(condition, a, b)."
                if culprit.is_branch
                else "Keep the value a tensor: no int(), float(), len(), .item(), .tolist(), .numpy() or loop over it."
            )
            what = "takes a branch that depends on" if culprit.is_branch else "takes a Python value from"
            return StudioError(
                f"The network {what} its data, and an export would keep the example's for every input.\n  {where}\n",
                advice,
                details,
            )
        message, advice = "The network cannot keep those sizes open", "Give a number for each size."
        if self._witness:
            message += f": its export holds at {sizes_text(self._example)}, but not at {sizes_text(self._witness)}"
        if not culprit:
            return StudioError(f"{message}.", advice, details)
        change = "do the same at every size" if culprit.is_branch else "use x.size(), without int(), len() or a loop"
        return StudioError(
            f"{message}. An export would keep what this line gives at the example's size.\n  {where}\n",
            f"{advice} Or make that line {change}.",
            details,
        )


def _agrees(result: OnnxEngine, trial: _Trial) -> bool:
    try:
        got = list(result.run(trial.feeds).values())
    except StudioError as error:
        log(str(error))
        return False
    return len(got) == len(trial.expected) and all(
        mine.shape == theirs.shape and diff_stats(mine, theirs).relative <= DRIFT
        for mine, theirs in zip(trial.expected.values(), got, strict=True)
    )


def _shapes(feeds: Arrays) -> Shapes:
    return {name: array.shape for name, array in feeds.items()}


def sizes_text(feeds: Arrays) -> str:
    return ", ".join(dict.fromkeys(format_shape(array.shape) for array in feeds.values()))
