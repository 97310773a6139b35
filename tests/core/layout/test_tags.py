import numpy as np
import onnx_ir as ir
import pytest

from studio.core.formats.loading import load
from studio.core.layout.collapsing import CollapseState, lay_out
from studio.core.layout.tag_text import tag_facts
from tests.core.layout.graphs import quantized_fork
from tests.core.layout.test_layout import assert_clean, assert_connected, assert_tags_clear
from tests.support import parse_model

CONSTANTS = {
    "s": np.float32(0.5),
    "z": np.int8(-3),
    "z16": np.uint16(7),
    "channels": np.array([0.25, 2], "f4"),
    "floats": np.ones((2, 3), "f4"),
    "bytes": np.ones((2, 3), "i1"),
    "bias": np.array([4, -1], "i4"),
    "nibbles": np.ones((2, 3), ir.DataType.INT4.numpy()),
}
PAIR = "q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)"


def scene_of(nodes, equalizers=()):
    model = parse_model(f"g (float[2] x) => (y) {{ {nodes} }}", opset=21, **CONSTANTS)
    for node in model.graph:
        if node.outputs[0].name in equalizers:
            node.metadata_props["model_studio.equalizes"] = "x"
    return lay_out(model).scene


def operators(scene):
    return [node.op_type for node in scene.flow.nodes()]


def labels(scene):
    return [place.tag.label for place in scene.tag_places]


@pytest.mark.parametrize(
    ("nodes", "wanted"),
    [
        (f"{PAIR}  y = Relu(d)", ["int8"]),
        ("q = QuantizeLinear(x, s)  d = DequantizeLinear(q, s)  y = Relu(d)", ["uint8"]),
        ("q = QuantizeLinear<output_dtype=22>(x, s)  d = DequantizeLinear(q, s)  y = Relu(d)", ["int4"]),
        (
            "r = Relu(x)  q = com.microsoft.QuantizeLinear(r, s, z16)  y = com.microsoft.DequantizeLinear(q, s, z16)",
            ["uint16"],
        ),
        (
            "k = Constant<value_float=2.0>()  q = QuantizeLinear(x, k)  d = DequantizeLinear(q, k)  y = Relu(d)",
            ["uint8"],
        ),
        (f"{PAIR}  p = QuantizeLinear(d, s, z16)  e = DequantizeLinear(p, s, z16)  y = Relu(e)", ["int8", "uint16"]),
    ],
)
def test_a_pair_is_a_tag_that_names_its_type(nodes, wanted):
    scene = scene_of(nodes)
    assert operators(scene) == ["Relu"] and labels(scene) == wanted
    assert len(scene.flow.links) == 2 and not scene.axis.any()


@pytest.mark.parametrize(
    ("nodes", "text", "label"),
    [
        ("w = DequantizeLinear(bytes, s, z)", "2×3", "int8"),
        ("w = DequantizeLinear(nibbles, s)", "2×3", "int4"),
        ("w = DequantizeLinear<axis=0>(bias, channels)", "[1, -2]", "int32"),
        ("w = DequantizeLinear(z16, s)", "= 3.5", "uint16"),
        ("q = QuantizeLinear(floats, s, z)  w = DequantizeLinear(q, s, z)", "2×3", "int8"),
        ("c = Cast<to=1>(bytes)  w = Mul(c, s)", "2×3", "int8"),
        ("c = Cast<to=1>(z)  w = Mul(s, c)", "= -1.5", "int8"),
    ],
)
def test_a_quantized_weight_is_a_row_of_its_reader(nodes, text, label):
    scene = scene_of(f"{nodes}  y = Add(x, w)")
    assert operators(scene) == ["Add"] and labels(scene) == [label]
    assert [row[:3] for box in scene.boxes for row in box.card.rows] == [("B", text, 1)]
    assert_tags_clear(scene)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = QuantizeLinear(x, s, z)",
        "y = DequantizeLinear(x, s, z)",
        "q = QuantizeLinear(x, s, z)  t = Transpose(q)  y = DequantizeLinear(t, s, z)",
        f"{PAIR}  n = Neg(q)  y = Add(d, n)",
        f"{PAIR}  y = Relu(x)",
        "k = ReduceMax(x)  q = QuantizeLinear(x, k)  y = DequantizeLinear(q, k)",
        "q = QuantizeLinear(y, s)  y = DequantizeLinear(q, s)",
        f"{PAIR}  y = If(x) <then_branch = a () => (t) {{ t = Neg(d) }}, else_branch = b () => (u) {{ u = Neg(x) }}>",
        "c = Cast<to=1>(bias)  w = Mul(c, s)  y = Add(x, w)",
        "c = Cast<to=1>(bytes)  y = Mul(c, x)",
    ],
)
def test_what_a_tag_would_misrepresent_keeps_its_cards(nodes):
    scene = scene_of(nodes)
    assert scene.flow.nodes() and set(scene.flow.nodes()) == set(scene.model.graph) and not labels(scene)


def test_only_a_mul_that_says_it_equalizes_joins_the_tag():
    nodes = (
        "m = Mul(x, channels)  q = QuantizeLinear(m, s)  d = DequantizeLinear(q, s)  n = Mul(channels, d)  y = Relu(n)"
    )
    plain, equalized = scene_of(nodes), scene_of(nodes, equalizers=("m", "n"))
    assert operators(plain) == ["Mul", "Mul", "Relu"] and not plain.tag_places[0].tag.rescales
    assert operators(equalized) == ["Relu"] and equalized.tag_places[0].tag.rescales
    assert tag_facts(equalized.tag_places[0].tag) == {"Scale": "0.5", "Zero point": "0"}


def test_the_facts_give_a_range_for_channels_and_both_halves_if_they_differ():
    scene = scene_of("q = QuantizeLinear(x, channels, z)  y = DequantizeLinear(q, channels)")
    assert tag_facts(scene.tag_places[0].tag) == {"Scale": "0.25 to 2 (2 values)", "Zero point": "-3, then 0"}


def test_readers_share_one_tag_and_a_float_reader_gets_a_line_without_it():
    scene = scene_of(f"{PAIR}  e = DequantizeLinear(q, s, z)  y = Sum(d, e, x)")
    assert labels(scene) == ["int8"] and sorted(map(len, scene.flow.links_of.values())) == [1, 1, 2]
    assert_tags_clear(scene)


def test_tags_can_be_laid_out_as_nodes():
    model = quantized_fork()
    tagged = lay_out(model)
    plain = lay_out(model, collapse_state=CollapseState(tagging=False), previous=tagged)
    assert operators(tagged.scene) == ["Relu", "Neg", "Mul", "Add"]
    assert plain.scene.flow.nodes() == list(model.graph) and not labels(plain.scene)


def test_an_int8_tflite_model_keeps_only_the_nodes_at_its_ends(corpus):
    scene = lay_out(load(next(corpus.glob("tflite/tiny_resnet8_int8/*.tflite"))).model).scene
    assert [name for name in operators(scene) if "Linear" in name] == ["DequantizeLinear", "QuantizeLinear"]
    assert_clean(scene)
    assert_connected(scene)
    assert_tags_clear(scene)
