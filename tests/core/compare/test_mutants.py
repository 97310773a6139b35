"""Planted faults are never `same` or `close`, unless ONNX Runtime by itself shows that they change nothing."""

from collections import Counter

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
import pytest

from studio.core.backends.library.running import open_runnable
from studio.core.compare import CompareSettings
from studio.core.compare.checking import compare_engines
from studio.core.data import Sample, SampleOptions, Samples
from studio.core.data.task_spec import TaskSpec, set_task
from studio.core.model import save_model
from studio.core.runtime.ort.local_engine import LocalEngine
from tests.core.backends.library.libraries import build_model
from tests.core.compare.mutations import ALL_KINDS, IN_NODES, mutants
from tests.core.compare.planting import Opaque
from tests.support import parse_model, random_array

AS_A_USER, AS_A_JOB = CompareSettings(every_layer=True), CompareSettings(max_samples=64)


def generated(graph, shapes, **constants):
    weights = {
        name: random_array(*shape, seed=seed) * np.float32(1.5 / np.prod(shape[1:]) ** 0.5 if shape[1:] else 0.3)
        for seed, (name, shape) in enumerate(shapes.items())
    }
    numbers = {name: np.float32(x) if isinstance(x, float) else np.asarray(x) for name, x in constants.items()}
    return ir.serde.serialize_model(parse_model(graph, **weights, **numbers))


def convolutional():
    return generated(
        """g (float[1,2,8,8] x) => (float[1,6] y) {
            c1 = Conv<pads=[1,1,1,1]>(x, w1, b1)  r1 = Relu(c1)  p1 = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r1)
            c2 = Conv<pads=[1,1,1,1]>(p1, w2, b2)  n2 = BatchNormalization<epsilon=0.00001>(c2, g, b, m, v)
            r2 = LeakyRelu<alpha=0.1>(n2)  c3 = Conv<pads=[1,1,1,1]>(r2, w3, b3)  gate = Sigmoid(c3)  h = Mul(gate, r2)
            s = Add(h, p1)  r3 = Relu(s)  both = Concat<axis=1>(r3, c3)  half = Mul(both, k)  flat = Flatten(half)
            y = Gemm<transB=1>(flat, w4, b4) }""",
        {"w1": (4, 2, 3, 3), "w2": (4, 4, 3, 3), "w3": (4, 4, 3, 3), "w4": (6, 128), "b4": (6,)}
        | dict.fromkeys(("b1", "b2", "b3", "b", "m"), (4,)),
        g=np.float32([0.2, 0.3, 0.25, 0.2]),
        v=np.float32([0.05, 0.2, 0.1, 0.08]),
        k=0.5,
    )


def attention():
    return generated(
        """g (float[1,8,8] x, float[1,8,8] context) => (float[1,8,8] y, float[1,8,1] z) {
            n = LayerNormalization<epsilon=0.00001>(x, g, b)  q = MatMul(n, wq)  k = MatMul(context, wk)
            t = Transpose<perm=[0,2,1]>(k)  s = MatMul(q, t)  d = Div(s, root)  p = Softmax<axis=2>(d)
            mixed = MatMul(p, context)  sum = Add(mixed, x)  up = MatMul(sum, wu)  e = Erf(up)  one = Add(e, unit)
            act = Mul(one, up)  o = Sub(act, sum)  y = LayerNormalization<epsilon=0.00001>(o, g, b)
            top = Tanh(o)  low = Relu(top)  z = ReduceMean<axes=[2]>(low) }""",
        {"wq": (8, 8), "wk": (8, 8), "wu": (8, 8), "b": (8,)},
        g=1 + random_array(8) / 5,
        root=2.8,
        unit=1.0,
    )


def branching(condition="", inputs="float[1,16] x, bool flag"):
    return generated(
        f"""g ({inputs}) => (float[1,16] y) {{
            h = MatMul(x, w0)  {condition}
            picked = If(flag) <
                then_branch = untaken () => (float[1,16] a) {{
                    a1 = Gemm(h, w1, b1)  a2 = Relu(a1)  a3 = Mul(a2, k)  a4 = Softmax<axis=1>(a3)  a = Sub(a4, x) }},
                else_branch = taken () => (float[1,16] b) {{
                    e1 = Gemm(h, w2, b2)  e2 = LeakyRelu<alpha=0.2>(e1)  e3 = Div(e2, k)  b = Add(e3, x) }}>
            y = Loop(turns, yes, picked) <
                body = loop (int64 i, bool go, float[1,16] state) => (bool on, float[1,16] next) {{
                    on = Identity(go)  l1 = MatMul(state, w3)  l2 = Tanh(l1)  l3 = Mul(l2, k)
                    next = Sub(l3, state) }}> }}""",
        dict.fromkeys(("w0", "w1", "w2", "w3"), (16, 16)) | {"b1": (16,), "b2": (16,)},
        k=0.7,
        far=300.0,
        turns=3,
        yes=True,
    )


def dormant():
    """Only an input far beyond the usual leads into its first branch."""
    return branching("top = ReduceMax<keepdims=0>(x)  flag = Greater(top, far)", "float[1,16] x")


def recurrent():
    """Its state and its counter start at zero, so the first turn hides every fault in what reads them."""
    return generated(
        """g (float[4,16] x) => (float[1,16] y) {
            y = Loop(turns, yes, rest) <
                body = loop (int64 i, bool go, float[1,16] state) => (bool on, float[1,16] next) {
                    on = Identity(go)  at = Mul(i, stride)  row = Gather(x, at)  l1 = MatMul(state, w)  l2 = Tanh(l1)
                    l3 = Mul(l2, k)  next = Add(l3, row) }> }""",
        {"w": (16, 16)},
        rest=np.zeros((1, 16), "f4"),
        k=0.7,
        turns=3,
        stride=1,
        yes=True,
    )


def detector():
    return generated(
        """g (float[1,60,4] x) => (float[1,n,4] found) {
            h = MatMul(x, wb)  corner = Sigmoid(h)  boxes = Add(corner, sizes)  l = MatMul(x, ws)  s = Sigmoid(l)
            scores = Transpose<perm=[0,2,1]>(s)  kept = NonMaxSuppression(boxes, scores, most, overlap, least)
            rows = Gather<axis=1>(kept, two)  found = Gather<axis=1>(boxes, rows) }""",
        {"wb": (4, 4), "ws": (4, 1)},
        sizes=np.float32([0, 0, 0.8, 0.8]),
        most=[8],
        overlap=np.float32([0.5]),
        least=np.float32([0.6]),
        two=2,
    )


def session_of(proto):
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return ort.InferenceSession(proto.SerializeToString(), options)


def inputs_for(proto, scales, count):
    """By position, with every switch both ways."""
    rng, ports = np.random.default_rng(7), session_of(proto).get_inputs()
    return [
        [
            np.array(n % 2 == 1) if "bool" in x.type else np.float32(scale) * rng.standard_normal(x.shape, "f4")
            for x in ports
        ]
        for scale in scales
        for n in range(count)
    ]


def results(proto, inputs):
    session = session_of(proto)
    names = [port.name for port in session.get_inputs()]
    return [session.run(None, dict(zip(names, arrays, strict=True))) for arrays in inputs]


def runs(proto):
    """A mutant that does not even run would be too easy to find."""
    try:
        onnx.checker.check_model(proto, full_check=True)
        results(proto, inputs_for(proto, [1], 2))
    except Exception:
        return False
    return True


def is_equivalent(first, second, scales=(0.1, 1, 5)):
    inputs = inputs_for(first, scales, 20)
    pairs = [
        pair
        for each in zip(results(first, inputs), results(second, inputs), strict=True)
        for pair in zip(*each, strict=True)
    ]
    return all(a.shape == b.shape and np.linalg.norm(a - b) <= 1e-3 * np.linalg.norm(a) for a, b in pairs)


def engine(proto, task=None):
    model = ir.serde.deserialize_model(proto)
    set_task(model, task and TaskSpec(kind=task, evidence="the test"))
    return LocalEngine(model, "model.onnx")


def opaque(proto):
    return Opaque(ir.serde.deserialize_model(proto))


def hunt(original, kinds, per_kind, verdict_of, is_harmless, least):
    """The unchanged model passes, and of at least `least` mutants only harmless ones do."""
    assert verdict_of(original).kind in ("same", "close")
    counts, survivors = Counter(), []
    for kind, place, mutant in mutants(original, kinds, per_kind, runs):
        verdict = verdict_of(mutant)
        counts[verdict.kind] += 1
        if verdict.kind in ("same", "close") and not is_harmless(mutant, verdict.kind):
            survivors.append(f"{kind} at {place}: {verdict}")
    print(f"{counts.total()} mutants: {dict(counts)}")
    assert not survivors, "\n".join(survivors)
    assert counts.total() >= least and counts["different"] + counts["not checked"] >= least / 2


@pytest.mark.parametrize(
    ("make", "least"),
    [(convolutional, 35), (attention, 35), (branching, 35), (dormant, 35), (recurrent, 10), (detector, 20)],
)
def test_faults_in_graphs(make, least):
    original = make()

    def verdict_of(mutant):
        return compare_engines(engine(original), engine(mutant), None, SampleOptions(), AS_A_USER).verdict

    hunt(original, ALL_KINDS, 6, verdict_of, lambda mutant, _: is_equivalent(original, mutant, (0.1, 1, 5, 1e3)), least)


@pytest.mark.parametrize(
    ("make", "least"), [(convolutional, 35), (attention, 35), (branching, 35), (dormant, 20), (detector, 20)]
)
def test_faults_in_conversions(make, least):
    original = make()

    def verdict_of(mutant):
        return compare_engines(opaque(original), engine(mutant), "preserves", SampleOptions(), AS_A_JOB).verdict

    per_kind, scales = (2, (1, 1e3)) if make is dormant else (6, (0.1, 1, 5))
    hunt(original, IN_NODES, per_kind, verdict_of, lambda mutant, _: is_equivalent(original, mutant, scales), least)


@pytest.fixture(scope="module")
def quantized(tmp_path_factory):
    """The convolutional model as ONNX Runtime's own tool quantizes it."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        feeds = iter([{"x": x} for (x,) in inputs_for(convolutional(), [1], 100)])

        def get_next(self):
            return next(self.feeds, None)

    folder, unsigned = tmp_path_factory.mktemp("quantized"), quantization.QuantType.QUInt8
    source = save_model(ir.serde.deserialize_model(convolutional()), folder / "float.onnx")[0]
    quantization.quantize_static(source, folder / "q.onnx", Reader(), activation_type=unsigned, weight_type=unsigned)
    return onnx.load(folder / "q.onnx")


@pytest.mark.parametrize(
    ("against", "task", "effect"),
    [("float", "classification", "loses precision"), ("float", None, None), ("quantized", "classification", None)],
)
def test_faults_in_quantized_models(against, task, effect, quantized):
    source = convolutional() if against == "float" else quantized
    inputs = inputs_for(source, [1], 40)
    samples = Samples([lambda x=x, n=n: Sample(str(n), {"x": x}) for n, (x,) in enumerate(inputs)])
    expected = np.concatenate(results(source, inputs))

    def verdict_of(mutant):
        settings = AS_A_JOB if effect else AS_A_USER
        return compare_engines(engine(source, task), engine(mutant, task), effect, samples, settings).verdict

    def is_harmless(mutant, kind):
        got = np.concatenate(results(mutant, inputs))
        if kind == "same":
            return is_equivalent(source, mutant)
        if task:
            return np.mean(got.argmax(-1) != expected.argmax(-1)) <= 0.1
        return np.sqrt(np.mean((got - expected) ** 2)) <= 0.1 * np.sqrt(expected.var(0, ddof=1).mean())

    hunt(quantized, IN_NODES, 5, verdict_of, is_harmless, 25)


@pytest.mark.parametrize("make", [convolutional, attention])
def test_faults_in_built_libraries(make, tmp_path):
    """A library of the right model stands beside each mutant as a wrong library would beside the right model."""
    original = make()
    built = build_model(ir.serde.deserialize_model(make()), tmp_path)
    with open_runnable(built.folder / "net.deploy.json") as library:

        def verdict_of(mutant):
            return compare_engines(opaque(mutant), library, "preserves", SampleOptions(), AS_A_JOB).verdict

        hunt(original, IN_NODES, 6, verdict_of, lambda mutant, _: is_equivalent(original, mutant), 35)
