"""Small models, and ONNX Runtime as the outside truth."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
from onnx_ir.passes.common import ShapeInferencePass

from studio.core.jobs import scratch_folder
from studio.core.model import save_model


def parse_model(graph, opset=17, **weights):
    """A model from the body of ONNX's text form, with `weights` as its initializers."""
    proto = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]>\n{graph}')
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return ir.serde.deserialize_model(proto)


def infer_shapes(model):
    ShapeInferencePass(check_type=False, strict_mode=False, data_prop=True)(model)


def random_array(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype("f4")


def run_onnx(model, feeds):
    """The outputs, by name, of a model or a file in plain ONNX Runtime."""
    with scratch_folder() as folder:
        path = save_model(model, folder / "model.onnx")[0] if isinstance(model, ir.Model) else model
        options = ort.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 3, 1
        session = ort.InferenceSession(str(path), options)
        return dict(zip([output.name for output in session.get_outputs()], session.run(None, feeds), strict=True))


def small_cnn():
    """x (1x3x16x16) to 10 logits: two convolutions, a pool and a dense layer."""
    return parse_model(
        """cnn (float[1,3,16,16] x) => (float[1,10] logits) {
            [conv1] c1 = Conv<pads=[1,1,1,1], kernel_shape=[3,3]>(x, w1, b1)
            [relu1] r1 = Relu(c1)
            [conv2] c2 = Conv<pads=[1,1,1,1], kernel_shape=[3,3], strides=[2,2]>(r1, w2, b2)
            [relu2] r2 = Relu(c2)
            [pool] pooled = GlobalAveragePool(r2)
            [flatten] flat = Flatten(pooled)
            [dense] logits = Gemm<transB=1>(flat, w3, b3)
        }""",
        w1=random_array(16, 3, 3, 3) * 0.3,
        b1=random_array(16),
        w2=random_array(32, 16, 3, 3) * 0.1,
        b2=random_array(32),
        w3=random_array(10, 32) * 0.3,
        b3=random_array(10),
    )


def stored_reference(folder):
    """The inputs and outputs of a corpus model."""
    stored = np.load(folder / "reference.npz")
    return [{key.split(":", 1)[1]: stored[key] for key in stored if key.startswith(p)} for p in ("in:", "out:")]


def sample_folder(folder, shape, count=20):
    """A folder of .npy samples."""
    folder.mkdir(exist_ok=True)
    for seed in range(count):
        np.save(folder / f"{seed}.npy", random_array(*shape, seed=seed))
    return folder


def tinted_samples(folder, count=40):
    """For `small_cnn`, whose answers plain noise would hardly move."""
    folder.mkdir()
    for seed in range(count):
        tint = np.sign(random_array(1, 3, 1, 1, seed=seed))
        np.save(folder / f"{seed}.npy", random_array(1, 3, 16, 16, seed=seed) / 4 + tint)
    return folder


def relative_error(expected, got):
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


def cluttered():
    """x (1x3x16x16) to y, with something for several rewrites to do."""
    return parse_model(
        """g (float[1,3,16,16] x) => (float[1,4,14,14] y) {
            [copy] same = Identity(x)
            [conv] c = Conv(same, w)
            [relu] r = Relu(c)
            [divide] y = Div(r, eight)
        }""",
        w=random_array(4, 3, 3, 3),
        eight=np.float32(8),
    )
