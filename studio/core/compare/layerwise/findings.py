"""Pairs and compares the layers after the outputs, and sums up what they show."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from studio.core.compare.differences import describe_differences
from studio.core.compare.layerwise.changed import find_changed_layer
from studio.core.compare.layerwise.root_cause import find_root_cause
from studio.core.compare.layerwise.runner import SIZE_FOLLOWS_VALUES, LayerwiseRun
from studio.core.compare.layerwise.unreached import explain_inside, find_unreached
from studio.core.compare.metrics import DRIFT, MAX_NOISE
from studio.core.compare.output_runs import OutputRuns
from studio.core.compare.pairing.fingerprints import pair_by_value
from studio.core.compare.pairing.layers import Pair, Pairing
from studio.core.compare.result import CompareSettings, Row
from studio.core.jobs import StudioError, log

_FUSED_KERNELS = (
    "The error is much smaller layer by layer than as the model really runs. ONNX Runtime's int8 kernels can overflow "
    "on x86 processors without VNNI."
)


class LayerFindings:
    """Empty until `compare` is called, on the sample whose outputs differ most."""

    def __init__(self, runs: OutputRuns, settings: CompareSettings) -> None:
        self._runs, self._settings = runs, settings
        self._outputs = runs.output_stats.rows
        self.run: LayerwiseRun | None = None
        self.root_cause: Row | None = None

    def compare(self, weak: set[str]) -> Row | None:
        """Return the root cause. `weak` outputs could agree whatever came before them."""
        runs = self._runs
        a, b, adapter = runs.a, runs.b, runs.adapter
        feeds_a, feeds_b = runs.worst.feeds, adapter.for_b(runs.worst.feeds)

        def by_value(mine: list[str], theirs: list[str]) -> dict[str, str]:
            with suppress(StudioError):  # the walk meets the same failure, and tells of it
                return {} if runs.criteria.approximate else pair_by_value(a, feeds_a, mine, b, feeds_b, theirs)
            return {}

        try:
            pairing = Pairing(a, b, adapter.partners)
        except StudioError as error:
            log(f"The layers could not be listed: {error}")
            return None
        pairing.find(self._settings.pairs, self._ends, by_value)
        criteria = replace(runs.criteria, swaps_colours=adapter.swaps_colours)
        self.run = LayerwiseRun(a, feeds_a, b, feeds_b, pairing, criteria)
        self.run.run()
        with_nan = [row.stats for row in self._outputs if row.stats and row.stats.has_nan]
        self.root_cause = find_root_cause(self.run, weak, runs.gives_only_nan or any(x.mismatches for x in with_nan))
        if self.root_cause and not criteria.approximate:
            explain_inside(self.run, self.root_cause)
        return self.root_cause

    @property
    def layers(self) -> list[Row]:
        return self.run.layers if self.run else []

    @property
    def parameters(self) -> list[Row]:
        return self.run.parameters if self.run else []

    @property
    def notes(self) -> list[str]:
        is_fused = self._runs.criteria.one_runtime and self._runs.b.quantized and self.worse_as_a_whole
        return [*(self.run.notes if self.run else []), *([_FUSED_KERNELS] if is_fused else [])]

    @property
    def has_inner_layers(self) -> bool:
        return not {row.a for row in self.layers} <= {row.a for row in self._outputs}

    def unpaired(self, side: str) -> list[str]:
        compared = {getattr(row, side) for row in self.layers}
        return [name for name in getattr(self.run.pairing, side).layers if name not in compared] if self.run else []

    @cached_property
    def differences(self) -> list[str]:
        """How two ONNX graphs are written differently. Ask after `compare`, if that is called at all."""
        runs = self._runs
        if not runs.criteria.one_runtime:
            return []
        if self.run:
            return describe_differences(self.run.pairing, self.parameters)
        pairing = Pairing(runs.a, runs.b, runs.adapter.partners)
        pairing.find(outputs=self._ends)
        return describe_differences(pairing, [])

    @property
    def ends_agree(self) -> bool:
        """Whether the outputs that differ with the runtime's optimizations agree when run layer by layer."""
        agreeing = {row.a for row in self.layers if row.status == "same" and not row.reason and row.relative <= DRIFT}
        return {row.a for row in self._outputs if not row.passes} <= agreeing

    @property
    def each_is_verified(self) -> bool:
        """Whether every layer that differs was run alone, on the other side's values, and then agreed."""
        if self.run is None or self.root_cause or not self.has_inner_layers:
            return False
        walked = {row.a for row in self.layers}
        doubtful = [row for row in self.layers if row.status not in ("same", "rearranged")]
        is_whole = all(row.a in walked and row.stats for row in self._outputs if not row.passes)
        return (
            is_whole
            and not self.worse_as_a_whole
            and all(row.own and row.a not in self.run.unverified for row in doubtful)
        )

    @property
    def worse_as_a_whole(self) -> bool:
        """Whether integer outputs are much further apart as the models really run than layer by layer."""
        walked = {row.a: row.relative for row in self.layers}
        return self._runs.criteria.approximate and any(
            row.relative > 2 * walked.get(row.a, math.inf) + MAX_NOISE for row in self._runs.worst.rows
        )

    def unreached(self) -> Row | None:
        return find_unreached(self.run) if self.run else None

    def changed_layer(self) -> Row | None:
        return find_changed_layer(self.run) if self.run and self._runs.criteria.one_runtime else None

    def graphs_are_equal(self) -> bool:
        """Whether the graphs are structurally equal. An edit that the test data misses is still an edit."""
        if self.compare(set()) or self.run is None:
            return False
        sides = self.run.pairing.a, self.run.pairing.b
        is_bare = all(side.is_pass_through(layer.name) for side in sides for layer in side.unpaired)
        is_alike = is_bare and not any(row.changed for row in self.layers) and not self._runs.reordered()
        return is_alike and self.unreached() is None

    def first_resized(self) -> Row | None:
        is_resized = any(row.stats is None for row in self._outputs)
        return next((row for row in self.layers if is_resized and row.reason == SIZE_FOLLOWS_VALUES), None)

    def least_precise(self) -> Row | None:
        losses = [(row.own.relative, row) for row in self.layers if row.own and row.status in ("close", "causes")]
        if not losses:
            return None
        loss, row = max(losses, key=lambda entry: entry[0])
        row.reason = f"it loses the most precision ({loss:.1%} by itself)"
        return row

    @property
    def _ends(self) -> list[Pair]:
        return [Pair(row.a, row.b, row.paired_by, row.axes) for row in self._outputs] or self._runs.pairs
