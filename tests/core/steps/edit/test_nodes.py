import numpy as np
import onnx_ir as ir
import pytest

from studio.core.jobs import StudioError
from studio.core.model.analysis.validate import find_problems
from studio.core.steps import edit as e
from tests.core.steps.edit.models import (
    BODY,
    ELSE,
    NO,
    RELU,
    THEN,
    YES,
    W,
    X,
    assert_gives,
    branching,
    chain,
    edited,
    fork,
    leaky,
    looping,
    operators,
    outputs,
    saved_bytes,
)
from tests.support import infer_shapes, parse_model, random_array


@pytest.mark.parametrize(
    ("build", "steps", "wanted"),
    [
        (chain, [e.SetAttribute(node="act", name="alpha", value="0.5")], leaky(-X @ W, 0.5)),
        (chain, [e.SetAttribute(node="act", name="alpha", value=None)], leaky(-X @ W, 0.01)),
        (chain, [e.RemoveNode(node="neg")], leaky(X @ W)),
        (chain, [e.RemoveNode(node="act")], -X @ W),
        (chain, [e.RemoveNode(node=name) for name in ("mul", "neg", "act")], X),
        (chain, [e.ReplaceOperator(node="act", operator="Elu")], np.where(X @ W < 0, -X @ W, 0.1 * np.expm1(-X @ W))),
        (chain, [e.InsertNode(value="y", operator="Transpose", attributes={"perm": "1, 0"})], leaky(-X @ W).T),
        (chain, [e.InsertNode(after="mul", operator="Reshape", inputs=[{"values": 8}])], leaky(-X @ W).ravel()),
        (chain, [e.InsertNode(value="x", operator="Sub", inputs=[{"values": 1}], position=1)], leaky((X - 1) @ W)),
        (fork, [e.InsertNode(value="r", operator="Neg")], -2 * RELU - 3),
        (fork, [e.InsertNode(before="left", input=0, operator="Neg")], -4 * RELU - 3),
        (fork, [e.InsertNode(value="r", operator="Mul", inputs=["b"])], RELU * (RELU + 3) * 3 - RELU - 3),
        (fork, [e.Connect(node="left", input=0, value="b")], (RELU + 3) * 2),
        (fork, [e.Connect(node="left", input=1, value={"values": 2})], RELU - 3),
        (fork, [e.ConnectOutput(output="y", value="a")], RELU * 3),
        (fork, [e.RemoveNode(node="join", through=1)], RELU + 3),
        (fork, [e.RemoveBranch(nodes=["left"]), e.Connect(node="join", input=0, value="x")], X - RELU - 3),
        (fork, [e.Duplicate(nodes=["left"]), e.Connect(node="join", input=1, value="a_1")], 0 * X),
        (
            fork,
            [e.AddNode(operator="Abs", inputs=["x"], name="abs"), e.Connect(node="relu", value="abs_output")],
            2 * abs(X) - 3,
        ),
        (looping, [e.InsertNode(before="sum", input=1, operator="Neg")], X - 3 * RELU),
        (looping, [e.InsertNode(value="r", operator="Neg")], X - 3 * RELU),
        (looping, [e.RemoveNode(node="relu")], 4 * X),
        (looping, [e.InsertNode(value="x", operator="Transpose")], (X + 3 * RELU).T),
        (looping, [e.InsertNode(value="x", operator="Cast", attributes={"to": "float64"})], X + 3 * RELU),
        (looping, [e.ConnectOutput(output="next", value="r")], RELU),
        (looping, [e.RenameValue(value="r", to="outer")], X + 3 * RELU),
        (
            looping,
            [
                e.AddNode(operator="Abs", inputs=["x"], name="abs", graph=BODY),
                e.Connect(node="sum", input=1, value="abs_output"),
            ],
            X + 3 * abs(X),
        ),
    ],
)
def test_an_edit_computes_what_it_says_and_leaves_the_original_alone(build, steps, wanted):
    model = build()
    infer_shapes(model)
    before = saved_bytes(model)
    assert_gives(edited(model, *steps), y=wanted)
    assert saved_bytes(model) == before


@pytest.mark.parametrize(
    ("build", "step", "message"),
    [
        (chain, e.RemoveNode(node="negg"), "no node called “negg”. Did you mean “neg”"),
        (chain, e.SetAttribute(node="act", name="beta", value=1), "Its attributes are: alpha"),
        (chain, e.SetAttribute(node="act", name="alpha", value="0,5"), "decimals with a point"),
        (chain, e.Connect(node="mul", input=0, value="b"), "cycle"),
        (chain, e.Connect(node="neg", input=0, value="b"), "cycle"),
        (chain, e.Connect(node="neg", input=1, value="x"), "no input 1"),
        (chain, e.RenameValue(value="a", to="w"), "already"),
        (chain, e.RenameNode(node="neg", to="act"), "already"),
        (chain, e.InsertNode(value="a", operator="Gelu"), "does not exist in opset 17"),
        (chain, e.InsertNode(value="a", operator="Cast"), "needs its attribute “to”"),
        (chain, e.InsertNode(value="a", operator="Reshape", inputs=[{"values": "1.5"}]), "int64 cannot hold 1.5"),
        (chain, e.RemoveBranch(nodes=["mul"]), "every node"),
        (branching, e.RemoveNode(node="first"), "2 nodes are called"),
        (branching, e.RenameValue(value="r", to="t"), "already"),
        (branching, e.Connect(node="double", value="y"), "cycle"),
        (branching, e.Connect(node="double", value="v"), "another graph"),
        (branching, e.Connect(node="relu", value="u"), "another graph"),
    ],
)
def test_an_edit_that_does_not_fit_says_why(build, step, message):
    with pytest.raises(StudioError, match=message):
        edited(build(), step)


def test_a_node_in_one_branch_is_found_by_its_address():
    model = edited(branching(), e.RemoveNode(node={"graph": THEN, "output": "t"}))
    assert_gives(model, YES, y=2 * RELU)
    assert_gives(model, NO, y=3 * np.exp(RELU))


def test_a_body_that_reads_a_later_value_runs_after_it():
    late = e.AddNode(operator="Abs", inputs=["x"], name="abs")
    model = edited(branching(), late)
    model.graph.append(model.graph.node("abs"))
    model = edited(model, e.Connect(node={"graph": ELSE, "output": "t"}, value="abs_output"))
    assert_gives(model, NO, y=3 * np.exp(abs(X)))


def test_deleting_a_body_s_last_node_keeps_its_output():
    model = edited(branching(), e.RemoveNode(node="double"), e.RemoveNode(node={"graph": THEN, "output": "u"}))
    assert_gives(model, YES, y=RELU)


def test_deleting_a_cast_after_the_input_keeps_the_input_and_the_output():
    model = parse_model(
        "g (float[1,1,4,4] x) => (float[1,1,4,4] y) { [cast] c = Cast<to=1>(x)  y = Conv(c, w) }",
        w=np.full((1, 1, 1, 1), 2, "f4"),
    )
    x = random_array(1, 1, 4, 4)
    assert_gives(edited(model, e.RemoveNode(node="cast")), {"x": x}, y=2 * x)


def test_deleting_a_pool_leaves_no_stale_shapes():
    model = parse_model(
        """g (float[n,1,4,4] x) => (float[n,1,2,2] y) {
            [pool] p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)  r = Relu(p)  y = Neg(r) }"""
    )
    infer_shapes(model)
    x = random_array(3, 1, 4, 4)
    result = edited(model, e.RemoveNode(node="pool"))
    assert not find_problems(result)
    assert_gives(result, {"x": x}, y=-np.maximum(x, 0))
    assert b"former_type" not in saved_bytes(result)


def test_renaming_an_output_that_also_feeds_a_node():
    model = edited(chain(), e.AddOutput(value="a"), e.RenameValue(value="a", to="features"))
    assert_gives(model, y=leaky(-X @ W), features=X @ W)


@pytest.mark.parametrize("name", ["", "same"])
def test_nameless_and_like_named_nodes_have_addresses(name):
    model = chain()
    for node in model.graph:
        node.name = name
    steps = [e.RemoveNode(node=e.node_address(model, model.graph[1]))]
    steps += [e.RenameNode(node={"output": "y"}, to="last")]
    assert_gives(edited(model, *steps), y=leaky(X @ W))


def test_an_edit_in_a_function_counts_for_every_call():
    model = ir.from_onnx_text(
        """<ir_version: 8, opset_import: ["": 17, "own": 1]>
        g (float[2,4] x) => (float[2,4] y) { a = own.Step(x)  y = own.Step(a) }
        <domain: "own", opset_import: ["": 17]> Step (p) => (q) { [neg] q = Neg(p) }"""
    )
    step = e.InsertNode(before="neg", operator="Mul", inputs=[{"values": 2.0}])
    assert_gives(edited(model, step), y=4 * X)


def test_a_weight_added_to_an_old_file_is_listed_among_its_inputs():
    model = parse_model("g (float[2,4] x, float[4,4] w) => (float[2,4] y) { [mul] y = MatMul(x, w) }", opset=8, w=W)
    model.ir_version = 3
    model = edited(model, e.InsertNode(value="y", operator="Add", inputs=[{"values": 1}]), e.RemoveNode(node="mul"))
    assert_gives(model, y=X + 1)
    assert [value.name for value in model.graph.inputs] == ["x", "Add_B"]


def test_weights_listed_among_a_loop_s_inputs_are_not_taken_for_inputs():
    model = parse_model(
        """g (float[2,4] x, int64 n) => (float[2,4] y) {
            y = Loop(n, , x) <body = turn (int64 i, bool go, float[2,4] s, float k) => (bool on, float[2,4] next)
                <float k = {2}> { on = Identity(go)  [scale] next = Mul(s, k) }> }""",
        opset=8,
        n=np.int64(3),
    )
    model.ir_version = 3
    assert_gives(edited(model, e.ScaleInitializer(value="k", factor=2)), y=64 * X)
    assert_gives(edited(model, e.Connect(node="scale", input=1, value={"values": 3})), y=27 * X)


def test_renaming_a_value_that_both_branches_read():
    model = edited(branching(), e.RenameValue(value="r", to="outer"))
    assert [body[0].inputs[0].name for body in model.graph.subgraphs()] == ["outer", "outer"]
    assert_gives(model, YES, y=-2 * RELU)
    assert_gives(model, NO, y=3 * np.exp(RELU))


def test_a_branch_goes_with_all_that_only_it_needs():
    model = parse_model(
        """g (float[2,4] x, float[2,4] z) => (float[2,4] y, float[2,4] side) {
            r = Relu(x)  y = Neg(r)  e = Exp(z)  [mix] m = Add(r, e)  side = MatMul(m, w) }""",
        w=W,
    )
    model = edited(model, e.RemoveBranch(nodes=["mix"]))
    assert operators(model) == ["Relu", "Neg"]
    assert not model.graph.initializers
    assert_gives(model, y=-RELU)


def test_deleting_the_only_head_ends_the_model_before_it():
    assert_gives(edited(chain(), e.RemoveBranch(nodes=["neg"])), a=X @ W)


@pytest.mark.parametrize(
    ("step", "wanted"),
    [
        (e.AddNode(operator="Loop", name="new", inputs=[{"values": 2}, None, "x"]), X),
        (e.AddNode(operator="If", name="new", inputs=[{"values": "true"}]), np.float32(0)),
        (e.AddNode(operator="Scan", name="new", inputs=["x"], attributes={"num_scan_inputs": 1}), X),
    ],
)
def test_new_control_operators_come_with_bodies_that_run(step, wanted):
    model = edited(chain(), step, e.ConnectOutput(output="y", value="new_output"))
    np.testing.assert_array_equal(outputs(model)["y"], wanted)


def test_a_custom_operator_keeps_the_output_declared():
    step = e.InsertNode(value="y", operator="QuickGelu", domain="com.microsoft", attributes={"alpha": 1.0})
    before = leaky(-X @ W)
    assert_gives(edited(chain(), step), y=before / (1 + np.exp(-before)))
