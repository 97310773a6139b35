"""What the smoke test under Wine found, as far as any system can show it."""

import os
import subprocess
import sys
from pathlib import Path

from studio.core.model import WeightFile, save_model
from studio.core.model.io.weight_files import paths_on_one_drive
from tests.support import small_cnn


def test_output_into_a_pipe_holds_letters_that_the_code_page_lacks(tmp_path):
    save_model(small_cnn(), tmp_path / "模型.onnx")
    command = [sys.executable, "-m", "studio", "info", tmp_path / "模型.onnx"]
    assert "模型".encode() in subprocess.check_output(command, env={**os.environ, "PYTHONIOENCODING": "cp1252"})


def test_weights_on_another_drive_are_copied_once(tmp_path, monkeypatch):
    for name in ("near", "far"):
        (tmp_path / name).write_text(name)
    files = {name: WeightFile.at(tmp_path / name) for name in ("near", "far")}
    assert paths_on_one_drive(files) == {name: file.path for name, file in files.items()}
    monkeypatch.setattr(Path, "drive", property(lambda path: "D:" if path.name == "far" else ""))
    paths = paths_on_one_drive(files)
    assert paths["near"] == files["near"].path and paths["far"].drive == "" and paths["far"].read_text() == "far"
    assert paths_on_one_drive(files) == paths
