import numpy as np
import pytest

from studio.core import ConvertOptions, StudioError, convert
from tests.core.formats.pytorch.files import NETS, make
from tests.support import random_array, run_onnx


def converted(folder, name, *inputs):
    options = ConvertOptions(source=folder / "model.pth", arch=f"{NETS}:{name}", input_shapes=list(inputs))
    outcome = convert(options)
    assert outcome.verdict.kind == "same", outcome.verdict
    return outcome


@pytest.mark.parametrize(
    ("name", "inputs", "feeds", "is_noted"),
    [
        (
            "MeanOfUnmasked",
            ["x=1x16x8", "mask=1x16:int64"],
            {"x": random_array(1, 16, 8), "mask": np.array([[1] * 2 + [0] * 14])},
            True,
        ),
        ("InnerExit", ["x=1x8"], {"x": random_array(1, 8) * 300}, True),
        ("OddSize", ["x=1x3xheightxwidth"], {"x": random_array(1, 3, 33, 47)}, False),
        ("OddSize", ["x=1x3xheightxwidth"], {"x": random_array(1, 3, 30, 46)}, False),
        ("OddSize", ["x=batchx3x32x32"], {"x": random_array(5, 3, 32, 32)}, False),
        ("Truncates", ["x=1,length,8"], {"x": random_array(1, 700, 8)}, False),
        ("ScalesByItem", ["x=1x8"], {"x": random_array(1, 8) * 7}, True),
        ("OldStyle", ["x=1x8"], {"x": random_array(1, 8) + 3}, False),
        ("Harmless", ["x=batch,length,8"], {"x": random_array(7, 91, 8)}, False),
    ],
)
def test_the_export_follows_pytorch_on_inputs_unlike_its_example(tmp_path, name, inputs, feeds, is_noted):
    expected = make("save", tmp_path / "model.pth", name, list(feeds.values()))
    outcome = converted(tmp_path, name, *inputs)
    np.testing.assert_allclose(run_onnx(outcome.model, feeds)["output"], expected, atol=1e-4)
    assert any("nets.py, line" in note for note in outcome.notes) == is_noted


@pytest.mark.parametrize(
    ("name", "shape", "code", "advice"),
    [
        ("RareBranch", "1x8", "if x.max() > 1e4:", "torch.where"),
        ("ThroughNumpy", "1x8", "x.numpy().tobytes()", "Keep the value a tensor"),
        ("ThroughABuffer", "1x8", "buffer.sum() > 1e4", "torch.where"),
        ("CountsHits", "1x8", "len(x[x > 1e4])", "Keep the value a tensor"),
        ("FarLimit", "1,length,8", "x.size(1) > 100_000", "Give a number for each size"),
        ("HeadByParity", "1,length,8", "x.size(1) % 2", "Give a number for each size"),
    ],
)
def test_what_cannot_be_exported_is_refused_with_its_line(tmp_path, name, shape, code, advice):
    make("save", tmp_path / "model.pth", name)
    line, text = next((at, text) for at, text in enumerate(NETS.read_text().splitlines(), 1) if code in text)
    with pytest.raises(StudioError) as caught:
        converted(tmp_path, name, f"x={shape}")
    assert f"nets.py, line {line}: {text.strip()}" in caught.value.message
    assert advice in caught.value.advice
