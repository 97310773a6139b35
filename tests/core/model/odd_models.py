"""ONNX files that are unusual or invalid, and must open all the same."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node as node

FLOAT = TensorProto.FLOAT


def tensor(name, shape=(1, 4), kind=FLOAT):
    return helper.make_tensor_value_info(name, kind, shape)


def weight(name, shape=(1, 4)):
    return numpy_helper.from_array(np.ones(shape, "f4"), name)


def model_of(nodes, inputs=("x",), outputs=("y",), weights=(), opsets=(("", 17),), ir_version=8, **more):
    ends = [[tensor(end) if isinstance(end, str) else end for end in side] for side in (inputs, outputs)]
    graph = helper.make_graph(nodes, "graph", *ends, list(weights))
    imports = [helper.make_opsetid(*entry) for entry in opsets]
    return helper.make_model(graph, ir_version=ir_version, opset_imports=imports, **more)


def chain(*names):
    return [node("Relu", ["x"], ["a"], names[0]), node("Neg", ["a"], ["y"], names[1])]


def branching():
    """An If whose branches both call their own tensor t, and read the outer a."""
    yes = helper.make_graph([node("Neg", ["a"], ["t"], "inner_neg")], "yes", [], [tensor("t")])
    no = helper.make_graph([node("Add", ["a", "w"], ["t"], "inner_add")], "no", [], [tensor("t")])
    nodes = [node("Relu", ["x"], ["a"], "relu"), node("If", ["c"], ["y"], "choose", then_branch=yes, else_branch=no)]
    return model_of(nodes, ["x", tensor("c", (), TensorProto.BOOL)], weights=[weight("w")])


def twin_branches():
    """As in a merged decoder, where both branches were exported from the same code."""
    result = tensor("size", (2,), TensorProto.INT64)
    body = helper.make_graph([node("Shape", ["x"], ["size"])], "body", [], [result])
    choice = node("If", ["c"], ["y"], then_branch=body, else_branch=body)
    return model_of([choice], ["x", tensor("c", (), TensorProto.BOOL)], [tensor("y", (2,), TensorProto.INT64)])


def function_called_twice(result="q"):
    body = [node("MatMul", ["p", "m"], ["h"], "product"), node("Relu", ["h"], ["q"], "relu")]
    function = helper.make_function("local", "Dense", ["p", "m"], [result], body, [helper.make_opsetid("", 17)])
    calls = [node("Dense", [a, "w"], [b], f"call_{b}", domain="local") for a, b in ("xa", "ay")]
    return model_of(calls, weights=[weight("w", (4, 4))], opsets=[("", 17), ("local", 1)], functions=[function])


def classifier_with_map():
    """As scikit-learn's exporter ends every classifier."""
    kind = helper.make_map_type_proto(TensorProto.INT64, helper.make_tensor_type_proto(FLOAT, None))
    output = helper.make_value_info("y", helper.make_sequence_type_proto(kind))
    zip_map = node("ZipMap", ["x"], ["y"], "zip", domain="ai.onnx.ml", classlabels_int64s=[0, 1, 2, 3])
    return model_of([zip_map], outputs=[output], opsets=[("", 17), ("ai.onnx.ml", 1)])


def sparse_constant():
    values, places = weight("v", (2,)), numpy_helper.from_array(np.array([0, 3]), "i")
    constant = node("Constant", [], ["k"], sparse_value=helper.make_sparse_tensor(values, places, [1, 4]))
    return model_of([constant, node("Add", ["x", "k"], ["y"])])


def with_weight(change):
    """An Add, whose weight has been passed through `change`."""
    model = model_of([node("Add", ["x", "w"], ["y"], "add")], weights=[weight("w")])
    change(model.graph.initializer[0])
    return model


def point_outside(proto, location="gone.data"):
    proto.ClearField("raw_data")
    proto.data_location = TensorProto.EXTERNAL
    proto.external_data.add(key="location", value=location)


def with_every_part():
    """It holds each kind of message that is read, and the notes that Model Studio leaves in a model."""
    model, function = branching(), function_called_twice().functions[0]
    function.attribute_proto.append(helper.make_attribute("table", weight("table")))
    function.value_info.append(tensor("h"))
    model.functions.append(function)
    model.opset_import.add(domain="local", version=1)
    helper.set_model_props(model, {"model_studio.class_names": '["cat"]'})
    graph, kind = model.graph, helper.make_optional_type_proto(classifier_with_map().graph.output[0].type)
    lists = {"tensors": [weight("t")], "graphs": [helper.make_graph([], "g", [], [])], "kind": tensor("").type}
    graph.node.append(node("Dense", ["a", "large"], ["d"], domain="local", words=["w"], **lists))
    graph.node.append(sparse_constant().graph.node[0])
    graph.node[0].metadata_props.add(key="model_studio.origin.0", value='["a", null]')
    graph.value_info.extend([tensor("a", ["batch", 4]), helper.make_value_info("d", kind)])
    typed = [helper.make_tensor("text", TensorProto.STRING, [1], [b"a"]), helper.make_tensor("ints", 6, [2], [1, 2])]
    graph.initializer.extend([weight("large", (4, 256)), weight("outside"), *typed])
    point_outside(graph.initializer[2], "beside.data")
    graph.quantization_annotation.add(tensor_name="a").quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="w")
    return model


def untyped_attribute():
    """Files of IR version 1 give attributes no type."""
    model = model_of([node("LeakyRelu", ["x"], ["y"], alpha=0.5)])
    model.graph.node[0].attribute[0].ClearField("type")
    return model


def latin_names():
    data = model_of(chain("cafe_name", "b"), doc_string="cafe_name").SerializeToString()
    return onnx.ModelProto.FromString(data.replace(b"cafe_name", b"caf\xe9_name"))


def stale_shape():
    model = model_of(chain("a", "b"))
    model.graph.value_info.append(tensor("a", (1, 9)))
    return model


def misfit_after_computed_shape():
    """ONNX's own inference loses the shape at the Where, as it does at the start of BERT."""
    sizes = [numpy_helper.from_array(np.array(x), name) for name, x in (("sizes", [2, 2]), ("yes", [True, True]))]
    nodes = [node("Where", ["yes", "sizes", "sizes"], ["s"]), node("Reshape", ["x", "s"], ["a"])]
    nodes.append(node("MatMul", ["a", "w"], ["y"], "product"))
    return model_of(nodes, outputs=[tensor("y", [None, None])], weights=[*sizes, weight("w", (3, 4))])


def spectrum_of_a_flat_signal():
    """As PyTorch exports torch.stft."""
    sizes = [numpy_helper.from_array(np.array(2), name) for name in ("step", "length")]
    spectrum = node("STFT", ["x", "step", "", "length"], ["y"], "stft")
    return model_of([spectrum], outputs=[tensor("y", [1, 2, 2, 2])], weights=sizes)


# Each with words of the problem that it must raise (None if it is valid), and where that leads.
ODD = {
    "nameless nodes": (lambda: model_of(chain("", "")), None, ""),
    "duplicate node names": (lambda: model_of(chain("same", "same")), "same name", "same"),
    "duplicate tensor names": (
        lambda: model_of(
            [node("Relu", ["x"], ["a"], "one"), node("Abs", ["a"], ["a"], "two"), node("Neg", ["a"], ["y"])]
        ),
        "more than once",
        "two",
    ),
    "unsorted": (lambda: model_of(chain("first", "second")[::-1]), "listed before", "second"),
    "cycle": (
        lambda: model_of([node("Add", ["x", "y"], ["a"], "n"), node("Neg", ["a"], ["y"], "n2")]),
        "own result",
        "n",
    ),
    "feeds itself": (lambda: model_of([node("Add", ["x", "y"], ["y"], "n")]), "own result", "n"),
    "missing value": (lambda: model_of([node("Add", ["x", "ghost"], ["y"], "add")]), "nothing produces", "add"),
    "missing output": (lambda: model_of(chain("a", "b"), outputs=["y", "z"]), "Nothing produces", "z"),
    "no nodes": (lambda: model_of([], outputs=["x"]), None, ""),
    "nothing at all": (lambda: model_of([], [], []), "no outputs", ""),
    "node without outputs": (lambda: model_of([*chain("a", "b"), node("Relu", ["x"], [], "c")]), "0 outputs", "c"),
    "custom domain": (
        lambda: model_of([node("Magic", ["x"], ["y"], "m", domain="acme")], opsets=[("", 17), ("acme", 1)]),
        "custom operator",
        "m",
    ),
    "unknown operator": (lambda: model_of([node("Magic", ["x"], ["y"], "m")]), "no operator called", "m"),
    "operator from a later opset": (lambda: model_of([node("Gelu", ["x"], ["y"], "g")]), "does not exist yet", "g"),
    "no opset": (lambda: model_of(chain("a", "b"), opsets=[]), "names no opset", "a"),
    "weights as inputs, IR 3": (
        lambda: model_of([node("Add", ["x", "w"], ["y"])], ["x", "w"], weights=[weight("w")], ir_version=3),
        None,
        "",
    ),
    "weights as inputs": (
        lambda: model_of([node("Add", ["x", "w"], ["y"])], ["x", "w"], weights=[weight("w")]),
        "inputs include 1 weight",
        "w",
    ),
    "weight as output": (lambda: model_of(chain("a", "b"), outputs=["y", "w"], weights=[weight("w")]), None, ""),
    "newer IR": (lambda: model_of(chain("a", "b"), ir_version=99), "IR version is 99", ""),
    "newer opset": (lambda: model_of(chain("a", "b"), opsets=[("", 99)]), "opset 99", ""),
    "missing external data": (lambda: with_weight(point_outside), "gone.data, which is missing", "w"),
    "too little data": (lambda: with_weight(lambda w: setattr(w, "raw_data", b"123")), "damaged", "w"),
    "unknown weight type": (lambda: with_weight(lambda w: setattr(w, "data_type", 99)), "type 99", "w"),
    "undefined weight type": (lambda: with_weight(lambda w: setattr(w, "data_type", 0)), "type 0", "w"),
    "weight without data": (lambda: with_weight(lambda w: w.ClearField("raw_data")), "damaged", "w"),
    "Constant with too little data": (
        lambda: model_of(
            [node("Constant", [], ["y"], "k", value=TensorProto(data_type=1, dims=[1, 4], float_data=[1]))]
        ),
        "damaged",
        "k",
    ),
    "negative weight size": (lambda: with_weight(lambda w: w.dims.append(-3)), "damaged", "w"),
    "unknown input type": (lambda: model_of(chain("a", "b"), [tensor("x", kind=99)]), "no type", "x"),
    "shapes do not fit": (
        lambda: model_of(
            [node("Add", ["x", "w"], ["a"], "add"), node("Neg", ["a"], ["y"])], weights=[weight("w", [3])]
        ),
        "do not fit together",
        "add",
    ),
    "types do not fit": (
        lambda: model_of([node("Add", ["x", "i"], ["y"], "add")], ["x", tensor("i", kind=TensorProto.INT64)]),
        "do not fit together",
        "add",
    ),
    "misfit after a computed shape": (misfit_after_computed_shape, "do not fit together", "product"),
    "flat signal": (spectrum_of_a_flat_signal, "ONNX Runtime runs it", "stft"),
    "stale shape": (stale_shape, "records another", "a"),
    "missing attribute": (lambda: model_of([node("Concat", ["x"], ["y"], "c")]), "“axis” must be set", "c"),
    "wrong attribute": (lambda: model_of([node("Relu", ["x"], ["y"], "r", size=1)]), "no attribute “size”", "r"),
    "wrong attribute type": (lambda: model_of([node("Conv", ["x", "x"], ["y"], "c", strides=2)]), "type ints", "c"),
    "empty Constant": (
        lambda: model_of([node("Constant", [], ["k"], "k"), node("Add", ["x", "k"], ["y"])]),
        "fit",
        "k",
    ),
    "untyped attribute": (untyped_attribute, None, ""),
    "names that are not UTF-8": (latin_names, None, ""),
    "markup in names": (lambda: model_of(chain("<img src=x>&amp;\n\x1b[2J", "a/<b>/c" * 300)), None, ""),
    "branches": (branching, None, ""),
    "twin branches": (twin_branches, None, ""),
    "function called twice": (function_called_twice, None, ""),
    "function without its result": (lambda: function_called_twice("gone"), "Nothing produces", "gone"),
    "map output": (classifier_with_map, None, ""),
    "sparse Constant": (sparse_constant, None, ""),
}
