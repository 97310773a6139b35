"""Applies a rewrite and holds it against ONNX Runtime's results for the model before."""

import numpy as np
import onnx
import onnx_ir as ir

from studio.core.jobs import scratch_folder
from studio.core.model import all_nodes, copy_model, real_inputs, save_model
from tests.support import parse_model, random_array, run_onnx


def operators(model):
    return [node.op_type for node in all_nodes(model) if node.op_type != "Constant"]


def with_output(inputs, body, opset=17, **weights):
    """A model whose output y is declared with the type and rank that it turns out to have."""
    model = parse_model(f"g ({inputs}) => (y) {{ {body} }}", opset, **weights)
    got = run_onnx(model, feeds_for(model))["y"]
    output = model.graph.outputs[0]
    output.type, output.shape = ir.TensorType(ir.DataType.from_numpy(got.dtype)), ir.Shape([None] * got.ndim)
    return model


def feeds_for(model, size=2):
    shapes = {v: [s if isinstance(s, int) else size for s in v.shape] for v in real_inputs(model)}
    return {v.name: (random_array(*shape) * 2).astype(v.dtype.numpy()) for v, shape in shapes.items()}


def rewritten(step, model, feeds=None, tolerance=1e-4):
    """The valid model that `step` makes, which gives the same results, at two sizes where sizes are open."""
    result = copy_model(model)
    step.apply(result)
    with scratch_folder() as folder:
        onnx.checker.check_model(save_model(result, folder / "result.onnx")[0], full_check=True)
    types = {value.name: value.dtype.numpy() for value in real_inputs(result)}
    for given in [feeds] if feeds else [feeds_for(model, 1), feeds_for(model, 3)]:
        expected, got = run_onnx(model, given), run_onnx(result, {k: x.astype(types[k]) for k, x in given.items()})
        assert list(got) == list(expected)
        for name, values in expected.items():
            assert got[name].shape == values.shape
            np.testing.assert_allclose(got[name], values, atol=tolerance * max(1, np.abs(values).max(initial=0)))
    return result
