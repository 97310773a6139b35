import pickle
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from studio.core.formats import identify
from studio.core.formats.pytorch.checkpoint import open_checkpoint
from studio.core.formats.pytorch.hints import class_names
from studio.core.formats.pytorch.listing import list_contents
from studio.core.formats.pytorch.select_architecture import choose_weights
from studio.core.jobs import StudioError

EXACT = """plain.pt training.pth.tar stacked.th inner_compiled.pth ema.pth lightning.ckpt whole.pt whole_parallel.pt
parameters.bin listed.pth channels_last.pth views.pth legacy.pth legacy_whole.pth protocol4.pth weights.safetensors
packed.pt gpu.pth first.pth"""


def weights_in(path, key=None):
    *_, (_, tensors) = choose_weights(open_checkpoint(path), key).strip_prefixes()
    return {name: tensor.numpy() for name, tensor in tensors.items()}


@pytest.mark.parametrize(
    ("name", "tolerance"), [*((name, 0) for name in EXACT.split()), ("half.pth", 1e-3), ("bfloat.pth", 1e-2)]
)
def test_every_kind_of_file_gives_the_weights_that_pytorch_saved(saved, name, tolerance):
    folder, expected = saved
    assert identify(folder / name).format.name == "pytorch"
    found = weights_in(folder / name)
    assert found.keys() == expected.keys()
    for key, value in expected.items():
        np.testing.assert_allclose(found[key].astype("f4"), value, rtol=0, atol=tolerance)


@pytest.mark.parametrize(("name", "key"), [("ema.pth", "State_Dict_EMA"), ("lightning.ckpt", "state_dict/model_ema")])
def test_averaged_weights_can_be_chosen(saved, name, key):
    folder, expected = saved
    np.testing.assert_array_equal(weights_in(folder / name, key)["stem.weight"], 2 * expected["stem.weight"])


def test_two_unrelated_sets_are_not_guessed_between(saved):
    with pytest.raises(StudioError, match=r"generator, discriminator.*--weights-key"):
        weights_in(saved[0] / "gan.pth")


def test_a_checkpoint_is_known_by_its_contents_under_any_name(saved, tmp_path):
    for name in ("plain.pt", "legacy.pth", "weights.safetensors"):
        (tmp_path / "epoch_12").write_bytes((saved[0] / name).read_bytes())
        assert identify(tmp_path / "epoch_12").format.name == "pytorch"


def test_contents_show_what_was_saved_beside_the_weights(saved):
    contents = list_contents(saved[0] / "training.pth.tar")
    assert (contents.facts["best"], contents.facts["args"], contents.facts["loss"]) == ("78.5", "lr=0.1", "0.25")
    assert (contents.tensors[0].name, contents.tensors[0].shape) == ("module.stem.weight", (8, 3, 3, 3))


class Trap:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return open, (str(self.marker), "w")


def with_pickle(source, path, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name.endswith("data.pkl") else old.read(name))
    return path


def test_no_code_in_a_checkpoint_runs_and_its_weights_still_open(saved, tmp_path, studio_command):
    marker = tmp_path / "marker"
    call = pickle.dumps(Trap(marker), 2)[2:-1] + pickle.POP
    trapped = with_pickle(saved[0] / "plain.pt", tmp_path / "trapped.pt", lambda data: data[:2] + call + data[2:])
    assert weights_in(trapped).keys() == saved[1].keys()
    (tmp_path / "bare.pth").write_bytes(pickle.dumps(Trap(marker)))
    assert "bare.pth" in studio_command("convert", tmp_path / "bare.pth", "-o", tmp_path / "out.onnx", status=2).err
    assert not marker.exists()


@pytest.mark.parametrize("name", ["plain.pt", "legacy.pth", "weights.safetensors", "first.pth"])
def test_half_a_download_is_named(saved, tmp_path, name):
    data = (saved[0] / name).read_bytes()
    (tmp_path / name).write_bytes(data[: len(data) // 2])
    with pytest.raises(StudioError, match=f"{name} is cut short"):
        open_checkpoint(tmp_path / name)


@pytest.mark.parametrize("name", ["training.pth.tar", "legacy_whole.pth", "weights.safetensors", "first.pth"])
@given(changes=st.lists(st.tuples(st.integers(0, 6000), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_damaged_file_opens_or_is_refused_in_plain_words(saved, tmp_path_factory, name, changes):
    def damage(data):
        data = bytearray(data)
        for place, byte in changes:
            data[place % len(data)] = byte
        return bytes(data)

    path = tmp_path_factory.mktemp("damaged") / name
    if name.endswith(".tar"):
        with_pickle(saved[0] / name, path, damage)
    else:
        path.write_bytes(damage((saved[0] / name).read_bytes()))
    try:
        assert list_contents(path).tensors
    except StudioError as error:
        assert name in error.message


def test_a_module_that_holds_itself_is_refused(saved, tmp_path):
    module = {"_modules": {}}
    module["_modules"] |= {"left": module, "right": module}
    path = with_pickle(saved[0] / "plain.pt", tmp_path / "loop.pt", lambda _: pickle.dumps(module))
    with pytest.raises(StudioError, match="nested over"):
        open_checkpoint(path)


@pytest.mark.parametrize(
    "saved_as", [["cat", "dog"], {"dog": 1, "cat": 0}, {1: "dog", 0: "cat"}, {"0": "cat", "1": "dog"}]
)
def test_class_names_are_read_in_each_usual_form(saved_as):
    assert class_names(saved_as) == ["cat", "dog"]


@pytest.mark.parametrize(
    ("folder", "count"),
    [("lpips_alex", 5), ("mtcnn_rnet", 16), ("resnet20_cifar10", 97), ("ultraface_rfb320", 244), ("yunet_n", 208)],
)
def test_public_checkpoints_show_their_contents(corpus, studio_command, folder, count):
    (path,) = (corpus / "pytorch" / folder).iterdir()
    contents = list_contents(path)
    assert len(contents.tensors) == count
    assert contents.tensors[0].name in studio_command("info", path).out
