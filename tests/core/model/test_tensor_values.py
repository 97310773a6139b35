import csv

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from studio.core.jobs import StudioError
from studio.core.model.analysis.statistics import BINS, statistics_of
from studio.core.model.analysis.tensor_grid import MAX_ROWS, TensorGrid
from tests.support import random_array


def test_statistics_agree_with_numpy_over_several_blocks():
    array = random_array(700, 1000).astype("f8") + 1e6
    array[0, :7], array[1, :3], array[2, 0] = 0, np.nan, -np.inf
    finite, found = array[np.isfinite(array)], statistics_of(array)
    assert (found.count, found.zeros, found.nans, found.infinities) == (700_000, 7, 3, 1)
    assert (found.minimum, found.maximum) == (finite.min(), finite.max())
    assert (found.mean, found.deviation) == pytest.approx((finite.mean(), finite.std()), rel=1e-6)
    assert found.histogram == np.histogram(finite, BINS)[0].tolist()


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, np.float16, ml_dtypes.bfloat16, ml_dtypes.int4])
def test_statistics_of_every_number_type(dtype):
    found = statistics_of(np.array([0, 1, 1, 0]).astype(dtype))
    assert (found.minimum, found.maximum, found.mean, found.deviation, found.sparsity) == (0, 1, 0.5, 0.5, 0.5)


def test_statistics_at_the_edges():
    assert statistics_of(np.full(3, 7.0)).deviation == 0
    assert statistics_of(np.array([-1.7e308, 1.7e308])).deviation == 1.7e308
    assert statistics_of(np.full(3, np.nan)).histogram == []


@given(st.data(), arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4))
def test_any_slice_shows_what_numpy_gives_and_each_cell_knows_its_place(data, shape):
    array = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    picks = [data.draw(st.slices(n) | st.integers(-n, n - 1) if n else st.just(slice(None))) for n in shape]
    words = [str(p) if isinstance(p, int) else f"{p.start}:{p.stop}:{p.step}".replace("None", "") for p in picks]
    grid = TensorGrid(array, ", ".join(words))
    cells = [(row, column) for row in range(grid.rows) for column in range(grid.columns)]
    expected = np.ravel(array[tuple(picks)]).tolist()
    assert [grid.value_at(*cell) for cell in cells] == expected
    assert [array[grid.index_at(*cell)] for cell in cells] == expected
    assert not expected or set(grid.thumbnail().ravel()) <= set(expected)


@pytest.mark.parametrize("text", ["9", "0,0,0", "a", "1:2:3:4", "::0", "0.5"])
def test_a_bad_slice_says_why(text):
    with pytest.raises(StudioError):
        TensorGrid(np.zeros((2, 2)), text)


@pytest.mark.parametrize("shape", [(100_000_000,), (1, 100_000_000), (100_000_000, 1), (10_000, 10_000)])
def test_a_hundred_million_values_fit_a_table(shape):
    grid = TensorGrid(np.broadcast_to(np.float32(1), shape))
    assert grid.rows <= MAX_ROWS
    assert grid.index_at(grid.rows - 1, grid.columns - 1) == tuple(size - 1 for size in shape)


def test_saved_values_read_back_exactly(tmp_path):
    array = random_array(3, 4, 5)
    TensorGrid(array, "[1:, ..., ::2]").save(tmp_path / "part.NPY")
    assert np.array_equal(np.load(tmp_path / "part.NPY"), array[1:, :, ::2])
    TensorGrid(array).save(tmp_path / "all.csv")
    assert np.array_equal(np.loadtxt(tmp_path / "all.csv", "f4", delimiter=","), array.reshape(12, 5))
    TensorGrid(array.astype(ml_dtypes.bfloat16)).save(tmp_path / "narrow.npy")
    assert np.array_equal(np.load(tmp_path / "narrow.npy"), array.astype(ml_dtypes.bfloat16).astype("f4"))


def test_strings_stay_text_in_a_spreadsheet(tmp_path):
    TensorGrid(np.array(["=1+1", "<b>模型,é"], object)).save(tmp_path / "words.csv")
    TensorGrid(np.array([b"=1+1", "<b>模型,é".encode()], object)).save(tmp_path / "bytes.csv")
    for name in ("words.csv", "bytes.csv"):
        assert list(csv.reader((tmp_path / name).read_text("utf-8-sig").splitlines())) == [["'=1+1"], ["<b>模型,é"]]
