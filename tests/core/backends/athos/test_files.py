import json
import random
import shutil

import numpy as np
import pytest

from studio.core import ApplyOptions, ExportFixedOptions, apply, export_fixed
from studio.core.backends.athos.manifest import MANIFEST, open_export
from studio.core.jobs import StudioError
from tests.core.backends.athos.exports import NEEDS_TENSORFLOW, export, plain_dump, tensors_in
from tests.support import cluttered, random_array, relative_error, run_onnx, sample_folder, small_cnn

X = {"x": random_array(1, 3, 16, 16)}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    export(small_cnn(), X, folder, scale=14)
    return folder / "athos"


def test_the_dumps_are_in_tensorflows_layouts_and_the_manifests_order(whole):
    given = {name: value.const_value.numpy() for name, value in small_cnn().graph.initializers.items()}
    listed = json.loads((whole / MANIFEST).read_text())["weights"]
    assert [entry["name"] for entry in listed] == ["w1", "b1", "w2", "b2", "w3", "b3"]
    weights = [array.transpose(2, 3, 1, 0) if array.ndim == 4 else array.T for array in given.values()]
    assert [tuple(entry["shape"]) for entry in listed] == [array.shape for array in weights]
    assert (whole / "weights.txt").read_bytes() == plain_dump(weights, 14)
    assert (whole / "input.txt").read_bytes() == plain_dump([X["x"].transpose(0, 2, 3, 1)], 14)


def test_one_file_floats_chosen_weights_and_appending(whole, tmp_path):
    out, weights = tmp_path / "athos", tensors_in(whole / "weights.txt")
    export(small_cnn(), X, tmp_path, scale=14, one_file=True)
    both = (whole / "input.txt").read_bytes() + (whole / "weights.txt").read_bytes()
    assert (out / "input_and_weights.txt").read_bytes() == both
    export(small_cnn(), X, tmp_path, floats=True, weights=["b2"])
    assert np.array_equal(np.loadtxt(out / "chosen_weights_float.txt", "f4"), random_array(32))
    shutil.copy(whole / "input.txt", tmp_path / "joined.inp")
    export(small_cnn(), X, tmp_path, write="weights", append_to=tmp_path / "joined.inp")
    assert (tmp_path / "joined.inp").read_bytes() == both
    export(small_cnn(), X, tmp_path, weights=["b3", "w1"])
    assert [x.tolist() for x in tensors_in(out / "chosen_weights.txt")] == [weights[5].tolist(), weights[0].tolist()]
    with pytest.raises(StudioError, match="no weight called “w9”"):
        export(small_cnn(), X, tmp_path, weights=["w9"])
    with pytest.raises(StudioError, match="not a file of numbers"):
        export(small_cnn(), X, tmp_path, write="input", append_to=tmp_path / "net.onnx")


def test_further_inputs_take_the_scale_of_their_export(whole, tmp_path):
    samples = sample_folder(tmp_path / "samples", (1, 3, 16, 16), 3)
    with pytest.raises(StudioError, match="needs the scale"):
        export(small_cnn(), X, tmp_path, write="input")
    shutil.copytree(whole, tmp_path / "athos")
    files = export(small_cnn(), X, tmp_path, write="input", inputs=samples).files
    wanted = [plain_dump([np.load(samples / f"{index}.npy").transpose(0, 2, 3, 1)], 14) for index in range(3)]
    assert [file.read_bytes() for file in files] == wanted
    with pytest.raises(StudioError, match="export at scale 14"):
        export(small_cnn(), X, tmp_path, write="input", scale=12)


def test_weights_of_another_graph_do_not_replace_an_exports_own(whole, tmp_path):
    shutil.copytree(whole, tmp_path / "athos")
    with pytest.raises(StudioError, match="another graph"):
        export(cluttered(), X, tmp_path, write="weights")
    assert (tmp_path / "athos" / "weights.txt").read_bytes() == (whole / "weights.txt").read_bytes()


def test_the_command_lists_scales_exports_and_compares(whole, studio_command, tmp_path):
    source, inputs = whole.parent / "net.onnx", ("--inputs", whole.parent / "feeds.npz")
    listed = studio_command("export-fixed", source, *inputs, "--list-scales", "--bits", 32).out
    assert "conv1" in listed and "is recommended" in listed
    assert "-o" in studio_command("export-fixed", source, status=2).err
    studio_command("export-fixed", source, *inputs, "-o", tmp_path / "out", "--scale", 15, "--bits", 32, status=1)
    assert "Close to the float model" in studio_command("export-fixed", source, *inputs, "-o", tmp_path / "out").out
    compared = json.loads(studio_command("compare", source, tmp_path / "out" / MANIFEST, *inputs, "--json").out)
    assert compared["verdict"] == "close" and len(compared["rows"]) > 4


def test_a_recipe_delivers_the_export(whole, tmp_path):
    deliver = [{"kind": "export-fixed", "scale": 14, "inputs": str(whole.parent / "feeds.npz")}]
    (tmp_path / "recipe.json").write_text(json.dumps({"version": 1, "steps": [], "deliver": deliver}))
    apply(ApplyOptions(source=whole.parent / "net.onnx", out=tmp_path / "next.onnx", recipe=tmp_path / "recipe.json"))
    assert (tmp_path / "next-athos" / "weights.txt").read_bytes() == (whole / "weights.txt").read_bytes()


def test_damaged_files_give_a_message(whole, tmp_path, capped_memory):
    chance, refused = random.Random(0), 0
    shutil.copytree(whole, tmp_path, dirs_exist_ok=True)
    for name in [MANIFEST, "graphDef.mtdata", "sizeInfo.mtdata", "weights.txt"] * 60:
        content = (whole / name).read_bytes()
        at, junk = chance.randrange(len(content)), chance.choice([b"", b"9" * 12, b"-", b"{\n", b"\xff", b"[", b".5"])
        (tmp_path / name).write_bytes(content[:at] + junk + content[at + chance.choice([0, 1, 9, 10**6]) :])
        try:
            assert open_export(tmp_path / MANIFEST).run(X)["logits"].shape == (1, 10)
        except StudioError:
            refused += 1
        except KeyError as renamed:  # the manifest may give the input or the output another name
            assert name == MANIFEST, renamed
        (tmp_path / name).write_bytes(content)
    assert refused > 120


def test_an_export_saved_again_on_windows_runs_the_same(whole, tmp_path):
    for file in whole.iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert relative_error(run_onnx(small_cnn(), X)["logits"], open_export(tmp_path / MANIFEST).run(X)["logits"]) < 1e-3


@pytest.mark.parametrize("source", ["frozen.pb", "checkpoint/model.meta"])
@NEEDS_TENSORFLOW
def test_the_original_layout_matches_the_dump_of_athos_own_script(source, corpus, tmp_path):
    golden = corpus / "athos"
    given = {"inputs": golden / "input.npy", "output_names": ["prediction:0"], "scale": 12, "original_layout": True}
    assert export_fixed(ExportFixedOptions(source=golden / source, out=tmp_path, **given)).verdict.kind == "close"
    assert (tmp_path / "input.txt").read_bytes() == (golden / "input_scale12.txt").read_bytes()
    ours, theirs = tensors_in(tmp_path / "weights.txt"), tensors_in(golden / "weights_scale12.txt")
    assert [len(tensor) for tensor in ours] == [len(tensor) for tensor in theirs]
    assert np.abs(np.concatenate(ours) - np.concatenate(theirs)).max() <= 1


@pytest.mark.parametrize("name", ["bn_eps1e-3", "bn_v3"])
@NEEDS_TENSORFLOW
def test_the_faults_of_athos_own_script_are_not_inherited(name, corpus, tmp_path):
    golden = corpus / "athos" / name
    given = {"inputs": golden / "input.npy", "output_names": ["logits:0"], "scale": 20, "original_layout": True}
    export_fixed(ExportFixedOptions(source=golden / "frozen.pb", out=tmp_path, **given))
    got = open_export(tmp_path / MANIFEST).run({"input:0": np.load(golden / "input.npy")})["logits:0"]
    assert got == pytest.approx(np.load(golden / "tensors.npz")["logits:0"], abs=2e-4)
