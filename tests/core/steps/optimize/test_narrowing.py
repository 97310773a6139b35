"""Float16 and int32 hold for every input that the model can be given, and not only for small made-up ones."""

import numpy as np
import onnx_ir as ir
import pytest
from onnx.reference import ReferenceEvaluator

from studio.core import Document, optimize
from studio.core.data import Preprocessing, SampleOptions, set_preprocessing
from studio.core.data.audio.record import SoundFeatures, set_sound_features
from studio.core.jobs import scratch_folder
from studio.core.model import copy_model, save_model
from studio.core.steps import step_named
from studio.core.steps.optimize.narrowing import with_test_data
from tests.core.steps.optimize.checks import rewritten, with_output
from tests.support import parse_model, random_array, run_onnx

Float16, Int32 = step_named("float16"), step_named("int64-to-int32")


def saved(folder, array):
    np.save(folder / "sample.npy", array)
    return str(folder / "sample.npy")


def halved_nodes(model, feeds, tolerance=0.02, **options):
    """The nodes that compute in float16. ONNX's reference really does, where ONNX Runtime would hide an overflow."""
    result = copy_model(model)
    Float16(**options).apply(result)
    expected = run_onnx(model, feeds)["y"]
    with scratch_folder() as folder:
        got = ReferenceEvaluator(str(save_model(result, folder / "half.onnx")[0])).run(None, feeds)[0]
    np.testing.assert_allclose(got, expected, atol=tolerance * np.abs(expected).max())
    return [node.name for node in result.graph if node.op_type != "Cast" and node.inputs[0].dtype.itemsize == 2]


def energy(inputs, gain=1.0):
    nodes = "[gain] s = Mul(x, g) [square] p = Mul(s, s) [floor] e = Add(p, one) l = Log(e) [last] y = Neg(l)"
    return with_output(inputs, nodes, g=np.float32(gain), one=np.float32(1))


def test_what_depends_on_an_unknown_range_stays_wide_until_it_is_bounded():
    nodes = "[first] h = MatMul(x, w) [squash] t = Tanh(h) [last] y = MatMul(t, v)"
    model = with_output("float[1,64] x", nodes, w=random_array(64, 64), v=random_array(64, 8))
    assert halved_nodes(model, {"x": random_array(1, 64) * 1e5}) == ["last"]
    summary = Float16().apply(model).summary
    assert "range of x is not known" in summary and "--inputs" in summary
    assert {value.dtype for value in model.graph.initializers.values()} == {ir.DataType.FLOAT16}
    assert "samples" in Float16.questions(model)


@pytest.mark.parametrize(("size", "halved"), [(1, ["gain", "square", "last"]), (1000, ["gain", "last"])])
def test_samples_give_the_range(tmp_path, size, halved):
    x = np.linspace(-size, size, 32, dtype="f4")[None]
    found = halved_nodes(energy("float[1,32] x"), {"x": 3 * x}, samples=saved(tmp_path, x))
    assert [name for name in found if name != "floor"] == halved


def test_values_far_past_the_range_are_not_taken_for_a_mask(tmp_path):
    nodes = "[a] p = Mul(x, x) [b] q = Mul(p, p) [c] r = Neg(q) [d] y = Div(r, p)"
    x = np.full((1, 8), 1e3, "f4")
    assert halved_nodes(with_output("float[1,8] x", nodes), {"x": x}, samples=saved(tmp_path, x)) == []


def test_layers_whose_values_outgrow_float16_are_left(tmp_path):
    nodes = "[fits] h = MatMul(x, w)  [grows] k = MatMul(h, w)  [shrinks] s = Mul(k, small)  [ends] y = Neg(s)"
    model = with_output("float[1,64] x", nodes, w=random_array(64, 64) * 100, small=np.float32(1e-4))
    x = random_array(1, 64) / 2
    assert halved_nodes(model, {"x": x}, samples=saved(tmp_path, x)) == ["fits", "ends"]


def test_an_image_is_tried_at_its_extremes():
    model, white = energy("float[1,3,8,8] x", gain=1.1), {"x": np.full((1, 3, 8, 8), 255, "f4")}
    assert halved_nodes(model, white) == ["gain", "last"]
    assert "samples" not in Float16.questions(model)
    set_preprocessing(model, Preprocessing())
    assert halved_nodes(model, {"x": white["x"] / 255}) == ["gain", "square", "floor", "last"]


def test_a_sound_is_tried_at_full_scale():
    nodes = "[mix] s = MatMul(x, w) [square] p = Mul(s, s) l = Sqrt(p) [last] y = Neg(l)"
    model = with_output("float[1,512] x", nodes, w=np.ones((512, 2), "f4"))
    set_sound_features(model, SoundFeatures())
    assert halved_nodes(model, {"x": np.ones((1, 512), "f4")}) == ["mix", "last"]


def test_a_sum_over_a_dynamic_size_stays_wide():
    nodes = "[squash] t = Sigmoid(x) s = ReduceSum(t) [last] y = Neg(s)"
    assert halved_nodes(with_output("float[1,N] x", nodes), {"x": np.ones((1, 200_000), "f4")}) == []


def hashing(prime):
    text = "g (int64[1,4] ids) => (float[1,4,2] y) { a = Mul(ids, p) b = Mod(a, n) y = Gather(table, b) }"
    return parse_model(text, p=np.int64(prime), n=np.int64(50), table=random_array(50, 2))


@pytest.mark.parametrize(("prime", "has_samples", "dtype"), [(7, False, 64), (7, True, 32), (1000003, True, 64)])
def test_integers_are_narrowed_only_where_their_range_fits(tmp_path, prime, has_samples, dtype):
    ids = np.array([[3000, 29999, 5, 12345]])
    step = Int32(samples=saved(tmp_path, ids) if has_samples else None)
    assert rewritten(step, hashing(prime), {"ids": ids}).graph.inputs[0].dtype.bitwidth == dtype


@pytest.mark.parametrize(("factor", "dtype"), [(1000, 32), (10**8, 64)])
def test_ids_are_bounded_by_their_table_and_a_mask_by_one(factor, dtype):
    text = """g (int64[1,N] ids, int64[1,N] mask) => (float[1,N] y) {
        g = Gather(table, ids) a = Mul(ids, k) c = Cast<to=1>(a) n = CumSum(mask, one) m = Cast<to=1>(n)
        y = Sum(g, c, m) }"""
    model = parse_model(text, k=np.int64(factor), one=np.int64(1), table=random_array(50))
    result = rewritten(Int32(), model, {"ids": np.array([[49, -50]]), "mask": np.array([[1, 1]])})
    assert [value.dtype.bitwidth for value in result.graph.inputs] == [dtype, 32]


def test_a_float_that_is_cast_may_be_of_any_size():
    model = with_output("float[2] x", "i = Cast<to=7>(x) j = Div(i, k) y = Cast<to=1>(j)", k=np.int64(1000))
    rewritten(Int32(), model, {"x": np.array([1e12, 5e3], "f4")})


def test_the_test_data_of_the_check_serves_as_samples(tmp_path):
    data = SampleOptions(inputs=saved(tmp_path, np.array([[1, 2, 3, 4000]])))
    assert with_test_data(Int32(samples="own"), data).samples == "own"
    document = Document.open(save_model(hashing(7), tmp_path / "hash.onnx")[0])
    result = optimize(document, [with_test_data(Int32(), data)], data)
    assert result.comparison.verdict.kind == "same"
    assert result.versions[-1].model.graph.inputs[0].dtype == ir.DataType.INT32
