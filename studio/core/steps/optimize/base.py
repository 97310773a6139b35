"""The base class of the steps under Optimize, which find their own matches in the graph."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import onnx_ir as ir

from studio.core.compare.verdict import Effect
from studio.core.model import copy_model
from studio.core.model.formatting import plural
from studio.core.passes.rewriter import Match, Rewriter, Rule, rewriting
from studio.core.steps.base import Change, Step

MatchedNames = list[str]  # the names of the tensors that the matched nodes make


class Rewrite(Step):
    """Most rewrites are a list of rules; the others override `find` and `apply`."""

    effect: ClassVar[Effect] = "preserves"
    purpose: ClassVar[Literal["Clean up", "For accelerators"]] = "For accelerators"
    done: ClassVar[str] = ""  # the summary, with {} for the count of `thing`
    thing: ClassVar[str] = "place"
    rules: ClassVar[Sequence[Rule]] = ()

    @classmethod
    def questions(cls, model: ir.Model) -> dict[str, Any]:
        """The options that matter for this model, each with a value to offer, or None for its default."""
        return dict.fromkeys(cls.model_fields)

    def active_rules(self) -> Sequence[Rule]:
        """Override this where the rules depend on the options."""
        return self.rules

    def matches(self, model: ir.Model) -> list[MatchedNames]:
        """Return where the step would act, without changing the model."""
        with rewriting(copy_model(model)) as rewriter:
            rewriter.infer_all(for_good=True)
            return self.find(rewriter)

    def find(self, rewriter: Rewriter) -> list[MatchedNames]:
        """As `matches`, for several rewrites to share one rewriter. It must leave the graph as it is."""
        return [output_names(match) for match in rewriter.find(self.active_rules())]

    def apply(self, model: ir.Model) -> Change:
        with rewriting(model) as rewriter:
            return self.change(rewriter, rewriter.run(self.active_rules()).total())

    def change(self, rewriter: Rewriter, count: int) -> Change:
        summary = self.done.format(plural(count, self.thing)) if count else f"{self.title}: found nothing to change"
        touched = (value.name for value in rewriter.touched if value.name and value.graph is not None)
        return Change(summary, tuple(touched))


def output_names(match: Match | Sequence[ir.Node]) -> MatchedNames:
    return [node.outputs[0].name or "" for node in (match.nodes if isinstance(match, Match) else match)]
