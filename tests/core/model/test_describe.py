import numpy as np
import onnx_ir as ir
import pytest

from studio.core.model import copy_model, open_model
from studio.core.model.analysis.describe import describe
from studio.core.model.analysis.validate import analyze
from studio.core.model.operators import operator_summary
from studio.core.model.search import SearchIndex
from tests.core.model.odd_models import branching, function_called_twice
from tests.support import parse_model, run_onnx, small_cnn, stored_reference


def ones(*shape):
    return np.ones(shape, "f4")


def test_the_figures_of_a_small_network():
    summary = describe(small_cnn())
    assert (summary.nodes, summary.weights, summary.weight_bytes) == (7, 5418, 4 * 5418)
    assert summary.multiply_adds == 16 * 16 * 16 * 27 + 32 * 8 * 8 * 144 + 320
    assert {use.operator: use.count for use in summary.operators}["Conv"] == 2
    assert (str(summary.inputs["x"]), summary.opsets) == ("float32 1×3×16×16", {"ai.onnx": 17})


@pytest.mark.parametrize(
    ("operation", "x", "w"),
    [
        ("Conv<group=2, strides=[2,1]>(x, w)", (2, 4, 9, 7), (6, 2, 3, 2)),
        ("ConvTranspose<group=2, strides=[2,2]>(x, w)", (1, 4, 5, 5), (4, 3, 3, 3)),
        ("MatMul(x, w)", (2, 1, 3, 5), (4, 5, 6)),
        ("MatMul(x, w)", (5,), (5, 6)),
        ("Gemm<transA=1, transB=1>(x, w)", (5, 3), (7, 5)),
        ('Einsum<equation="...ij,...jk->...ik">(x, w)', (2, 3, 4), (2, 4, 5)),
    ],
)
def test_multiply_adds_equal_the_sum_of_a_run_on_ones(operation, x, w):
    model = parse_model(f"g (float{list(x)} x) => (y) {{ y = {operation} }}", w=ones(*w))
    assert describe(model).multiply_adds == run_onnx(model, {"x": ones(*x)})["y"].sum()


def test_an_open_batch_is_counted_per_sample_and_an_open_length_is_not_guessed():
    graph = "g (float[n,{},8] x) => (y) {{ rows = Reshape(x, shape)  y = MatMul(rows, w) }}"
    weights = {"w": ones(8, 2), "shape": np.array([-1, 8])}
    assert describe(parse_model(graph.format(5), **weights)).facts()["Multiply-adds"] == "80 per sample"
    assert describe(parse_model(graph.format("t"), **weights)).facts()["Multiply-adds"] == "depend on the input"


def test_each_call_of_a_function_counts():
    assert describe(ir.serde.deserialize_model(function_called_twice())).multiply_adds == 32


def test_shapes_computed_in_the_graph_are_followed():
    model = parse_model(
        """g (float[batch,length,12] x) => (y) {
            sizes = Shape(x)
            first = Gather(sizes, zero)
            listed = Unsqueeze<axes=[0]>(first)
            wanted = Concat<axis=0>(listed, rest)
            heads = Reshape(x, wanted)
            y = Transpose<perm=[0,2,1,3]>(heads) }""",
        opset=11,
        zero=np.array(0),
        rest=np.array([-1, 3, 4]),
    )
    assert analyze(model).type_of(model.graph.outputs[0]).shape == ("batch", 3, "length", 4)


def test_shapes_computed_in_a_branch_are_followed():
    branch = "() => ({0}) {{ {0}_sizes = Where(yes, sizes, sizes)  {0} = Reshape(x, {0}_sizes) }}"
    text = f"y = If(c) <then_branch = one {branch.format('a')}, else_branch = two {branch.format('b')}>"
    model = parse_model(f"g (float[6] x, bool c) => (y) {{ {text} }}", yes=[True, True], sizes=[2, 3])
    findings = analyze(model)
    assert [findings.type_of(body.outputs[0]).shape for body in model.graph.subgraphs()] == [(2, 3)] * 2


def test_inferred_shapes_agree_with_a_real_run(corpus):
    runs = [(next(f.glob("*.onnx")), stored_reference(f)[0]) for f in sorted((corpus / "onnx").iterdir())]
    for path in corpus.glob("attention/*.onnx"):
        shapes = {
            v.name: [d if isinstance(d, int) else 2 + 3 * i for i, d in enumerate(v.shape)]
            for v in open_model(path).graph.inputs
        }
        runs.append((path, {name: np.ones(shape, np.int64) for name, shape in shapes.items()}))
    for path, feeds in runs:
        findings, probed = analyze(open_model(path)), copy_model(open_model(path))
        known = {v: findings.type_of(v).shape for node in probed.graph for v in node.outputs if v.name}
        probed.graph.outputs.extend([value for value in known if not value.is_graph_output()])
        results = run_onnx(probed, feeds)
        inputs = [(findings.type_of(v).shape, feeds[v.name].shape) for v in probed.graph.inputs if v.name in feeds]
        named = {size: real for pair in inputs for size, real in zip(*pair, strict=True) if isinstance(size, str)}
        for value, shape in known.items():
            for size, real in zip(shape, results[value.name].shape, strict=True) if shape is not None else ():
                assert real == (size if isinstance(size, int) else named.get(size, real)), value.name
        assert sum(shape is not None for shape in known.values()) > 0.9 * len(known), path.name


def test_every_standard_operator_has_a_sentence():
    import onnx

    for schema in onnx.defs.get_all_schemas():
        assert len(operator_summary(schema.domain, schema.name)) > 10, schema.name


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ("CONV", ["conv1", "conv2"]),
        ("strides = [2, 2]", ["conv2"]),
        ("conv strides", ["conv2"]),
        ("pooled", ["pool"]),
        ("w2", ["w2"]),
        ("logits", ["dense", "logits"]),
        ("nothing like it", []),
        ("  ", []),
    ],
)
def test_search(query, names):
    assert [match.name for match in SearchIndex(small_cnn()).find(query)] == names


def test_search_looks_into_bodies():
    (match,) = SearchIndex(ir.serde.deserialize_model(branching())).find("neg")
    assert match.name == "inner_neg"
