"""These tests fail when a library changes the private names or the inner workings that we use."""

import io
import pickle
import subprocess
import sys

from studio.core.devices.processor import AARCH64, X86_64
from studio.core.devices.target import this_computer
from studio.core.jobs import call_in_worker, library_internals

EXPRESSIONS = """
import onnx_ir as ir
n = ir.SymbolicDim("n")
parsed = [ir.SymbolicDim(text) for text in ("max(n, 3) + 1", "min(n, 3)", "floor(n / 2)", "n % 4", "sqrt(n + 2)")]
for dim in (*parsed, n + 1, 2 * n - n, n // 2, n % 3, -n):
    print(dim, dim.simplify(), dim.evaluate({"n": 7}), sorted(dim.free_symbols()))
"""


def output_of(script):
    return subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout


def test_onnx_ir_is_imported_without_sympy():
    script = "import sys, studio.core.model; print('onnx_ir' in sys.modules, 'sympy' in sys.modules)"
    assert output_of(script).split() == ["True", "False"]


def test_symbolic_dimensions_behave_as_they_do_without_the_placeholder():
    assert output_of(f"import studio.core.model{EXPRESSIONS}") == output_of(EXPRESSIONS)


def test_onnx_ir_keeps_nothing_but_functions_from_the_placeholder():
    """A class or constant that it took while being imported would be replaced by a function."""
    script = """
import sys, studio.core.model
def is_deferred(value):
    return getattr(value, "__module__", None) == "studio.core.jobs.library_internals" and callable(value)
for name, module in list(sys.modules.items()):
    for key, value in vars(module).items() if name.startswith("onnx_ir") else ():
        if is_deferred(value) or (type(value) is dict and any(map(is_deferred, value.values()))):
            print(f"{name}.{key}")
"""
    assert output_of(script).split() == ["onnx_ir._symbolic_shapes._ALLOWED_FUNCTIONS"]


def test_numpy_probes_the_features_of_the_table():
    features = sorted({*X86_64.feature_checks, *AARCH64.feature_checks})
    probed = {feature: library_internals.probe_cpu_feature(feature) for feature in features}
    assert [feature for feature in features if not isinstance(probed[feature], bool)] == ["avxvnni", "i8mm"]
    assert probed["sse4.2"] == (this_computer().host == "x86_64")


def tvm_operators():
    return sorted(library_internals.tvm_onnx_operators())


def test_tvm_lists_its_operators_by_their_onnx_names():
    operators = set(call_in_worker("TVM", f"{__name__}:tvm_operators"))
    assert {"ArgMax", "Conv", "CumSum", "ScatterND", "SkipLayerNormalization"} <= operators
    assert {"Det", "Loop"}.isdisjoint(operators)


def test_the_python_unpickler_keeps_its_memo_in_a_dictionary():
    far_memo_index = pickle.BININT1 + b"\x07" + pickle.LONG_BINPUT + b"\xff\xff\xff\x7f" + pickle.STOP
    unpickler = library_internals.PythonUnpickler(io.BytesIO(far_memo_index))
    assert unpickler.load() == 7 and unpickler.memo == {0x7FFFFFFF: 7}


def torch_answers():
    import torch

    class Watched(torch.nn.Module):
        def forward(self, x):
            y = x.relu()
            (self.last,) = library_internals.torch_graph_being_traced().findAllNodes("aten::relu")
            self.is_found = self.last.output().unique() == library_internals.torch_traced_value_id(y)
            return y

    library_internals.run_torch_trace(watched := Watched(), (torch.ones(2),))
    before = library_internals.torch_tensor_version(tensor := torch.ones(2))
    modules = torch.nn.BatchNorm1d(2), torch.nn.SyncBatchNorm(2), torch.nn.InstanceNorm2d(2)
    changes = library_internals.torch_tensor_version(tensor.add_(1)) - before
    return [watched.is_found, changes, [library_internals.is_torch_batch_norm(module) for module in modules]]


def test_pytorch_shows_its_trace_its_in_place_changes_and_its_batch_norms():
    assert call_in_worker("PyTorch", f"{__name__}:torch_answers") == [True, 1, [True, True, False]]
