import numpy as np
import pytest

from studio.core.data import Preprocessing, class_names_of, preprocessing_of, set_class_names, set_preprocessing
from studio.core.jobs import StudioError
from studio.core.model import open_model, opset_of, real_inputs
from studio.core.project.document import with_declared_types
from studio.core.steps import edit as e
from studio.core.steps.edit.fragments import copy_nodes
from tests.core.steps.edit.models import (
    BODY,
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
)
from tests.support import infer_shapes, parse_model, random_array, run_onnx, stored_reference

Y = leaky(-X @ W)


def test_inputs_are_added_ordered_and_removed():
    steps = [e.AddInput(input="bias=4"), e.InsertNode(value="y", operator="Add", inputs=["bias"])]
    model = edited(chain(), *steps, e.Reorder(side="inputs", order=["bias"]))
    assert [value.name for value in model.graph.inputs] == ["bias", "x"]
    assert_gives(model, {"x": X, "bias": W[0]}, y=Y + W[0])
    assert_gives(edited(model, e.RemoveInput(value="bias", constant=2)), y=Y + 2)


def test_outputs_are_added_ordered_and_removed():
    model = edited(chain(), e.AddOutput(value="a", name="early"), e.Reorder(side="outputs", order=["early", "y"]))
    assert_gives(model, early=X @ W, y=Y)
    model = edited(model, e.RemoveOutput(value="y"))
    assert operators(model) == ["MatMul"]
    assert_gives(model, early=X @ W)


def test_retyped_ends_get_casts():
    model = edited(chain(), e.SetType(value="x", dtype="uint8"), e.SetType(value="y", dtype="double"))
    pixels = np.arange(8, dtype="u1").reshape(2, 4)
    assert outputs(model, x=pixels)["y"].dtype == np.float64
    assert_gives(model, {"x": pixels}, y=leaky(-(pixels @ W)))


def test_a_loop_gains_and_loses_a_carried_value_and_a_result():
    model = edited(
        looping(),
        e.AddOutput(value="s", name="trace"),
        e.AddOutput(value="trace"),
        e.AddInput(input="other", graph=BODY, start="r"),
        e.Connect(node="sum", input=0, value="other"),
    )
    assert_gives(model, y=2 * RELU, trace=[X, 2 * RELU, 2 * RELU])
    body = model.graph.node("loop").attributes["body"].value
    model = edited(
        model,
        e.Connect(node="sum", input=0, value="s"),
        e.RemoveOutput(value="trace", keep_nodes=True),
        e.RemoveOutput(value=body.outputs[-1].name),
        e.RemoveInput(value="other", constant=0),
    )
    assert_gives(model, y=X + 3 * RELU)


def test_both_branches_give_a_new_result():
    inner = {"graph": THEN, "name": "t"}
    model = edited(branching(), e.AddOutput(value=inner, otherwise="x", name="extra"), e.AddOutput(value="extra"))
    assert_gives(model, YES, y=-2 * RELU, extra=-RELU)
    assert_gives(model, NO, y=3 * np.exp(RELU), extra=X)


BAKED = {
    "flatten": ("[1,2,4] x) => (float[1,8] y) { y = Reshape(x, s) }", {"s": [1, -1]}),
    "heads": (
        "[1,2,4] x) => (float[1,2,4] y) { h = Reshape(x, s) y = Reshape(h, t) }",
        {"s": [2, 2, 2], "t": [1, 2, 4]},
    ),
    "length first": (
        """[1,3,4] x) => (float[1,3,2,2] y) { t = Transpose<perm=[1,0,2]>(x)  h = Reshape(t, s)
            u = Transpose<perm=[1,0,2]>(h)  v = Reshape(u, w)  y = Transpose<perm=[0,2,1,3]>(v) }""",
        {"s": [3, 2, 2], "w": [1, 2, 3, 2]},
    ),
    "shared shape": (
        "[1,4] x) => (float[1,2,2] y) { a = Reshape(x, s)  b = Reshape(k, s)  y = Add(a, b) }",
        {"s": [1, 2, 2], "k": W[0]},
    ),
    "resize": ("[1,1,2,2] x) => (float[1,1,4,4] y) { y = Resize(x, , , s) }", {"s": [1, 1, 4, 4]}),
    "class token": ("[1,2,4] x) => (float[1,3,4] y) { y = Concat<axis=1>(k, x) }", {"k": W[None, :1]}),
    "constant node": ("[1,2,4] x) => (float[1,8] y) { s = Constant<value_ints=[1,8]>()  y = Reshape(x, s) }", {}),
}


@pytest.mark.parametrize("size", [3, "batch"])
@pytest.mark.parametrize("case", BAKED)
def test_a_new_batch_size_gives_each_sample_its_own_result(case, size):
    text, weights = BAKED[case]
    model = parse_model(f"g (float{text}", **weights)
    infer_shapes(model)
    x = random_array(3, *model.graph.inputs[0].shape[1:])
    wanted = np.concatenate([run_onnx(model, {"x": sample[None]})["y"] for sample in x])
    changed = edited(model, e.SetBatch(size=size))
    assert_gives(changed, {"x": x}, y=wanted)
    assert_gives(edited(changed, e.SetBatch(size=1)), {"x": x[:1]}, y=wanted[:1])


@pytest.mark.parametrize("name", ["mnist_cntk", "ultraface_rfb320"])
def test_real_models_take_any_batch(corpus, name):
    folder = corpus / "onnx" / name
    feeds, wanted = stored_reference(folder)
    model = edited(open_model(next(folder.glob("*.onnx"))), e.SetBatch())
    got = outputs(model, **{key: np.concatenate([x * 0, x]) for key, x in feeds.items()})
    for key, array in wanted.items():
        np.testing.assert_allclose(got[key][1:], array, rtol=1e-3, atol=1e-3)


def test_an_input_with_a_colon_takes_its_shape():
    model = edited(chain(), e.RenameValue(value="x", to="input_1:0"), e.SetInputShapes(inputs=["input_1:0=5x4"]))
    assert model.graph.outputs[0].shape == [5, 4]
    with pytest.raises(StudioError, match="has 2 dimensions"):
        edited(model, e.SetInputShapes(inputs=["input_1:0=4"]))


def test_the_part_between_two_tensors():
    model = chain()
    set_preprocessing(model, Preprocessing())
    set_class_names(model, list("abcd"))
    part = edited(model, e.Extract(inputs=["a"], outputs=["b"]))
    assert_gives(part, {"a": X}, b=-X)
    assert not part.graph.initializers and not preprocessing_of(part) and not class_names_of(part)
    assert preprocessing_of(edited(model, e.Extract(outputs=["b"])))
    assert class_names_of(edited(model, e.Extract(inputs=["b"])))


def test_extracting_keeps_what_bodies_read():
    assert_gives(edited(branching(), e.Extract(inputs=["r"])), {"r": X, "c": np.array(False)}, y=3 * np.exp(X))


def test_a_part_of_a_body_becomes_a_model():
    assert_gives(edited(branching(), e.Extract(outputs=["v"])), {"r": X}, v=3 * np.exp(X))
    assert_gives(edited(looping(), e.Extract(outputs=["next"])), {"s": X, "r": RELU}, next=X + RELU)


def test_cutting_at_one_result_of_a_split():
    model = parse_model("g (float[2,4] x) => (float[1,4] y) { a, b = Split(x)  y = Sub(a, b) }")
    assert_gives(edited(model, e.Extract(inputs=["b"])), {"b": W[:1], "x": X}, y=X[:1] - W[:1])


def test_joining_models_with_clashing_names_and_different_opsets():
    old = parse_model(
        "g (float[2,4] x) => (float[2] y) { [mul] a = MatMul(x, w)  y = ReduceSum<axes=[1], keepdims=0>(a) }",
        opset=11,
        w=W.T.copy(),
    )
    assert_gives(edited(chain(), e.Join(file=old)), y=(Y @ W.T).sum(1))
    joined = edited(old, e.Join(file=chain(), position="before"))
    assert opset_of(joined) == 17
    assert_gives(joined, y=(Y @ W.T).sum(1))
    with pytest.raises(StudioError, match="is float32 2, and the input “x” takes float32 2×4"):
        edited(old, e.Join(file=chain()))


def test_joining_keeps_the_ends_that_are_not_linked():
    first = edited(chain(), e.AddOutput(value="a"))
    with pytest.raises(StudioError, match="not clear"):
        edited(first, e.Join(file=branching()))
    joined = edited(first, e.Join(file=branching(), links={"x": "a"}))
    assert [value.name for value in real_inputs(joined)] == ["x", "c"]
    assert_gives(joined, YES, y_1=-2 * np.maximum(X @ W, 0), y=Y)


def test_nodes_are_pasted_into_another_model_and_into_a_body():
    source = fork()
    part = copy_nodes(source, [source.graph.node("left"), source.graph.node("right"), source.graph.node("join")])
    model = edited(chain(), e.Paste(file=part, links={"r": "a"}), e.ConnectOutput(output="y", value="y_1"))
    assert_gives(model, y=2 * X @ W - 3)
    inside = edited(looping(), e.Paste(file=part, links={"r": "r"}, graph=BODY))
    assert_gives(edited(inside, e.Connect(node="sum", input=1, value="y_1")), y=X + 3 * (2 * RELU - 3))
    assert_gives(source, y=2 * RELU - 3)


def test_a_duplicated_if_has_bodies_of_its_own():
    model = edited(branching(), e.Duplicate(nodes=["choose"]), e.AddOutput(value="y_1"), e.RemoveNode(node="double"))
    assert_gives(model, YES, y=-RELU, y_1=-2 * RELU)


def test_metadata():
    step = e.SetMetadata(doc_string="Finds cats", model_version=3, entries={"licence": "MIT", "absent": None})
    model = with_declared_types(edited(chain(), step))
    assert (model.doc_string, model.model_version, model.metadata_props) == ("Finds cats", 3, {"licence": "MIT"})
