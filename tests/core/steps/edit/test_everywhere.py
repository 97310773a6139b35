import numpy as np
import pytest

from studio.core.jobs import StudioError
from studio.core.model import open_model
from studio.core.steps import edit as e
from tests.core.steps.edit.models import assert_gives, blocks, edited, operators, outputs


def div_to_mul(layer, only=True):
    node = f"/layer.{layer}/Div"
    return [
        e.ReplaceOperator(node=node, operator="Mul"),
        e.InvertInitializer(value="k", only_for=node if only else None),
    ]


@pytest.mark.parametrize("only", [True, False])
@pytest.mark.parametrize("layer", [0, 1, 2])
def test_div_becomes_mul_in_every_block_and_nowhere_else(layer, only):
    model = edited(blocks(), e.Everywhere(steps=div_to_mul(layer, only)))
    assert operators(model)[2:] == ["MatMul", "Mul", "Add", "Softmax", "Div"] * 3
    assert_gives(model, **outputs(blocks()))


def test_later_edits_find_what_earlier_ones_made():
    def by_hand(n, suffix=""):
        return [
            e.InsertNode(value=f"p{n}", operator="Neg", name=f"flip{suffix}"),
            e.AddNode(operator="Add", inputs=[f"flip{suffix}_output", "m"], name=f"shift{suffix}"),
            e.Connect(node=f"/layer.{n}/Div_1", value=f"shift{suffix}_output"),
            e.RemoveNode(node=f"/layer.{n}/Add"),
            e.ScaleInitializer(value=f"w{n}", factor=2),
        ]

    each = edited(blocks(12), *(step for n in range(12) for step in by_hand(n, f"-{n}")))
    assert_gives(edited(blocks(12), e.Everywhere(steps=by_hand(5))), **outputs(each))


def test_edits_at_the_border_between_blocks():
    each = edited(blocks(), *(e.RemoveNode(node=f"/layer.{n}/Div_1") for n in range(3)))
    assert_gives(edited(blocks(), e.Everywhere(steps=[e.RemoveNode(node="/layer.0/Div_1")])), **outputs(each))


def test_blocks_can_be_left_out():
    model = edited(blocks(), e.Everywhere(steps=div_to_mul(0), skip=["/layer.1/Div"]))
    assert operators(model)[3::5] == ["Mul", "Div", "Mul"]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (e.RemoveNode(node="mask"), "No other block"),
        (e.SetBatch(), "whole model"),
        (e.FillInitializer(value="k", to=1), "not tied to one block"),
    ],
)
def test_what_cannot_be_repeated_is_said(step, message):
    with pytest.raises(StudioError, match=message):
        edited(blocks(), e.Everywhere(steps=[step]))


def test_what_the_repeated_edits_made_is_reported():
    change = e.Everywhere(steps=[e.InsertNode(value="p0", operator="Neg")]).apply(model := blocks())
    added = {node.outputs[0].name for node in model.graph if node.op_type == "Neg" and node.name.startswith("Neg")}
    assert len(added) == 3 and added <= set(change.touched)


def test_a_nested_edit_may_be_given_by_its_id():
    removal = {"step": "Remove_Node", "node": "mask"}
    nested = e.Several(steps=[{"step": "everywhere", "steps": [removal]}])
    assert nested.steps == [e.Everywhere(steps=[e.RemoveNode(node="mask")])]
    with pytest.raises(StudioError, match="Did you mean remove-node"):
        e.Several(steps=[{"step": "remove-nod"}])
    with pytest.raises(StudioError, match="no edit called 'simplify'") as raised:
        e.Several(steps=[{"step": "simplify"}])
    listed = raised.value.advice.removeprefix("The edits are: ").removesuffix(".").split(", ")
    assert sorted(listed) == sorted(step.id for step in e.STEPS if issubclass(step, e.Edit))


def test_every_attention_layer_of_an_export_is_found(corpus):
    for path in (corpus / "attention").glob("*.onnx"):
        model = open_model(path)
        softmaxes = [node for node in model.graph if node.op_type == "Softmax"]
        step = e.InsertNode(after=e.node_address(model, softmaxes[-1]), operator="Abs")
        changed = edited(model, e.Everywhere(steps=[step]))
        assert operators(changed).count("Abs") == operators(model).count("Abs") + len(softmaxes)
        feeds = {"input_ids": np.arange(24).reshape(2, 12), "attention_mask": np.ones((2, 12), np.int64)}
        assert_gives(changed, feeds, **outputs(model, **feeds))
