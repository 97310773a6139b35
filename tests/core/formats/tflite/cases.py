"""At least one small model for each operator. A case is a function that adds its operators to a `Net`."""

import struct

import numpy as np
from flatbuffers import flexbuffers

from tests.core.formats.tflite.nets import (
    RELU,
    RELU1,
    RELU6,
    SAME,
    TANH,
    VALID,
    Data,
    Net,
    fed,
    given,
    ints,
    quantized,
    result,
    state,
    values,
    weights,
)

CASES = {}  # by "OPERATOR" or "OPERATOR, what is special"
PICTURE = fed(2, 5, 6, 4)
POSITIVE = fed(2, 5, 6, 4, low=0.1, high=3)
OTHER = fed(2, 5, 6, 4, high=2.5)
WHOLE = fed(2, 5, 6, 4, low=-9, high=9, dtype="i4")
FLAGS, OTHER_FLAGS = Data(PICTURE.array > 0), Data(OTHER.array > 0)
BOOL, INT, LONG = result("bool"), result("int32"), result("int64")


def case(title, *inputs, **settings):
    assert title not in CASES, title
    CASES[title] = lambda net: net.op(title.partition(",")[0], *inputs, **settings)


def built(title):
    return lambda function: CASES.setdefault(title, function)


def elementwise():
    plain = "ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC NEG RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 ROUND SIGN SIN"
    for kind in (*plain.split(), "SQUARE", "TANH", "ZEROS_LIKE", "LOG_SOFTMAX"):
        case(kind, fed(2, 5, 6, 4, low=-7, high=7))
    for kind in ("LOG", "SQRT", "RSQRT"):
        case(kind, POSITIVE)
    for kind in ("ADD", "SUB", "MUL", "DIV"):
        case(kind, PICTURE, POSITIVE, options=kind.title(), fusedActivationFunction=RELU1)
        case(f"{kind}, by channel", fed(4), POSITIVE, options=kind.title())
    case("ADD, constant of lower rank", PICTURE, weights(6, 1), options="Add")
    case("ADD, of higher rank", PICTURE, fed(3, 1, 1, 6, 4), options="Add")
    case("DIV, integers", WHOLE, ints(2, -3, 4, 5), out=INT, options="Div")
    for kind in ("MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "FLOOR_DIV", "FLOOR_MOD", "ATAN2"):
        case(kind, PICTURE, OTHER)
    for kind in ("FLOOR_DIV", "FLOOR_MOD", "BITWISE_XOR"):
        case(f"{kind}, integers", WHOLE, ints(2, -3, 4, 5), out=INT)
    for kind in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
        case(kind, WHOLE, ints(2, -3, 0, 5), out=BOOL)
    for kind in ("LOGICAL_AND", "LOGICAL_OR"):
        case(kind, FLAGS, OTHER_FLAGS, out=BOOL)
    case("LOGICAL_NOT", FLAGS, out=BOOL)
    case("RIGHT_SHIFT", WHOLE, ints(0, 1, 2, 31), out=INT)
    case("POW", POSITIVE, OTHER)
    case("ADD_N", PICTURE, OTHER, POSITIVE)
    case("PRELU", PICTURE, weights(1, 1, 4))
    case("LEAKY_RELU", PICTURE, options="LeakyRelu", alpha=0.3)
    case("GELU", PICTURE, options="Gelu")
    case("GELU, approximate", PICTURE, options="Gelu", approximate=True)
    case("SELECT", FLAGS, PICTURE, OTHER)
    case("SELECT, whole rows", given([True, False], bool), PICTURE, OTHER)
    case("SELECT_V2", given([True, False, False, True], bool), PICTURE, OTHER)
    case("SELECT_V2, booleans", FLAGS, OTHER_FLAGS, FLAGS, out=BOOL)
    case("BUCKETIZE", PICTURE, out=INT, options="Bucketize", boundaries=[-1.0, 0.0, 1.5])
    case("FAKE_QUANT", PICTURE, options="FakeQuant", min=-0.7, max=1.3, numBits=6)
    case("CAST", PICTURE, out=INT)
    case("CAST, to booleans", WHOLE, out=BOOL)


def windows():
    strides = {"strideH": 2, "strideW": 3}
    for padding in (SAME, VALID):
        place = {"padding": padding, **strides}
        case(f"CONV_2D, padding {padding}", PICTURE, weights(3, 2, 3, 4), weights(3), options="Conv2D", **place)
        for kind in ("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D"):
            case(f"{kind}, padding {padding}", PICTURE, options="Pool2D", filterHeight=3, filterWidth=4, **place)
        depthwise = {"options": "DepthwiseConv2D", "depthMultiplier": 2, "fusedActivationFunction": RELU6, **place}
        case(f"DEPTHWISE_CONV_2D, padding {padding}", PICTURE, weights(1, 3, 2, 8), weights(8), **depthwise)
        cube = {"options": "Conv3D", "strideD": 2, **place}
        case(f"CONV_3D, padding {padding}", fed(1, 4, 5, 6, 2), weights(2, 3, 2, 2, 3), weights(3), **cube)
    ones = {"strideH": 1, "strideW": 1, "options": "Conv2D"}
    case("CONV_2D, dilated", PICTURE, weights(3, 3, 2, 4), weights(3), dilationHFactor=2, dilationWFactor=3, **ones)
    case("CONV_2D, grouped", PICTURE, weights(6, 3, 3, 2), weights(6), version=6, **ones)
    case("CONV_2D, computed filter", PICTURE, fed(3, 1, 2, 4), weights(3), fusedActivationFunction=RELU, **ones)
    whole = {"padding": VALID, "filterHeight": 5, "filterWidth": 6, **strides}
    case("AVERAGE_POOL_2D, global", PICTURE, options="Pool2D", **whole)
    for padding, height, width, size in [(SAME, 10, 18, 4), (SAME, 9, 16, 3), (VALID, 12, 20, 3), (SAME, 10, 18, 1)]:
        operands = ints(2, height, width, 3), weights(3, size, size, 4), PICTURE, weights(3)
        spread = {"options": "TransposeConv", "padding": padding, "version": 3, **strides}
        case(f"TRANSPOSE_CONV, {padding} {height} {size}", *operands, **spread)
    operands = ints(1, 6, 8, 12, 3), weights(2, 3, 3, 3, 2), fed(1, 3, 4, 4, 2), weights(3)
    case("CONV_3D_TRANSPOSE", *operands, options="Conv3D", strideD=2, **strides)
    operands = fed(1, 4, 5, 3), weights(2, 2, 2, 3), weights(2)
    case("Convolution2DTransposeBias", *operands, custom=struct.pack("<3i", 1, 2, 2), out=result(shape=(1, 8, 10, 2)))
    response = {"radius": 1, "bias": 1.5, "alpha": 0.2, "beta": 0.75}
    case("LOCAL_RESPONSE_NORMALIZATION", PICTURE, options="LocalResponseNormalization", **response)
    case("DEPTH_TO_SPACE", fed(1, 2, 3, 8), options="DepthToSpace", blockSize=2)
    case("SPACE_TO_DEPTH", fed(1, 4, 6, 3), options="SpaceToDepth", blockSize=2)
    case("SPACE_TO_BATCH_ND", PICTURE, ints(2, 3), ints(1, 0, 2, 1).reshape(2, 2))
    case("SPACE_TO_BATCH_ND, a sequence", fed(2, 5, 3), ints(2), ints(1, 2).reshape(1, 2))
    case("BATCH_TO_SPACE_ND", fed(12, 3, 2, 4), ints(2, 3), ints(1, 0, 2, 1).reshape(2, 2))
    for kind, options in (("RESIZE_BILINEAR", "ResizeBilinear"), ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor")):
        for mode in ({}, {"alignCorners": True}, {"halfPixelCenters": True}):
            for size in ((10, 18), (7, 4), (9, 15)):
                case(f"{kind}, {size} {list(mode)}", PICTURE, ints(*size), options=options, version=3, **mode)
            case(f"{kind}, computed size {list(mode)}", PICTURE, given([8, 11]), options=options, version=3, **mode)


def products():
    dense = {"options": "FullyConnected", "fusedActivationFunction": RELU}
    case("FULLY_CONNECTED", PICTURE, weights(7, 120), weights(7), **dense)
    case("FULLY_CONNECTED, no bias", fed(3, 5), weights(7, 5), None, **dense)
    case("FULLY_CONNECTED, keeping axes", PICTURE, weights(7, 4), weights(7), keepNumDims=True, **dense)
    case("FULLY_CONNECTED, joining axes", PICTURE, weights(7, 4), weights(7), **dense)
    case("BATCH_MATMUL", PICTURE, fed(5, 4, 3), options="BatchMatMul")
    case("BATCH_MATMUL, transposed", PICTURE, weights(3, 6), options="BatchMatMul", adjX=True, adjY=True)


def along_axes():
    for kind in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"):
        for axes, keeps in (((1, 2), True), ((1, 2), False), ((-1,), False), ((1,), False)):
            case(f"{kind}, {axes} {keeps}", PICTURE, ints(*axes), options="Reducer", keepDims=keeps)
    for kind in ("REDUCE_ANY", "REDUCE_ALL"):
        case(kind, FLAGS, ints(3), out=BOOL, options="Reducer")
    case("ARG_MAX", PICTURE, ints(3), out=INT, options="ArgMax", outputType=2)
    case("ARG_MIN", PICTURE, ints(1), out=LONG, options="ArgMin", outputType=4)
    case("SOFTMAX", PICTURE, options="Softmax", beta=0.5)
    case("L2_NORMALIZATION", PICTURE, options="L2Norm")
    case("CUMSUM", PICTURE, np.int32(2), options="Cumsum", exclusive=True, reverse=True)
    case("TOPK_V2", PICTURE, np.int32(2), out=[result(), INT])


def shapes():
    case("RESHAPE", PICTURE, ints(2, -1, 8))
    case("RESHAPE, shape in the options", PICTURE, options="Reshape", newShape=[10, 24])
    case("RESHAPE, computed shape", PICTURE, given([20, 12]))
    case("RESHAPE, a single pixel", fed(2, 1, 1, 4), ints(2, 4))
    case("TRANSPOSE", PICTURE, ints(2, 0, 3, 1))
    case("TRANSPOSE, to channels first", PICTURE, ints(0, 3, 1, 2))
    case("SQUEEZE", fed(1, 5, 1, 4), options="Squeeze", squeezeDims=[-2])
    case("SQUEEZE, all", fed(1, 5, 1, 4), options="Squeeze")
    for axis in (0, 2, 3, -1):
        case(f"EXPAND_DIMS, {axis}", PICTURE, ints(axis))
        case(f"PACK, {axis}", PICTURE, OTHER, options="Pack", valuesCount=2, axis=axis)
    case("UNPACK", PICTURE, out=[result()] * 5, options="Unpack", num=5, axis=1)
    case("CONCATENATION", PICTURE, weights(2, 5, 6, 1), fed(2, 5, 6, 3), options="Concatenation", axis=-1)
    case("SPLIT", np.int32(2), PICTURE, out=[result()] * 3, options="Split", numSplits=3)
    case("SPLIT_V", PICTURE, ints(1, -1), np.int32(3), out=[result()] * 2, options="SplitV", numSplits=2)
    case("SLICE", PICTURE, ints(0, 1, 2, 1), ints(1, -1, 3, 2))
    case("SLICE, computed", PICTURE, given([0, 1, 2, 1]), given([1, -1, 3, 2]))
    bounds = ints(0, 4, -5, 1), ints(2, 0, 6, 3), ints(1, -2, 2, 1)
    for masks in ({}, {"beginMask": 6, "endMask": 10}, {"shrinkAxisMask": 9}):
        case(f"STRIDED_SLICE, {masks}", PICTURE, *bounds, options="StridedSlice", **masks)
    masks = {"ellipsisMask": 2, "newAxisMask": 1, "shrinkAxisMask": 4}
    case(
        "STRIDED_SLICE, ellipsis",
        PICTURE,
        ints(0, 0, -1),
        ints(0, 0, 0),
        ints(1, 1, 1),
        options="StridedSlice",
        **masks,
    )
    computed = given([1, 2]), given([2, 3]), ints(1, 1)
    case("STRIDED_SLICE, computed", fed(3, 4), *computed, options="StridedSlice", shrinkAxisMask=1)
    margins = ints(0, 0, 1, 2, 3, 0, 0, 1).reshape(4, 2)
    case("PAD", PICTURE, margins)
    case("PADV2", PICTURE, margins, np.float32([1.5]))
    for mode in (0, 1):
        case(f"MIRROR_PAD, {mode}", PICTURE, margins, options="MirrorPad", mode=mode)
    case("TILE", PICTURE, ints(1, 2, 1, 3))
    case("REVERSE_V2", PICTURE, ints(3))
    case("REVERSE_SEQUENCE", PICTURE, given([3, 6]), options="ReverseSequence", seqDim=2, batchDim=0)
    case("BROADCAST_TO", fed(1, 5, 1, 4), ints(2, 5, 3, 4), version=2)
    case("BROADCAST_ARGS", given([2, 1, 3]), given([4, 1]), out=INT)
    case("FILL", given([2, 3]), np.float32(1.5))
    case("SHAPE", PICTURE, out=INT, options="Shape", outType=2)
    case("RANK", PICTURE, out=INT)
    case("RANGE", given(2), np.int32(11), np.int32(3), out=INT)


def positions():
    case("GATHER", PICTURE, given([3, 0, 0]), options="Gather", axis=3)
    case("GATHER, by a table", PICTURE, given([[1, 0], [4, 2]]), options="Gather", axis=1)
    for axis in (1, 2):
        picks = given([[[1, 0, 3]], [[4, 2, 2]]])
        case(f"GATHER, in batches {axis}", PICTURE, picks, options="Gather", axis=axis, batchDims=1)
    case("EMBEDDING_LOOKUP", given([3, 0, 5]), weights(6, 4))
    case("GATHER_ND", PICTURE, given([[1, 4], [0, 2]]))
    case("SCATTER_ND", given([[1], [3], [1]]), fed(3, 2), ints(4, 2))
    case("SPARSE_TO_DENSE", given([[0, 1], [2, 0]]), ints(3, 2), fed(2), np.float32(7), options="SparseToDense")
    case("SEGMENT_SUM", fed(4, 3), given([0, 0, 1, 2]))
    for word in ("SUM", "PROD", "MAX", "MIN"):
        case(f"UNSORTED_SEGMENT_{word}", fed(5, 3), given([2, 0, -1, 2, 1]), np.int32(3))
    for axis in (1, -1):
        picks, levels = given([[0, 2, -1], [3, 1, 1]]), (np.float32(5), np.float32(-1))
        case(f"ONE_HOT, {axis}", picks, np.int32(4), *levels, options="OneHot", axis=axis)
    case("WHERE", FLAGS, out=LONG)
    case("UNIQUE", given([5, 1, 5, 3, 1]), out=[INT, INT], options="Unique", idxOutType=2)
    case("DYNAMIC_UPDATE_SLICE", fed(4, 5), fed(2, 2), given([1, 4]))
    case("MATRIX_DIAG", fed(2, 3))
    case("MATRIX_SET_DIAG", fed(2, 3, 4), fed(2, 3))


def lstm_slots(cells=4, width=4, coupled=False, peepholes=False, seed=0):
    """From the input weights to the projection's bias, for an input of depth 3."""
    gates = [None if coupled and gate == 0 else gate + 10 * seed for gate in range(4)]

    def each(chosen, *shape, salt):
        return [None if gate is None else weights(*shape, seed=gate + salt) for gate in chosen]

    peeping = each([gates[0], gates[1], gates[3]], cells, salt=200) if peepholes else [None] * 3
    projection = [weights(width, cells), weights(width)] if width != cells else [None] * 2
    return [
        *each(gates, cells, 3, salt=0),
        *each(gates, cells, width, salt=100),
        *peeping,
        *each(gates, cells, salt=300),
        *projection,
    ]


def recurrent():
    tanh = {"fusedActivationFunction": TANH}
    lstm = {"options": "UnidirectionalSequenceLSTM", **tanh}
    sequence, memories = fed(2, 6, 3), [state(2, 4), state(2, 4)]
    title = "UNIDIRECTIONAL_SEQUENCE_LSTM"
    case(title, sequence, *lstm_slots(), *memories, cellClip=10.0, **lstm)
    case(f"{title}, time first", fed(6, 2, 3), *lstm_slots(), *memories, timeMajor=True, **lstm)
    case(f"{title}, reaching its limit", sequence, *lstm_slots(), *memories, cellClip=0.2, **lstm)
    slots = lstm_slots(width=2, coupled=True, peepholes=True)
    case(f"{title}, projected", sequence, *slots, state(2, 2), state(2, 4), projClip=0.3, **lstm)
    norms = [weights(4, seed=gate) for gate in range(4)]
    case(f"{title}, normalized", sequence, *lstm_slots(peepholes=True), *memories, *norms, **lstm)
    case(f"{title}, of one step", fed(2, 1, 3), *lstm_slots(), *memories, **lstm)
    case("LSTM", fed(2, 3), *lstm_slots(), *memories, options="LSTM", **tanh)
    both = sequence, *lstm_slots(), *lstm_slots(seed=1), *memories, *memories, *[None] * 9
    two_way = {"options": "BidirectionalSequenceLSTM", "timeMajor": False, **tanh}
    # With merged outputs and the batch first, LiteRT looks for the second sample's state past the end of its tensor.
    time_first = {**two_way, "timeMajor": True}
    case("BIDIRECTIONAL_SEQUENCE_LSTM", fed(6, 2, 3), *both[1:], mergeOutputs=True, **time_first)
    one = fed(1, 6, 3), *lstm_slots(), *lstm_slots(seed=1), *[state(1, 4)] * 4, *[None] * 9
    case("BIDIRECTIONAL_SEQUENCE_LSTM, batch first", *one, mergeOutputs=True, **two_way)
    case("BIDIRECTIONAL_SEQUENCE_LSTM, apart", *both, out=[result()] * 2, cellClip=0.2, **two_way)
    cell, other = ([weights(4, 3, seed=n), weights(4, 4, seed=n), weights(4, seed=n), state(2, 4)] for n in (0, 1))
    case("RNN", fed(2, 3), *cell, options="RNN", fusedActivationFunction=RELU)
    case("UNIDIRECTIONAL_SEQUENCE_RNN", sequence, *cell, options="SequenceRNN", **tanh)
    two_way = {"options": "BidirectionalSequenceRNN", "mergeOutputs": True, **tanh}
    case("BIDIRECTIONAL_SEQUENCE_RNN", sequence, *cell, *other, None, None, None, **two_way)
    case("SVDF", fed(2, 3), weights(8, 3), weights(8, 5), weights(4), state(2, 40), options="SVDF", rank=2)


def detector(net, **changes):
    scales = {"y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0}
    limits = {"max_detections": 6, "max_classes_per_detection": 1, "nms_score_threshold": 0.3, "nms_iou_threshold": 0.4}
    options = flexbuffers.Dumps({"num_classes": 3, **scales, **limits, **changes})
    operands = fed(1, 30, 4), fed(1, 30, 4, low=0, high=1), values(30, 4, low=0.2, high=0.6)
    net.op("TFLite_Detection_PostProcess", *operands, out=[result()] * 4, custom=options)


def boxes():
    CASES["TFLite_Detection_PostProcess"] = detector
    CASES["TFLite_Detection_PostProcess, by class"] = lambda net: detector(net, use_regular_nms=True)
    CASES["TFLite_Detection_PostProcess, two classes each"] = lambda net: detector(net, max_classes_per_detection=2)
    corners = values(12, 2, low=0, high=1)
    limits = np.int32(10), np.float32(0.3), np.float32(0.2)
    operands = Data(np.hstack([corners, corners + 0.5])), fed(12, low=0, high=1), *limits
    case("NON_MAX_SUPPRESSION_V4", *operands, out=[INT, INT])
    case("NON_MAX_SUPPRESSION_V5", *operands, np.float32(0), out=[INT, result(), INT])


def integers():
    for dtype, zero in (("int8", 3), ("uint8", 131), ("int16", 0)):
        fine = 0.02 if dtype != "int16" else 1e-4
        x, out = quantized(2, 5, 6, 4, dtype=dtype, scale=fine, zero_point=zero), result(dtype, 3 * fine, zero)
        kept, other = result(dtype, fine, zero), quantized(2, 5, 6, 4, dtype=dtype, scale=fine / 2, zero_point=zero)
        scales = 0.004 if dtype == "uint8" else np.array([0.004, 0.002, 0.003, 0.001])
        stored = {"dtype": "uint8", "zero_point": 120} if dtype == "uint8" else {"zero_point": 0}
        filters = {"scale": scales, "role": "constant", **stored}
        sums = {"dtype": "int64" if dtype == "int16" else "int32", "zero_point": 0, "role": "constant"}
        bias, ones = quantized(4, scale=scales * fine, **sums), {"strideH": 1, "strideW": 1, "out": out}
        conv = {"options": "Conv2D", "fusedActivationFunction": RELU6, **ones}
        case(f"CONV_2D, {dtype}", x, quantized(4, 3, 3, 4, **filters), bias, **conv)
        depthwise = {"options": "DepthwiseConv2D", "depthMultiplier": 1, **ones}
        case(f"DEPTHWISE_CONV_2D, {dtype}", x, quantized(1, 3, 3, 4, axis=3, **filters), bias, **depthwise)
        dense = {"options": "FullyConnected", "keepNumDims": True, "out": out}
        case(f"FULLY_CONNECTED, {dtype}", x, quantized(4, 4, **filters), bias, **dense)
        spread = ints(2, 5, 6, 4), quantized(4, 2, 2, 4, **filters), x, bias
        case(f"TRANSPOSE_CONV, {dtype}", *spread, options="TransposeConv", version=3, **ones)
        case(f"ADD, {dtype}", x, other, out=out, options="Add", potScaleInt16=False)
        case(f"MUL, {dtype}", x, other, out=out, options="Mul")
        case(f"MEAN, {dtype}", x, ints(1, 2), out=kept, options="Reducer")
        case(f"PAD, {dtype}", x, ints(0, 0, 1, 2, 3, 0, 0, 0).reshape(4, 2), out=kept)
        case(f"CONCATENATION, {dtype}", x, x, out=kept, options="Concatenation", axis=3)
        case(f"RESHAPE, {dtype}", x, ints(2, -1), out=kept)
        case(f"TRANSPOSE, {dtype}", x, ints(0, 2, 1, 3), out=kept)
        case(f"GATHER, {dtype}", x, given([1, 0]), out=kept, options="Gather", axis=2)
        case(f"QUANTIZE, {dtype}", PICTURE, out=kept)
        case(f"DEQUANTIZE, {dtype}", x)
        pool = {"options": "Pool2D", "filterHeight": 2, "filterWidth": 3, "strideH": 2, "strideW": 2, "out": kept}
        for kind in ("MAX_POOL_2D", "AVERAGE_POOL_2D"):
            case(f"{kind}, {dtype}", x, **pool)
    x = quantized(2, 5, 6, 4)
    case("QUANTIZE, between types", x, out=result("uint8", 0.02, 131))
    case("QUANTIZE, to 32 bits", quantized(3, 4, dtype="int16", zero_point=0), out=result("int32", 0.007, 9))
    case("QUANTIZE, from 32 bits", quantized(3, 4, dtype="int32", zero_point=0), out=result("int16", 0.007))
    case("HARD_SWISH, int8", x, out=result("int8", 0.02, -90))
    case("LOGISTIC, int8", x, out=result("int8", 1 / 256, -128))
    case("SOFTMAX, int8", x, out=result("int8", 1 / 256, -128), options="Softmax", beta=1.0)
    case("RESIZE_BILINEAR, int8", x, ints(10, 12), out=result("int8", 0.02, 3), options="ResizeBilinear")
    case("ARG_MAX, int8", x, ints(3), out=LONG, options="ArgMax", outputType=4)
    table = quantized(6, 4, scale=np.linspace(0.01, 0.06, 6), zero_point=0, role="constant")
    case("EMBEDDING_LOOKUP, int8 by row", given([3, 0, 5]), table)


@built("DEQUANTIZE, half precision")
def _half_weights(net):
    kernel = net.op("DEQUANTIZE", weights(3, 2, 2, 4).astype("f2"), version=3)
    net.op("CONV_2D", PICTURE, kernel, weights(3), options="Conv2D", strideH=1, strideW=1)


def _spectrum(net, part, lengths):
    net.op(part, net.op("RFFT2D", fed(2, 3, 7), ints(*lengths), out=result("complex64")))


CASES["RFFT2D"] = CASES["COMPLEX_ABS"] = lambda net: _spectrum(net, "COMPLEX_ABS", (1, 8))
CASES["REAL"] = lambda net: _spectrum(net, "REAL", (4, 8))
CASES["IMAG"] = lambda net: _spectrum(net, "IMAG", (2, 4))


def _branch(net, kind):
    body = Net(net)
    body.op(kind, PICTURE, OTHER)
    return body.index


@built("IF")
def _if(net):
    branches = {"thenSubgraphIndex": _branch(net, "MAXIMUM"), "elseSubgraphIndex": _branch(net, "MINIMUM")}
    net.op("IF", given([False], bool), PICTURE, OTHER, options="If", **branches)


@built("STABLEHLO_COMPOSITE")
def _composite(net):
    settings = {"name": "larger", "decompositionSubgraphIndex": _branch(net, "MAXIMUM"), "compositeAttributes": []}
    net.op("STABLEHLO_COMPOSITE", PICTURE, OTHER, options="StableHLOComposite", **settings)


@built("WHILE")
def _growing_loop(net):
    carried = given(0), fed(1, 3), fed(1, 3, high=1)
    test, body = Net(net), Net(net)
    counted, _, _ = (test.add(data) for data in carried)
    test.op("LESS", counted, np.int32(3), out=BOOL)
    count, rows, step = (body.add(data) for data in carried)
    following = body.op("ADD", count, np.int32(1), out=INT, options="Add")
    longer = body.op("CONCATENATION", body.op("MUL", rows, step, options="Mul"), step, options="Concatenation")
    body.graph.outputs = [following, longer, step]
    graphs = {"condSubgraphIndex": test.index, "bodySubgraphIndex": body.index}
    net.op("WHILE", *carried, out=[INT, result(), result()], options="While", **graphs)


for group in (elementwise, windows, products, along_axes, shapes, positions, recurrent, boxes, integers):
    group()
