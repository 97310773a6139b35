"""Attention as one kernel."""

import numpy as np
import pytest

from tests.core.backends.library.cpu.nets import Net, in_worker, require

LOWEST = np.finfo("f4").min


def attention(net, batch, queries, keys, features, columns, mask=lambda scores: scores, guard=False):
    scores = net("MatMul", net.input(*batch, queries, features), net.input(*batch, features, keys))
    weights = net("Softmax", mask(net("Div", scores, float(np.sqrt(features)))))
    weights = net("Where", net("IsNaN", weights), 0.0, weights) if guard else weights
    return net("MatMul", weights, net.input(*batch, keys, columns))


def kinds(kernels):
    return [kernel.description.rpartition(" ")[2] for kernel in kernels if kernel.description.startswith("Attention")]


@pytest.mark.parametrize("cpu", ["skylake-avx512", "x86-64-v3"])
def test_each_kind_of_mask_and_ragged_sizes(cpu):
    net = Net()
    padding, causal = np.float32([[0] * 9 + [LOWEST] * 4, [LOWEST] * 13]), np.tri(13, dtype=bool)
    hidden = np.where(np.tri(9, 5, -1), 0, -np.inf).astype("f4")  # the first query sees no key
    attention(net, (2, 3), 53, 13, 6, 21, lambda scores: net("Add", net.feed(padding.reshape(2, 1, 1, 13)), scores))
    attention(net, (2,), 13, 13, 33, 70, lambda x: net("Add", net("Where", causal, x, LOWEST), net.input(2, 13, 13)))
    attention(net, (), 9, 5, 8, 8, lambda scores: net("Add", scores, hidden), guard=True)
    assert kinds(net.check(cpu)) == ["float32)"] * 3


@pytest.mark.parametrize("cpu", ["cascadelake", "x86-64-v3"])
def test_before_a_quantizer_it_multiplies_integers(cpu):
    net = Net()
    net.quantized(attention(net, (1, 2), 50, 37, 40, 24), 0.02, np.uint8(128))
    same = net.feed(np.full((8, 64), -3, "f4"))  # every product is the largest
    weights = net("Softmax", net("MatMul", same, net("Transpose", same)))
    net.quantized(net("MatMul", weights, same), 0.1, np.uint8(128))
    assert kinds(net.check(cpu, step=0.021)) == ["int16)"] * 2


def test_integers_keep_a_nan():
    require("znver4:half")
    net = Net()
    name = attention(net, (3,), 8, 8, 8, 8)
    for head, array in enumerate(net.feeds.values()):
        array[head, 2, 3] = np.nan
    outputs, kernels = in_worker("build_and_run", net.model(), net.feeds, "znver4:half")
    assert kinds(kernels) == ["int16)"]
    assert np.isnan(outputs[name][np.isnan(net.expected()[name])]).all()


def test_what_only_looks_like_attention_is_left_alone():
    net = Net()
    x = net.input(2, 9, 9)
    net("MatMul", net("Softmax", net("MatMul", x, x), axis=1), x)
    net("MatMul", net("Softmax", net("Where", np.tri(9, dtype=bool), net("MatMul", x, x), -2.0)), x)
    net("MatMul", net("Softmax", net("Mul", net("Add", net("MatMul", x, x), x), 0.5)), x)
    net("MatMul", net("Softmax", net("Add", net("MatMul", net.input(2, 1, 9), x), x)), x)
    assert not kinds(net.check())
