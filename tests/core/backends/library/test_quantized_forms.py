"""The forms that the quantizer writes, built into libraries."""

import numpy as np

from studio.core.backends.library.running import open_runnable
from studio.core.compare import check
from studio.core.data import SampleOptions
from studio.core.runtime import OnnxEngine
from tests.core.backends.library.libraries import build_model
from tests.core.steps.quantize.models import SHAPE, quantized, uneven_channels
from tests.support import parse_model, random_array, relative_error, run_onnx, sample_folder


def test_a_debug_build_shows_equalized_layers_as_the_float_model_has_them(tmp_path):
    model, samples = uneven_channels("b = Abs(a)"), str(sample_folder(tmp_path / "samples", SHAPE))
    built = build_model(model, tmp_path, quant_bit="8bit", samples=samples, debug=True)
    assert built.verdict.kind == "close" and any(layer.channel_scales for layer in built.manifest.build.layers)
    engines = (lambda: OnnxEngine(model, "float")), (lambda: open_runnable(built.folder / "net.deploy.json"))
    found = check(*engines, "loses precision", SampleOptions(inputs=samples), every_layer=True)
    assert "c" in {row.a for row in found.layers} and max(row.relative for row in found.layers) < 0.05


def test_recurrent_and_four_bit_weights_build(tmp_path):
    model = parse_model(
        """g (float[2,1,16] x) => (float[1,1,256] y) {
            "", h = GRU<hidden_size=32>(x, w, r)  wide = MatMul(h, u)  y = MatMul(wide, v) }""",
        w=random_array(1, 96, 16) / 4,
        r=random_array(1, 96, 32) / 6,
        u=random_array(32, 256),
        v=random_array(256, 256),
    )
    result, feeds = quantized(model, quant_bit="4bit", runtime="library")[0], {"x": random_array(2, 1, 16)}
    with open_runnable(build_model(result, tmp_path).folder / "net.deploy.json") as library:
        assert relative_error(run_onnx(result, feeds)["y"], np.asarray(library.run(feeds)["y"])) < 0.02
