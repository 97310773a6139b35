"""Stored arrays, sentences and made-up values."""

import numpy as np
import pytest

from studio.core.compare import samples_for
from studio.core.data import SampleOptions, load_samples
from studio.core.jobs import StudioError
from studio.core.model import TensorSpec
from studio.core.runtime import OnnxEngine
from tests.support import parse_model, random_array

ONE = [TensorSpec("x", (2, 5), "float32")]
TEXT = [TensorSpec(name, ("batch", "sequence"), "int64") for name in ("input_ids", "attention_mask", "token_type_ids")]


@pytest.mark.parametrize(("shape", "count"), [((2, 5), 1), ((6, 5), 3), ((4, 2, 5), 4)])
def test_a_long_array_is_split_into_runs(tmp_path, shape, count):
    stored = random_array(*shape).astype("f8")
    np.save(tmp_path / "x.npy", stored)
    feeds = [sample.feeds["x"] for sample in load_samples(tmp_path / "x.npy", ONE)]
    assert [(feed.shape, feed.dtype) for feed in feeds] == [((2, 5), np.float32)] * count
    assert np.array_equal(np.ravel(feeds), stored.ravel())


@pytest.mark.parametrize("keys", [("a:0", "b"), ("in:a:0", "in:b"), ("A", "B"), ("arr_0", "arr_1")])
def test_arrays_go_to_their_inputs(tmp_path, keys):
    np.savez_compressed(tmp_path / "x.npz", **{keys[0]: [1.5, 2], keys[1]: [3.0]})
    feeds = load_samples(tmp_path / "x.npz", [TensorSpec("a:0", (2,), "float32"), TensorSpec("b", (), "int64")])[
        0
    ].feeds
    assert (feeds["a:0"].tolist(), feeds["b"].tolist(), feeds["b"].dtype) == ([1.5, 2], 3, np.int64)


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"ids": np.zeros((3, 7))}, "holds 3×7 for the input 'ids', which takes 1×4"),
        ({"p": np.zeros(4), "q": np.zeros(4)}, "nothing for the input 'ids'"),
        ({"ids": np.full((1, 4), 0.5)}, "cannot take"),
        ({"ids": np.full((1, 4), 1 << 40)}, "cannot take"),
        ({"ids": np.array([[{}, {}, {}, {}]])}, "could run code"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(tmp_path, arrays, words):
    np.savez(tmp_path / "x.npz", **arrays)
    with pytest.raises(StudioError, match=words):
        load_samples(tmp_path / "x.npz", [TensorSpec("ids", (1, 4), "int32")])[0]


def test_made_up_values_suit_a_text_model():
    first, again = (load_samples(None, TEXT)[0].feeds for _ in range(2))
    assert all(np.array_equal(first[name], again[name]) for name in first)
    assert first["attention_mask"].tolist() == [[1] * 12 + [0] * 4]
    assert not first["token_type_ids"].any()
    assert len(np.unique(first["input_ids"])) > 5


def test_made_up_ids_stay_inside_the_table():
    model = parse_model("g (int64[1,200] ids) => (float[1,200,4] y) { y = Gather(t, ids) }", t=random_array(7, 4))
    ids = samples_for(OnnxEngine(model, "m"), SampleOptions())[0].feeds["ids"]
    assert set(ids.ravel()) == set(range(7))


def test_sentences_go_through_the_tokenizer_beside_them(tmp_path):
    from tokenizers import Tokenizer, models, pre_tokenizers

    (tmp_path / "lines.txt").write_text("the cat\r\n\r\ncat the dog\r\n")
    with pytest.raises(StudioError, match="needs the model's tokenizer"):
        load_samples(tmp_path / "lines.txt", TEXT)
    tokenizer = Tokenizer(models.WordLevel({"[PAD]": 0, "[UNK]": 1, "the": 2, "cat": 3}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert [each.feeds["input_ids"].tolist() for each in load_samples(tmp_path / "lines.txt", TEXT)] == [
        [[2, 3]],
        [[3, 2, 1]],
    ]
    fixed = [TensorSpec(spec.name, (1, 4), "int32") for spec in TEXT[:2]]
    options = SampleOptions(text="cat the", tokenizer=tmp_path / "tokenizer.json")
    feeds = load_samples(None, fixed, options=options)[0].feeds
    assert [feed.tolist() for feed in feeds.values()] == [[[3, 2, 0, 0]], [[1, 1, 0, 0]]]
    with_decoder = [*fixed, TensorSpec("decoder_input_ids", (1, 3), "int32")]
    assert load_samples(None, with_decoder, options=options)[0].feeds["decoder_input_ids"].tolist() == [[3, 2, 0]]


@pytest.mark.parametrize(("last_word", "ids"), [("dog", [2, 4, 5, 6, 3]), ("The", [2, 7, 5, 6, 3])])
def test_a_bert_vocabulary_serves_as_the_tokenizer(tmp_path, last_word, ids):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "the", "cat", "##s", last_word, ""]
    (tmp_path / "vocab.txt").write_bytes("\r\n".join(words).encode())
    (tmp_path / "lines.txt").write_text("The cats")
    assert load_samples(tmp_path / "lines.txt", TEXT)[0].feeds["input_ids"].tolist() == [ids]
