"""Recognising and decoding the tasks that are no detectors."""

import numpy as np
import onnx
import pytest

from studio.core import Document, RunOptions, run
from studio.core.data import Sample, set_class_names
from studio.core.data.task_spec import TASK_KEY, TaskSpec, set_task
from studio.core.formats.loading import load
from studio.core.jobs import StudioError
from studio.core.model import TensorSpec
from studio.core.runtime import Engine
from studio.core.steps.edit import SetTask
from studio.core.tasks import Predictor, fit_task, task_of
from studio.core.tasks.classification import Classes
from studio.core.tasks.facts import ModelFacts
from studio.core.tasks.numbers import Tensors
from tests.core.tasks.models import picture, saved
from tests.support import parse_model


def zeros(*shape):
    return np.zeros(shape, np.float32)


def dense(count, last="Identity", name="y", names=(), side=16):
    model = parse_model(
        f"""g (float[1,3,{side},{side}] x) => (float[1,{count}] {name}) {{
            f = Flatten(x) d = MatMul(f, w) {name} = {last}(d)
        }}""",
        w=zeros(3 * side * side, count),
    )
    set_class_names(model, list(names))
    return model


def convolutional(channels, last="Identity(c)", kernel=1, stride=1, shape=None):
    shape = shape or f"1,{channels},{32 // stride},{32 // stride}"
    return parse_model(
        f"""g (float[1,3,32,32] x) => (float[{shape}] y) {{
            c = Conv<auto_pad="SAME_UPPER", strides=[{stride},{stride}]>(x, w)
            y = {last}
        }}""",
        w=zeros(channels, 3, kernel, kernel),
    )


def pooled(channels):
    return parse_model(
        f"g (float[1,3,8,8] x) => (float[1,{channels},1,1] y) {{c = Conv(x, w) r = Relu(c) y = GlobalAveragePool(r)}}",
        w=zeros(channels, 3, 1, 1),
    )


def on_tokens(width, name="y"):
    return parse_model(
        f"g (int64[1,4] ids) => (float[1,4,{width}] {name}) {{ {name} = Gather(w, ids) }}", w=zeros(9, width)
    )


CASES = {
    "logits by name": (dense(7, name="logits"), "classification"),
    "logits of ImageNet": (dense(1000), "classification"),
    "logits of CIFAR-10": (dense(10, side=32), "classification"),
    "logits with names": (dense(3, names="abc"), "classification"),
    "five landmarks": (dense(10), "numbers"),
    "steering and throttle": (dense(2), "numbers"),
    "an embedding of an odd width": (dense(160), "numbers"),
    "softmax": (dense(512, "Softmax"), "classification"),
    "one score for two names": (dense(1, "Sigmoid", names=["cat", "dog"]), "classification"),
    "pooled as in SqueezeNet": (pooled(1000), "classification"),
    "a backbone's features": (pooled(576), "numbers"),
    "one number": (dense(1), "numbers"),
    "coordinates from 0 to 1": (dense(4, "Sigmoid"), "numbers"),
    "a box by name": (dense(4, name="bbox"), "numbers"),
    "face landmarks": (dense(136), "numbers"),
    "an activation": (dense(10, "Relu"), "numbers"),
    "a face's vector": (dense(512), "embedding"),
    "hidden states": (on_tokens(32, "last_hidden_state"), "embedding"),
    "a vocabulary": (on_tokens(9000), "next-token"),
    "tags of tokens": (on_tokens(9), "numbers"),
    "a map of 21 classes": (convolutional(21), "semantic-segmentation"),
    "a softmax over 3 classes": (convolutional(3, "Softmax<axis=1>(c)"), "semantic-segmentation"),
    "a foreground": (convolutional(1, "Sigmoid(c)"), "semantic-segmentation"),
    "logits of 1 class or a picture": (convolutional(1), "numbers"),
    "logits of 3 classes or a picture": (convolutional(3, kernel=3), "numbers"),
    "a raw head": (convolutional(255, stride=8), "numbers"),
    "coarse features": (convolutional(24, stride=4), "numbers"),
    "a denoiser": (convolutional(3, "Sub(x, c)"), "image-to-image"),
    "style transfer": (convolutional(3, kernel=9), "image-to-image"),
    "super-resolution": (convolutional(12, "DepthToSpace<blocksize=2>(c)", shape="1,3,64,64"), "image-to-image"),
}


@pytest.mark.parametrize(("model", "kind"), CASES.values(), ids=CASES)
def test_the_task_comes_from_the_structure(model, kind):
    assert task_of(model).kind == kind


@pytest.mark.parametrize(
    ("before", "after", "kind"),
    [
        (dense(1000), pooled(576), "numbers"),
        (dense(1000), dense(512), "embedding"),
        (dense(512), dense(20, "Softmax"), "classification"),
        (convolutional(21), convolutional(64, "Relu(c)", stride=4), "numbers"),
        (on_tokens(9000), on_tokens(32), "numbers"),
    ],
)
def test_a_record_does_not_outlive_the_head_that_it_describes(before, after, kind):
    set_task(after, task_of(before))
    assert task_of(after).kind == kind


def test_a_record_follows_an_added_softmax_and_keeps_a_correction():
    set_task(model := dense(10, "Softmax", "renamed"), task_of(dense(10, name="logits")))
    assert (task_of(model).output, task_of(model).activation) == ("renamed", "none")
    tagger = dense(2, "Sigmoid", names="ab")
    assert task_of(tagger).multi_label
    assert not fit_task(task_of(tagger).replace(multi_label=False), ModelFacts.of(tagger)).multi_label


@pytest.mark.parametrize(
    ("path", "kind"),
    [
        ("onnx/mnist_cntk/*.onnx", "classification"),
        ("tflite/tiny_vww_int8/*.tflite", "classification"),
        ("tflite/hello_world_int8/*.tflite", "numbers"),
        ("vision/selfie_segmentation.tflite", "semantic-segmentation"),
        ("caffe/wechat_qr_sr/*.prototxt", "image-to-image"),
    ],
)
def test_real_models(corpus, path, kind):
    assert task_of(load(next(corpus.glob(path))).model).kind == kind


def answer_to(tmp_path, folders, outputs, **options):
    """What a model that ends in a dense layer is taken for, on one picture in each of those folders."""
    for number, label in enumerate(folders):
        picture(tmp_path / "data" / str(label) / f"{number}.png", (0, 0, 0))
    source = saved(dense(outputs), tmp_path / "model.onnx")
    return type(run(RunOptions(source=source, inputs=str(tmp_path / "data"), **options)).first.answer)


@pytest.mark.parametrize(
    ("labels", "outputs", "kind"),
    [
        (["cat", "dog", "fox"], 3, Classes),
        (["day", "night"], 3, Tensors),
        ([0, 7], 10, Classes),
        ([1, 2], 136, Tensors),
    ],
)
def test_labels_show_a_classifier_only_if_there_is_an_output_for_each_class(tmp_path, labels, outputs, kind):
    assert answer_to(tmp_path, labels, outputs) is kind


def test_class_names_show_a_classifier_and_must_fit_it(tmp_path):
    (names := tmp_path / "names.txt").write_text("cat\ndog\nfox\n")
    assert answer_to(tmp_path, ["any"], 3, labels=names) is Classes
    with pytest.raises(StudioError, match="3 names, and the model has 2 classes"):
        answer_to(tmp_path, ["any"], 2, labels=names)
    with pytest.raises(StudioError, match="3 names, and the model has 2 classes"):
        SetTask(labels=names).apply(dense(2))


@pytest.mark.parametrize(("last", "added"), [("Softmax", {TASK_KEY}), ("Identity", set())])
def test_saving_adds_a_known_task_to_the_metadata_and_changes_nothing_else(tmp_path, last, added):
    (model := dense(3, last)).metadata_props["licence"] = "MIT"
    Document.open(saved(model, tmp_path / "before.onnx")).save(tmp_path / "after.onnx")
    before, after = (onnx.load(tmp_path / f"{name}.onnx") for name in ("before", "after"))
    assert {entry.key for entry in after.metadata_props} == {"licence", *added}
    assert (after.graph, after.opset_import) == (before.graph, before.opset_import)


class Echo(Engine):
    def run(self, feeds):
        return feeds


def answer(spec, output, feeds, names=()):
    """As a built library's would be decoded: with no graph."""
    engine = Echo("echo", [TensorSpec(name, feed.shape, feed.dtype.name) for name, feed in feeds.items()], ["y"])
    engine.task, engine.class_names = spec, list(names)
    predictor = Predictor(engine)
    return predictor.predict({"y": np.asarray(output)}, Sample("", feeds)), predictor.task.names


IMAGE = {"x": zeros(1, 3, 2, 2)}


def test_logits_become_probabilities_however_small_they_are():
    found, names = answer(TaskSpec(kind="classification", activation="softmax"), [[0, np.log(2)]], IMAGE, ["no", "yes"])
    assert found.ranking(names) == [("yes", pytest.approx(2 / 3)), ("no", pytest.approx(1 / 3))]
    found, names = answer(TaskSpec(kind="classification", activation="sigmoid"), [[np.log(3)]], IMAGE, ["no", "yes"])
    assert found.ranking(names)[0] == ("yes", pytest.approx(0.75))


@pytest.mark.parametrize(
    ("output", "settings"),
    [
        (np.uint8([[[0, 1], [1, 0]]]), {}),
        (np.float32([[[[-2, 0.1], [3, -0.1]]]]), {"activation": "sigmoid"}),
        (np.float32([[[[0.4, 0.6], [0.9, 0]]]]), {"activation": "none"}),
    ],
)
def test_a_mask_comes_from_class_numbers_logits_or_probabilities(output, settings):
    found, _ = answer(TaskSpec(kind="semantic-segmentation", **settings), output, IMAGE)
    assert found.in_image().tolist() == [[0, 1], [1, 0]]


def test_an_output_picture_is_scaled_from_its_range():
    found, _ = answer(TaskSpec(kind="image-to-image", output_range=(-1, 1)), np.float32([[[[-1, 1], [0.2, 2]]]]), IMAGE)
    assert found.pixels[..., 0].tolist() == [[0, 255], [153, 255]]


def test_ctc_merges_repeats_and_drops_blanks():
    frames = np.eye(5, dtype=np.float32)[None, [2, 2, 3, 0, 3, 1, 1, 4]]
    found, _ = answer(None, frames, {"sound": zeros(1, 99)}, ["<pad>", "|", "A", "L", "I"])
    assert found.text == "ALL I"


def test_padding_is_neither_pooled_nor_continued():
    feeds = {"input_ids": np.int64([[3, 5, 0]]), "attention_mask": np.int64([[1, 1, 0]])}
    states = np.eye(16, dtype=np.float32)[None, [5, 7, 9]]
    assert np.flatnonzero(answer(TaskSpec(kind="embedding"), states, feeds)[0].values == 0.5).tolist() == [5, 7]
    tokens, _ = answer(TaskSpec(kind="next-token"), states, feeds)
    assert (tokens.given.tolist(), tokens.likeliest.tolist()) == ([3, 5], [5, 7])
    assert "7" in tokens.candidates[0][0]
