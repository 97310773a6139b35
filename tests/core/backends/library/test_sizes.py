"""Libraries that hold several sizes."""

import runpy

import numpy as np
import pytest
from PIL import Image

from studio.core.backends.library.options import LibraryOptions
from studio.core.backends.library.sizes import shapes_of_sizes, size_text
from studio.core.backends.static_shapes import fix_shapes
from studio.core.data import Preprocessing, set_preprocessing
from studio.core.data.task_spec import TaskSpec, set_task
from studio.core.jobs import StudioError
from studio.core.model import InputShape, copy_model
from tests.core.backends.library.libraries import build_model, call, deploy_of, on_linux, write_pictures
from tests.core.tasks.detectors import on_photo
from tests.support import parse_model, random_array, run_onnx

pytestmark = on_linux


def encoder():
    return parse_model(
        """g (int64[B,L] ids, float[B,L] mask, float gain) => (float[B,L,96] tokens, float[B,96] total) {
            words = Gather(table, ids)  mixed = MatMul(words, w)  tokens = Mul(mixed, gain)
            flags = Unsqueeze(mask, last)  kept = Mul(tokens, flags)  total = ReduceSum<keepdims=0>(kept, middle) }""",
        table=random_array(20, 500),
        w=random_array(500, 96),
        last=np.int64([2]),
        middle=np.int64([1]),
    )


def test_lengths_and_batches_share_weights_and_the_smallest_that_fits_runs(tmp_path):
    sizes = {"input_shapes": ["ids=1x40"], "further_shapes": ["ids=3x16", "ids=1x1", "ids=1x16"]}
    built = build_model(encoder(), tmp_path, **sizes)
    assert built.verdict.kind == "same" and built.verdict.sentence.count("Same results") == 4
    assert built.library.stat().st_size < 1.3 * 4 * 500 * (20 + 96)
    assert [size["inputs"][1] for size in deploy_of(built)["model"]["sizes"]] == [[1, 40], [3, 16], [1, 1], [1, 16]]
    random, chosen = np.random.default_rng(0), []

    def feeds_of(*shape):
        return {"ids": random.integers(1, 20, shape), "mask": np.ones(shape, "f4"), "gain": np.array(0.1, "f4")}

    with runpy.run_path(built.folder / "net_model.py")["Model"]() as library:
        run = library._call
        library._call = lambda *arguments: run(*arguments) or chosen.append(arguments[-1]._obj.value)
        for shape in [(1, 40), (1, 17), (2, 9), (1, 1), (1, 2), (3, 16)]:
            got = library.run(feeds := feeds_of(*shape))
            for name, expected in run_onnx(encoder(), feeds).items():
                np.testing.assert_allclose(got[name], expected, atol=1e-4, strict=True)
        with pytest.raises(RuntimeError, match="large enough"):
            library.run(feeds_of(2, 17))
    assert chosen == [0, 0, 1, 2, 3, 1]
    feeds = feeds_of(1, 40)
    np.testing.assert_allclose(call(built, feeds)[1]["total"], run_onnx(encoder(), feeds)["total"], atol=1e-4)


def test_a_photo_gets_the_smallest_size_that_keeps_its_detail_at_8_bits(tmp_path):
    model = parse_model(
        """g (float[1,3,H,W] x) => (float[1,2,h,w] y) {
            a = Conv<pads=[1,1,1,1]>(x, first)  r = Relu(a)
            b = Conv<pads=[1,1,1,1]>(r, second)  y = Conv(b, last) }""",
        first=random_array(96, 3, 3, 3),
        second=random_array(192, 96, 3, 3) / 30,
        last=random_array(2, 192, 1, 1) / 10,
    )
    set_task(model, TaskSpec(kind="semantic-segmentation", evidence="the test"))
    set_preprocessing(model, Preprocessing(letterbox="centre", interpolation="nearest", mean=(128.0,), std=(64.0,)))
    sizes = {"input_shapes": ["x=1x3x24x24"], "further_shapes": ["x=1x3x20x24", "x=1x3x8x8"]}
    samples = write_pictures(tmp_path / "pictures")
    built = build_model(model, tmp_path, quant_bit="8bit", samples=str(samples), **sizes)
    assert built.verdict.kind == "close"
    assert built.library.stat().st_size < 1.9 * 192 * 96 * 9
    with runpy.run_path(built.folder / "net_model.py")["Model"]() as library:
        for shape, size in [((50, 100), 1), ((100, 50), 0), ((7, 8), 2), ((50, 100), 1), ((48, 48), 0)]:
            pixels = np.random.default_rng(0).integers(0, 256, (*shape, 3), "u1")
            labels = library.segment(pixels)
            assert library._library.net_last_size(library._handle) == size
            Image.fromarray(pixels).save(tmp_path / "photo.png")
            sized = copy_model(model)
            fix_shapes(sized, [InputShape("x", built.manifest.model.sizes[size].inputs[0])])
            assert np.mean(labels == on_photo(sized, tmp_path / "photo.png").in_image()) > 0.9


def test_a_size_at_which_the_model_does_not_run_is_named(tmp_path):
    graph = "g (float[1,L] x) => (float[1,L] y) { g = com.microsoft.QuickGelu(x)  y = Add(g, positions) }"
    model = parse_model(graph, positions=random_array(1, 6))
    model.opset_imports["com.microsoft"] = 1
    with pytest.raises(StudioError, match=r"(?s)at x=1x4 .*\[1, 4\] and \[1, 6\].*does not run at these sizes"):
        build_model(model, tmp_path, input_shapes=["x=1x6"], further_shapes=["x=1x4"])


@pytest.mark.parametrize(
    ("further", "message"),
    [
        (["words=1x4"], "not the name of an input"),
        (["ids=1x4", "ids=1x5", "mask=1x4"], "different numbers"),
        (["mask=1x8"], "twice"),
        ([f"ids=2x{length + 1}" for length in range(16)], "16 sizes at most"),
    ],
)
def test_sizes_that_cannot_be(further, message):
    fix_shapes(main := encoder(), [InputShape.parse("ids=1x8")])
    assert size_text(shapes_of_sizes(main, encoder(), [InputShape.parse("mask=2x3")])[1]) == "ids=2x3, mask=2x3, gain="
    with pytest.raises(StudioError, match=message):
        shapes_of_sizes(main, encoder(), list(map(InputShape.parse, further)))
    with pytest.raises(StudioError, match="for the processor"):
        LibraryOptions(accelerator="gpu", further_shapes=further).refuse_contradictions()
