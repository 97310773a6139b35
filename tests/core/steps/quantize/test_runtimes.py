"""Each runtime's rules, as its makers document them."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
import pytest

from studio.core import QuantizeOptions, quantize
from studio.core.jobs import StudioError
from studio.core.model import save_model
from studio.core.runtime import OnnxEngine
from studio.core.steps.quantize.runtimes import RUNTIMES
from tests.core.steps.quantize.models import UNSEEN, quantized, types_fed_to, with_a_fragile_layer
from tests.support import parse_model, random_array, relative_error, run_onnx


def residual_network():
    return parse_model(
        """g (float[1,3,16,16] x) => (float[1,10] y) {
            a = Conv<pads=[1,1,1,1]>(x, w1, b1)  r = Relu(a)
            b = Conv<pads=[1,1,1,1]>(r, w2, b1)  s = Sigmoid(b)  m = Mul(b, s)
            c = Conv(m, w3, b1)  sum = Add(c, r)  half = Mul(sum, factor)
            d = Conv(half, w3, b1)  p = GlobalAveragePool(d)  f = Flatten(p)  y = Gemm(f, w4, b4)
        }""",
        w1=random_array(8, 3, 3, 3) / 4,
        w2=random_array(8, 8, 3, 3) / 8,
        w3=random_array(8, 8, 1, 1) / 3,
        w4=random_array(8, 10),
        b1=random_array(8),
        b4=random_array(10),
        factor=np.float32(0.5),
    )


@pytest.fixture(scope="module")
def written(samples):
    return {
        name: quantized(residual_network(), quant_bit="8bit", samples=samples, runtime=name)[0] for name in RUNTIMES
    }


def nodes(model, *operators):
    return [node for node in model.graph if node.op_type in operators]


def constant(value):
    return value.const_value.numpy()


def integer_weights(node):
    return constant(node.inputs[1].producer().inputs[0])


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_every_form_is_valid_and_gives_the_answers(written, runtime, tmp_path):
    onnx.checker.check_model(save_model(written[runtime], tmp_path / "q.onnx")[0], full_check=True)
    with OnnxEngine(written[runtime], "the result") as engine:
        assert relative_error(run_onnx(residual_network(), UNSEEN)["y"], engine.run(UNSEEN)["y"]) < 0.03
        assert ("itself did not run it" in engine.remark) == (runtime not in ("onnxruntime", "library", "library-avx2"))


def test_onnx_runtime_fuses_the_inner_layers_into_integer_kernels_that_cannot_overflow(written, tmp_path):
    options = ort.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "fused.onnx"), 3
    ort.InferenceSession(save_model(written["onnxruntime"], tmp_path / "q.onnx")[0], options)
    fused = [node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node]
    assert fused.count("QLinearConv") == 3 and {"QLinearAdd", "QGemm"} <= set(fused)
    for weights in map(integer_weights, nodes(written["onnxruntime"], "Conv", "Gemm")):
        assert weights.dtype == np.uint8 or 2 * 255 * int(np.abs(weights).max()) < 2**15


def test_onnx_runtime_folds_the_weights_of_float_layers_when_it_loads_them(tmp_path):
    options = ort.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "fused.onnx"), 3
    result = quantized(residual_network(), quant_bit="weights")[0]
    ort.InferenceSession(save_model(result, tmp_path / "q.onnx")[0], options)
    assert {"Cast", "DequantizeLinear"}.isdisjoint(
        node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node
    )
    assert OnnxEngine(result, "the result").quantized


def test_tensorrt_gets_symmetric_int8_on_inputs_alone_with_float_biases(written):
    model = written["tensorrt"]
    for node in nodes(model, "QuantizeLinear", "DequantizeLinear"):
        assert node.inputs[2].dtype == ir.DataType.INT8 and not constant(node.inputs[2]).any()
    assert all(node.inputs[2].const_value.dtype == ir.DataType.FLOAT for node in nodes(model, "Conv", "Gemm"))
    (residual,) = nodes(model, "Add")
    assert [value.producer().op_type for value in residual.inputs] == ["Conv", "DequantizeLinear"]


def test_openvino_gets_int8_weights_that_cannot_overflow(written):
    weights = [integer_weights(node) for node in nodes(written["openvino"], "Conv", "Gemm")]
    assert {each.dtype.name for each in weights} == {"int8"} and max(np.abs(each).max() for each in weights) <= 64


@pytest.mark.parametrize(("runtime", "dtype"), [("litert", ir.DataType.INT8), ("qualcomm", ir.DataType.UINT8)])
def test_an_integer_runtime_gets_every_node_between_quantizers(written, runtime, dtype):
    model = written[runtime]
    assert types_fed_to(model, "QuantizeLinear", 2) == {dtype}
    for node in model.graph:
        if not node.op_type.endswith("izeLinear"):
            assert node.op_type == "Relu" or {value.producer().op_type for value in node.inputs} == {"DequantizeLinear"}
            assert {user.op_type for user in node.outputs[0].consumers()} in ({"QuantizeLinear"}, {"Relu"})
    assert all(np.abs(integer_weights(node)).max() == 127 for node in nodes(model, "Conv"))


def test_litert_gets_the_scales_that_its_specification_fixes_or_ties(samples):
    model = parse_model(
        """g (float[1,3,16,16] x) => (y) {
            a = Conv(x, w)  b = Conv(x, large)  c = Concat<axis=1>(a, b)  p = AveragePool<kernel_shape=[2,2]>(c)
            d = Conv(p, v)  s = Sigmoid(d)  e = Conv(s, u)  t = Tanh(e)  y = Conv(t, u) }""",
        w=random_array(4, 3, 1, 1),
        large=random_array(4, 3, 1, 1, seed=1) * 2,
        v=random_array(4, 8, 1, 1) / 3,
        u=random_array(4, 4, 1, 1) / 2,
    )
    result = quantized(model, quant_bit="8bit", samples=samples, runtime="litert")[0]
    qparams = {
        node.inputs[0].name: [constant(each).item() for each in node.inputs[1:]]
        for node in nodes(result, "QuantizeLinear")
    }
    assert qparams["a"] == qparams["b"] == qparams["c"] == qparams["p"]
    assert qparams["s"] == [1 / 256, -128] and qparams["t"] == [1 / 128, 0]
    with OnnxEngine(result, "the result") as engine:
        assert relative_error(run_onnx(model, UNSEEN)["y"], engine.run(UNSEEN)["y"]) < 0.05


def test_a_precision_that_the_runtime_lacks_is_refused(samples):
    with pytest.raises(StudioError, match="TensorRT does not take these 16-bit"):
        quantized(residual_network(), quant_bit="16bit", samples=samples, runtime="tensorrt")
    with pytest.raises(StudioError, match="does not take 4-bit"):
        quantized(residual_network(), quant_bit="4bit", runtime="litert")


def test_the_flag_names_the_runtime(samples, studio_command, tmp_path):
    (source,) = save_model(with_a_fragile_layer(), tmp_path / "m.onnx")
    flags = "--for", "tensorrt", "--samples", samples, "--quant_bit", "auto"
    printed = studio_command("quantize", source, "-o", tmp_path / "q.onnx", *flags).out
    assert "NVIDIA TensorRT itself did not run it" in printed and "of the work, are now in integers" in printed


def test_a_file_that_would_grow_is_no_gain(tmp_path):
    model = parse_model("g (float[1,2] x) => (float[1,2] y) { y = MatMul(x, w) }", w=random_array(2, 2))
    with pytest.raises(StudioError, match="no smaller"):
        quantize(
            QuantizeOptions(source=save_model(model, tmp_path / "m.onnx"), out=tmp_path / "q.onnx", quant_bit="weights")
        )
    assert not (tmp_path / "q.onnx").exists()
