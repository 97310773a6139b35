import numpy as np
import onnx
import onnx_ir as ir
import pytest

from studio.core.model import StoredTensor
from studio.core.model.builder import GraphBuilder, InvalidNode, shape_of
from tests.support import random_array, run_onnx


@pytest.mark.parametrize("opset", [11, 13, 18, 21])
def test_one_call_suits_every_opset(opset):
    builder = GraphBuilder("net", opset)
    x = builder.input("x", ["batch", 4, 3, 5])
    left, right = builder.ops("Split", 2, x, axis=1, split=[2, 2])
    clipped = builder.op("Clip", builder.op("Sub", left, right), max=0.5)
    mean = builder.op("ReduceMean", builder.softmax(clipped, 1), axes=[2], keepdims=False)
    builder.output(mean, "y")
    model = builder.finish()

    assert shape_of(mean) == ("batch", 2, 5)
    onnx.checker.check_model(ir.serde.serialize_model(model), full_check=True)
    fed = random_array(2, 4, 3, 5)
    powers = np.exp(np.minimum(fed[:, :2] - fed[:, 2:], 0.5))
    expected = (powers / powers.sum(1, keepdims=True)).mean(2)
    np.testing.assert_allclose(run_onnx(model, {"x": fed})["y"], expected, rtol=1e-5)


def test_a_reserved_name_waits_for_its_owner():
    builder = GraphBuilder("net", 17, reserved=["Relu"])
    helper = builder.op("Relu", builder.input("x", [1]))
    assert helper.name != "Relu"
    assert builder.op("Relu", helper, out="Relu").name == "Relu"
    assert builder.op("Relu", helper, out="Relu").name not in ("Relu", helper.name)


def test_finishing_drops_what_is_unused_and_stores_large_weights():
    builder = GraphBuilder("net", 17)
    x = builder.input("x", [1, 64])
    builder.op("Neg", builder.op("Add", x, 1.0))
    builder.output(builder.op("MatMul", x, builder.constant(random_array(64, 64), "w")))
    graph = builder.finish().graph
    assert [node.op_type for node in graph] == ["MatMul"]
    assert list(graph.initializers) == ["w"]
    assert isinstance(graph.initializers["w"].const_value, StoredTensor)


def test_what_does_not_fit_is_explained():
    builder = GraphBuilder("net", 11)
    x = builder.input("x", [2, 3])
    with pytest.raises(InvalidNode, match="Add cannot take inputs of 2×3, 4"):
        builder.op("Add", x, random_array(4))
    with pytest.raises(InvalidNode, match="no operator HardSwish at opset 11"):
        builder.op("HardSwish", x)
