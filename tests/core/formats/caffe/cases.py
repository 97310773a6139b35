"""One small network for each way of using each type of layer."""

from dataclasses import dataclass

import numpy as np

from tests.core.formats.caffe.nets import inputs, layer, write_net
from tests.support import random_array

PICTURE = (2, 4, 7, 6)


@dataclass
class Case:
    """Bottoms and blobs are arrays, or the shapes of random ones."""

    kind: str
    settings: str = ""
    blobs: tuple = ()
    bottoms: tuple = (PICTURE,)
    tops: int = 1

    @property
    def feeds(self):
        return {f"x{index}": _array(entry, index) for index, entry in enumerate(self.bottoms)}

    @property
    def outputs(self):
        return [f"y{index}" for index in range(self.tops)]

    def write(self, folder, name="net"):
        text = inputs(**{name: x.shape for name, x in self.feeds.items()})
        text += layer("it", self.kind, " ".join(self.feeds), " ".join(self.outputs), self.settings)
        blobs = [_array(entry, 10 + index) for index, entry in enumerate(self.blobs)]
        return write_net(folder, text, {"it": blobs} if blobs else None, name)


def _array(entry, seed):
    return random_array(*entry, seed=seed) if isinstance(entry, tuple) else np.asarray(entry, np.float32)


def conv(settings, *blobs, kind="Convolution", **more):
    return Case(kind, f"convolution_param {{ {settings} }}", blobs, **more)


def pool(settings, shape=PICTURE, tops=1):
    return Case("Pooling", f"pooling_param {{ {settings} }}", bottoms=(shape,), tops=tops)


def detect(settings, images=1, classes=3, boxes_per_prior=1):
    corners = np.random.default_rng(0).uniform(0, 0.6, (40, 2))
    priors = [[np.hstack([corners, corners + 0.35]).ravel(), np.tile([0.1, 0.1, 0.2, 0.2], 40)]]
    scores = np.random.default_rng(1).uniform(0, 1, (images, 40 * classes))
    offsets = random_array(images, 160 * boxes_per_prior) * 0.05
    return Case(
        "DetectionOutput",
        f"detection_output_param {{ num_classes: {classes} {settings} }}",
        (),
        (offsets, scores, priors),
    )


POSITIVE = np.abs(random_array(*PICTURE)) + 0.1
VARIANCE = np.abs(random_array(4)) + 0.5
RESTARTS = [[0, 0], [1, 1], [1, 0], [1, 1]]
MASK = [[[[0, 3], [9, 14]], [[5, 2], [12, 11]]]]
CENTRED = "code_type: CENTER_SIZE confidence_threshold: 0.3"

# Those that BVLC Caffe 1.0 can run.
BVLC_CASES = {
    "abs": Case("AbsVal"),
    "argmax": Case("ArgMax"),
    "argmax of ties along an axis": Case("ArgMax", "argmax_param { axis: 1 }", bottoms=(np.round(POSITIVE),)),
    "argmax with values": Case("ArgMax", "argmax_param { top_k: 3 out_max_val: true }", bottoms=((2, 9),)),
    "argmax values along an axis": Case("ArgMax", "argmax_param { top_k: 2 out_max_val: true axis: -1 }"),
    "batch norm": Case("BatchNorm", blobs=((4,), VARIANCE, [1])),
    "batch norm with a factor": Case("BatchNorm", "batch_norm_param { eps: 0.1 }", ((4,), VARIANCE, [999.98])),
    "batch norm with factor 0": Case("BatchNorm", "batch_norm_param { eps: 0.01 }", ((4,), VARIANCE, [0])),
    "batch norm of rows": Case("BatchNorm", blobs=((4,), VARIANCE, [2]), bottoms=((3, 4),)),
    "batch norm by the batch": Case("BatchNorm", "batch_norm_param { use_global_stats: false }", ((4,), VARIANCE, [1])),
    "batch reindex": Case("BatchReindex", bottoms=(PICTURE, [1, 0, 1])),
    "bias": Case("Bias", blobs=((4,),)),
    "bias of two bottoms": Case("Bias", "bias_param { axis: 2 }", bottoms=(PICTURE, (7,))),
    "bnll": Case("BNLL"),
    "concat": Case("Concat", bottoms=(PICTURE, (2, 1, 7, 6))),
    "concat by old name": Case("Concat", "concat_param { concat_dim: 2 }", bottoms=(PICTURE, PICTURE)),
    "concat on last axis": Case("Concat", "concat_param { axis: -1 }", bottoms=((2, 3, 4), (2, 3, 1))),
    "conv": conv("num_output: 5 kernel_size: 3 stride: 2 pad: 1", (5, 4, 3, 3), (5,)),
    "conv by axis": conv(
        "num_output: 6 kernel_h: 3 kernel_w: 1 pad_h: 1 pad_w: 0 stride_h: 1 stride_w: 2 group: 2 bias_term: false",
        (6, 2, 3, 1),
    ),
    "conv repeated": conv("num_output: 2 kernel_size: 3 kernel_size: 2 dilation: 2 pad: 2 pad: 0", (2, 4, 3, 2), (2,)),
    "conv padded one way": conv("num_output: 2 kernel_h: 1 kernel_w: 3 pad_w: 1", (2, 4, 1, 3), (2,)),
    "conv 3d": conv("num_output: 2 kernel_size: 2", (2, 3, 2, 2, 2), (2,), bottoms=((1, 3, 4, 4, 4),)),
    "conv of two bottoms": conv("num_output: 2 kernel_size: 3", (2, 4, 3, 3), (2,), bottoms=(PICTURE, PICTURE), tops=2),
    "crop": Case("Crop", "crop_param { offset: 1 offset: 2 }", bottoms=(PICTURE, (2, 1, 4, 3))),
    "crop channels too": Case("Crop", "crop_param { axis: 1 offset: 1 }", bottoms=(PICTURE, (1, 2, 4, 3))),
    "crop with no settings": Case("Crop", bottoms=(PICTURE, (2, 1, 4, 3))),
    "deconv": conv("num_output: 3 kernel_size: 4 stride: 2 pad: 1", (4, 3, 4, 4), (3,), kind="Deconvolution"),
    "deconv in groups": conv(
        "num_output: 6 group: 2 kernel_size: 3 stride: 2 bias_term: false", (4, 3, 3, 3), kind="Deconvolution"
    ),
    "deconv dilated": conv("num_output: 2 kernel_size: 3 dilation: 2", (4, 2, 3, 3), (2,), kind="Deconvolution"),
    "deconv filled": conv(
        'num_output: 4 group: 4 kernel_size: 4 stride: 2 weight_filler { type: "bilinear" }', kind="Deconvolution"
    ),
    "dropout": Case("Dropout", "dropout_param { dropout_ratio: 0.3 }"),
    "eltwise": Case("Eltwise", bottoms=(PICTURE,) * 3),
    "eltwise weighted": Case("Eltwise", "eltwise_param { coeff: 0.5 coeff: -2 }", bottoms=(PICTURE,) * 2),
    "eltwise difference": Case("Eltwise", "eltwise_param { coeff: 1 coeff: -1 }", bottoms=((3, 5),) * 2),
    "eltwise max": Case("Eltwise", "eltwise_param { operation: MAX }", bottoms=(PICTURE,) * 3),
    "eltwise product": Case("Eltwise", "eltwise_param { operation: 0 }", bottoms=(PICTURE,) * 2),
    "elu": Case("ELU", "elu_param { alpha: 0.5 }"),
    "embed": Case("Embed", "embed_param { input_dim: 5 num_output: 3 }", ((5, 3), (3,)), ([[4, 0], [2, 2]],)),
    "exp": Case("Exp", "exp_param { base: 2 scale: 0.5 shift: 1 }"),
    "filter": Case("Filter", bottoms=((3, 2, 2, 2), [[1], [0], [2]])),
    "flatten": Case("Flatten"),
    "flatten some axes": Case("Flatten", "flatten_param { axis: 1 end_axis: 2 }"),
    "im2col": conv("kernel_size: 3 stride: 2 pad: 1", kind="Im2col"),
    "inner product": Case("InnerProduct", "inner_product_param { num_output: 3 }", ((3, 168), (3,))),
    "inner product from axis 2": Case("InnerProduct", "inner_product_param { num_output: 3 axis: 2 }", ((3, 42), (3,))),
    "inner product transposed": Case(
        "InnerProduct", "inner_product_param { num_output: 3 transpose: true bias_term: false }", ((168, 3),)
    ),
    "log": Case("Log", "log_param { base: 10 scale: 2 shift: 1 }", bottoms=(POSITIVE,)),
    "lrn": Case("LRN", "lrn_param { local_size: 3 alpha: 0.5 beta: 0.6 k: 2 }"),
    "lrn by default": Case("LRN"),
    "lrn within channels": Case("LRN", "lrn_param { local_size: 3 alpha: 0.5 k: 2 norm_region: WITHIN_CHANNEL }"),
    "lstm": Case("LSTM", "recurrent_param { num_output: 3 }", ((12, 5), (12,), (12, 3)), ((4, 2, 5), RESTARTS)),
    "lstm with everything": Case(
        "LSTM",
        "recurrent_param { num_output: 3 expose_hidden: true }",
        ((12, 5), (12,), (12, 6), (12, 3)),
        ((4, 2, 5), [[1, 0], *RESTARTS[1:]], (2, 6), (1, 2, 3), (1, 2, 3)),
        3,
    ),
    "mvn": Case("MVN", "mvn_param { eps: 0.1 }"),
    "mvn of the mean alone": Case("MVN", "mvn_param { across_channels: true normalize_variance: false }"),
    "pool rounds up": pool("kernel_size: 3 stride: 2"),
    "pool of 112 gives 57": pool("kernel_size: 3 stride: 2 pad: 1", (1, 1, 112, 2)),
    "pool drops a window in the padding": pool("kernel_size: 2 stride: 2 pad: 1"),
    "pool with a window past the end": pool("kernel_size: 1 stride: 2"),
    "pool larger than its input": pool("kernel_size: 3 stride: 2", (1, 2, 2, 2)),
    "pool with a mask": pool("kernel_size: 2 stride: 2", tops=2),
    "pool globally": pool("global_pooling: true"),
    "pool averages": pool("pool: AVE kernel_size: 3 stride: 2"),
    "pool averages over padding": pool("pool: AVE kernel_size: 3 stride: 2 pad: 1"),
    "pool averages at stride 1": pool("pool: AVE kernel_size: 3 pad: 1"),
    "pool averages by axis": pool("pool: AVE kernel_h: 2 kernel_w: 3 stride_h: 2 stride_w: 3 pad_h: 1 pad_w: 0"),
    "pool averages 2x2 at stride 3": pool("pool: AVE kernel_size: 3 stride: 3 pad: 1", (1, 2, 2, 2)),
    "pool averages globally": pool("pool: AVE global_pooling: true"),
    "power": Case("Power", "power_param { power: 1.5 scale: 2 shift: 1 }", bottoms=(POSITIVE,)),
    "power of one": Case("Power", "power_param { scale: -1 }"),
    "prelu": Case("PReLU", blobs=((4,),)),
    "prelu with as many columns as channels": Case("PReLU", blobs=((4,),), bottoms=((1, 4, 4, 4),)),
    "prelu of rows": Case("PReLU", blobs=((4,),), bottoms=((3, 4),)),
    "prelu shared": Case("PReLU", "prelu_param { channel_shared: true }", (np.float32(0.3),)),
    "reduction": Case("Reduction", "reduction_param { axis: 2 coeff: 0.5 }"),
    "reduction of sizes": Case("Reduction", "reduction_param { axis: 1 operation: ASUM }"),
    "reduction of squares": Case("Reduction", "reduction_param { axis: -1 operation: SUMSQ }"),
    "reduction to the mean": Case("Reduction", "reduction_param { operation: MEAN }"),
    "relu": Case("ReLU"),
    "relu leaky": Case("ReLU", "relu_param { negative_slope: 0.1 }"),
    "reshape": Case("Reshape", "reshape_param { shape { dim: 0 dim: -1 dim: 2 } }"),
    "reshape some axes": Case("Reshape", "reshape_param { shape { dim: 2 dim: -1 } axis: 1 num_axes: 1 }"),
    "rnn": Case(
        "RNN", "recurrent_param { num_output: 3 }", ((3, 5), (3,), (3, 3), (3, 3), (3,)), ((4, 2, 5), RESTARTS)
    ),
    "scale": Case("Scale", "scale_param { bias_term: true }", ((4,), (4,))),
    "scale by a number": Case("Scale", "scale_param { num_axes: 0 }", (np.float32(1.5),)),
    "scale of several axes": Case("Scale", "scale_param { axis: 1 num_axes: 2 }", ((4, 7),)),
    "scale of two bottoms": Case("Scale", "scale_param { axis: 0 }", bottoms=(PICTURE, (2, 4))),
    "scale of two bottoms with bias": Case("Scale", "scale_param { bias_term: true }", ((4,),), (PICTURE, (4,))),
    "sigmoid": Case("Sigmoid"),
    "slice": Case("Slice", tops=2),
    "slice at points": Case("Slice", "slice_param { axis: 2 slice_point: 1 slice_point: 5 }", tops=3),
    "slice by old name": Case("Slice", "slice_param { slice_dim: 0 }", tops=2),
    "softmax": Case("Softmax"),
    "softmax on axis 2": Case("Softmax", "softmax_param { axis: 2 }", bottoms=((2, 5, 3),)),
    "split": Case("Split", tops=2),
    "spp": Case("SPP", "spp_param { pyramid_height: 3 }", bottoms=((2, 2, 13, 10),)),
    "spp averages": Case("SPP", "spp_param { pyramid_height: 2 pool: AVE }"),
    "tanh": Case("TanH"),
    "threshold": Case("Threshold", "threshold_param { threshold: 0.2 }"),
    "tile": Case("Tile", "tile_param { axis: 2 tiles: 3 }"),
}

# From later versions of Caffe, and from its forks.
OTHER_CASES = {
    "axpy": Case("Axpy", bottoms=((2, 4, 1, 1), PICTURE, PICTURE)),
    "batch norm with its own scale": Case(
        "BatchNorm", "batch_norm_param { scale_bias: true }", ((4,), VARIANCE, [1], (4,), (4,))
    ),
    "clip": Case("Clip", "clip_param { min: -0.5 max: 1 }"),
    "crop center": Case("CropCenter", "crop_center_param { crop_size: [0, 0, 2, 1] }"),
    "depthwise": conv("num_output: 4 kernel_size: 3 group: 4", (4, 1, 3, 3), (4,), kind="DepthwiseConvolution"),
    "depthwise without a group": conv(
        "num_output: 4 kernel_size: 3 bias_term: false", (4, 1, 3, 3), kind="ConvolutionDepthwise"
    ),
    "detection": detect(f"{CENTRED} keep_top_k: 8 nms_param {{ nms_threshold: 0.45 top_k: 20 }}"),
    "detection of few": detect(f"{CENTRED} keep_top_k: 50 nms_param {{ nms_threshold: 0.3 top_k: 10 }}", images=2),
    "detection of none": detect("confidence_threshold: 2 keep_top_k: 5 nms_param { nms_threshold: 0.3 }"),
    "detection by corners": detect(
        "code_type: CORNER keep_top_k: 30 background_label_id: 2 nms_param { nms_threshold: 0.5 }"
    ),
    "detection per class": detect(
        f"{CENTRED} share_location: false variance_encoded_in_target: true keep_top_k: 9 "
        "nms_param { nms_threshold: 0.5 }",
        boxes_per_prior=3,
    ),
    "detection with no limits": detect(CENTRED),
    "dropout that scales": Case("Dropout", "dropout_param { dropout_ratio: 0.25 scale_train: false }"),
    "interp to a size": Case("Interp", "interp_param { height: 11 width: 4 }"),
    "interp zooms": Case("Interp", "interp_param { zoom_factor: 2 }"),
    "interp shrinks and crops": Case("Interp", "interp_param { shrink_factor: 2 pad_beg: -1 pad_end: 0 }"),
    "interp to a bottom": Case("Interp", bottoms=(PICTURE, (2, 1, 9, 9))),
    "normalize": Case("Normalize", "norm_param { across_spatial: false channel_shared: false }", ((4,),)),
    "normalize as a whole": Case("Normalize", "norm_param { eps: 0.5 }", (np.float32(3),)),
    "normalize without weights": Case("Normalize", bottoms=((3, 5),)),
    "permute": Case("Permute", "permute_param { order: 0 order: 2 order: 3 order: 1 }"),
    "permute in part": Case("Permute", "permute_param { order: 1 }"),
    "pool rounds down": pool("kernel_size: 3 stride: 2 round_mode: FLOOR"),
    "pool rounds down in a fork": pool("pool: AVE kernel_size: 3 stride: 2 pad: 1 ceil_mode: false"),
    "prior box": Case(
        "PriorBox",
        "prior_box_param { min_size: 20 max_size: 45 aspect_ratio: 2 aspect_ratio: 3 variance: [0.1, 0.1, 0.2, 0.2] }",
        bottoms=(PICTURE, (2, 3, 70, 54)),
    ),
    "prior box with steps": Case(
        "PriorBox",
        "prior_box_param { min_size: 16 min_size: 32 aspect_ratio: 2 flip: false clip: true step: 8 offset: 0.25 }",
        bottoms=(PICTURE, (2, 3, 60, 50)),
    ),
    "relu6": Case("ReLU6", bottoms=(random_array(*PICTURE) * 5,)),
    "reorg": Case("Reorg", "reorg_param { stride: 2 }", bottoms=((2, 8, 4, 6),)),
    "segnet norm": Case("BN", "bn_param { bn_mode: INFERENCE }", ((1, 4, 1, 1), (1, 4, 1, 1))),
    "segnet norm by the batch": Case("BN", blobs=((1, 4, 1, 1), (1, 4, 1, 1))),
    "roi pooling": Case(
        "ROIPooling",
        "roi_pooling_param { pooled_h: 2 pooled_w: 3 spatial_scale: 0.5 }",
        bottoms=(PICTURE, [[0, 0, 2, 8, 10], [1, 2, 2, 10, 12]]),
    ),
    "shuffle channel": Case("ShuffleChannel", "shuffle_channel_param { group: 2 }", bottoms=((2, 6, 3, 2),)),
    "swish": Case("Swish", "swish_param { beta: 1.5 }"),
    "upsample": Case("Upsample", "upsample_param { scale: 2 }"),
    "upsample by a mask": Case("Upsample", "upsample_param { scale: 2 }", bottoms=((1, 2, 2, 2), MASK)),
}
CASES = {**BVLC_CASES, **OTHER_CASES}
