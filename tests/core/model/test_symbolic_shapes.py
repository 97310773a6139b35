"""The viewer and the rewriter infer the same shapes, and ONNX Runtime confirms them."""

import random

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest

from studio.core.model import copy_model
from studio.core.model.shapes.onnx_inference import infer
from studio.core.passes.constant_folding import fold_constants
from studio.core.passes.rewriter import rewriting
from tests.support import parse_model, run_onnx

SIZES = [{"N": 1, "M": 1}, {"N": 2, "M": 3}, {"N": 6, "M": 2}, {"N": 4, "M": 4}]


def serialized(model):
    return ir.serde.serialize_model(model).SerializeToString()


def viewer_shapes(model):
    return {name: value_type.shape for name, value_type in infer(serialized(model)).types_in(0).items()}


def rewriter_facts(model):
    """Each tensor's shape and data, with generated symbols left in."""
    with rewriting(copy_model(model)) as rewriter:
        values = [value for node in rewriter.nodes() for value in node.outputs]
        shapes = {v.name: v.shape and tuple(d if isinstance(d, int) else d.value for d in v.shape) for v in values}
        return shapes, {value.name: rewriter.shapes.data(value) for value in values}


def rewriter_shapes(model):
    return rewriter_facts(model)[0]


@pytest.mark.parametrize("shapes", [viewer_shapes, rewriter_shapes])
@pytest.mark.parametrize(("op_type", "operand"), [("Div", 2), ("Sub", 4)])
def test_shape_arithmetic(shapes, op_type, operand):
    model = parse_model(
        f"""g (float[N,8,4] x) => (y) {{
            s = Shape(x)  n = Gather(s, zero)  c = Gather(s, one)  half = {op_type}(c, operand)
            target = Concat<axis=0>(n, half, rest)  y = Reshape(x, target) }}""",
        zero=np.array([0]),
        one=np.array([1]),
        operand=np.array([operand]),
        rest=np.array([-1]),
    )
    assert shapes(model)["y"] == ("N", 4, 8)


@pytest.mark.parametrize("shapes", [viewer_shapes, rewriter_shapes])
def test_an_if_has_the_shape_that_its_branches_share(shapes):
    model = parse_model(
        """g (float[N,8] x, bool c) => (y) { y = If(c) <
            then_branch = a () => (p) { s = Shape(x)  d = Div(s, one)  p = Reshape(x, d) },
            else_branch = b () => (q) { q = Relu(x) } > }""",
        one=np.array([1]),
    )
    assert shapes(model)["y"] == ("N", 8)


def test_only_the_viewer_assumes_that_a_slice_fits():
    model = parse_model(
        "g (float[N] x) => (y) { n = Shape(x)  y = Slice(table, zero, n) }", table=np.ones(5, "f4"), zero=np.array([0])
    )
    assert viewer_shapes(model)["y"] == ("N",)
    assert rewriter_shapes(model)["y"] not in [("N",), (5,)]


def random_model(seed):
    """Shape arithmetic on x[N,M,12], and tensors that it shapes. Every tensor is an output."""
    rng, lines, constants = random.Random(seed), [], {}

    def op(op_type, *inputs):
        names = [x if isinstance(x, str) else f"c{len(lines)}_{at}" for at, x in enumerate(inputs)]
        constants.update({name: np.array(x) for name, x in zip(names, inputs, strict=True) if name != x})
        lines.append(f"t{len(lines)} = {op_type}({', '.join(names)})")
        return f"t{len(lines) - 1}"

    def dim(tensor, axis):
        if rng.random() < 0.5:
            return op("Unsqueeze", op("Gather", op("Shape", tensor), axis - rng.choice([0, 3])), [0])
        return op("Slice", op("Shape", tensor), [axis], [axis + 1])

    def number(depth=2):
        kind = rng.choice(["dim", "dim", "constant"] + ["Add", "Sub", "Mul", "Div", "Where", "Cast"] * bool(depth))
        if kind == "dim":
            return dim(rng.choice(tensors), rng.randrange(3))
        if kind == "constant":
            return op("Identity", [rng.randint(-2, 3)])
        if kind == "Cast":
            return op("Cast<to=7>", op(f"Cast<to={rng.choice([6, 9])}>", number(depth - 1)))
        if kind == "Where":
            return op("Where", op("Equal", number(depth - 1), number(0)), number(0), number(0))
        return op(kind, number(depth - 1), [rng.choice([-2, 1, 2, 3])] if kind == "Div" else number(depth - 1))

    def size():
        value = number()
        return value if rng.random() < 0.5 else op("Mul", value, value)

    tensors = ["x"]
    for _ in range(4):
        source, kind = rng.choice(tensors), rng.choice(["Reshape", "Reshape", "Slice", "Expand", "Filled", "Range"])
        if kind == "Reshape":
            dims = [dim(source, axis) for axis in rng.sample(range(3), 3)]
            if rng.random() < 0.5:
                dims = [op("Mul", dims[0], dims[1]), [1], dims[2]]
            dims[rng.randrange(3)] = rng.choice([[-1], [-1], [0], size()])
            tensors.append(op("Reshape", source, op("Concat<axis=0>", *dims)))
        elif kind == "Slice":
            start, end = rng.choice([[0], [0], number()]), rng.choice([[2**62], number(), number(0)])
            tensors.append(op("Slice", source, start, end, [rng.randrange(-3, 3)], [rng.choice([1, 1, 2])]))
        elif kind == "Expand":
            dims = [rng.choice([[1], dim(source, axis), number(0)]) for axis in range(3)]
            tensors.append(op("Expand", source, op("Concat<axis=0>", *dims)))
        elif kind == "Filled":
            tensors.append(op("ConstantOfShape", op("Concat<axis=0>", size(), [2], dim(source, 0))))
        else:
            op("Range", 0, op("Squeeze", number(), [0]), 1)
    outputs = ", ".join(f"t{index}" for index in range(len(lines)))
    return parse_model(f"g (float[N,M,12] x) => ({outputs}) {{ {'  '.join(lines)} }}", **constants)


def results_by_size(model):
    """ONNX Runtime's results at each size at which the model is valid and no float tensor is empty."""
    options, results = onnxruntime.SessionOptions(), {}
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.enable_mem_reuse = False
    errors = onnxruntime.capi.onnxruntime_pybind11_state
    try:
        session = onnxruntime.InferenceSession(serialized(model), options)
    except errors.Fail:
        return results
    for index, sizes in enumerate(SIZES):
        x = np.arange(sizes["N"] * sizes["M"] * 12, dtype="f4").reshape(sizes["N"], sizes["M"], 12)
        try:
            arrays = session.run(None, {"x": x})
        except (errors.Fail, errors.InvalidArgument, errors.RuntimeException):
            continue
        if all(array.size or array.dtype != "f4" for array in arrays):
            results[index] = dict(zip((output.name for output in session.get_outputs()), arrays, strict=True))
    return results


def assert_consistent(claimed, actual, symbols, where):
    """A number must be right, and a symbol must be the same size wherever it appears."""
    assert len(claimed) == len(actual), where
    for dim, size in zip(claimed, actual, strict=True):
        if isinstance(dim, str):
            assert symbols.setdefault(dim, size) == size >= 0, where
        else:
            assert dim in (None, size), where


def viewer_may_be_wrong(node):
    """It assumes that slices fit."""
    return node.op_type == "Slice" and len(node.inputs) == 5


def test_the_viewer_follows_a_size_through_a_cast_to_bool():
    model = parse_model(
        """g (float[3,4] x) => (float[?,?] y) {
            s = Shape(x) b = Cast<to=9>(s) i = Cast<to=7>(b) c = ConstantOfShape(i) y = Neg(c) }"""
    )
    assert viewer_shapes(model)["c"] == run_onnx(model, {"x": np.zeros((3, 4), "f4")})["y"].shape == (1, 1)


def test_random_shape_arithmetic_agrees_with_onnx_runtime():
    checked = 0
    for seed in range(80):
        model = random_model(seed)
        if not (results := results_by_size(model)):
            continue
        (shapes, data), shown, folded = rewriter_facts(model), viewer_shapes(model), copy_model(model)
        fold_constants(folded)
        folded_results = results_by_size(folded)
        if any(viewer_may_be_wrong(node) for node in model.graph):
            shown = {}
        for index, arrays in results.items():
            symbols, checked = dict(SIZES[index]), checked + 1
            for name, array in arrays.items():
                if shapes[name] is not None:
                    assert_consistent(shapes[name], array.shape, symbols, (seed, name))
                if data[name] is not None:
                    assert_consistent(data[name].ravel().tolist(), array.ravel().tolist(), symbols, (seed, name))
                if shown.get(name) is not None:
                    assert_consistent(shown[name], array.shape, symbols, (seed, name))
                np.testing.assert_array_equal(folded_results[index][name], array, f"{seed} {name}", strict=True)
    assert checked > 80


def test_a_wrong_rank_is_reported():
    model = parse_model("g (float[1,2,3,4] x) => (y) { y = Gemm(x, w) }", w=np.ones((24, 5), "f4"))
    texts = {complaint.text.rstrip(".") for complaint in infer(serialized(model)).complaints}
    assert texts == {"Input 0 expected to have rank 2 but has rank 4"}
