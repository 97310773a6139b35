"""Plants single faults in any ONNX graph. Each kind changes one node in place, and says whether it applied."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

_SWAPS = (
    {"Relu": "Elu", "Sigmoid": "Tanh", "Tanh": "Softsign", "Abs": "Relu", "Erf": "Tanh", "Softmax": "LogSoftmax"}
    | {"Add": "Sub", "Sub": "Add", "Mul": "Add", "Div": "Mul", "Greater": "Less", "MaxPool": "AveragePool"}
    | {"ReduceMean": "ReduceMax", "ReduceMax": "ReduceMean", "GlobalAveragePool": "GlobalMaxPool"}
)
_WEIGHTED = ("Conv", "Gemm", "MatMul")
_DROPPABLE = ("Relu", "Sigmoid", "Tanh", "Abs", "LeakyRelu", "Softmax", "Add", "Mul", "Div", "BatchNormalization")


def nodes_of(graph):
    """Each node with its graph, in bodies too."""
    for node in graph.node:
        yield node, graph
        for attribute in node.attribute:
            if attribute.type == attribute.GRAPH:
                yield from nodes_of(attribute.g)


class Site:
    def __init__(self, model, index, rng):
        self.model, self.rng = model, rng
        self.node, self.graph = list(nodes_of(model.graph))[index]
        self.op = self.node.op_type

    def constant(self, index):
        name = self.node.input[index] if index < len(self.node.input) else ""
        for tensor in (*self.model.graph.initializer, *self.graph.initializer):
            if tensor.name == name:
                return numpy_helper.to_array(tensor).copy()
        made = (node for node in self.graph.node if node.op_type == "Constant" and node.output[0] == name)
        return next((numpy_helper.to_array(node.attribute[0].t).copy() for node in made), None)

    def store(self, name, array):
        self.model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
        self.model.ir_version = max(self.model.ir_version, 4)
        return name

    def change(self, index, function):
        """Give this node alone another value of a constant input."""
        if (old := self.constant(index)) is None or not old.size:
            return False
        self.node.input[index] = self.store("mutated", np.asarray(function(old), old.dtype))
        return True

    def attribute(self, name):
        return next((each for each in self.node.attribute if each.name == name), None)

    def one_moved(self, array):
        array.flat[self.rng.integers(array.size)] += self.rng.choice([-1, 1]) * max(np.abs(array).max(), 0.5)
        return array


def operator(site):
    if site.op not in _SWAPS:
        return False
    site.node.op_type = _SWAPS[site.op]
    return True


def relu6(site):
    if site.op != "Relu":
        return False
    site.node.op_type = "Clip"
    if next(each.version for each in site.model.opset_import if not each.domain) < 11:
        site.node.attribute.extend([helper.make_attribute("min", 0.0), helper.make_attribute("max", 6.0)])
    else:
        site.node.input.extend([site.store("lowest", np.float32(0)), site.store("highest", np.float32(6))])
    return True


def attribute(site):
    if (pads := site.attribute("pads")) and len(pads.ints) == 4 and pads.ints[0]:
        pads.ints[0], pads.ints[2] = pads.ints[0] - 1, pads.ints[2] + 1
    elif alpha := site.attribute("alpha"):
        alpha.f *= site.rng.uniform(1.2, 2)
    else:
        return False
    return True


def axis(site):
    if site.op != "Softmax" or not (found := site.attribute("axis")):
        return False
    found.i -= 1
    return True


def epsilon(site):
    if found := site.attribute("epsilon"):
        found.f = 1e-3 if found.f < 1e-4 else 1e-5
    return bool(found)


def one_weight(site):
    return site.op in _WEIGHTED and site.change(1, site.one_moved)


def all_weights(site):
    return site.op in _WEIGHTED and site.change(1, lambda old: old * site.rng.uniform(1.01, 1.1))


def bias(site):
    return site.op in ("Conv", "Gemm", "BatchNormalization", "LayerNormalization") and site.change(2, site.one_moved)


def constant(site):
    is_arithmetic = site.op in ("Add", "Sub", "Mul", "Div", "Pow", "Greater")
    return is_arithmetic and site.change(1, lambda old: old * site.rng.uniform(1.1, 2))


def operands_swapped(site):
    if site.op not in ("Sub", "Div", "Concat", "MatMul", "Greater") or len(set(site.node.input)) < 2:
        return False
    site.node.input[0], site.node.input[1] = site.node.input[1], site.node.input[0]
    return True


def rewired(site):
    """It reads what the node before it reads."""
    before = next((node for node, _ in nodes_of(site.model.graph) if set(site.node.input[:1]) & set(node.output)), None)
    if before is None or not before.input or before.op_type.endswith("izeLinear"):
        return False
    site.node.input[0] = before.input[0]
    return True


def node_dropped(site):
    if site.op not in _DROPPABLE:
        return False
    site.node.op_type = "Identity"
    del site.node.input[1:], site.node.attribute[:]
    return True


def branches_swapped(site):
    for branch in site.node.attribute if site.op == "If" else ():
        branch.name = "else_branch" if branch.name == "then_branch" else "then_branch"
    return site.op == "If"


def trip_count(site):
    return site.op == "Loop" and site.change(0, lambda old: old + site.rng.choice([-1, 1]))


def first_turn_repeated(site):
    """In a loop's body, it reads the counter or the state as they were on the first turn."""
    loop = next(
        (node for node, _ in nodes_of(site.model.graph) if any(x.g is site.graph for x in node.attribute)), None
    )
    if loop is None or loop.op_type != "Loop":
        return False
    counter, _, *state = (each.name for each in site.graph.input)
    starts = dict(zip(state, loop.input[2:], strict=True))
    for index, name in enumerate(site.node.input):
        if name == counter or name in starts:
            site.node.input[index] = starts.get(name) or site.store("first", np.int64(0))
            return True
    return False


def nms_setting(site):
    index, factor = site.rng.integers(2, 5), site.rng.choice([0, 0.5, 1.5])
    return site.op == "NonMaxSuppression" and site.change(index, lambda old: old * factor)


def scale(site):
    return site.op.endswith("izeLinear") and site.change(1, lambda old: old * site.rng.choice([0.5, 1.2, 3]))


def zero_point(site):
    step = site.rng.choice([1, 10, 60])
    return site.op.endswith("izeLinear") and site.change(
        2, lambda old: old.astype(int) + np.where(old > 60, -step, step)
    )


def _reverse(site, ends):
    if site.node is not site.model.graph.node[0] or len(ends) < 2:
        return False
    ends.reverse()
    return True


def input_order(site):
    return _reverse(site, site.model.graph.input)


def output_order(site):
    return _reverse(site, site.model.graph.output)


IN_NODES = [
    *(operator, relu6, attribute, axis, epsilon, one_weight, all_weights, bias, constant, operands_swapped, rewired),
    *(node_dropped, branches_swapped, trip_count, first_turn_repeated, nms_setting, scale, zero_point),
]
ALL_KINDS = [*IN_NODES, input_order, output_order]


def mutants(model, kinds, per_kind, runs, seed=0):
    """Up to `per_kind` mutants of each kind for which `runs` is true, each with its kind and its place."""
    rng, count = np.random.default_rng(seed), len(list(nodes_of(model.graph)))
    for kind in kinds:
        found, copy = 0, None
        for index in np.tile(rng.permutation(count), per_kind if kind in (nms_setting, trip_count) else 1):
            copy = copy or onnx.ModelProto.FromString(model.SerializeToString())
            site = Site(copy, index, rng)
            if not kind(site):
                continue
            if runs(copy):
                found += 1
                inside = "" if site.graph.name == model.graph.name else f" in {site.graph.name}"
                yield kind.__name__, f"{site.op} {site.node.output[0]}{inside}", copy
            copy = None
            if found == per_kind:
                break
