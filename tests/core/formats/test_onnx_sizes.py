"""Fixing the sizes of an ONNX file's inputs while converting it."""

import onnx
import pytest

from studio.core import ConvertOptions, convert, save_model
from studio.core.jobs import StudioError
from tests.support import parse_model, random_array

BY_WIDTH = """g (float[1,N] x) => (float[1,2] y) {
    shape = Shape<start=1>(x)
    is_wide = Equal(shape, four)
    y = If(is_wide) <
        then_branch = wide () => (float[1,2] a) { a = MatMul(x, w4) },
        else_branch = narrow () => (float[1,2] b) { b = MatMul(x, w3) }>
}"""


def converted(folder, graph):
    model = parse_model(graph, four=[4], w4=random_array(4, 2), w3=random_array(3, 2))
    source = save_model(model, folder / "open.onnx")[0]
    return convert(ConvertOptions(source=source, out=folder / "fixed.onnx", input_shapes=["x=1x4"]))


def test_the_result_is_held_against_the_file_as_it_is(tmp_path):
    outcome = converted(tmp_path, "g (float[N,4] x) => (float[N,2] y) { y = MatMul(x, w4) }")
    assert outcome.verdict.kind == "same" and outcome.model.graph.inputs[0].shape == [1, 4]


def test_a_size_that_breaks_an_untaken_branch_is_not_blamed_on_the_source(tmp_path):
    with pytest.raises(StudioError, match=r"^fixed\.onnx does not run"):
        converted(tmp_path, BY_WIDTH)
    assert not (tmp_path / "fixed.onnx").exists()


def test_a_colon_in_an_inputs_name_does_not_hide_its_shape(tmp_path, studio_command):
    model = parse_model("g (float[N,4] x) => (float[N,4] y) { y = Relu(x) }")
    model.graph.inputs[0].name = "input_1:0"
    source = save_model(model, tmp_path / "open.onnx")[0]
    studio_command("convert", source, "-o", tmp_path / "fixed.onnx", "--input", "input_1:0=3x4")
    (written,) = onnx.load(tmp_path / "fixed.onnx").graph.input
    assert [size.dim_value for size in written.type.tensor_type.shape.dim] == [3, 4]
