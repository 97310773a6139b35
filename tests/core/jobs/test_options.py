import pytest

from studio.core import ConvertOptions, QuantizeOptions, RunOptions, StudioError


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in (
        "a.onnx",
        "a.tflite",
        "a.prototxt",
        "a.caffemodel",
        "cat.jpg",
        "in.npz",
        "old.npz",
        "old.png",
        "n-0000.params",
    ):
        (tmp_path / name).write_text(name)


@pytest.mark.parametrize(
    ("options", "values"),
    [
        (ConvertOptions, {"source": "a.tflite", "out": "./a.tflite"}),
        (ConvertOptions, {"source": "a.prototxt", "out": "a.caffemodel"}),
        (RunOptions, {"source": "a.onnx", "out": "a.onnx"}),
        (RunOptions, {"source": "a.onnx", "inputs": "in.npz", "out": "in.npz"}),
        (RunOptions, {"source": "a.onnx", "inputs": "cat.jpg", "draw": "cat.jpg"}),
    ],
)
def test_a_result_does_not_destroy_what_it_is_made_from(options, values):
    with pytest.raises(StudioError, match=r"would be lost|end in|End the name"):
        options(**values)


@pytest.mark.parametrize(
    ("options", "values"),
    [
        (ConvertOptions, {"out": "new.tflite", "to": "onnx"}),
        (ConvertOptions, {"out": "new.pb"}),
        (QuantizeOptions, {"out": "new.tflite"}),
        (RunOptions, {"out": "new.csv"}),
        (RunOptions, {"draw": "new.pdf"}),
    ],
)
def test_a_result_is_not_named_as_another_kind_of_file(options, values):
    with pytest.raises(StudioError, match=r"name.* in \.(onnx|npz|png)"):
        options(source="a.onnx", **values)


def test_an_earlier_result_may_be_replaced_and_onnx_saved_in_place():
    assert RunOptions(source="a.onnx", inputs="cat.jpg", out="old.npz", draw="old.png").out.exists()
    assert ConvertOptions(source="a.onnx", to="mxnet", out="n-0000.params").out.exists()
    assert ConvertOptions(source="a.onnx", out="a.onnx").out.exists()
