"""A damaged file is shown or is refused in our words, quickly and in little memory."""

from studio.core.jobs import worker
from tests.core.model.odd_models import ODD
from tests.core.model.test_open_and_save import nested_model
from tests.core.steps.edit.models import looping, saved_bytes
from tests.support import small_cnn


def seeds():
    odd = ("branches", "function called twice", "map output", "sparse Constant", "missing external data")
    protos = [nested_model()[0], *(ODD[name][0]() for name in odd)]
    return [saved_bytes(small_cnn()), saved_bytes(looping()), *(proto.SerializeToString() for proto in protos)]


def test_seeded_mutations(tmp_path):
    with worker("Fuzzing", reuse=False) as process:
        counts, faults = process.call("tests.core.model.fuzzing:fuzz", seeds(), tmp_path, 500)
    assert not faults, "\n".join(faults)
    assert counts["refused"] > 50 and counts["accepted"] > 200
