"""Weights in a side file go through the commands, from another folder than the model's."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from studio.core.model import open_model, save_model
from tests.support import random_array, run_onnx, small_cnn

X = {"x": random_array(1, 3, 16, 16)}


@pytest.mark.parametrize(
    "words",
    [
        "info sub/m.onnx",
        "render sub/m.onnx -o graph.svg",
        "compare sub/m.onnx sub/m.onnx",
        "apply sub/m.onnx -o out.onnx --step simplify",
        "convert sub/m.onnx -o out.onnx --opset 13",
        "quantize sub/m.onnx -o out.onnx --quant_bit 16bit --samples x.npy",
    ],
)
def test_each_command_finds_the_side_file(tmp_path, monkeypatch, studio_command, words):
    monkeypatch.chdir(tmp_path)
    _, data = save_model(small_cnn(), tmp_path / "sub" / "m.onnx", single_file_limit=1000)
    np.save("x.npy", X["x"])
    assert "missing" not in studio_command(*words.split()).out
    if "out.onnx" in words:
        data.unlink()
        np.testing.assert_allclose(run_onnx("out.onnx", X)["logits"], run_onnx(small_cnn(), X)["logits"], atol=0.05)


def test_a_model_over_two_gigabytes_is_edited_and_saved(tmp_path, studio_command):
    rows, width = 2**19 + 1, 1024
    table = TensorProto(name="table", data_type=1, dims=[rows, width], data_location=TensorProto.EXTERNAL)
    table.external_data.add(key="location", value="table.bin")
    ends = [helper.make_tensor_value_info("row", 7, [])], [helper.make_tensor_value_info("y", 1, [width])]
    graph = helper.make_graph([helper.make_node("Gather", ["table", "row"], ["y"])], "g", *ends, [table])
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), tmp_path / "m.onnx")
    with (tmp_path / "table.bin").open("wb") as file:
        file.seek((rows - 1) * width * 4)
        file.write(random_array(width).tobytes())
    try:
        step = "rename-value value=table to=words"
        studio_command("apply", tmp_path / "m.onnx", "-o", tmp_path / "out.onnx", "--step", step, "--no-check")
        onnx.checker.check_model(tmp_path / "out.onnx")
        last_row = open_model(tmp_path / "out.onnx").graph.initializers["words"].const_value.numpy()[-1].copy()
        np.testing.assert_array_equal(last_row, random_array(width))
    finally:
        for data in tmp_path.glob("*.data"):
            data.unlink()
