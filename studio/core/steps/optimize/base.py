"""A step that finds its own places in the graph."""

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

    @classmethod
    def questions(cls, model: ir.Model) -> dict[str, Any]:
        """The options that matter for this model, each with a value to offer, or None for its default."""
        return dict.fromkeys(cls.model_fields)

    def rules(self) -> Sequence[Rule]:
        return ()

    def matches(self, model: ir.Model) -> list[MatchedNames]:
        """Where it would act. The model is not changed."""
        with rewriting(copy_model(model)) as editor:
            editor.infer_all(for_good=True)
            return self.find(editor)

    def find(self, editor: Rewriter) -> list[MatchedNames]:
        """As `matches`, for several rewrites to share one editor. It must leave the graph as it is."""
        return [names_in(site) for site in editor.find(self.rules())]

    def apply(self, model: ir.Model) -> Change:
        with rewriting(model) as editor:
            return self.change(editor, editor.run(self.rules()).total())

    def change(self, editor: Rewriter, count: int) -> Change:
        summary = self.done.format(plural(count, self.thing)) if count else f"{self.title}: found nothing to change"
        return Change(summary, tuple(value.name for value in editor.touched if value.name and value.graph is not None))


def names_in(site: Match | Sequence[ir.Node]) -> MatchedNames:
    return [node.outputs[0].name or "" for node in (site.nodes if isinstance(site, Match) else site)]
