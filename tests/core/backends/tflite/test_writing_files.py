"""Whole conversions: the precisions, what the file carries, and other programs that read it."""

import re
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

from studio.core import (
    CompareOptions,
    ConvertOptions,
    RunOptions,
    StudioError,
    compare_models,
    convert,
    load,
    save_model,
)
from studio.core import run as run_model
from studio.core.data import Preprocessing, class_names_of, preprocessing_of, set_class_names, set_preprocessing
from studio.core.data.task_spec import TaskSpec, set_task, stored_task
from studio.core.formats.tflite.metadata import preprocessing
from studio.core.formats.tflite.options import TFLiteOptions
from studio.core.formats.tflite.parsing import parse
from studio.core.formats.tflite.selection import select_subgraph
from studio.core.workflows.runnables import runnable
from tests.core.backends.tflite.litert import REFERENCE, operators, run, write
from tests.support import parse_model, random_array, relative_error, run_onnx, sample_folder, small_cnn

RECORD = Preprocessing(crop=0.9, mean=(120.0, 110.0, 100.0), std=(60.0, 58.0, 56.0))
X = random_array(1, 3, 16, 16, seed=99)


def mobile_block():
    """Hard swish on channels of very unequal ranges, a depthwise convolution, squeeze and excitation, and a pool."""
    ranges = np.geomspace(0.05, 8, 16, dtype="f4").reshape(-1, 1, 1, 1)
    return parse_model(
        """g (float[N,3,16,16] x) => (float[N,10] scores) {
            c = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w)  h = HardSwish(c)
            d = Conv<pads=[1,1,1,1], group=16>(h, dw)  r = Relu(d)
            m = GlobalAveragePool(r)  e = Conv(m, se)  gate = HardSigmoid<alpha=0.16666667>(e)  s = Mul(r, gate)
            p = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(r)
            q = AveragePool<kernel_shape=[2,2], strides=[2,2]>(s)
            a = Add(p, q)  f = Flatten(a)  scores = Gemm<transB=1>(f, dense, bias)
        }""",
        w=random_array(16, 3, 3, 3) * 0.3 * ranges, dw=random_array(16, 1, 3, 3) * 0.3 / ranges,
        se=random_array(16, 16, 1, 1) * 0.3, dense=random_array(10, 256) * 0.1, bias=random_array(10),
    )  # fmt: skip


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tflite")
    save_model(mobile_block(), folder / "m.onnx")
    sample_folder(folder / "samples", (1, 3, 16, 16), 40)
    return folder


def converted(folder, name, **options):
    samples = {"samples": folder / "samples"} if options.get("quant_bit") in ("8bit", "16bit", "auto") else {}
    return convert(ConvertOptions(source=folder / "m.onnx", out=folder / f"{name}.tflite", **samples, **options))


@pytest.fixture(scope="module")
def whole_int8(folder):
    return converted(folder, "int8", quant_bit="8bit", io_type="integer")


def error_in_litert(folder, path):
    interpreter = Interpreter(str(path))
    (scale, zero), dtype = (interpreter.get_input_details()[0][key] for key in ("quantization", "dtype"))
    x = X.transpose(0, 2, 3, 1)
    x = np.rint(x / scale + zero).clip(np.iinfo(dtype).min, np.iinfo(dtype).max) if scale else x
    found = run(path, {"x": x.astype(dtype, order="C")})["scores"].astype("f4")
    scale, zero = interpreter.get_output_details()[0]["quantization"]
    return relative_error(run_onnx(folder / "m.onnx", {"x": X})["scores"], (found - zero) * scale if scale else found)


@pytest.mark.parametrize(
    ("options", "weights", "ends", "error"),
    [
        ({}, "float32", "float32", 1e-5),
        ({"quant_bit": "half"}, "float16", "float32", 2e-3),
        ({"quant_bit": "weights"}, "int8", "float32", 0.03),
        ({"quant_bit": "16bit", "io_type": "integer"}, "int8", "int16", 0.02),
        ({"quant_bit": "8bit", "io_type": "uint8"}, "int8", "uint8", 0.06),
        ({"quant_bit": "auto"}, "int8", "float32", 0.06),
    ],
)
def test_each_precision(folder, options, weights, ends, error):
    outcome = converted(folder, "each", **options)
    assert outcome.verdict.kind == ("close" if options else "same"), outcome.verdict
    graph = parse(outcome.files[0]).graphs[0]
    largest = max((tensor for tensor in graph.tensors if tensor.read), key=lambda tensor: np.prod(tensor.shape))
    assert (largest.dtype, graph.inputs[0].dtype, graph.outputs[0].dtype) == (weights, ends, ends)
    assert graph.inputs[0].signature == (None, 16, 16, 3)
    assert error_in_litert(folder, outcome.files[0]) < error
    assert ("Every operator computes in integers." in outcome.notes) == (
        ends != "float32"
    ) or "auto" in options.values()


def test_whole_int8_equalizes_through_the_gate(folder, whole_int8):
    network = parse(whole_int8.files[0])
    assert {tensor.dtype.name for tensor in network.graphs[0].tensors} == {"int8", "int32"}
    assert "h" in network.records.channel_scales
    assert error_in_litert(folder, whole_int8.files[0]) < 0.06


def test_the_layers_of_an_equalized_file_can_be_compared_with_either_model(folder, whole_int8):
    options = CompareOptions(models=[folder / "m.onnx", whole_int8.files[0]], inputs=folder / "samples")
    errors = {row.a: row.relative for row in compare_models(options).rows if row.kind == "layer"}
    assert max(errors[name] for name in ("h", "r", "s", "scores")) < 0.1
    back = convert(ConvertOptions(source=whole_int8.files[0], out=folder / "back.onnx"))
    assert back.verdict.kind in ("same", "close"), back.verdict


def test_tensorflow_lite_micro_gives_the_reference_kernels_answers(whole_int8):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    x = (random_array(1, 16, 16, 3) * 30).astype(np.int8)
    micro = runtime.Interpreter.from_file(str(whole_int8.files[0]))
    micro.set_input(x, 0)
    micro.invoke()
    np.testing.assert_allclose(micro.get_output(0), run(whole_int8.files[0], {"x": x}, REFERENCE)["scores"], atol=1)


def classifier_parts():
    """Every kind of layer that ResNet-18 and MobileNetV2 have, with their padding and their open batch."""
    return parse_model(
        """g (float[N,3,16,16] x) => (float[N,10] scores) {
            c = Conv<pads=[3,3,3,3], strides=[2,2]>(x, stem)  r = Relu(c)
            p = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(r)
            e = Conv(p, wider)  e6 = Clip(e, zero, six)
            d = Conv<pads=[1,1,1,1], strides=[2,2], group=16>(e6, dw)  d6 = Clip(d, zero, six)  n = Conv(d6, narrower)
            short = Conv<strides=[2,2]>(p, shortcut)  a = Add(n, short)  ar = Relu(a)
            m = GlobalAveragePool(ar)  f = Flatten(m)  scores = Gemm<transB=1>(f, dense, bias)
        }""",
        stem=random_array(8, 3, 7, 7) * 0.1, wider=random_array(16, 8, 1, 1), dw=random_array(16, 1, 3, 3) * 0.3,
        narrower=random_array(8, 16, 1, 1) * 0.3, shortcut=random_array(8, 8, 1, 1), dense=random_array(10, 8),
        bias=random_array(10), zero=np.float32(0), six=np.float32(6),
    )  # fmt: skip


@pytest.mark.parametrize("network", [small_cnn, classifier_parts])
def test_vela_places_it_wholly_on_the_npu(tmp_path, folder, network):
    save_model(network(), tmp_path / "m.onnx")
    options = {"quant_bit": "8bit", "samples": folder / "samples", "io_type": "integer", "no_check": True}
    (path,) = convert(ConvertOptions(source=tmp_path / "m.onnx", out=tmp_path / "m.tflite", **options)).files
    command = [
        sys.executable,
        "-m",
        "ethosu.vela",
        path,
        "--accelerator-config",
        "ethos-u55-128",
        "--output-dir",
        tmp_path,
    ]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert re.search(r"CPU operators = 0\b", printed), printed


def test_boxes_and_scores_do_not_share_a_scale(tmp_path, folder):
    model = parse_model(
        """g (float[1,3,16,16] x) => (y) {
            c = Conv<strides=[4,4]>(x, w)  f = Reshape(c, rows)  s = Sigmoid(f)
            box, score = Split<axis=1>(s, parts)  pixels = Mul(box, side)  y = Concat<axis=1>(pixels, score)}""",
        w=random_array(6, 3, 4, 4) * 0.2, rows=[1, 6, 16], parts=[4, 2], side=np.float32(640),
    )  # fmt: skip
    save_model(model, tmp_path / "m.onnx")
    options = {"quant_bit": "8bit", "samples": folder / "samples", "io_type": "integer", "no_check": True}
    outcome = convert(ConvertOptions(source=tmp_path / "m.onnx", out=tmp_path / "m.tflite", **options))
    scale, zero = Interpreter(str(outcome.files[0])).get_input_details()[0]["quantization"]
    found = run(
        outcome.files[0], {"x": np.rint(X.transpose(0, 2, 3, 1) / scale + zero).clip(-128, 127).astype("i1", order="C")}
    )
    np.testing.assert_allclose(found["y"][:, 4:], run_onnx(model, {"x": X})["y"][:, 4:], atol=0.03)
    assert any("stay float" in note for note in outcome.notes)


def test_buffers_are_aligned_and_versions_are_the_lowest(folder, whole_int8):
    write(mobile_block(), folder / "float.tflite")
    for path, highest in ((folder / "float.tflite", 1), (whole_int8.files[0], 4)):
        content = np.fromfile(path, np.uint8)
        model = schema.Model.GetRootAs(content)
        buffers = [model.Buffers(at).DataAsNumpy() for at in range(1, model.BuffersLength())]
        assert {(each.ctypes.data - content.ctypes.data) % 16 for each in buffers} == {0}
        assert max(model.OperatorCodes(at).Version() for at in range(model.OperatorCodesLength())) == highest


def test_the_records_travel_in_the_standard_metadata_and_in_ours(tmp_path):
    names, model = [f"class\n{number} é" for number in range(10)], small_cnn()
    set_preprocessing(model, RECORD)
    set_class_names(model, names)
    write(model, path := tmp_path / "m.tflite")
    assert zipfile.ZipFile(path).read("labels.txt").decode().splitlines()[3] == "class 3 é"
    part = select_subgraph("", network := parse(path), TFLiteOptions())
    standard = preprocessing(network, part, None)
    assert (standard.mean, standard.std) == (RECORD.mean, RECORD.std)
    read = load(path).model
    assert (preprocessing_of(read), class_names_of(read)) == (RECORD.replace(layout="NHWC"), names)


def test_a_picture_of_bytes_is_plain_pixels(tmp_path):
    """MediaPipe and the Task Library pass them so."""
    set_preprocessing(model := small_cnn(), RECORD.replace(crop=1.0, mean=(150.0, 110.0, 70.0)))
    save_model(model, source := tmp_path / "m.onnx")
    (photos := tmp_path / "photos").mkdir()
    pictures = np.random.default_rng(0).integers(0, 256, (12, 1, 4, 4, 3), "u1").repeat(4, 2).repeat(4, 3)
    for number, picture in enumerate(pictures):
        Image.fromarray(picture[0]).save(photos / f"{number}.png")
    options = {"quant_bit": "8bit", "samples": photos, "io_type": "uint8"}
    outcome = convert(ConvertOptions(source=source, out=(path := tmp_path / "m.tflite"), **options))
    assert outcome.verdict.kind == "close", outcome.verdict
    assert compare_models(CompareOptions(models=[source, path], inputs=photos)).verdict.kind == "close"
    (taken,), (given,) = (interpreter := Interpreter(str(path))).get_input_details(), interpreter.get_output_details()
    x = ((pictures[0] - np.float32([150, 110, 70])) / np.float32(RECORD.std)).transpose(0, 3, 1, 2)
    (expected,), (scale, zero) = run_onnx(model, {taken["name"]: x}).values(), given["quantization"]
    (found,) = run(path, {taken["name"]: pictures[0]}).values()
    assert relative_error(expected, (found.astype("f4") - zero) * scale) < 0.03
    standard = preprocessing(network := parse(path), select_subgraph("", network, TFLiteOptions()), None)
    assert (taken["quantization"], standard.mean, standard.std) == ((1, 0), (0,), (1,))


def test_a_segmenter_gives_its_map_with_the_channels_last_unless_told_otherwise(tmp_path):
    model = parse_model("g (float[1,3,8,8] x) => (float[1,8,8,8] y) {y = Conv(x, w)}", w=random_array(8, 3, 1, 1))
    set_task(model, TaskSpec(kind="semantic-segmentation", evidence="its user", channels_last=False))
    write(model, path := tmp_path / "m.tflite")
    assert stored_task(load(path).model).channels_last and list(operators(path)) == ["CONV_2D"]
    write(model, path, keep_layout=True)
    assert not stored_task(load(path).model).channels_last and operators(path)["TRANSPOSE"] == 2


def test_a_written_file_keeps_its_verdict_when_it_is_compared_and_run(tmp_path):
    """LiteRT's own ADD clamps the mask's infinity, and XNNPACK's keeps it."""
    body = "masked = Add(x, mask)  y = Less(masked, lowest)  z = Exp(masked)"
    weights = {"mask": np.float32([0, -np.inf, 0]), "lowest": np.finfo("f4").min}
    model = parse_model(f"g (float[2,3] x) => (y, z) {{ {body} }}", **weights)
    save_model(model, source := tmp_path / "m.onnx")
    assert convert(ConvertOptions(source=source, out=(path := tmp_path / "m.tflite"))).verdict.kind == "same"
    assert compare_models(CompareOptions(models=[source, path])).verdict.kind == "same"
    np.save(tmp_path / "x.npy", random_array(2, 3))
    assert run_model(RunOptions(source=path, inputs=tmp_path / "x.npy")).outputs["y"].tolist() == [[0, 1, 0]] * 2


def test_a_wrong_translation_is_caught_at_its_layer(folder, monkeypatch):
    from studio.core.backends.tflite.operators import CONVERTERS

    monkeypatch.setitem(CONVERTERS, "HardSwish", CONVERTERS["Sigmoid"])
    outcome = converted(folder, "wrong")
    assert (outcome.verdict.kind, outcome.comparison.first_difference.a, outcome.files) == ("different", "h", [])
    assert not (folder / "wrong.tflite").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"quant_bit": "8bit"}, "needs samples"), ({"io_type": "uint8"}, "only if the model computes in integers")],
)
def test_settings_that_do_not_go_together(folder, options, message):
    with pytest.raises(StudioError, match=message):
        convert(ConvertOptions(source=folder / "m.onnx", out=folder / "none.tflite", **options))


@pytest.mark.parametrize(("node", "helps"), [('Resize<mode="cubic">(x, , scales)', True), ("Hardmax(x)", False)])
def test_fixed_sizes_are_advised_only_where_they_help(tmp_path, node, helps):
    model = parse_model(f"g (float[1,3,H,W] x) => (y) {{ y = {node} }}", scales=np.float32([1, 1, 0.5, 0.5]))
    options = ConvertOptions(source=save_model(model, tmp_path / "m.onnx"), out=tmp_path / "m.tflite")
    with pytest.raises(StudioError) as refusal:
        convert(options)
    assert ("fixed sizes, such as x=1x3x224x224" in refusal.value.advice) == helps
    assert not helps or convert(options.replace(input_shapes=["x=1x3x224x224"])).verdict.kind == "same"


def test_the_command_tells_the_format_by_the_name_and_times_the_file(studio_command, folder, tmp_path):
    assert "same:" in studio_command("convert", folder / "m.onnx", "-o", tmp_path / "M.TFLITE").out
    assert "in its own runtime" in studio_command("bench", tmp_path / "M.TFLITE", "--seconds", "0.05").out
    assert (
        "would be lost" in studio_command("convert", tmp_path / "M.TFLITE", "-o", tmp_path / "M.TFLITE", status=2).err
    )


@pytest.mark.parametrize(
    "name",
    [
        "blazeface_short_fp16", "micro_speech_int8", "mnist_lstm_float", "mnist_lstm_int8", "mobilenet_v2_uint8",
        "tiny_kws_hybrid", "tiny_resnet8_int8",
    ],
)  # fmt: skip
def test_a_file_goes_to_onnx_and_back(corpus, tmp_path, name):
    def answers(path):
        interpreter = Interpreter(str(path), experimental_op_resolver_type=REFERENCE)
        interpreter.allocate_tensors()
        details = interpreter.get_input_details()[0]
        interpreter.set_tensor(details["index"], (abs(random_array(*details["shape"])) * 30).astype(details["dtype"]))
        interpreter.invoke()
        return [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]

    source = next((corpus / "tflite" / name).glob("*.tflite"))
    write(load(source).model, path := tmp_path / "m.tflite")
    assert operators(path).total() <= operators(source).total()
    for found, expected in zip(answers(path), answers(source), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6, strict=True)


def test_a_masks_infinity_reaches_an_output_in_litert_s_own_kernels(tmp_path):
    graph = "g (float[2,3] x) => (y, z) { y = Add(x, mask)  z = ReduceMax<axes=[0]>(y) }"
    write(parse_model(graph, mask=(mask := np.float32([0, -np.inf, 0]))), path := tmp_path / "m.tflite")
    with runnable(path).open() as engine:
        engine.use_reference_kernels()
        found = engine.run({"x": (x := random_array(2, 3))})
    np.testing.assert_array_equal(found["y"], x + mask)
    np.testing.assert_array_equal(found["z"], (x + mask).max(0, keepdims=True))
