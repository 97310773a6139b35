"""Writes small Caffe models."""

import numpy as np

from studio.core.formats.caffe.options import CaffeOptions
from studio.core.formats.loading import load
from studio.core.model.io.protobuf import field_header, varint
from tests.support import random_array


def field(number, *parts):
    body = b"".join(parts)
    return field_header(number, len(body)) + body


def blob(array, style="current"):
    array = np.asarray(array)
    if style in ("v0", "v1"):
        sizes = (1,) * (4 - array.ndim) + array.shape
        shape = b"".join(varint(number << 3) + varint(size) for number, size in enumerate(sizes, 1))
    else:
        shape = field(7, field(1, *map(varint, array.shape)))
    if style == "double":
        return shape + field(8, array.astype("<f8").tobytes())
    if style == "half":
        return shape + varint(10 << 3) + varint(2) + field(12, array.astype("<f2").tobytes())
    return shape + field(5, array.astype("<f4").tobytes())


def caffemodel(weights, style="current"):
    """`weights` gives each layer's blobs, by its name."""
    name_number, blobs_number = {"v1": (4, 6), "v0": (1, 50)}.get(style, (1, 7))
    parts = [field(1, b"net")]
    for name, arrays in (weights or {"none": []}).items():
        body = field(name_number, name.encode()) + b"".join(field(blobs_number, blob(x, style)) for x in arrays)
        parts.append(field(2, field(1, body)) if style == "v0" else field(2 if style == "v1" else 100, body))
    return b"".join(parts)


def layer(name, kind, bottoms, tops=None, more=""):
    wires = [f'bottom: "{x}"' for x in bottoms.split()] + [f'top: "{x}"' for x in (tops or name).split()]
    return f'layer {{\n  name: "{name}"\n  type: "{kind}"\n  {" ".join(wires)}\n  {more}\n}}\n'


def inputs(**shapes):
    dims = {name: " ".join(f"dim: {size}" for size in shape) for name, shape in shapes.items()}
    return "".join(f'input: "{name}"\ninput_shape {{ {sizes} }}\n' for name, sizes in dims.items())


def write_net(folder, text, weights=None, name="net", style="current"):
    (folder / f"{name}.prototxt").write_text(text, encoding="utf-8")
    (folder / f"{name}.caffemodel").write_bytes(caffemodel(weights, style))
    return folder / f"{name}.caffemodel"


def read(path, **options):
    return load(path, CaffeOptions(**options))


def assert_same(got, expected, tolerance=1e-4):
    """Both are outputs by name."""
    assert list(got) == list(expected)
    for name, wanted in expected.items():
        assert got[name].shape == wanted.shape, name
        np.testing.assert_allclose(got[name], wanted, rtol=tolerance, atol=tolerance / 5, err_msg=name)


SMALL_NET = (
    'name: "small"\n'
    + inputs(data=(1, 3, 12, 12))
    + layer("stem/conv-1", "Convolution", "data", "stem", "convolution_param { num_output: 6 kernel_size: 3 pad: 1 }")
    + layer("norm", "BatchNorm", "stem", "stem", "batch_norm_param { eps: 0.001 }")
    + layer("affine", "Scale", "stem", "stem", "scale_param { bias_term: true }")
    + layer("act", "PReLU", "stem", "stem")
    + layer("pool", "Pooling", "stem", more="pooling_param { pool: MAX kernel_size: 3 stride: 2 }")
    + layer("conv2", "Convolution", "pool", more="convolution_param { num_output: 32 kernel_size: 3 }")
    + layer("relu2", "ReLU", "conv2", "conv2")
    + layer("fc", "InnerProduct", "conv2", more="inner_product_param { num_output: 5 }")
    + layer("prob", "Softmax", "fc")
)


def small_weights():
    return {
        "stem/conv-1": [random_array(6, 3, 3, 3) * 0.01, random_array(6)],
        "norm": [random_array(6, seed=1) * 4, np.abs(random_array(6, seed=2)) * 4 + 4, [4.0]],
        "affine": [random_array(6, seed=3), random_array(6, seed=4)],
        "act": [random_array(6, seed=5)],
        "conv2": [random_array(32, 6, 3, 3) * 0.1, random_array(32)],
        "fc": [random_array(5, 512) * 0.03, random_array(5)],
    }


def write_small_net(folder, name="net", style="current"):
    return write_net(folder, SMALL_NET, small_weights(), name, style)
