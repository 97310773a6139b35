"""Small models to edit, and the checks that every edited model must pass."""

import numpy as np
import onnx

from studio.core.jobs import scratch_folder
from studio.core.model import copy_model, save_model
from studio.core.project.document import with_declared_types
from tests.support import parse_model, random_array, run_onnx

X = random_array(2, 4)
W = random_array(4, 4)


def edited(model, *steps):
    for step in steps:
        model = copy_model(model)
        step.apply(model)
    return model


def saved_bytes(model):
    with scratch_folder() as folder:
        return save_model(with_declared_types(model), folder / "model.onnx")[0].read_bytes()


def outputs(model, **feeds):
    """What ONNX Runtime gives for the saved model, which must also pass ONNX's full check."""
    model = with_declared_types(model)
    onnx.checker.check_model(saved_bytes(model), full_check=True)
    return run_onnx(model, feeds or {"x": X})


def assert_gives(model, feeds=None, /, **wanted):
    got = outputs(model, **feeds or {})
    assert list(got) == list(wanted)
    for name, array in wanted.items():
        assert got[name].shape == np.shape(array)
        np.testing.assert_allclose(got[name], array, rtol=1e-5, atol=1e-6)


def operators(model):
    return [node.op_type for node in model.graph]


def chain():
    return parse_model(
        """chain (float[2,4] x) => (float[2,4] y) {
            [mul] a = MatMul(x, w)  [neg] b = Neg(a)  [act] y = LeakyRelu<alpha=0.1>(b) }""",
        w=W,
    )


def leaky(values, alpha=0.1):
    return np.where(values > 0, values, alpha * values)


def fork():
    return parse_model(
        """fork (float[2,4] x) => (float[2,4] y) {
            [relu] r = Relu(x)  [left] a = Mul(r, k)  [right] b = Add(r, k)  [join] y = Sub(a, b) }""",
        k=np.float32(3),
    )


def branching():
    """Both branches read `r` from outside, and both call their own value `t`."""
    return parse_model(
        """branching (float[2,4] x, bool c) => (float[2,4] y) {
            [relu] r = Relu(x)
            [choose] y = If(c) <
                then_branch = yes () => (float[2,4] u) { [first] t = Neg(r)  [double] u = Add(t, t) },
                else_branch = no () => (float[2,4] v) { [first] t = Exp(r)  [scale] v = Mul(t, k) } > }""",
        k=np.float32(3),
    )


def looping():
    """y = x + 3 * relu(x)"""
    return parse_model(
        """looping (float[2,4] x) => (float[2,4] y) {
            [relu] r = Relu(x)
            [loop] y = Loop(n, , x) <body = turn (int64 i, bool go, float[2,4] s) => (bool on, float[2,4] next) {
                [keep] on = Identity(go)  [sum] next = Add(s, r) }> }""",
        n=np.int64(3),
    )


def blocks(count=3):
    """Each block is MatMul, Div by a shared constant, Add of a shared mask, Softmax; then a Div of another kind."""
    lines = ["[mask] m = Neg(x)  [start] h0 = Relu(x)"]
    for n in range(count):
        lines.append(
            f'["/layer.{n}/MatMul"] s{n} = MatMul(h{n}, w{n})  ["/layer.{n}/Div"] d{n} = Div(s{n}, k)'
            f'["/layer.{n}/Add"] a{n} = Add(d{n}, m)  ["/layer.{n}/Softmax"] p{n} = Softmax(a{n})'
            f'["/layer.{n}/Div_1"] h{n + 1} = Div(p{n}, half)'
        )
    weights = {f"w{n}": random_array(4, 4, seed=n) for n in range(count)}
    text = f"blocks (float[2,4] x) => (float[2,4] h{count}) {{ {' '.join(lines)} }}"
    return parse_model(text, k=np.float32(8), half=np.float32(0.5), **weights)


RELU = np.maximum(X, 0)
YES, NO = {"x": X, "c": np.array(True)}, {"x": X, "c": np.array(False)}
THEN, ELSE, BODY = ("y", "then_branch"), ("y", "else_branch"), ("y", "body")
