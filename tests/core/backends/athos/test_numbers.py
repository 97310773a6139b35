import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from studio.core import ExportFixedOptions, export_fixed, save_model, try_scales
from studio.core.backends.athos.dumps import write_dump
from studio.core.backends.athos.integers import product
from studio.core.jobs import StudioError
from tests.core.backends.athos.exports import export, plain_dump
from tests.support import parse_model, random_array, small_cnn

X = {"x": random_array(1, 3, 16, 16)}


def dumped(array, scale):
    write_dump(stream := io.BytesIO(), [("w", array)], scale)
    return stream.getvalue()


def dense(weights):
    return parse_model("g (float[1,2] x) => (float[1,2] y) { [dense] y = MatMul(x, w) }", w=np.float32(weights))


@given(arrays("f4", st.integers(1, 30), elements=st.floats(-(2.0**31), 2.0**31, width=32)), st.integers(1, 31))
def test_a_dump_is_each_value_truncated_toward_zero(array, scale):
    assert dumped(array, scale) == plain_dump([array], scale)
    assert np.array_equal(np.array(dumped(array, None).split(), "f4"), array)


def test_a_long_transposed_tensor_is_dumped_in_c_order():
    array = (random_array(300, 200) * 10 ** np.linspace(-5, 6, 200, dtype="f4")).T
    assert dumped(array, 12) == plain_dump([array], 12)


@given(st.integers(1, 62), st.integers(1, 62), st.integers(0, 99))
def test_products_are_exact_and_wrap_as_64_bits_do(bits_a, bits_b, seed):
    random = np.random.default_rng(seed)
    a, b = (random.integers(-(2**bits), 2**bits, (5, 5)) for bits in (bits_a, bits_b))
    exact = a.astype(object) @ b.astype(object)
    result, peak = product(np.matmul, a, b, 5)
    assert result.tolist() == ((exact + 2**63) % 2**64 - 2**63).tolist()
    assert peak == pytest.approx(abs(exact).max(), rel=1e-6)


@pytest.mark.parametrize(
    ("value", "bits", "said"),
    [(np.nan, 64, "NaN"), (np.inf, 64, "infinite"), (1e6, 32, "needs 33 bits"), (1e17, 64, "needs 70 bits")],
)
@pytest.mark.parametrize("tensor", ["w", "x"])
def test_a_value_that_no_integer_holds_is_an_error_that_names_its_tensor(tensor, value, bits, said, tmp_path):
    weights, x = np.ones((2, 2)), np.ones((1, 2), "f4")
    (weights if tensor == "w" else x)[0, 0] = value
    with pytest.raises(StudioError, match=f"“{tensor}” holds .*{said}"):
        export(dense(weights), {"x": x}, tmp_path, scale=12, bits=bits)
    assert not (tmp_path / "athos").exists()


def test_a_layer_that_overflows_is_named_and_nothing_is_written(tmp_path):
    model, feeds = dense([[20, 0], [0, 1]]), {"x": np.float32([[10, 1]])}  # 200 * 2**24 needs 33 bits
    result = export(model, feeds, tmp_path, scale=12, bits=32)
    assert result.verdict.kind == "different" and "“dense” overflows: its numbers need 33 bits" in str(result.verdict)
    assert result.overflows == {"dense": 33} and not result.files and not (tmp_path / "athos").exists()
    assert export(model, feeds, tmp_path, scale=11, bits=32).verdict.kind == "close"


@pytest.mark.parametrize("bits", [32, 64])
def test_the_recommended_scale_is_the_smallest_that_meets_the_goal(bits, tmp_path):
    result = export(small_cnn(), X, tmp_path, bits=bits, goal=2)
    study = try_scales(
        ExportFixedOptions(source=tmp_path / "net.onnx", inputs=tmp_path / "feeds.npz", bits=bits, goal=2)
    )
    assert result.scale == study.recommended.scale
    assert study.trial(result.scale - 1).error > 0.02 >= result.comparison.relative_error
    assert study.trial(result.scale).error == pytest.approx(result.comparison.relative_error, rel=1e-3)
    assert "conv1" in study.trials[-1].overflows and not study.trial(result.scale).overflows


@pytest.mark.parametrize(
    ("shape", "weight", "bits", "kind"),
    [
        ("1,16", 1, 32, "not checked"),
        ("1,16", 1, 64, "close"),
        ("1,3,8,8", 1, 32, "close"),
        ("1,3,8,8", 16, 32, "different"),
    ],
)
def test_without_test_data_the_range_of_the_input_decides(shape, weight, bits, kind, tmp_path):
    """32 bits at scale 10 hold products up to 2,048, which 16 times a pixel of 255 is not."""
    model = parse_model(f"g (float[{shape}] x) => (float[{shape}] y) {{ y = Mul(x, w) }}", w=np.float32([weight + 0.5]))
    source = save_model(model, tmp_path / "net.onnx")[0]
    verdict = export_fixed(ExportFixedOptions(source=source, out=tmp_path / "athos", scale=10, bits=bits)).verdict
    assert verdict.kind == kind and (kind != "not checked" or "how large x gets" in verdict.sentence)


def test_no_scale_is_recommended_where_none_works(tmp_path):
    with pytest.raises(StudioError, match=r"No scale is both .* 64-bit integers would do better"):
        export(dense([[3e4, 0], [0, 1]]), {"x": np.float32([[3e4, 1]])}, tmp_path, bits=32)
