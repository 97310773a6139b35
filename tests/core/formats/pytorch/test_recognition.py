from dataclasses import replace

import pytest

from studio.core.formats.pytorch.architecture_index import architectures, find_by_name, group_aliases, match_shapes
from studio.core.formats.pytorch.options import PyTorchOptions
from studio.core.formats.pytorch.planning import make_plan
from studio.core.formats.pytorch.rank_architectures import rank_architectures
from studio.core.jobs import StudioError
from tests.core.formats.pytorch.files import PICTURES, SAMPLE, make


def choices(name, **arguments):
    candidates = group_aliases(match_shapes(make("shapes", name, **arguments)).fits)
    return [[entry.name for entry in (one.architecture, *one.aliases)] for one in candidates]


def test_the_index_covers_both_libraries():
    libraries = [entry.library for entry in architectures()]
    assert libraries.count("timm") > 1350 and libraries.count("torchvision") >= 80


@pytest.mark.parametrize("arguments", [{}, {"num_classes": 7}, {"in_chans": 1}, {"num_classes": 0, "in_chans": 5}])
def test_a_fine_tuned_network_still_matches(arguments):
    assert choices("timm:legacy_seresnext50_32x4d", **arguments) == [["timm:legacy_seresnext50_32x4d"]]


def test_the_same_network_under_two_names_is_one_choice():
    assert choices("timm:resnet34") == [["timm:resnet34", "torchvision:resnet34"]]


@pytest.mark.parametrize(
    ("name", "others"),
    [
        ("timm:resnet50", ["timm:resnetaa50", "timm:resnetblur50"]),
        ("timm:mobilenetv3_small_100", ["timm:tf_mobilenetv3_small_100"]),
        ("timm:vit_tiny_patch16_224", ["timm:deit_tiny_patch16_224"]),  # the same sums, on pictures scaled otherwise
    ],
)
def test_networks_that_answer_differently_stay_apart_with_the_common_one_first(name, others):
    assert [group[0] for group in choices(name)] == [name, *others]
    assert all(find_by_name(other)[0].differs for other in others)


def test_twins_are_listed_by_the_command_unless_the_checkpoint_names_one(tmp_path, studio_command):
    path = tmp_path / "model.pth"
    make("save", path, "timm:test_efficientnet_ln", num_classes=3)
    message = studio_command("convert", path, "-o", tmp_path / "out.onnx", status=2).err
    assert "--arch timm:test_efficientnet_gn" in message and "LayerNorm" in message
    make("save", path, "timm:test_efficientnet_ln", extras={"arch": "test_efficientnet_ln"}, num_classes=3)
    assert make_plan(path, PyTorchOptions()).net_spec.name == "timm:test_efficientnet_ln"


def test_a_name_that_the_weights_contradict_is_not_believed(tmp_path):
    make("save", tmp_path / "model.pth", "timm:test_efficientnet", extras={"arch": "resnet18"}, num_classes=3)
    assert make_plan(tmp_path / "model.pth", PyTorchOptions()).net_spec.name == "timm:test_efficientnet"


def test_saved_constructor_arguments_are_used_but_never_one_that_reads_a_file(tmp_path):
    saved = {"model": "test_efficientnet", "model_kwargs": {"act_layer": "relu", "checkpoint_path": "x"}}
    make("save", tmp_path / "model.pth", "timm:test_efficientnet", extras={"args": saved}, num_classes=3)
    arguments = make_plan(tmp_path / "model.pth", PyTorchOptions()).net_spec.arguments
    assert arguments == {"num_classes": "3", "act_layer": "'relu'"}


def test_a_head_of_another_design_is_a_near_miss():
    shapes = make("shapes", "timm:resnet34")
    shapes |= {"fc.1.weight": shapes.pop("fc.weight"), "fc.1.bias": shapes.pop("fc.bias")}
    found = match_shapes(shapes)
    assert not found.fits and found.other_head[0].name == "timm:resnet34"


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(StudioError, match="Did you mean timm:resnet18"):
        make_plan(SAMPLE, PyTorchOptions(arch="timm:resnet_18"))


def test_a_tag_selects_its_own_preprocessing():
    assert find_by_name("TIMM:resnet18")[0].preprocessing.crop == 0.95
    assert find_by_name("timm:resnet18.tv_in1k")[0].preprocessing.crop == 0.875


def test_a_labelled_folder_ranks_the_right_network_first():
    (right,) = find_by_name("timm:test_efficientnet")
    wrong = replace(right, arguments={"act_layer": "'tanh'"})
    best, other = rank_architectures(SAMPLE, [wrong, right], PICTURES)
    assert best.architecture is right and best.score[0] >= 0.9 > other.score[0]
    assert rank_architectures(SAMPLE, [right], PICTURES / "star" / "star1.png")[0].answer.startswith("star (")
