"""What a replacement inherits, and how a rule declines."""

import pytest

from studio.core.model.origins import Origin, origin_of, set_origin
from studio.core.passes.decompose import decompose
from studio.core.passes.matching import CannotRewrite
from studio.core.passes.rewriter import decomposition, rewriting
from tests.support import parse_model


def split_model():
    return parse_model("g (float[4] x) => (float[2] y) { a, b = Split(x)  y = Add(a, b) }")


def test_each_output_keeps_its_own_name_and_origin():
    @decomposition("Split")
    def as_slices(node, rewriter):
        first = rewriter.slice(node.inputs[0], 0, 2, 0)
        return [first, rewriter.op("Neg", first)]

    model = split_model()
    for value in model.graph[0].outputs:
        set_origin(value, Origin(f"source of {value.name}"))
    with rewriting(model) as rewriter:
        rewriter.run([as_slices])
    kept = [(value.name, origin_of(value).name) for value in model.graph[-1].inputs]
    assert kept == [("a", "source of a"), ("b", "source of b")]


def test_a_rule_that_cannot_apply_gives_its_reason_and_leaves_no_trace():
    @decomposition("Split")
    def declines(node, rewriter):
        rewriter.slice(node.inputs[0], 0, 2, 0)
        raise CannotRewrite("it is odd")

    model = split_model()
    assert decompose(model, [declines]) == (0, {"a": "it is odd"})
    assert [node.op_type for node in model.graph] == ["Split", "Add"]
    with pytest.raises(CannotRewrite), rewriting(model) as rewriter:
        rewriter.run([declines])
