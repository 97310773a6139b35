"""The safe unpickler extends `pickle._Unpickler`, a private name. These fail if Python changes it."""

import io
import pickle
import struct
import tracemalloc
from collections import OrderedDict
from fractions import Fraction

import pytest

from studio.core.formats.pytorch.pickles import Stub, read_pickle


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_every_global_goes_through_find_class(protocol):
    loaded = read_pickle(io.BytesIO(pickle.dumps(OrderedDict(rate=Fraction(1, 2)), protocol)))
    assert isinstance(loaded["rate"], Stub)
    assert loaded["rate"].saved_as == "fractions.Fraction"


def test_persistent_ids_go_to_the_callback():
    data = pickle.BININT1 + b"\x07" + pickle.BINPERSID + pickle.STOP
    assert read_pickle(io.BytesIO(data), lambda key: f"storage {key}") == "storage 7"


def test_a_damaged_memo_index_allocates_nothing():
    """The reason for the private name: the public unpickler allocates over 100 MB for this."""
    data = pickle.NONE + pickle.LONG_BINPUT + struct.pack("<I", 1 << 23) + pickle.STOP
    tracemalloc.start()
    try:
        assert read_pickle(io.BytesIO(data)) is None
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1 << 20
