"""Every operator against LiteRT."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from ai_edge_litert import schema_py_generated as schema
from hypothesis import assume, given
from hypothesis import strategies as st

from studio.core.formats import format_named
from tests.core.formats.tflite.cases import CASES, PICTURE
from tests.core.formats.tflite.nets import Data, Net, converted, fed, ints, result, weights
from tests.support import run_onnx


def assert_as_litert(net, path, delegate=False, **options):
    expected = net.run_in_litert(net.save(path), delegate=delegate)
    has_pictures = any(array.ndim == 4 for array in net.feeds.values())
    # With its input channels first, an operator meets its data as it would after a convolution.
    for nchw in (False, True) if has_pictures else (False,):
        model = converted(path, nchw_input=nchw, **options)
        feeds = {name: x.transpose(0, 3, 1, 2) if nchw and x.ndim == 4 else x for name, x in net.feeds.items()}
        states = {v.name: np.zeros(v.shape.numpy(), "f4") for v in model.graph.inputs if v.name not in feeds}
        got = run_onnx(model, feeds | states)
        assert list(got) == [*expected, *(f"{name}_next" for name in states)]
        for index, (name, wanted) in zip(net.graph.outputs, expected.items(), strict=True):
            assert (got[name].dtype, got[name].shape) == (wanted.dtype, wanted.shape)
            one_step = 1 if net.graph.tensors[index].quantization else 0
            tolerance = {"rtol": 1e-4, "atol": 1e-5} if wanted.dtype.kind == "f" else {"rtol": 0, "atol": one_step}
            np.testing.assert_allclose(got[name].astype("f8"), wanted.astype("f8"), **tolerance)
    return model


@pytest.mark.parametrize("title", CASES)
def test_operator(title, tmp_path):
    net = Net()
    CASES[title](net)
    model = assert_as_litert(net, tmp_path / "net.tflite", delegate=title == "Convolution2DTransposeBias")
    if all(tensor.const_value.size < 1000 for tensor in model.graph.initializers.values()):
        onnx.checker.check_model(ir.to_proto(model), full_check=True)


def test_every_operator_has_a_case():
    tested = {title.partition(",")[0] for title in CASES} | {"DENSIFY"}
    assert tested == set(format_named("tflite").operators())


@pytest.mark.parametrize("opset", [11, 13, 21])
@pytest.mark.parametrize(
    "title",
    ["CONV_2D, int8", "HARD_SWISH", "SOFTMAX", "SPLIT_V", "SUM, (1,) False", "RESIZE_BILINEAR, (7, 4) []", "WHILE"],
)
def test_other_opsets(title, opset, tmp_path):
    net = Net()
    CASES[title](net)
    assert assert_as_litert(net, tmp_path / "net.tflite", opset=opset).opset_imports[""] == opset


def _level(indices=None, segments=None, size=0):
    level = schema.DimensionMetadataT()
    level.denseSize = size
    if segments is not None:
        level.format, level.arraySegments, level.arrayIndices = 1, schema.Int32VectorT(), schema.Int32VectorT()
        level.arraySegmentsType = level.arrayIndicesType = schema.SparseIndexVector.Int32Vector
        level.arraySegments.values, level.arrayIndices.values = segments, indices
    return level


@pytest.mark.parametrize("block", [1, 2])
def test_sparse_weights(block, tmp_path):
    net, sparsity = Net(), schema.SparsityParametersT()
    sparsity.dimMetadata = [_level(size=3), _level([0, 2, 1], [0, 2, 2, 3])] + [_level(size=2)] * (block > 1)
    sparsity.traversalOrder, sparsity.blockMap = list(range(1 + block)), [1] * (block > 1)
    packed = net.add(weights(3 * block), shape=[3, 3 * block], sparsity=sparsity)
    net.op("FULLY_CONNECTED", fed(2, 3 * block), net.op("DENSIFY", packed), None, options="FullyConnected")
    assert_as_litert(net, tmp_path / "net.tflite")


def test_weights_of_four_bits(tmp_path):
    net = Net()
    steps = result("int8", 0.1, shape=(3, 4))
    packed = net.add(steps, type=schema.TensorType.INT4, buffer=net.buffer(bytes([0x8F, 0x17, 0xE2, 0x09, 0x7A, 0xB4])))
    net.op("MUL", fed(3, 4), net.op("DEQUANTIZE", packed), options="Mul")
    assert_as_litert(net, tmp_path / "net.tflite")


bounds = st.lists(st.integers(-7, 7), min_size=4, max_size=4)
masks = st.integers(0, 15)


@given(bounds, bounds, st.lists(st.sampled_from([1, 1, 2, -1, -3]), min_size=4, max_size=4), masks, masks, masks)
def test_any_strided_slice_is_numpy_s(tmp_path_factory, starts, ends, strides, open_starts, open_ends, shrunk):
    def entry(axis):
        if shrunk >> axis & 1:
            starts[axis], strides[axis] = starts[axis] % 4 - 2, 1
            return starts[axis]
        start, end = (None if mask >> axis & 1 else at[axis] for mask, at in ((open_starts, starts), (open_ends, ends)))
        return slice(start, end, strides[axis])

    expected = PICTURE.array[tuple(map(entry, range(4)))]
    assume(expected.size)
    net = Net()
    settings = {"beginMask": open_starts & ~shrunk, "endMask": open_ends, "shrinkAxisMask": shrunk}
    net.op("STRIDED_SLICE", PICTURE, ints(*starts), ints(*ends), ints(*strides), options="StridedSlice", **settings)
    model = converted(net.save(tmp_path_factory.mktemp("slice") / "net.tflite"), nchw_input=True)
    (got,) = run_onnx(model, {net.name(0): PICTURE.array.transpose(0, 3, 1, 2)}).values()
    np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("kind", ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL"])
def test_the_largest_int8_products_do_not_saturate(kind, tmp_path):
    """As those of uint8 and int8 do in ONNX Runtime, on x86 without VNNI."""

    def largest(*shape, role="constant"):
        return Data(np.full(shape, 127, "i1"), role, 0.01)

    net, ones = Net(), {"strideH": 1, "strideW": 1, "padding": 1}
    x = net.op("QUANTIZE", fed(1, 3, 3, 16, low=2, high=3), out=result("int8", 0.01))
    bias, out = Data(np.zeros(16, "i4"), "constant", 1e-4), result("int8", 2.0)
    if kind == "CONV_2D":
        y = net.op(kind, x, largest(16, 3, 3, 16), bias, out=out, options="Conv2D", **ones)
    elif kind == "DEPTHWISE_CONV_2D":
        y = net.op(kind, x, largest(1, 3, 3, 16), bias, out=out, options="DepthwiseConv2D", depthMultiplier=1, **ones)
    elif kind == "FULLY_CONNECTED":
        y = net.op(kind, x, largest(16, 16), bias, out=out, options="FullyConnected")
    else:
        y = net.op(kind, x, largest(1, 3, 16, 4, role="input"), out=out, options="BatchMatMul")
    net.op("QUANTIZE", y, out=result("int8", 2.0))
    assert_as_litert(net, tmp_path / "net.tflite")
