"""Taking RGB in place of BGR, and building the mean in."""

import numpy as np
import pytest

from studio.core import CompareOptions, ConvertOptions, compare_models, convert
from studio.core.data import Preprocessing, PreprocessingOptions, preprocessing_of
from studio.core.jobs import StudioError
from studio.core.model import open_model
from tests.core.formats.caffe.nets import assert_same, blob, inputs, layer, read, write_net, write_small_net
from tests.support import random_array, run_onnx

BGR = np.abs(random_array(1, 3, 12, 12)) * 80
MEAN = np.abs(random_array(1, 3, 12, 12, seed=1)) * 80


def test_rgb_is_taken_by_exchanging_the_first_weights(tmp_path):
    path = write_small_net(tmp_path)
    plain, swapped = read(path, mean="1,2,3"), read(path, mean="1,2,3", take_rgb=True)
    assert_same(run_onnx(swapped.model, {"data": BGR[:, ::-1]}), run_onnx(plain.model, {"data": BGR}))
    assert len(swapped.model.graph) == len(plain.model.graph)
    record = preprocessing_of(swapped.model)
    assert (record.channel_order, record.mean) == ("RGB", (3, 2, 1))
    assert "takes BGR pictures" in plain.reading.notes[-1] and "takes RGB pictures" in swapped.reading.notes[-1]


def test_rgb_is_taken_where_no_convolution_comes_first(tmp_path):
    path = write_net(tmp_path, inputs(data=BGR.shape) + layer("y", "Scale", "data"), {"y": [[1, 2, 3]]})
    got = run_onnx(read(path, take_rgb=True).model, {"data": BGR[:, ::-1]})
    assert_same(got, {"y": BGR * np.float32([1, 2, 3]).reshape(3, 1, 1)})


@pytest.mark.parametrize("take_rgb", [False, True])
def test_mean_picture_is_built_in_and_the_result_checked(take_rgb, tmp_path):
    path, mean = write_small_net(tmp_path), tmp_path / "mean.binaryproto"
    mean.write_bytes(blob(MEAN, "v1"))
    out = tmp_path / "out.onnx"
    outcome = convert(ConvertOptions(source=path, out=out, mean=str(mean), embed_mean=True, take_rgb=take_rgb))
    assert outcome.verdict.kind == "same" and preprocessing_of(outcome.model).in_graph
    got = run_onnx(out, {"data": BGR[:, ::-1] if take_rgb else BGR})
    assert_same(got, run_onnx(read(path).model, {"data": BGR - MEAN}))


@pytest.mark.parametrize("target", ["onnx", "mxnet"])
@pytest.mark.parametrize("mean_given_again", [False, True])
def test_an_rgb_conversion_with_a_mean_is_the_same_when_compared_later(target, mean_given_again, tmp_path):
    path, mean = write_small_net(tmp_path), tmp_path / "mean.binaryproto"
    mean.write_bytes(blob(MEAN, "v1"))
    options = ConvertOptions(source=path, to=target, out=tmp_path / "out.onnx", mean=str(mean), take_rgb=True)
    models = [path, convert(options.replace(no_check=True)).files[0]]
    comparison = compare_models(CompareOptions(models=models, mean=str(mean) if mean_given_again else None))
    assert comparison.verdict.kind == "same"


def test_a_mean_file_is_turned_round_for_a_model_that_takes_rgb(tmp_path):
    (path := tmp_path / "mean.binaryproto").write_bytes(blob(np.float32([1, 2, 3]).reshape(1, 3, 1, 1), "v1"))
    assert PreprocessingOptions(mean=str(path)).merged_over(Preprocessing(channel_order="RGB")).mean == (3, 2, 1)


def test_a_mean_that_is_missing_is_asked_for(tmp_path):
    with pytest.raises(StudioError, match="no mean to build"):
        read(write_small_net(tmp_path), embed_mean=True)


@pytest.mark.parametrize("take_rgb", [False, True])
def test_a_guessed_scaling_stays_a_guess_in_the_converted_file(take_rgb, tmp_path):
    path, out = write_small_net(tmp_path), tmp_path / "out.onnx"
    convert(ConvertOptions(source=path, out=out, take_rgb=take_rgb, no_check=True))
    guess = preprocessing_of(open_model(out))
    assert guess.is_guess and not guess.antialias
    assert compare_models(CompareOptions(models=[path, out])).verdict.kind == "same"
    known = PreprocessingOptions(scaling="unit").merged_over(guess)
    assert (known.is_guess, known.antialias, known.channel_order) == (False, False, "RGB" if take_rgb else "BGR")
    assert not preprocessing_of(read(path, scaling="plain").model).is_guess
