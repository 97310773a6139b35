import subprocess
import sys

import numpy as np
import onnx
import pytest

from studio.core.layout.collapsing import lay_out
from studio.core.model import copy_model, open_model, save_model
from studio.core.model.analysis.describe import describe
from studio.core.model.analysis.validate import analyze, find_problems
from tests.core.model.odd_models import ODD, with_weight
from tests.support import run_onnx

X = {"x": np.array([[-1, 2, -3, 4]], "f4")}


def opened(name, folder):
    (folder / "odd.onnx").write_bytes(ODD[name][0]().SerializeToString())
    return open_model(folder / "odd.onnx")


@pytest.mark.parametrize("name", ODD)
def test_it_opens_and_its_fault_leads_to_its_node(name, tmp_path):
    _, words, where = ODD[name]
    model = opened(name, tmp_path)
    lay_out(model)
    analysis = analyze(model)
    assert describe(model, analysis).nodes >= len(model.graph)
    if words is None:
        assert analysis.problems == []
    else:
        assert [problem.where for problem in analysis.problems if words in problem.message] == [where]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("sparse Constant", [[0, 2, -3, 5]]),
        ("untyped attribute", [[-0.5, 2, -1.5, 4]]),
        ("duplicate tensor names", [[0, -2, 0, -4]]),
        ("names that are not UTF-8", [[0, -2, 0, -4]]),
        ("flat signal", [[[[1, 0], [-3, 0]], [[1, 0], [-7, 0]]]]),
        ("map output", [{0: -1, 1: 2, 2: -3, 3: 4}]),
    ],
)
def test_a_repaired_model_saves_and_runs_as_meant(name, expected, tmp_path):
    (result,) = run_onnx(copy_model(opened(name, tmp_path)), X).values()
    assert (result if isinstance(result, list) else result.round(5).tolist()) == expected


def test_large_weights_that_are_cut_short_never_pass_for_whole(tmp_path):
    proto = with_weight(lambda weight: weight.dims.append(5000))
    onnx.save(proto, tmp_path / "short.onnx")
    model = open_model(tmp_path / "short.onnx")
    for _ in range(2):
        assert any("damaged" in problem.message for problem in find_problems(model))


def test_a_map_output_is_saved_with_its_type(tmp_path):
    save_model(opened("map output", tmp_path), tmp_path / "again.onnx")
    assert onnx.load(tmp_path / "again.onnx").graph.output == ODD["map output"][0]().graph.output


def test_checking_leaves_the_model_as_it_was(tmp_path):
    model = opened("branches", tmp_path)
    before = str(model)
    analysis = analyze(model)
    assert str(analysis.type_of(model.graph[0].outputs[0])) == "float32 1×4"
    assert str(model) == before


def test_public_models_that_run_have_no_errors(corpus):
    for path in [*corpus.glob("onnx/*/*.onnx"), *corpus.glob("attention/*.onnx")]:
        assert [str(p) for p in find_problems(open_model(path)) if p.severity == "error"] == [], path.name


def test_sympy_waits_until_named_sizes_need_arithmetic():
    script = """import sys, studio.core.model, onnx_ir as ir
assert "sympy" not in sys.modules
assert ir.SymbolicDim("max(n, 3) + 1").evaluate({"n": 7}) == 8"""
    subprocess.run([sys.executable, "-c", script], check=True)
