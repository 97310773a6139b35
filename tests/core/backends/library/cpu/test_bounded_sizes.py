"""Sizes that depend on the data, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from studio.core.jobs import StudioError, call_in_worker
from tests.core.backends.library.cpu.nets import Net, assert_matches, in_worker

LAST = np.iinfo(np.int64).max


def chosen_rows(net, table, is_kept):
    return net("GatherND", table, net("Transpose", net("NonZero", is_kept)))


def length_of(net, value):
    return net("Shape", value, end=1)


@pytest.mark.parametrize("cpu", ["native", "cortex-a72"])
def test_non_max_suppression_and_long_top_k(cpu):
    net = Net()
    boxes = net.feed(net.random.uniform(0, 1, (2, 150, 4)).astype("f4"))  # in any order of corners
    scores = net.feed(net.random.integers(0, 40, (2, 3, 150)).astype("f4") / 40)  # with ties
    net("NonMaxSuppression", boxes, scores, [LAST], [0.3], [0.5])
    net("NonMaxSuppression", boxes, scores, [7], net.feed(np.float32([0.1])), center_point_box=1)
    net("NonMaxSuppression", boxes, scores, [7], [0.5], [2.0])
    across = net("Transpose", net.feed(np.round(net.normal(3001, 2), 1) * np.float32([1, -0.0])))
    net("TopK", across, [40], outputs=2), net("TopK", across, [3001], largest=0, outputs=2)
    net.check(cpu)


def padded_cases():
    net = Net()
    table, first, second = net.input(12, 4), net.feed(np.zeros(12, bool)), net.feed(np.zeros(9, bool))
    rows, others = chosen_rows(net, table, first), net("Compress", table, second, axis=0)
    count, column = length_of(net, rows), net("Gather", rows, 1, axis=1)
    net("NonZero", net("Greater", net("Transpose", rows), 0.0)), net("Compress", rows, net.feed(np.zeros(3, bool)))
    joined = net("Concat", rows, table, others, axis=0)
    net("Gather", joined, [0, -1]), net("Softmax", joined, axis=0), net("ArgMax", joined), net("Size", joined)
    net("ReduceMean", joined, [0]), net("ReduceMin", joined), net("ReduceSum", rows, [1], keepdims=0)
    net("Slice", joined, [-2], [1], [0], [-3]), net("Slice", joined, count, [-1], [0], [2])
    net("Split", joined, np.int64([1, 3]), axis=1, outputs=2)
    net("Reshape", net("Transpose", joined), [-1, 2]), net("Reshape", joined, [2, -1]), net("Flatten", joined, axis=0)
    net("Mul", net("Unsqueeze", column, [1]), net("Gather", others, 0, axis=1))
    net("Add", joined, net("Slice", net("Concat", others, table, axis=0), [0], [1]))
    net("TopK", column, net("Min", count, [3]), outputs=2), net("Tile", rows, [2, 1])
    net("Pad", rows, net("Concat", [1, 0], net("Sub", [5], count), [1], axis=0), 7.0)
    net("Range", 2, net("Squeeze", net("Mul", count, [3])), 2), net("ConstantOfShape", net("Shape", rows))
    net("Expand", [1.0, 2.0], net("Concat", count, [2], axis=0)), net("MatMul", joined, net.normal(4, 3))
    net("ScatterND", table, net("Transpose", net("NonZero", first)), net("Neg", rows))
    net("GatherElements", joined, net("Cast", net("Less", rows, 0.0), to=TensorProto.INT64), axis=0)
    boxes, scores = net("Unsqueeze", joined, [0]), net("Unsqueeze", net("Gather", joined, 0, axis=1), [0, 1])
    net("NonMaxSuppression", boxes, scores, [LAST], [0.2])
    branches = {
        f"{name}_branch": helper.make_graph(
            [helper.make_node("Neg", [read], [name])], name, [], [helper.make_tensor_value_info(name, 1, None)]
        )
        for name, read in (("then", others), ("else", rows))
    }
    net("If", net("Equal", count, [0]), **branches)
    return net, [name for name, array in net.feeds.items() if array.dtype == bool]


def test_what_follows_non_zero_and_compress_sees_only_the_used_part():
    net, masks = padded_cases()
    runs = [
        net.feeds | {name: net.random.random(len(net.feeds[name])) < share for name in masks}
        for share in (0, 0.2, 0.6, 1)
    ]
    for feeds, outputs in zip(runs, in_worker("build_and_run_each", net.model(), runs), strict=True):
        net.feeds = feeds
        for name, wanted in net.expected().items():
            assert_matches(outputs[name], wanted, 2e-5, 0, name)


def test_a_size_with_no_bound_is_refused_with_the_other_obstacles():
    net = Net()
    rows = chosen_rows(net, net.input(5, 2, 2), net.feed(np.ones(5, bool)))
    net("Relu", net("Det", rows))
    net("Expand", rows, net("Cast", net("ReduceMax", rows, [1, 2], keepdims=0), to=TensorProto.INT64))
    _, unsupported = call_in_worker("TVM", "studio.core.backends.library.legalize:legalize", net.model(), "cpu")
    assert [(node.op_type, "depends on the data" in node.reason) for node in unsupported] == [
        ("Det", True),
        ("Expand", True),
    ]


def test_gather_nd_fails_the_run_on_an_index_outside_its_own_axis():
    net = Net()
    net("GatherND", net.input(2, 3, 4, 5), net.feed(np.int64([[[0, -1], [2, 3]], [[-3, 0], [1, 1]]])), batch_dims=1)
    net.check()
    net.feeds["in1"][0, 0] = [0, 4]
    with pytest.raises(StudioError, match="out of range"):
        in_worker("build_and_run", net.model(), net.feeds)
