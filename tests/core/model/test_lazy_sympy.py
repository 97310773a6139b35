"""The placeholder for SymPy depends on how onnx_ir uses it. These tests fail when that changes."""

import subprocess
import sys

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
    return getattr(value, "__module__", None) == "studio.core.model.lazy_sympy" and callable(value)
for name, module in list(sys.modules.items()):
    for key, value in vars(module).items() if name.startswith("onnx_ir") else ():
        if is_deferred(value) or (type(value) is dict and any(map(is_deferred, value.values()))):
            print(f"{name}.{key}")
"""
    assert output_of(script).split() == ["onnx_ir._symbolic_shapes._ALLOWED_FUNCTIONS"]
