"""Names from a model or a user stay text in C sources, and stay inside the chosen folder as file names."""

import ast
import ctypes.util
import json
import shutil
import subprocess
import zipfile

import numpy as np
import pytest

from studio.core.model import save_model
from tests.core.backends.library.libraries import on_linux, with_qemu, write_pictures
from tests.support import small_cnn

pytestmark = on_linux
AWKWARD = ["*/ #error no /*", "../x", '"\\\n#error ??/', "%s%n {{ 1 / 0 }}", "$(x) `x`;", "é\u2028模型.npy"]
with_opencl = pytest.mark.skipif(not ctypes.util.find_library("OpenCL"), reason="needs OpenCL")


def save_awkward_model(folder):
    model = small_cnn()
    tensors = [*model.graph.inputs, *(node.outputs[0] for node in model.graph), *model.graph.initializers.values()]
    for named in (tensors, list(model.graph)):
        for index, each in enumerate(named):
            each.name = AWKWARD[index % len(AWKWARD)] + "'" * (index // len(AWKWARD))
    return save_model(model, folder / '*"a\\\n.onnx')[0]


@pytest.mark.parametrize(
    "flags",
    [
        pytest.param(["--host", "aarch64"], marks=with_qemu, id="aarch64"),
        pytest.param(["--host", "x86_64", "-a", "gpu"], marks=with_opencl, id="gpu"),
        pytest.param(["-a", "slimai", "--emu", "--scaling", "unit", "-qb", "16bit"], id="slimai"),
    ],
)
def test_awkward_names(flags, studio_command, tmp_path, monkeypatch):
    monkeypatch.delenv("SDNN_BUILD", raising=False)
    source = save_awkward_model(tmp_path / "in")
    samples, out = write_pictures(tmp_path / "in" / "pictures"), tmp_path / "out" / "$x 'y', * \"z\" \\ 5%"
    printed = studio_command("build", "-f", source, "-s", out, "-n", "../../x*/", "--samples", samples, "-d", *flags)

    assert "so the library is called x." in printed.out
    assert all(out in path.parents for path in (tmp_path / "out").rglob("*") if path != out)
    assert {path.name for path in tmp_path.iterdir()} == {"in", "out"}
    if "slimai" in flags:
        (similarities,) = out.glob("*/sdnn/x.similarity.txt")
        assert all(line.count("\t") == 3 for line in similarities.read_text("utf-8").splitlines()[1:])
        return
    (deploy,) = out.glob("*/x.deploy.json")
    described = json.loads(deploy.read_text("utf-8"))
    assert described["check"]["verdict"] == "same" and described["model"]["inputs"][0]["name"] == AWKWARD[0]
    header = (deploy.parent / "x.h").read_text()
    assert "#error" not in header and "That is a guess" in header  # of the preprocessing, which a float build allows
    module = ast.parse((deploy.parent / "x_model.py").read_text("utf-8"))
    assert AWKWARD[0] in {node.value for node in ast.walk(module) if isinstance(node, ast.Constant)}
    studio_command("run", deploy, "-o", tmp_path / "got.npz")
    assert list(np.load(tmp_path / "got.npz")) == ["../x'"]
    compared = json.loads(studio_command("compare", source, deploy, "--json").out)
    assert compared["verdict"] == "same" and len(compared["rows"]) > 3


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_awkward_names_for_a_microcontroller(studio_command, tmp_path):
    source, samples = save_awkward_model(tmp_path), write_pictures(tmp_path / "pictures")
    flags = "--board", "uno-r4", "-qb", "8bit", "--scaling", "unit", "--samples", samples, "--no-check"
    studio_command("build", "-f", source, "-s", tmp_path / "out", "-n", "../../x*/", *flags)
    (example,) = tmp_path.glob("out/*/x_example.c")
    subprocess.run(["cc", "-fsyntax-only", "-trigraphs", "-Werror=comment", example], check=True)
    with zipfile.ZipFile(example.with_name("x_arduino.zip")) as archive:
        assert all(name.startswith("x/") and ".." not in name for name in archive.namelist())
        assert all("=" in line for line in archive.read("x/library.properties").decode().splitlines())
        assert b"#error" not in archive.read("x/examples/Run/Run.ino")
