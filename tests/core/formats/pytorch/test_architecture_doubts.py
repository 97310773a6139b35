import shutil

import pytest

from studio.core import ConvertOptions, convert, load
from studio.core.formats.pytorch.architecture_doubts import DoubtfulArchitecture
from studio.core.formats.pytorch.options import PyTorchOptions
from tests.core.formats.pytorch.files import PICTURES, SAMPLE, train

AT_64 = {"input_shapes": ["x=1x3x64x64"]}


def test_another_activation_is_a_doubt_even_if_the_architecture_is_named(tmp_path, studio_command):
    path, out = train(tmp_path / "model.pth", act_layer="silu"), tmp_path / "out.onnx"
    command = "convert", path, "-o", out, "--input", "x=1x3x64x64", "--arch", "timm:test_resnet"
    said = studio_command(*command, status=2).err
    assert "another activation" in said and "--arch timm:test_resnet --trust-arch" in said and not out.exists()
    assert "Same results" in studio_command(*command, "--arg", "act_layer=silu").out
    assert load(path, PyTorchOptions(arch="timm:test_resnet", trust_arch=True, **AT_64)).model


def test_a_removed_stride_is_a_doubt_even_if_the_checkpoint_states_its_name_and_size(tmp_path):
    path = train(tmp_path / "model.pth", size=32, pool=False, extras={"arch": "test_resnet", "img_size": 32})
    with pytest.raises(DoubtfulArchitecture, match="trained with smaller strides"):
        load(path)


def test_small_pictures_are_asked_about_until_the_architecture_is_named(tmp_path):
    path = train(tmp_path / "model.pth", size=32)
    with pytest.raises(DoubtfulArchitecture, match="smaller than 160×160"):
        load(path)
    options = {"source": path, "input_shapes": ["x=1x3x32x32"]}
    with pytest.raises(DoubtfulArchitecture, match=r"made for pictures of 160×160.*--arch timm:test_resnet$"):
        convert(ConvertOptions(**options))
    verdict = convert(ConvertOptions(**options, arch="timm:test_resnet")).verdict
    assert verdict.kind == "same" and "strides" not in verdict.sentence


def test_the_verdict_says_what_recognition_cannot_show():
    verdict = convert(ConvertOptions(source=SAMPLE, inputs=str(PICTURES))).verdict
    assert verdict.kind == "same" and "cannot show strides and activations" in verdict.sentence


def test_accuracy_near_chance_is_a_doubt(tmp_path):
    names = sorted(folder.name for folder in PICTURES.iterdir())
    for name, other in zip(names, names[1:] + names[:1], strict=True):
        shutil.copytree(PICTURES / name, tmp_path / other)
    with pytest.raises(DoubtfulArchitecture, match="0 of 20 labelled samples"):
        convert(ConvertOptions(source=SAMPLE, inputs=str(tmp_path)))
