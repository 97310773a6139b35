"""The family that an operator belongs to, which decides its colour."""

from enum import StrEnum


class Family(StrEnum):
    LAYER = "layer"
    ACTIVATION = "activation"
    POOL = "pooling"
    NORMALIZATION = "normalization"
    ARITHMETIC = "arithmetic"
    SHAPE = "shape"
    DATA = "data"
    QUANTIZATION = "quantization"
    CONTROL = "control"
    CUSTOM = "custom"
    TERMINAL = "terminal"
    BROKEN = "broken"
    GROUP = "group"


_MEMBERS = {
    Family.LAYER: """Attention CausalConvWithState Conv ConvInteger ConvTranspose DeformConv Einsum FusedConv FusedGemm
        FusedMatMul GRU Gemm GroupQueryAttention GroupedMatMul LSTM LinearAttention MatMul MatMulInteger MatMulNBits
        MultiHeadAttention QGemm QLinearConv QLinearMatMul RNN""",
    Family.ACTIVATION: """BiasGelu Celu Clip Elu FastGelu GeGLU Gelu HardSigmoid HardSwish Hardmax LeakyRelu LogSoftmax
        Mish PRelu QuickGelu Relu Selu Shrink Sigmoid Softmax Softplus Softsign SwiGLU Swish Tanh ThresholdedRelu""",
    Family.POOL: """ArgMax ArgMin AveragePool GlobalAveragePool GlobalLpPool GlobalMaxPool LpPool MaxPool MaxRoiPool
        MaxUnpool NonMaxSuppression ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
        ReduceProd ReduceSum ReduceSumSquare RoiAlign TopK""",
    Family.NORMALIZATION: """BatchNormalization EmbedLayerNormalization GroupNormalization InstanceNormalization LRN
        LayerNormalization LpNormalization MeanVarianceNormalization RMSNormalization SimplifiedLayerNormalization
        SkipLayerNormalization SkipSimplifiedLayerNormalization""",
    Family.SHAPE: """Cast CastLike Constant ConstantOfShape Dropout Expand EyeLike Flatten Identity Range Reshape Shape
        Size Squeeze Transpose Unsqueeze""",
    Family.DATA: """AffineGrid CenterCropPad Col2Im Compress Concat ConcatFromSequence DepthToSpace Gather
        GatherElements GatherND GridSample NonZero OneHot Pad Resize ReverseSequence Scatter ScatterElements ScatterND
        SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength Slice SpaceToDepth
        Split SplitToSequence TensorScatter Tile Trilu Unique Upsample""",
    Family.QUANTIZATION: "DequantizeLinear DequantizePacked DynamicQuantizeLinear QuantizeLinear",
    Family.CONTROL: "If Loop Scan SequenceMap",
}
_FAMILY_BY_OP = {op_type: family for family, members in _MEMBERS.items() for op_type in members.split()}

# The main path is the costliest one; shape arithmetic must not win by its length alone.
_COSTS = {Family.LAYER: 10.0, Family.CONTROL: 10.0, Family.CUSTOM: 5.0, Family.SHAPE: 0.1, Family.DATA: 0.3}


def family_of(op_type: str, domain: str = "") -> Family:
    return _FAMILY_BY_OP.get(op_type, Family.CUSTOM if domain else Family.ARITHMETIC)


def cost_of(family: Family) -> float:
    return _COSTS.get(family, 1.0)
