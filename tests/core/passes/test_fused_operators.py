"""ONNX Runtime's own operators against ONNX Runtime, and ONNX's rarer ones against its reference implementation."""

import numpy as np
import onnx_ir as ir
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

from studio.core.model import copy_model
from studio.core.passes.decompose import decompose, fused
from studio.core.passes.opset import raise_opset
from tests.support import random_array, run_onnx

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return random_array(*shape, seed=int(RANDOM.integers(1000)))


def model_of(op_type, inputs, outputs, domain, opset, attributes):
    """The first input is fed, and the others are constants. `outputs` has a letter for each, or - for none."""
    names = ["" if array is None else f"in{at}" for at, array in enumerate(inputs)]
    results = ["" if letter == "-" else letter for letter in outputs]
    node = helper.make_node(op_type, names, results, domain=domain, **attributes)
    fed = helper.make_tensor_value_info("in0", helper.np_dtype_to_tensor_dtype(inputs[0].dtype), inputs[0].shape)
    weights = [ir.serde.serialize_tensor(ir.tensor(x, name=n)) for n, x in zip(names[1:], inputs[1:], strict=True) if n]
    graph = helper.make_graph(
        [node], "g", [fed], [helper.make_empty_tensor_value_info(n) for n in results if n], weights
    )
    opsets = [helper.make_opsetid(name, version) for name, version in {domain: 1, "": opset}.items()]
    return ir.from_proto(helper.make_model(graph, opset_imports=opsets, ir_version=10))


def decomposed(model):
    model = copy_model(model)
    fused.mark_as_contrib(model)
    raise_opset(model, 17)
    assert decompose(model) == (1, {})
    assert not any(node.domain for node in model.graph)
    return model


def assert_same(got, expected):
    for name, wanted in expected.items():
        assert (got[name].shape, got[name].dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(got[name], wanted, rtol=1e-4, atol=2e-5, err_msg=name)


X, HEADS = floats(2, 5, 8), {"num_heads": 2}
FLAGS, IDS = np.int32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]]), np.int32([[0, 3, 2, 1, 1], [2, 2, 0, 3, 1]])
N_BITS = {"K": 40, "N": 6, "block_size": 16}
CONVOLVED = [floats(1, 4, 6, 6), floats(6, 2, 3, 3), floats(6)]
CONTRIB = [
    ("FusedConv", CONVOLVED, "y", {"group": 2, "activation": "Clip", "activation_params": [-1.0, 2.0]}),
    (
        "FusedConv",
        [*CONVOLVED, floats(1, 6, 4, 4)],
        "y",
        {"group": 2, "activation": "HardSigmoid", "activation_params": [0.1, 0.4]},
    ),
    (
        "FusedGemm",
        [X[0], floats(3, 8), floats(3)],
        "y",
        {"transB": 1, "activation": "LeakyRelu", "activation_alpha": 0.3},
    ),
    ("FusedMatMul", [X, floats(2, 3, 8)], "y", {"transB": 1, "alpha": 0.3}),
    ("FusedMatMul", [floats(8, 2, 5), floats(8, 2, 3)], "y", {"transA": 1, "transBatchA": 1, "transBatchB": 1}),
    ("QuickGelu", [X], "y", {}),
    ("BiasGelu", [X, floats(8)], "y", {}),
    ("FastGelu", [X, floats(8)], "y", {}),
    ("SkipLayerNormalization", [X, floats(2, 5, 8), floats(8), floats(8), floats(8)], "y--s", {"epsilon": 0.1}),
    ("SkipSimplifiedLayerNormalization", [X, floats(2, 5, 8), floats(8), floats(8)], "y--s", {"epsilon": 0.1}),
    (
        "EmbedLayerNormalization",
        [IDS, FLAGS, floats(4, 8), floats(9, 8), floats(2, 8), floats(8), floats(8), FLAGS],
        "yms",
        {},
    ),
    ("Attention", [X, floats(8, 24), floats(24), np.int32([3, 5])], "y", HEADS),
    ("Attention", [X, floats(8, 22), floats(22), np.int32([4, 5, 1, 0])], "y", HEADS | {"qkv_hidden_sizes": [8, 8, 6]}),
    ("Attention", [X, floats(8, 24), floats(24), None, floats(2, 2, 2, 3, 4)], "yp", HEADS | {"unidirectional": 1}),
    (
        "MultiHeadAttention",
        [X, floats(2, 5, 8), floats(2, 5, 6), floats(22), FLAGS, floats(1, 2, 5, 5)],
        "y",
        HEADS | {"scale": 0.3},
    ),
    ("MultiHeadAttention", [X, floats(2, 2, 7, 4), floats(2, 2, 7, 4), floats(24)], "y", HEADS),
    (
        "MultiHeadAttention",
        [X, X, X, None, None, None, floats(2, 2, 3, 4), floats(2, 2, 3, 4)],
        "ykv",
        HEADS | {"unidirectional": 1},
    ),
    ("MatMulNBits", [floats(3, 40), RANDOM.integers(0, 256, (6, 3, 8), "u1"), floats(18)], "y", N_BITS | {"bits": 4}),
    (
        "MatMulNBits",
        [
            floats(3, 40),
            RANDOM.integers(0, 256, (6, 3, 8), "u1"),
            floats(6, 3),
            RANDOM.integers(0, 256, (6, 2), "u1"),
            None,
            floats(6),
        ],
        "y",
        N_BITS | {"bits": 4},
    ),
]


@pytest.mark.parametrize(("op_type", "inputs", "outputs", "attributes"), CONTRIB, ids=[case[0] for case in CONTRIB])
def test_contrib_operators(op_type, inputs, outputs, attributes):
    model, feeds = model_of(op_type, inputs, outputs, fused.DOMAIN, 17, attributes), {"in0": inputs[0]}
    assert_same(run_onnx(decomposed(model), feeds), run_onnx(model, feeds))


@pytest.mark.parametrize("op_type", ["LayerNormalization", "SimplifiedLayerNormalization"])
def test_normalizations_that_pass_for_onnxs_own_at_an_old_opset(op_type):
    model = model_of(op_type, [X, floats(5, 8)], "y", "", 12, {"axis": 1, "epsilon": 0.1})
    assert_same(run_onnx(decomposed(model), {"in0": X}), run_onnx(model, {"in0": X}))


EXTREMES = np.float32([-np.inf, -89, -0.9, -1e-9, 0, 1e-30, 3e-5, 0.7, 89, np.inf, np.nan])
DEFORMED = [floats(2, 4, 5, 6), floats(6, 2, 2, 3), 2 * floats(2, 24, 3, 4), floats(6), floats(2, 12, 3, 4)]
STANDARD = [
    ("Pow", [np.int32([2, -3, 7]), np.int32([20, 3, 0])], {}),
    ("MeanVarianceNormalization", [np.stack([X, 0 * X + 1], 1)], {}),
    ("CumProd", [X, np.array(1)], {"exclusive": 1, "reverse": 1}),
    ("CumProd", [X, np.array(-1)], {}),
    ("LogCumSumExp", [np.stack([EXTREMES[[0, 0, 1, 8, 8, 9, 9, 10]], X[0, 0]])], {"axis": 1}),
    (
        "Col2Im",
        [floats(2, 12, 15), np.array([5, 6]), np.array([2, 3])],
        {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 1, 0, 2]},
    ),
    ("DeformConv", DEFORMED, {"group": 2, "offset_group": 2, "strides": [2, 1], "pads": [1, 0, 0, 0]}),
    ("TensorScatter", [floats(2, 3, 5, 4), floats(2, 3, 2, 4), np.array([1, 3])], {}),
    ("TensorScatter", [X, floats(2, 3, 8), np.array([4, 6])], {"mode": "circular"}),
]


def in_reference(model, x):
    with np.errstate(all="ignore"):
        return {"y": ReferenceEvaluator(ir.to_proto(model)).run(None, {"in0": x})[0]}


@pytest.mark.parametrize(("op_type", "inputs", "attributes"), STANDARD, ids=[case[0] for case in STANDARD])
def test_rarer_operators_of_onnx(op_type, inputs, attributes):
    model = model_of(op_type, inputs, "y", "", 29, attributes)
    assert_same(in_reference(decomposed(model), inputs[0]), in_reference(model, inputs[0]))


@pytest.mark.parametrize("op_type", ["Expm1", "Log1p", "Sinh", "Cosh"])
def test_functions_keep_their_precision_at_both_ends(op_type):
    with np.errstate(all="ignore"):
        expected = getattr(np, op_type.lower())(EXTREMES)
    got = in_reference(decomposed(model_of(op_type, [EXTREMES], "y", "", 29, {})), EXTREMES)["y"]
    np.testing.assert_allclose(got, expected, rtol=2e-6)
