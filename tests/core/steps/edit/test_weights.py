import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from studio.core.jobs import StudioError
from studio.core.model import constant_of
from studio.core.steps import edit as e
from studio.core.steps.edit.arrays import parse_table, read_array
from studio.core.steps.edit.literals import parse_values
from tests.core.steps.edit.models import RELU, W, X, assert_gives, chain, edited, fork, leaky
from tests.support import parse_model

TABLE = np.array([[1.5, -2, 3], [4, 5e-3, 6]])


@pytest.mark.parametrize(
    ("step", "wanted"),
    [
        (e.SetCell(value="w", at=(0, 1), to="2.5"), np.where(np.arange(16).reshape(4, 4) == 1, np.float32(2.5), W)),
        (e.FillInitializer(value="w", to=0), np.zeros((4, 4), "f4")),
        (e.ScaleInitializer(value="w", factor=2, offset=1), 2 * W + 1),
        (e.InvertInitializer(value="w"), 1 / W),
        (e.CastInitializer(value="w", dtype="float16"), W.astype("f2")),
        (e.CastInitializer(value="w", dtype="int8"), np.rint(W).astype("i1")),
        (e.ReshapeInitializer(value="w", shape="2, -1"), W.reshape(2, 8)),
        (e.TransposeInitializer(value="w"), W.T),
        (e.ReplaceInitializer(value="w", file=np.arange(16.0)), np.arange(16, dtype="f4").reshape(4, 4)),
        (e.ReplaceInitializer(value="w", values="[[1, 2], [3, 4]]", new_shape=True), np.float32([[1, 2], [3, 4]])),
    ],
)
def test_weight_edits(step, wanted):
    model = chain()
    got = constant_of(edited(model, step).graph.initializers["w"])
    assert got.dtype == wanted.dtype and got.shape == wanted.shape
    np.testing.assert_allclose(got, wanted, rtol=1e-6)
    np.testing.assert_array_equal(constant_of(model.graph.initializers["w"]), W)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([e.SetCell(value="w", at=(4, 0), to=1)], "has no cell"),
        ([e.SetCell(value="w", at=(0, 0), to="abc")], "not a number"),
        ([e.SetCell(value="w", at=(0, 0), to=1e40)], "cannot hold"),
        ([e.CastInitializer(value="w", dtype="uint8")], "uint8 cannot hold -"),
        ([e.FillInitializer(value="w", to=0), e.InvertInitializer(value="w")], "zero"),
        ([e.FillInitializer(value="a", to=0)], "is computed"),
        ([e.ReshapeInitializer(value="w", shape="3, 5")], "do not fill"),
        ([e.ReplaceInitializer(value="w", file=np.zeros((2, 8)))], "shape 4×4, and the new numbers 2×8"),
        ([e.AddInitializer(name="big", values=0, shape=(10**6, 10**6))], "more than"),
    ],
)
def test_numbers_that_do_not_fit_are_refused(steps, message):
    with pytest.raises(StudioError, match=message):
        edited(chain(), *steps)


def test_a_shared_weight_changes_for_one_node_or_for_all():
    assert_gives(edited(fork(), e.FillInitializer(value="k", to=5)), y=4 * RELU - 5)
    assert_gives(edited(fork(), e.FillInitializer(value="k", to=5, only_for="left")), y=4 * RELU - 3)


def test_a_constant_node_is_edited_like_a_weight():
    model = parse_model("g (float[2,4] x) => (float[8] y) { s = Constant<value_ints=[8]>()  y = Reshape(x, s) }")
    assert_gives(edited(model, e.ReplaceInitializer(value="s", values="4, 2")), y=X.reshape(4, 2))


def test_a_step_keeps_the_numbers_that_its_file_had(tmp_path):
    np.save(tmp_path / "w.npy", W.T.astype(">f8"))
    steps = [e.AddInitializer(name="new", file=tmp_path / "w.npy"), e.Connect(node="mul", input=1, value="new")]
    np.save(tmp_path / "w.npy", W * 0)
    assert_gives(edited(chain(), *steps), y=leaky(-X @ W.T))


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2,3\n4,5e-3,6\n",
        "\ufeffa,b,c\r\n1.5, -2, 3\r\n\r\n4,0.005,6\r\n,,\r\n",
        "2024 weights of conv1\nsep=;\n1,5;-2;3\n4;0,005;6;\n",
        "# saved by numpy\n 1.5  -2  3\n 4  5E-3  6",
        '"1,5","-2","3"\r"4","0,005","6"',
        "1.5\t\u22122\t3\n4\t0.005\t6",
    ],
)
def test_sheets_as_users_save_them(tmp_path, text):
    (tmp_path / "w.CSV").write_bytes(text.encode())
    np.testing.assert_array_equal(read_array(tmp_path / "w.CSV"), TABLE)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"1,2\n3\n", "Line 2 has 1 cells"),
        (b"1,2,3\n4,,6\n", "Line 2 has an empty cell"),
        (b"1,2\nTotal,3\n", "Line 2 has “Total”"),
        (b"n/a,2\n3,4\n", "Line 1 has “n/a”"),
        (b'0.5,"1,234"\n', "Line 1 has “1,234”"),
        (b"a,1\nb,2\n", "no row of numbers"),
        (b",0,1\n0,1.5,2.5\n1,3.5,4.5\n", "Line 1 has an empty cell"),
        (b"\0\1", "not a text file"),
        (b"\x93NUMPY\x01", "damaged"),
    ],
)
def test_unclear_sheets_name_the_cause(tmp_path, content, message):
    (tmp_path / "w.csv").write_bytes(content)
    with pytest.raises(StudioError, match=message):
        read_array(tmp_path / "w.csv")


@given(
    arrays("f8", array_shapes(min_dims=2, max_dims=2), elements=st.floats(allow_nan=False)), st.sampled_from(",;\t ")
)
def test_any_table_is_read_back_exactly(table, separator):
    text = "\n".join(separator.join(map(repr, row)) for row in table.tolist())
    np.testing.assert_array_equal(parse_table(text), table)
    assert parse_values(str(table.tolist())) == table.tolist()
