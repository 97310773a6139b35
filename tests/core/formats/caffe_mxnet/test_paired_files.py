import shutil

import pytest

from studio.core.formats import identify
from studio.core.jobs import StudioError
from tests.core.formats.caffe.nets import SMALL_NET, caffemodel, write_small_net
from tests.core.formats.mxnet.symbols import write_small_model


def names(*paths):
    return [path.name for path in identify(paths).paths]


def test_either_file_or_both_name_the_model(tmp_path):
    weights, symbol = write_small_net(tmp_path), write_small_model(tmp_path)
    for pair in ([weights, weights.with_suffix(".prototxt")], [tmp_path / "net-0000.params", symbol]):
        assert names(pair[0]) == names(pair[1]) == names(*pair) == names(*pair[::-1]) == [path.name for path in pair]


def test_in_a_training_folder_the_last_snapshot_goes_with_the_deploy_file(tmp_path):
    weights = write_small_net(tmp_path, "run_iter_900")
    shutil.copy(weights, tmp_path / "run_iter_10000.caffemodel")
    (tmp_path / "other.caffemodel").write_bytes(caffemodel({"unrelated": [[1.0]]}))
    (tmp_path / "run_iter_900.prototxt").rename(tmp_path / "deploy.prototxt")
    (tmp_path / "solver.prototxt").write_text('net: "train_val.prototxt"')
    data = 'layer { name: "data" type: "Data" top: "data" }\n'
    (tmp_path / "train_val.prototxt").write_text(data + SMALL_NET[SMALL_NET.index("layer") :])
    assert names(tmp_path / "deploy.prototxt") == ["run_iter_10000.caffemodel", "deploy.prototxt"]
    assert names(weights) == ["run_iter_900.caffemodel", "deploy.prototxt"]


def test_two_that_fit_equally_are_not_guessed(tmp_path):
    weights = write_small_net(tmp_path, "deploy")
    shutil.copy(weights, tmp_path / "age.caffemodel")
    weights.rename(tmp_path / "gender.caffemodel")
    with pytest.raises(StudioError, match=r"equally well with age\.caffemodel and with gender\.caffemodel"):
        identify(tmp_path / "deploy.prototxt")


def test_weights_alone_say_what_is_missing(tmp_path):
    weights = write_small_net(tmp_path)
    weights.with_suffix(".prototxt").unlink()
    with pytest.raises(StudioError, match=r"holds only weights, and no \.prototxt"):
        identify(weights)
