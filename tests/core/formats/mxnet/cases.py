"""One small symbol for each way of using each operator."""

import numpy as np

from studio.core.formats.mxnet.operators import OPERATORS
from tests.core.formats.mxnet.symbols import node, variable, write_model
from tests.support import random_array

PICTURE = (2, 4, 5, 6)
ROWS = (2, 5)


class Case:
    """`fed` and `stored` are the operator's inputs, in that order: arrays, or the shapes of random ones."""

    def __init__(self, op, fed=(PICTURE,), stored=(), outputs=1, **settings):
        self.op, self.outputs, self.settings = op, outputs, settings
        self.feeds = {f"x{index}": _array(entry, index) for index, entry in enumerate(fed)}
        self.arrays = {f"w{index}": _array(entry, 10 + index) for index, entry in enumerate(stored)}

    def write(self, folder):
        nodes = [*(variable(name, x.shape) for name, x in self.feeds.items()), *map(variable, self.arrays)]
        labels = [variable("it_label")] if self.op.endswith("Output") or self.op == "Softmax" else []
        it = node(self.op, "it", *range(len(nodes + labels)), **self.settings)
        return write_model(folder, [*nodes, *labels, it], self.arrays, self.outputs)


def _array(entry, seed):
    return random_array(*entry, seed=seed) if isinstance(entry, tuple) else np.asarray(entry, np.float32)


def pool(pool_type, kernel=(3, 3), stride=(2, 2), **more):
    return Case("Pooling", pool_type=pool_type, kernel=kernel, stride=stride, **more)


def _boxes():
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 50, (2, 30, 2))
    return np.concatenate([rng.integers(0, 3, (2, 30, 1)), rng.uniform(0, 1, (2, 30, 1)), corners, corners + 40], 2)


BOXES = _boxes()
WHOLE = np.round(np.abs(random_array(*ROWS)) * 2) + 1
STATISTICS = ((4,), (4,), (4,), np.abs(random_array(4)) + 0.5)
CHANCES = np.random.default_rng(0).dirichlet([1] * 4, (2, 30)).transpose(0, 2, 1)
REGIONS = [[0, 1, 2, 9, 7.5], [1, -1, 0.5, 3, 11], [1, 4, 4, 4.5, 4.5]]
CONV = {"kernel": (3, 2), "num_filter": 6}

CASES = {
    **{
        f"activation {kind}": Case("Activation", (ROWS,), act_type=kind)
        for kind in ("relu", "sigmoid", "tanh", "softrelu", "softsign")
    },
    **{
        f"leaky relu {kind}": Case("LeakyReLU", (ROWS,), act_type=kind, slope=0.1)
        for kind in ("leaky", "elu", "selu", "gelu")
    },
    "adaptive pool": Case("_contrib_AdaptiveAvgPooling2D", output_size=(3, 4)),
    "adaptive pool evenly": Case("_contrib_AdaptiveAvgPooling2D", ((1, 2, 4, 6),), output_size=2),
    "add_n": Case("add_n", (ROWS,) * 3, num_args=3),
    "arange": Case("_arange", (), start=1, stop=4, step=0.5, repeat=2),
    "amp cast": Case("amp_cast", dtype="float32"),
    "argmax": Case("argmax", axis=1),
    "argmin": Case("argmin", axis=-1, keepdims=True),
    "batch dot": Case("batch_dot", ((2, 3, 4), (2, 5, 4)), transpose_b=True),
    "batch norm ignores gamma by default": Case("BatchNorm", stored=STATISTICS),
    "batch norm": Case("BatchNorm", stored=STATISTICS, fix_gamma=False, eps=0.1),
    "batch norm on the last axis": Case("BatchNorm", ((2, 3, 3, 4),), STATISTICS, fix_gamma=0, axis=3),
    "bilinear resize": Case("_contrib_BilinearResize2D", height=7, width=9),
    "bilinear resize by half pixels": Case(
        "_contrib_BilinearResize2D", scale_height=2, scale_width=1.5, align_corners=False
    ),
    "bilinear resize like": Case("_contrib_BilinearResize2D", (PICTURE, (2, 1, 3, 8)), mode="like"),
    "box nms": Case("_contrib_box_nms", (BOXES,), id_index=0, valid_thresh=0.2, topk=20, overlap_thresh=0.3),
    "box nms across classes": Case("_contrib_box_nms", (BOXES,), id_index=0, background_id=0, force_suppress=True),
    "box nms by centres": Case("_contrib_box_nms", (BOXES[0],), in_format="center", out_format="center"),
    "box nms of none": Case("_contrib_box_nms", (BOXES,), valid_thresh=2),
    "broadcast axis": Case("broadcast_axis", ((2, 1, 3),), axis=1, size=4),
    "broadcast like": Case("broadcast_like", ((2, 4, 1, 1), PICTURE)),
    "broadcast to": Case("broadcast_to", ((2, 1),), shape=(0, 3)),
    "cast": Case("Cast", (WHOLE / 3,), dtype="int32"),
    "clip": Case("clip", a_min=0, a_max=0.6),
    "concat": Case("Concat", (PICTURE, (2, 1, 5, 6)), num_args=2),
    "conv": Case("Convolution", stored=((6, 2, 3, 2), (6,)), stride=(2, 1), pad=(1, 0), num_group=2, **CONV),
    "conv dilated": Case("Convolution", stored=((6, 4, 3, 2),), dilate=(2, 2), no_bias=True, **CONV),
    "conv 1d": Case("Convolution", ((2, 3, 8),), ((2, 3, 3), (2,)), kernel=(3,), num_filter=2),
    "crop": Case("Crop", num_args=1, h_w=(2, 3), offset=(1, 2)),
    "crop the centre like": Case("Crop", (PICTURE, (2, 1, 2, 3)), num_args=2, center_crop=True),
    "deconv": Case("Deconvolution", stored=((4, 3, 3, 2),), stride=(2, 2), pad=(1, 0), adj=(1, 0), num_group=2, **CONV),
    "deconv to a size": Case(
        "Deconvolution", stored=((4, 6, 3, 2), (6,)), stride=(2, 2), target_shape=(10, 10), no_bias=False, **CONV
    ),
    "dense": Case("FullyConnected", stored=((3, 120), (3,)), num_hidden=3),
    "dense on the last axis": Case("FullyConnected", stored=((3, 6),), num_hidden=3, flatten=False, no_bias=True),
    "depth to space": Case("depth_to_space", ((1, 8, 2, 3),), block_size=2),
    "dot": Case("dot", ((3, 2), (3, 4)), transpose_a=True),
    "dropout": Case("Dropout", p=0.3),
    "embedding": Case("Embedding", ([[4, 0], [2, 2]],), ((5, 3),), input_dim=5, output_dim=3),
    "expand dims": Case("expand_dims", axis=-1),
    "flatten": Case("Flatten"),
    "full": Case("_full", (), shape=(2, 3), value=1.5),
    "instance norm": Case("InstanceNorm", stored=((4,), (4,))),
    "l2": Case("L2Normalization"),
    "l2 by channel": Case("L2Normalization", mode="channel"),
    "l2 by place": Case("L2Normalization", mode="spatial", eps=0.5),
    "layer norm": Case("LayerNorm", stored=((6,), (6,))),
    "layer norm of channels": Case("LayerNorm", stored=((4,), (4,)), axis=1),
    "log softmax": Case("log_softmax", axis=1),
    "lrn": Case("LRN", nsize=3, alpha=0.5),
    "multibox detection": Case(
        "_contrib_MultiBoxDetection", (CHANCES, (2, 120), BOXES[:1, :, 2:] / 90), threshold=0.35, nms_threshold=0.3
    ),
    "multibox prior": Case("_contrib_MultiBoxPrior", sizes=(0.2, 0.6), ratios=(1, 2, 0.5), clip=True),
    "norm": Case("norm", axis=(1, 2)),
    "ones": Case("_ones", (), shape=(2, 3)),
    "pad": Case("Pad", mode="constant", pad_width=(0, 0, 0, 0, 1, 2, 0, 1), constant_value=3),
    "pad by reflection": Case("Pad", mode="reflect", pad_width=(0, 0, 0, 0, 1, 2, 2, 1)),
    "pool": pool("max", pad=(1, 1)),
    "pool in full": pool("max", pooling_convention="full"),
    "pool in full with padding": pool("max", pad=(1, 1), pooling_convention="full"),
    "pool averages": pool("avg", pad=(1, 1)),
    "pool averages in full": pool("avg", pad=(1, 1), pooling_convention="full"),
    "pool averages without padding": pool("avg", pad=(1, 1), count_include_pad=False),
    "pool sums": pool("sum", pad=(1, 1), pooling_convention="full"),
    "pool globally": pool("avg", global_pool=True),
    "pool with channels last": pool("max", layout="NHWC"),
    "prelu": Case("LeakyReLU", stored=((4,),), act_type="prelu"),
    "prelu with as many columns as channels": Case("LeakyReLU", ((1, 4, 4, 4),), ((4,),), act_type="prelu"),
    "prelu shared": Case("LeakyReLU", stored=((1,),), act_type="prelu"),
    "reduce all": Case("sum"),
    "reduce the other axes": Case("mean", axis=0, exclude=True, keepdims=True),
    **{f"reduce by {kind}": Case(kind, axis=(-1, 1)) for kind in ("max", "min", "prod")},
    "repeat": Case("repeat", axis=1, repeats=2),
    "repeat pixels": Case("repeat", axis=-2, repeats=2),
    "repeat all": Case("repeat", (ROWS,), repeats=2),
    "reshape": Case("Reshape", shape=(0, -1, 3)),
    "reshape joins": Case("Reshape", shape=(-3, -2)),
    "reshape splits": Case("Reshape", shape=(0, -4, -1, 2, -2)),
    "reshape from the right": Case("Reshape", shape=(-1, 0), reverse=True),
    "reshape like": Case("reshape_like", (PICTURE, (2, 120))),
    "reverse": Case("reverse", axis=(1, 3)),
    "roi pooling": Case(
        "ROIPooling", (PICTURE, [[0, 0, 2, 8, 8], [1, 2, 2, 10, 8]]), pooled_size=(2, 3), spatial_scale=0.5
    ),
    "slice": Case("slice", begin=(None, 1, 4), end=(None, -1, None), step=(None, 1, -2)),
    "slice axis": Case("slice_axis", axis=-1, begin=2, end=None),
    "slice like": Case("slice_like", (PICTURE, (1, 1, 2, 3)), axes=(2, 3)),
    "softmax": Case("softmax", axis=1, temperature=2),
    "softmax activation": Case("SoftmaxActivation", mode="channel"),
    "softmax output": Case("SoftmaxOutput"),
    "softmax output by pixel": Case("SoftmaxOutput", multi_output=True),
    "space to depth": Case("space_to_depth", ((1, 2, 4, 6),), block_size=2),
    "split": Case("SliceChannel", outputs=2, num_outputs=2),
    "split and squeeze": Case("SliceChannel", outputs=2, num_outputs=2, axis=0, squeeze_axis=True),
    "squeeze": Case("squeeze", ((2, 1, 3, 1),)),
    "stack": Case("stack", (ROWS,) * 2, axis=1, num_args=2),
    "swap axes": Case("SwapAxis", dim1=1, dim2=3),
    "take": Case("take", (PICTURE, [[3, 9], [0, 1]]), axis=1),
    "tile": Case("tile", (ROWS,), reps=(2, 1, 2)),
    "transpose": Case("transpose", axes=(0, 2, 3, 1)),
    "up sampling": Case("UpSampling", scale=2, sample_type="nearest", num_args=1),
    "up sampling of two": Case("UpSampling", ((1, 2, 4, 4), (1, 1, 2, 2)), scale=2, sample_type="nearest", num_args=2),
    "up sampling by weights": Case(
        "UpSampling", stored=((4, 1, 5, 5),), scale=3, sample_type="bilinear", num_filter=4, num_args=2
    ),
    "top values": Case("topk", k=2, axis=1, ret_typ="value", is_ascend=True),
    "top places": Case("topk", k=3),
    "top values and places": Case("topk", (ROWS,), outputs=2, k=0, ret_typ="both", dtype="int32"),
    "gather_nd": Case("gather_nd", (PICTURE, [[[1, 0, 1]], [[3, 2, 0]]])),
    "remainder": Case("broadcast_mod", (ROWS, [[0.3], [-0.4]])),
    "box decode": Case("_contrib_box_decode", ((2, 30, 4), BOXES[:1, :, 2:]), format="corner", std0=0.1, std3=0.2),
    "box decode from centres": Case("_contrib_box_decode", ((2, 30, 4), BOXES[:1, :, 2:]), clip=0.3),
    "roi align": Case("_contrib_ROIAlign", (PICTURE, REGIONS), pooled_size=(2, 3), spatial_scale=0.5, sample_ratio=2),
    "roi align with as many samples as fit": Case(
        "_contrib_ROIAlign", (PICTURE, REGIONS), pooled_size=(2, 2), spatial_scale=0.7
    ),
    "embedding outside its table": Case("Embedding", ([[-1, 2, 9]],), ((4, 3),), input_dim=4, output_dim=3),
    "sum of no axis": Case("sum", (ROWS,), axis=(0, 1), exclude=True),
    "whole numbers": Case("_arange", (), start=1, stop=4, dtype="int32"),
    "whole ones": Case("_ones", (), shape=(2, 3), dtype="int64"),
    "where": Case("where", (WHOLE - 2, ROWS, ROWS)),
    "zeros": Case("_zeros", (), shape=(2, 3)),
}

# Other names of the operators above, and those that MXNet has only for graphics cards.
_ALIASES = {
    "BatchNorm_v1": "batch norm",
    "Convolution_v1": "conv",
    "ElementWiseSum": "add_n",
    "_contrib_SyncBatchNorm": "batch norm",
    "_contrib_box_non_maximum_suppression": "box nms",
    "broadcast_axes": "broadcast axis",
    "cast": "cast",
    "concat": "concat",
    "crop": "slice",
    "flatten": "flatten",
    "flip": "reverse",
    "pad": "pad",
    "reshape": "reshape",
    "split": "split",
    "swapaxes": "swap axes",
}
_NOT_ON_CPU = {"CuDNNBatchNorm"}


def _under_other_name(op, like):
    case = Case(op, like.feeds.values(), like.arrays.values(), like.outputs, **like.settings)
    case.settings.update({"key": "it"} if "Sync" in op else {})
    return case


def _by_its_name(op):
    """The simple operators, whose inputs and settings their names give away."""
    if op.lower().endswith("scalar"):
        return Case(op, (WHOLE,), scalar=2)
    if op.startswith("broadcast_"):
        return Case(op, (WHOLE, WHOLE[:1, ::-1]))
    if op.startswith("elemwise") or (op.startswith("_") and op != "_copy"):
        return Case(op, (WHOLE, WHOLE[::-1]))
    return Case(op, (WHOLE / 3 if op in ("log", "sqrt", "rsqrt") else ROWS,))


CASES.update({f"named {op}": _under_other_name(op, CASES[like]) for op, like in _ALIASES.items()})
CASES.update(
    {op: _by_its_name(op) for op in sorted(OPERATORS.keys() - {case.op for case in CASES.values()} - _NOT_ON_CPU)}
)
