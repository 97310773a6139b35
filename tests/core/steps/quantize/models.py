"""Small models with the troubles of real ones, and ways to quantize and measure them."""

import numpy as np

from studio.core.model import all_nodes, copy_model
from studio.core.steps.quantize import Quantize
from tests.support import parse_model, random_array, relative_error, run_onnx

SHAPE = (1, 3, 16, 16)
UNSEEN = {"x": random_array(*SHAPE, seed=999)}
UNEVEN = np.float32([300, 1, 0.02, 1, 40, 0.1, 1, 5])  # the ranges of eight channels


def quantized(model, **options):
    result = copy_model(model)
    return result, Quantize(**options).apply(result)


def error_of(model, result, feeds=UNSEEN):
    expected, got = run_onnx(model, feeds), run_onnx(result, feeds)
    return max(relative_error(expected[name], got[name]) for name in expected)


def types_fed_to(model, operator, index):
    return {node.inputs[index].dtype for node in all_nodes(model) if node.op_type == operator}


def uneven_channels(between="b = Relu(a)", **constants):
    """Some channels are far larger than others, and the second layer needs them all alike."""
    return parse_model(
        f"""g (float[1,3,16,16] x) => (float[1,8,16,16] y) {{
            [first] a = Conv(x, w1, b1)  {between}  [second] c = Conv(b, w2, b2)  [third] y = Conv(c, w3)
        }}""",
        w1=random_array(8, 3, 1, 1) * UNEVEN[:, None, None, None],
        b1=random_array(8) * UNEVEN / 4,
        w2=random_array(8, 8, 1, 1, seed=1) / UNEVEN[:, None, None],
        b2=random_array(8),
        w3=random_array(8, 8, 1, 1, seed=2),
        **constants,
    )


def with_a_fragile_layer(depth=3):
    """The layer "fragile" takes the difference of two channels that are nearly equal, which no scale can mend."""
    first = random_array(4, 3, 1, 1)
    first[1] = first[0] + random_array(3, 1, 1, seed=5) / 300
    fragile = np.eye(4, dtype="f4")
    fragile[0, :2] = 300, -300
    rotations = {f"w{at}": np.linalg.qr(random_array(4, 4, seed=at))[0][..., None, None] for at in range(depth)}
    rest = " ".join(f"[layer{at}] t{at + 1} = Conv(t{at}, w{at})" for at in range(depth))
    return parse_model(
        f"""g (float[1,3,16,16] x) => (float[1,4,16,16] t{depth}) {{
            [first] a = Conv(x, first)  [fragile] t0 = Conv(a, fragile)  {rest}
        }}""",
        first=first,
        fragile=fragile[..., None, None],
        **rotations,
    )
