"""Of a layer whose result is read in one row, only that row is computed."""

import numpy as np
import pytest

from tests.core.backends.library.cpu.nets import Net

TOKENS, WIDTH, HEADS = 12, 16, 2


def block(net, x):
    def heads(order):
        projected = net("MatMul", normal, net.normal(WIDTH, WIDTH, scale=0.3))
        return net("Transpose", net("Reshape", projected, [2, TOKENS, HEADS, -1]), perm=order)

    normal = net("LayerNormalization", x, net.normal(WIDTH), net.normal(WIDTH))
    scores = net("Add", net("MatMul", heads([0, 2, 1, 3]), heads([0, 2, 3, 1])), net.input(TOKENS, TOKENS))
    attended = net("Transpose", net("MatMul", net("Softmax", scores), heads([0, 2, 1, 3])), perm=[0, 2, 1, 3])
    x = net("Add", x, net("Reshape", attended, [2, TOKENS, WIDTH]))
    hidden = net("Gelu", net("MatMul", net.quantized(x, 2.0**-6, np.int16(0)), net.normal(WIDTH, 64)))
    return net("Add", net("MatMul", hidden, net.normal(64, WIDTH)), net.normal(TOKENS, 1))


def work(net, **options):
    return sum(kernel.operations for kernel in net.check(tolerance=2e-3, **options))


@pytest.mark.parametrize(
    "pick",
    [
        lambda net, x: net("Gather", x, 0, axis=1),
        lambda net, x: net("Gather", x, [-1], axis=-2),
        lambda net, x: net("Slice", x, [2, 5], [9, 6], [2, 1]),
    ],
)
def test_a_transformer_that_reads_one_token(pick):
    net = Net()
    pick(net, block(net, net.input(2, TOKENS, WIDTH)))
    assert work(net) < work(net, level=1) / 3
    assert work(net, debug=True) >= work(net, level=1), "every layer of a debug build can be read whole"


def test_through_flattened_tokens():
    net = Net()
    rows = net("Gemm", net.input(WIDTH, TOKENS), net.normal(WIDTH, 8), net.normal(TOKENS, 8), transA=1)
    centred = net("Sub", rows, net("ReduceMean", rows, [1]))
    net("Gather", net("Squeeze", net("Unsqueeze", centred, [0])), 3)
    assert work(net) <= work(net, level=1) / TOKENS


@pytest.mark.parametrize(
    "reader",
    [
        lambda net, x: [net("Gather", x, row, axis=1) for row in (0, 1)],
        lambda net, x: [net("Gather", x, 0, axis=1), net("Neg", x)],
        lambda net, x: net("Gather", x, net.feed(np.int64(3)), axis=1),
        lambda net, x: net("Gather", net("Softmax", x, axis=1), 3, axis=1),
        lambda net, x: net("Gather", net("LayerNormalization", x, net.normal(TOKENS, WIDTH), axis=1), 3, axis=1),
        lambda net, x: net("Gather", net("Reshape", x, [TOKENS, 2, WIDTH]), 3),
        lambda net, x: net("Gather", net("MatMul", net.normal(TOKENS, TOKENS), x), 3, axis=1),
        lambda net, x: net("Slice", x, [3], [0], [1], [-1]),
    ],
)
def test_rows_that_others_depend_on_are_all_computed(reader):
    net = Net()
    reader(net, net("MatMul", net.input(2, TOKENS, WIDTH), net.normal(WIDTH, WIDTH)))
    assert work(net) >= 2 * 2 * TOKENS * WIDTH * WIDTH
