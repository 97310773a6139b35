"""`--max-drop` decides in each command that may give up precision."""

import re

import numpy as np
import pytest

from studio.core import save_model
from studio.core.data.task_spec import TaskSpec, set_task
from tests.core.backends.library.libraries import HERE_FLAGS
from tests.support import parse_model, random_array


@pytest.fixture
def near_ties(tmp_path):
    """A classifier, and samples that it gets all right. Rounding its weights makes its first and last class one."""
    weights = np.eye(4, dtype="f4")
    weights[:, 0], weights[:, 3] = (1, 0.3, 0, 0), (1, 0.30005, 0, 0)
    model = parse_model("g (float[1,4] x) => (float[1,4] y) { y = MatMul(x, w) }", w=weights)
    set_task(model, TaskSpec(kind="classification", evidence="the test"))
    (folder := tmp_path / "samples").mkdir()
    labels = []
    for number in range(100):
        x = random_array(1, 4, seed=number)
        np.save(folder / f"{number}.npy", x)
        labels.append(f"{number}.npy {(x @ weights).argmax()}\n")
    (folder / "labels.txt").write_text("".join(labels))
    return save_model(model, tmp_path / "net.onnx")[0], folder


def test_optimize_rolls_back_what_loses_more(near_ties, studio_command, tmp_path):
    (source, samples), out = near_ties, tmp_path / "half.onnx"
    command = "optimize", source, "-o", out, "--step", "float16", "--inputs", samples
    assert "The limit is 2 points" in studio_command(*command, status=2).err and not out.exists()
    assert "close:" in studio_command(*command, "--max-drop", 60).out and out.exists()


def test_build_accepts_the_loss_that_the_user_does(near_ties, studio_command, tmp_path):
    source, samples = near_ties
    flags = "--quant_bit", "8bit", "--samples", samples, "--max-drop", 60
    said = studio_command("build", "-f", source, "--save", tmp_path / "built", *HERE_FLAGS, *flags).out
    found = re.search(r"Close to .* goes from 100.0% to ([\d.]+)%", said)
    assert found and float(found[1]) < 90
