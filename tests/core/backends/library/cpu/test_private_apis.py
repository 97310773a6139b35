"""Fails when NumPy or TVM changes a private name that the compilers use."""

from studio.core.devices.processor import INSTRUCTION_SETS
from studio.core.devices.target import this_computer
from tests.core.backends.library.cpu.nets import in_worker


def test_numpy_probes_the_features_of_the_table():
    features = sorted({feature for row in INSTRUCTION_SETS for feature in row.architecture.feature_checks})
    _, probed = in_worker("private_answers", features)
    assert [feature for feature in features if not isinstance(probed[feature], bool)] == ["avxvnni"]
    assert probed["sse4.2"] == (this_computer().host == "x86_64")


def test_tvm_lists_its_operators_by_their_onnx_names():
    operators, _ = in_worker("private_answers", [])
    assert {"ArgMax", "Conv", "CumSum", "ScatterND", "SkipLayerNormalization"} <= set(operators)
    assert {"Det", "Loop"}.isdisjoint(operators)
