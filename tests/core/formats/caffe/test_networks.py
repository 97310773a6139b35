"""Whole networks: the ways of writing one, training prototxts, shared weights, and what is refused."""

import cv2
import numpy as np
import onnx_ir as ir
import pytest

from studio.core import CompareOptions, ConvertOptions, compare_models, convert
from studio.core.data import preprocessing_of
from studio.core.formats import identify
from studio.core.formats.caffe.options import CaffeOptions
from studio.core.jobs import StudioError
from studio.core.model import save_model
from studio.core.runtime import CannotRun
from tests.core.formats.caffe.nets import (
    SMALL_NET,
    assert_same,
    inputs,
    layer,
    read,
    small_weights,
    write_net,
    write_small_net,
)
from tests.support import random_array, run_onnx

PICTURE = random_array(1, 3, 12, 12) * 50
CONV = "convolution_param { num_output: 2 kernel_size: 3 }"
DENSE = "inner_product_param { num_output: 4 }"
TINY_WEIGHTS = {"conv": [random_array(2, 3, 3, 3), random_array(2)], "fc": [random_array(4, 72) / 500, random_array(4)]}
TINY = (
    layer("conv", "Convolution", "data", more="convolution_param { num_output: 2 kernel_size: 3 pad: 1 }")
    + layer("relu", "ReLU", "conv", "conv")
    + layer("pool", "Pooling", "conv", more="pooling_param { pool: AVE kernel_size: 3 stride: 2 }")
    + layer("fc", "InnerProduct", "pool", more=DENSE)
)
TINY_V1 = """
layers { name: "conv" type: CONVOLUTION bottom: "data" top: "conv" blobs_lr: 1 blobs_lr: 2
         convolution_param { num_output: 2 kernel_size: 3 pad: 1 } }
layers { name: "relu" type: RELU bottom: "conv" top: "conv" }
layers { name: "pool" type: POOLING bottom: "conv" top: "pool" pooling_param { pool: AVE kernel_size: 3 stride: 2 } }
layers { name: "fc" type: INNER_PRODUCT bottom: "pool" top: "fc" inner_product_param { num_output: 4 } }
"""
TINY_V0 = """
layers { layer { name: "pad" type: "padding" pad: 1 } bottom: "data" top: "padded" }
layers { layer { name: "conv" type: "conv" num_output: 2 kernelsize: 3 } bottom: "padded" top: "conv" }
layers { layer { name: "relu" type: "relu" } bottom: "conv" top: "conv" }
layers { layer { name: "pool" type: "pool" pool: AVE kernelsize: 3 stride: 2 } bottom: "conv" top: "pool" }
layers { layer { name: "fc" type: "innerproduct" num_output: 4 } bottom: "pool" top: "fc" }
"""
DATA = inputs(data=PICTURE.shape)


def in_opencv(caffemodel, layers):
    """OpenCV reads the two files itself, with nothing of ours."""
    net = cv2.dnn.readNetFromCaffe(str(caffemodel.with_suffix(".prototxt")), str(caffemodel))
    net.setInput(PICTURE)
    return net.forward(layers)


@pytest.fixture(scope="module")
def tiny_answer(tmp_path_factory):
    return {"fc": in_opencv(write_net(tmp_path_factory.mktemp("tiny"), DATA + TINY, TINY_WEIGHTS), ["fc"])[0]}


def answer(path, **options):
    return run_onnx(read(path, **options).model, {"data": PICTURE})


@pytest.mark.parametrize(("layers", "style"), [(TINY, "double"), (TINY_V1, "v1"), (TINY_V0, "v0"), (TINY, "v1")])
def test_each_layer_format_reads_the_same(layers, style, tiny_answer, tmp_path):
    assert_same(answer(write_net(tmp_path, DATA + layers, TINY_WEIGHTS, style=style)), tiny_answer)


def test_half_precision_blobs_are_read(tiny_answer, tmp_path):
    assert_same(answer(write_net(tmp_path, DATA + TINY, TINY_WEIGHTS, style="half")), tiny_answer, 0.02)


@pytest.mark.parametrize(
    "declaration",
    [
        'input: "data" input_dim: 1 input_dim: 3 input_dim: 12 input_dim: 12\n',
        layer("in", "Input", "", "data", "input_param { shape: { dim: [1, 3, 12, 12] } }"),
        layer(
            "in", "MemoryData", "", "data label", "memory_data_param {batch_size: 1 channels: 3 height: 12 width: 12}"
        ),
        layer("in", "DummyData", "", "data", "dummy_data_param { shape { dim: 1 dim: 3 dim: 12 dim: 12 } }"),
        layer("in", "DummyData", "", "data", "dummy_data_param { num: 1 channels: 3 height: 12 width: 12 }"),
    ],
)
def test_each_way_of_declaring_the_input(declaration, tiny_answer, tmp_path):
    assert_same(answer(write_net(tmp_path, declaration + TINY, TINY_WEIGHTS)), tiny_answer)


TRAINING = (
    layer("data", "Data", "", "data label", "include { phase: TRAIN } transform_param { mean_value: 9 }")
    + layer("data", "Data", "", "data label", "include { phase: TEST } transform_param { mean_value: [1, 2, 3] }")
    + layer("noise", "Power", "data", "data", "include { phase: TRAIN } power_param { scale: 9 }")
    + layer("later", "Power", "data", "data", 'include { stage: "late" } power_param { scale: 9 }')
    + TINY
    + layer("accuracy", "Accuracy", "fc label")
    + layer("loss", "SoftmaxWithLoss", "fc label")
    + layer("forked", "Yolov3", "fc label")
    + layer("scripted", "Python", "pool", more="loss_weight: 0.5")
)


def test_a_deploy_file_takes_the_preprocessing_of_its_own_training_file(tmp_path):
    path = write_net(tmp_path, inputs(data=PICTURE.shape) + TINY, TINY_WEIGHTS)
    scaled = TRAINING.replace("mean_value: [1, 2, 3]", "mean_value: [1, 2, 3] scale: 0.00390625")
    (tmp_path / "net_train_test.prototxt").write_text(scaled)
    (tmp_path / "other_train_test.prototxt").write_text(TRAINING.replace("num_output: 2", "num_output: 7"))
    source = read(path)
    assert (preprocessing_of(source.model).mean, preprocessing_of(source.model).std) == ((1, 2, 3), (256,))
    assert any("taken from net_train_test.prototxt" in note for note in source.reading.notes)
    (tmp_path / "rival_train_test.prototxt").write_text(TRAINING)
    assert preprocessing_of(read(path).model).mean == (0,)


def test_a_mean_file_that_is_missing_is_named(tmp_path):
    path = write_net(tmp_path, inputs(data=PICTURE.shape) + TINY, TINY_WEIGHTS)
    (tmp_path / "train.prototxt").write_text(TRAINING.replace("mean_value: [1, 2, 3]", 'mean_file: "a/m.binaryproto"'))
    assert any("a/m.binaryproto, which is missing" in note for note in read(path).reading.notes)


def test_training_prototxt_gives_its_test_phase_and_asks_for_the_size(tiny_answer, tmp_path):
    path = write_net(tmp_path, TRAINING, TINY_WEIGHTS)
    with pytest.raises(StudioError, match=r"does not give the size of the input 'data'.*--input data=1x3x12x12"):
        read(path)
    loaded = read(path, input_shapes=["data=1x3x12x12"])
    assert_same(run_onnx(loaded.model, {"data": PICTURE}), tiny_answer)
    assert "left out: data, accuracy, loss, forked, scripted." in " ".join(loaded.reading.notes)
    assert preprocessing_of(loaded.model).mean == (1, 2, 3)


def test_layers_that_work_in_place_can_each_be_an_output(tmp_path):
    path = write_small_net(tmp_path)
    names = {"stem/conv-1": "stem", "affine": "affine", "stem": "act", "conv2": "relu2", "prob": "prob"}
    expected = dict(zip(names, in_opencv(path, list(names.values())), strict=True))
    assert_same(answer(path, output_names=list(names)), expected)


def test_batch_norm_and_its_scale_become_one_whatever_their_names(tmp_path):
    graph = read(write_small_net(tmp_path)).model.graph
    assert [(node.name, node.op_type) for node in graph][1:3] == [("norm", "BatchNormalization"), ("act", "PRelu")]


def test_a_wrong_pad_is_traced_to_its_layer(tmp_path):
    right = write_small_net(tmp_path)
    model = read(right).model
    model.graph[0].attributes["pads"] = ir.AttrInt64s("pads", [2, 2, 0, 0])
    comparison = compare_models(CompareOptions(models=[right, save_model(model, tmp_path / "wrong.onnx")[0]]))
    assert comparison.verdict.kind == "different" and comparison.first_difference.a == "stem"


def test_open_batch_and_size_stay_open(tmp_path):
    path = write_small_net(tmp_path)
    model = read(path, input_shapes=["data=batchx3xheightxwidth"], output_names=["conv2"]).model
    larger = random_array(2, 3, 17, 20)
    fixed = read(path, input_shapes=["data=2x3x17x20"], output_names=["conv2"]).model
    assert_same(run_onnx(model, {"data": larger}), run_onnx(fixed, {"data": larger}))


def test_shared_weights_are_stored_once(tmp_path):
    sharing = f'param {{ name: "w" }} param {{ name: "b" }} {CONV}'
    text = (
        DATA + layer("conv", "Convolution", "data", more=sharing) + layer("twin", "Convolution", "data", more=sharing)
    )
    path = write_net(tmp_path, text, {"conv": TINY_WEIGHTS["conv"]})
    outputs = answer(path)
    np.testing.assert_array_equal(outputs["twin"], outputs["conv"])
    assert len(read(path).model.graph.initializers) == 2
    assert_same(answer(path, output_names=["twin"]), {"twin": outputs["conv"]})


def test_constant_layers(tmp_path):
    shape = "shape { dim: 1 dim: 3 dim: 12 dim: 12 }"
    text = DATA + layer("learned", "Parameter", "", more=f"parameter_param {{ {shape} }}")
    text += layer("twos", "DummyData", "", more=f"dummy_data_param {{ {shape} data_filler {{ value: 2 }} }}")
    text += layer("sum", "Eltwise", "data learned twos")
    assert_same(answer(write_net(tmp_path, text, {"learned": [PICTURE]})), {"sum": PICTURE * 2 + 2})


def test_a_setting_from_a_fork_is_ignored_and_named(tiny_answer, tmp_path):
    text = DATA + TINY.replace("pad: 1 }", "pad: 1 sparsity: 0.5 } quantization_param { bits: 8 }")
    loaded = read(write_net(tmp_path, text, TINY_WEIGHTS))
    assert_same(run_onnx(loaded.model, {"data": PICTURE}), tiny_answer)
    assert any("sparsity of layer 'conv'" in note for note in loaded.reading.notes)
    verdict = convert(ConvertOptions(source=loaded.source.paths, out=tmp_path / "net.onnx")).verdict
    assert verdict.kind == "not checked" and "sparsity" in verdict.sentence


UNKNOWN = DATA + TINY + layer("rpn", "Python", "fc") + layer("a", "Warp", "rpn") + layer("b", "Warp", "a")


def test_every_unsupported_layer_is_listed_and_the_part_before_them_converts(tiny_answer, tmp_path):
    path = write_net(tmp_path, UNKNOWN, TINY_WEIGHTS)
    source = identify(path)
    assert source.format.inspect(source, CaffeOptions()).obstacles[1:3] == ["rpn (Python)", "a, b (Warp)"]
    with pytest.raises(StudioError, match=r"rpn \(Python\); a, b \(Warp\).*--output fc"):
        read(path)
    assert_same(answer(path, output_names=["fc"]), tiny_answer)


def test_a_bn_whose_blobs_differ_between_forks_is_not_guessed(tmp_path):
    with pytest.raises(StudioError, match=r"norm \(BN\)"):
        read(write_net(tmp_path, DATA + layer("norm", "BN", "data"), {"norm": [np.ones(3)] * 4}))


def test_without_weights_any_layer_is_shown_and_nothing_runs(tmp_path):
    path = tmp_path / "net.prototxt"
    path.write_text(UNKNOWN + layer("odd", "Pooling", "conv", more="pooling_param { pool: STOCHASTIC }"))
    loaded = read(path)
    assert [node.op_type for node in loaded.model.graph][-4:] == ["Python", "Warp", "Warp", "Pooling"]
    assert loaded.reading.notes[0].startswith("No weights") and "(no weights)" in loaded.model.graph.name
    with pytest.raises(CannotRun, match="no weights"):
        loaded.source_engine()


def test_without_weights_nothing_is_written(studio_command, tmp_path):
    (tmp_path / "net.prototxt").write_text(SMALL_NET)
    for target in ("onnx", "mxnet"):
        printed = studio_command("convert", tmp_path / "net.prototxt", "--to", target, "-o", tmp_path / "out", status=2)
        assert "net.caffemodel" in printed.err
    assert [path.name for path in tmp_path.iterdir()] == ["net.prototxt"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SMALL_NET.replace('"conv2"', '"renamed"'), "'renamed'.*no weights for it"),
        (SMALL_NET.replace("num_output: 32", "num_output: 16"), "'conv2'.*16.6.3.3.*32.6.3.3"),
        (SMALL_NET.replace("dim: 12", "dim: 2"), "'conv2'.*larger input"),
        (SMALL_NET.replace('bottom: "pool"', 'bottom: "pol"'), "'pol', which nothing before it makes"),
        (SMALL_NET.replace("stride: 2", "stride: two"), "'pool'.*stride should be a number"),
        (SMALL_NET.replace("pad: 1 }", "pad: 1"), "line .* has the end of the file"),
        ('net: "models/train_val.prototxt"\nbase_lr: 0.1', "is a solver.*train_val.prototxt"),
        ("a {" * 100, "32 levels"),
    ],
    ids=range(8),
)
def test_a_fault_is_named(text, message, tmp_path):
    with pytest.raises(StudioError, match=message):
        read(write_net(tmp_path, text, small_weights()))


SAVED_OTHERWISE = {
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old mac with comments": lambda text: text.replace("\n", ' # } "模型\r'),
    "one line": lambda text: " ".join(text.split()),
    "tabs": lambda text: text.replace(" ", "\t").replace(":", " : "),
    "other punctuation": lambda text: text.replace('"', "'").replace(" {", ": <").replace("}", ">;"),
}


@pytest.mark.parametrize("way", SAVED_OTHERWISE)
def test_prototxt_saved_another_way_reads_the_same(way, tiny_answer, tmp_path):
    path = write_net(tmp_path, "", TINY_WEIGHTS)
    path.with_suffix(".prototxt").write_bytes(SAVED_OTHERWISE[way](DATA + TINY).encode())
    assert_same(answer(path), tiny_answer)


@pytest.mark.parametrize("order", ["mean variance count gamma beta", "gamma beta mean variance count"])
def test_batch_norm_of_nvidia_s_fork_in_both_its_orders(order, tmp_path):
    blobs = {role: random_array(4, seed=len(role) + ord(role[0])) ** 2 for role in order.split()} | {"count": [7.0]}
    settings = 'batch_norm_param { use_global_stats: false scale_filler { type: "constant" value: 1 } }'
    text = inputs(data=(2, 4)) + layer("norm", "BatchNorm", "data", more=settings)
    path = write_net(tmp_path, text, {"norm": [blobs[role] for role in order.split()]})
    x = random_array(2, 4)
    expected = (x - blobs["mean"]) / np.sqrt(blobs["variance"] + 1e-5) * blobs["gamma"] + blobs["beta"]
    assert_same(run_onnx(read(path).model, {"data": x}), {"norm": expected})
    assert convert(ConvertOptions(source=path)).verdict.kind == "same"


@pytest.mark.parametrize("shape", [(6, 5), (6, 5, 1, 1)])
def test_regions_that_are_an_input_raise_no_false_alarm(shape, tmp_path):
    settings = "roi_pooling_param { pooled_h: 2 pooled_w: 2 spatial_scale: 0.0625 }"
    text = inputs(data=(1, 8, 14, 14), rois=shape) + layer("pool", "ROIPooling", "data rois", more=settings)
    assert convert(ConvertOptions(source=write_net(tmp_path, text))).verdict.kind == "same"


def test_regions_of_another_shape_are_refused(tmp_path):
    settings = "roi_pooling_param { pooled_h: 2 pooled_w: 2 }"
    text = inputs(data=(1, 8, 14, 14), rois=(1, 3, 10, 10)) + layer("pool", "ROIPooling", "data rois", more=settings)
    with pytest.raises(StudioError, match="not five numbers"):
        read(write_net(tmp_path, text))
