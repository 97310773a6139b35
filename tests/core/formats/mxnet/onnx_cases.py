"""Small ONNX models to write as MXNet."""

import numpy as np

from tests.support import parse_model, random_array


class OnnxCase:
    """`body` computes y from x. Weights are arrays, or the shapes of random ones."""

    def __init__(self, body, shape=(2, 4, 7, 6), opset=17, outputs="y", **weights):
        self.body, self.shape, self.opset, self.outputs = body, shape, opset, outputs
        self.weights = {
            name: random_array(*x, seed=len(name)) if isinstance(x, tuple) else _typed(x) for name, x in weights.items()
        }
        self.feeds = {"x": random_array(*shape)}

    def model(self):
        return parse_model(
            f"g (float{list(self.shape)} x) => ({self.outputs}) {{ {self.body} }}", self.opset, **self.weights
        )


def _typed(values):
    array = np.asarray(values)
    return array.astype(np.float32) if array.dtype.kind == "f" else array


def pool(op, settings, **more):
    return OnnxCase(f"y = {op}<{settings}>(x)", **more)


def resize(settings, scales):
    return OnnxCase(f'y = Resize<{settings}>(x, "", s)', s=[1.0, 1.0, *scales])


STRIDED = "kernel_shape=[3,3], strides=[2,2]"
RULE = "coordinate_transformation_mode"
POSITIVE = np.abs(random_array(4)) + 0.5
_PLAIN = "Abs Ceil Cos Elu Erf Exp Floor GlobalAveragePool GlobalMaxPool HardSigmoid HardSwish Identity LeakyRelu Neg"
_PLAIN += " Reciprocal Relu Selu Sigmoid Sign Sin Softplus Softsign Tanh Dropout Flatten Transpose LogSoftmax"
_REDUCTIONS = ("Max", "Mean", "Min", "Prod", "L1", "L2", "SumSquare")

ONNX_CASES = {
    **{op: OnnxCase(f"y = {op}(x)") for op in _PLAIN.split()},
    **{f"Reduce{op}": OnnxCase(f"y = Reduce{op}<axes=[-1,2], keepdims=0>(x)") for op in _REDUCTIONS},
    **{
        op: OnnxCase(f"a = {op}(x, w) b = {op}(n, a) y = {op}(b, n)", w=POSITIVE.reshape(4, 1, 1), n=1.5)
        for op in ("Add", "Sub", "Mul", "Div", "Max", "Min", "Sum")
    },
    **{
        op: OnnxCase(f"a = {op}(x, w) b = {op}(n, x) c = Cast<to=1>(a) d = Cast<to=1>(b) y = Add(c, d)", w=(6,), n=0.5)
        for op in ("Equal", "Greater", "Less")
    },
    **{op: OnnxCase(f"y = {op}<axis=1>(x)") for op in ("ArgMax", "ArgMin")},
    "roots and powers": OnnxCase("a = Pow(x, two) b = Sqrt(a) c = Log(b) y = Pow(two, c)", two=2.0),
    "ReduceSum": OnnxCase("y = ReduceSum(x, axes)", axes=[1]),
    "batch norm": OnnxCase(
        "y = BatchNormalization<epsilon=0.01>(x, g, be, mea, v)", g=(4,), be=(4,), mea=(4,), v=POSITIVE
    ),
    "clip": OnnxCase('a = Clip(x, low, high) y = Clip(a, "", low2)', low=-0.5, high=1.0, low2=0.5),
    "concat": OnnxCase("y = Concat<axis=-1>(x, w, x)", w=(2, 4, 7, 1)),
    "conv": OnnxCase("y = Conv<group=2, pads=[1,0,1,0], dilations=[2,1]>(x, w, b)", w=(6, 2, 3, 2), b=(6,)),
    "conv padded at one end": OnnxCase("y = Conv<pads=[0,0,1,1], strides=[2,2]>(x, w)", w=(3, 4, 3, 3)),
    "conv padded the same": OnnxCase('y = Conv<auto_pad="SAME_LOWER", strides=[2,2]>(x, w)', w=(3, 4, 3, 3)),
    "conv 1d": OnnxCase("y = Conv<pads=[2,0]>(x, w)", (2, 4, 9), w=(3, 4, 3)),
    "conv with shared weights": OnnxCase("a = Conv(x, w) y = Conv(a, w)", w=(4, 4, 3, 3)),
    "deconv": OnnxCase(
        "y = ConvTranspose<strides=[2,2], pads=[1,1,1,1], output_padding=[1,1], group=2>(x, w, b)",
        w=(4, 3, 3, 3),
        b=(6,),
    ),
    "deconv padded at one end": OnnxCase("y = ConvTranspose<strides=[2,2], pads=[0,0,1,1]>(x, w)", w=(4, 3, 3, 3)),
    "depth to space": OnnxCase("a = DepthToSpace<blocksize=2>(x) y = SpaceToDepth<blocksize=2>(a)", (1, 8, 2, 3)),
    "pixel shuffle": OnnxCase('y = DepthToSpace<blocksize=2, mode="CRD">(x)', (1, 8, 2, 3)),
    "expand": OnnxCase("y = Expand(x, s)", (3, 1), s=[2, 1, 4]),
    "flatten later": OnnxCase("y = Flatten<axis=2>(x)"),
    "gather": OnnxCase("a = Gather<axis=1>(x, i) y = Gather<axis=-1>(a, j)", i=[2, -1, 0], j=1),
    "gelu and mish": OnnxCase('a = Gelu(x) b = Gelu<approximate="tanh">(a) y = Mish(b)', opset=20),
    "gemm": OnnxCase("y = Gemm<transB=1>(x, w, b)", (2, 5), w=(3, 5), b=(3,)),
    "gemm scaled": OnnxCase("y = Gemm<alpha=2.0, beta=0.5>(x, w, b)", (2, 5), w=(5, 3), b=(2, 1)),
    "gemm of two": OnnxCase("y = Gemm<transA=1>(x, x)", (2, 5)),
    "instance norm": OnnxCase("y = InstanceNormalization(x, g, be)", g=(4,), be=(4,)),
    "layer norm": OnnxCase("y = LayerNormalization(x, g)", g=(6,)),
    "lrn": OnnxCase("y = LRN<size=3, alpha=0.5>(x)"),
    "matmul": OnnxCase("a = MatMul(x, w) t = Transpose<perm=[0,1,3,2]>(a) y = MatMul(a, t)", w=(6, 3)),
    "old model": OnnxCase(
        "a = Clip<min=0.0, max=1.0>(x) b = Pad<pads=[0,0,1,1,0,0,1,1]>(a) y = Upsample(b, s)",
        opset=9,
        s=[1.0, 1.0, 2.0, 2.0],
    ),
    "pad": OnnxCase("y = Pad(x, p, v)", p=[0, 1, 2, 0, 0, 2, 1, 1], v=1.5),
    "pad by reflection": OnnxCase('y = Pad<mode="reflect">(x, p)', p=[0, 0, 2, 1, 0, 0, 1, 1]),
    "pad rows": OnnxCase("y = Pad(x, p)", (2, 3), p=[1, 0, 0, 2]),
    "max pool": pool("MaxPool", f"{STRIDED}, pads=[1,1,1,1]"),
    "max pool rounds up": pool("MaxPool", f"{STRIDED}, ceil_mode=1"),
    "max pool padded the same": pool("MaxPool", 'kernel_shape=[2,2], auto_pad="SAME_UPPER"'),
    "max pool as in Caffe": pool("MaxPool", "kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1", opset=22),
    "average pool": pool("AveragePool", f"{STRIDED}, pads=[1,1,1,1]"),
    "average pool counts padding": pool("AveragePool", f"{STRIDED}, pads=[1,1,1,1], count_include_pad=1"),
    "average pool counts uneven padding": pool("AveragePool", f"{STRIDED}, pads=[0,0,1,1], count_include_pad=1"),
    "average pool rounds up": pool("AveragePool", f"{STRIDED}, pads=[1,1,1,1], ceil_mode=1"),
    "average pool rounds up and counts": pool(
        "AveragePool", f"{STRIDED}, pads=[1,1,1,1], ceil_mode=1, count_include_pad=1", opset=19
    ),
    "average pool padded the same": pool("AveragePool", 'kernel_shape=[2,2], auto_pad="SAME_UPPER"'),
    "prelu": OnnxCase("y = PRelu(x, s)", (1, 4, 4, 4), s=(4, 1, 1)),
    "prelu on the last axis": OnnxCase("y = PRelu(x, s)", (1, 4, 4, 4), s=(4,)),
    "prelu shared": OnnxCase("y = PRelu(x, s)", s=(1,)),
    "reshape by its own shape": OnnxCase(
        "s = Shape(x) n = Gather(s, i) t = Concat<axis=0>(n, rest) y = Reshape(x, t)", i=[0], rest=[-1, 3]
    ),
    "resize nearest": resize(f'{RULE}="asymmetric", nearest_mode="floor"', [2.0, 2.0]),
    "resize nearest unevenly": resize('mode="nearest"', [1.5, 0.5]),
    "resize by corners": resize(f'mode="linear", {RULE}="align_corners"', [2.0, 1.5]),
    "resize by half pixels": resize('mode="linear"', [2.0, 0.5]),
    "resize as TensorFlow 1": resize(f'mode="linear", {RULE}="asymmetric"', [2.0, 3.0]),
    "roi pool": OnnxCase("y = MaxRoiPool<pooled_shape=[2,2]>(x, r)", r=[[0.0, 0, 1, 4, 5]]),
    "slice": OnnxCase("y = Slice(x, b, e, a, s)", b=[1, -1], e=[99, -99], a=[1, 3], s=[1, -2]),
    "softmax": OnnxCase("y = Softmax<axis=1>(x)"),
    "softmax before opset 13": OnnxCase("y = Softmax<axis=2>(x)", opset=11),
    "split": OnnxCase("a, y = Split<axis=1>(x) z, b = Split<axis=2>(a, s)", outputs="y, z, b", s=[3, 4]),
    "squeeze and tile": OnnxCase(
        "a = Unsqueeze(x, axes) b = Squeeze(a, last) y = Tile(b, r)", (2, 3), axes=[1, -1], last=[3], r=[1, 2, 2]
    ),
}
