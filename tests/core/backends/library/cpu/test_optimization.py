"""What each level does, what is fused, and what the code for each processor looks like."""

import re

import numpy as np
import pytest

from studio.core.devices.target import this_computer
from studio.core.jobs import Job, user_folder
from tests.core.backends.library.cpu.nets import Net, assert_matches, edge_cases, in_worker, require


def residual_block(net, quantized=False):
    def rounded(value):
        return net.quantized(value, 0.05, np.uint8(100)) if quantized else value

    def convolution(x, size):
        shape = (64, 64, size, size)
        weights = net.integer_weights(*shape, scale=0.002 / size) if quantized else net.normal(*shape, scale=0.1 / size)
        return net("Conv", x, weights, net.normal(64), pads=[size // 2] * 4)

    x = rounded(net.channels_last_input(1, 64, 16, 16))
    y = rounded(convolution(rounded(net("Relu", convolution(x, 1))), 3))
    return net("Transpose", rounded(net("Relu", net("Add", y, x))), perm=[0, 2, 3, 1])


def descriptions(kernels):
    return [kernel.description for kernel in kernels]


def test_each_level_adds_something():
    net = Net()
    residual_block(net)
    first, second, third = (descriptions(net.check(level=level)) for level in (1, 2, 3))
    assert not any("+" in description for description in first)
    assert second == [
        "Conv + Relu (1×1, 64→64, on 16×16, float32)",
        "Conv (3×3, 64→64, on 16×16, padding)",
        "Conv + Add + Relu (3×3, 64→64, on 16×16, float32)",
    ]
    assert "Conv + Add + Relu (3×3, 64→64, on 16×16, Winograd output)" in third


def test_level_four_times_tilings_once():
    net, lines = Net(), []
    net("Relu", net("MatMul", net.input(50, 96), net.normal(96, 80)))
    for _ in range(2):
        Job(on_log=lines.append).run(lambda: net.check(level=4))
    assert [line for line in lines if "tilings" in line] == [
        "Timed the tilings of 1 kernels; 0 were remembered.",
        "Timed the tilings of 0 kernels; 1 were remembered.",
    ]


def test_a_quantized_block_is_two_integer_kernels():
    net = Net()
    residual_block(net, quantized=True)
    kernels = net.check(step=0.05)
    working = [kernel for kernel in kernels if kernel.operations]
    assert [re.sub(r"int(8|16)", "int", kernel.description) for kernel in working] == [
        "Conv + Relu (1×1, 64→64, on 16×16, int)",
        "Conv + Add + Relu (3×3, 64→64, on 16×16, int)",
    ]
    assert len(kernels) == 4, "only the input's quantization and the padding are left"
    assert [kernel.operations for kernel in working] == [2 * 256 * 64 * 64, 2 * 256 * 576 * 64]


@pytest.mark.parametrize("cpu", ["native", "x86-64-v3", "cortex-a76"])
def test_the_largest_integers_neither_saturate_nor_overflow(cpu):
    net = Net()
    for dtype, depth in (("uint8", 4096), ("int8", 4096), ("uint16", 4096), ("int16", 4099)):
        limits = np.iinfo(dtype)
        x = net.feed(np.array([[limits.max], [limits.min]], dtype).repeat(depth, 1))
        weights = net("DequantizeLinear", np.array([[127, -128]], "i1").repeat(depth, 0), 1.0)
        net("MatMul", net("DequantizeLinear", x, 1.0), weights)
    net.check(cpu, tolerance=1e-4)


@pytest.mark.parametrize("cpu", ["cascadelake", "x86-64-v3"])
def test_weights_of_twelve_bits_are_multiplied_as_integers_without_overflow(cpu):
    net = Net()
    weights = np.full((1024, 3), 100, np.int16)
    weights[:, 0], weights[500:540, 1], weights[::50, 2] = -2048, 2047, 2047
    for dtype, first in (("uint16", 0), ("int16", 1), ("uint16", 2), ("uint8", 0)):
        x = net.feed(np.array([[np.iinfo(dtype).max], [np.iinfo(dtype).min]], dtype).repeat(1024, 1))
        net("MatMul", net("DequantizeLinear", x, 1.0), net("DequantizeLinear", weights[:, first:], 1.0))
    products = [label for label in descriptions(net.check(cpu, tolerance=1e-4)) if "arranging" not in label]
    assert len(products) == 4 and all(label.endswith("int16)") for label in products)


def test_quantized_tensors_pass_through_other_operators():
    net = Net()
    for zero in (np.uint8(77), np.int8(-3)):
        x = net.quantized(net.channels_last_input(1, 20, 7, 6), 0.03, zero)
        results = [
            net("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4),
            net("AveragePool", x, kernel_shape=[3, 3], pads=[1] * 4),
            net("GlobalAveragePool", x),
            net("Concat", x, x, axis=1),
            net("Concat", x, net.quantized(net.input(1, 3, 7, 6), 0.011, zero), axis=1),
            net("Pad", x, [0, 0, 1, 2] * 2),
            net("Resize", x, "", [1.0, 1, 2, 2], mode="linear"),
            net("Softmax", net("Flatten", x)),
            net("Mul", x, net("Sigmoid", x)),
            net("ConvTranspose", x, net.integer_weights(20, 5, 2, 2, axis=1, scale=0.002), strides=[2, 2]),
        ]
        for result in results:
            net("QuantizeLinear", result, 0.0237, zero)
    scales = np.array([0.01, 0.02, 0.04], "f4")
    net("QuantizeLinear", net.input(2, 3, 19), scales, np.array([1, 2, 3], "u1"))
    net.check(tolerance=0, step=1)


@pytest.mark.parametrize("cpu", ["native", "x86-64-v3", "cortex-a76"])
def test_activations_of_every_byte(cpu):
    net = Net()
    for zero in (np.uint8(90), np.int8(-7)):
        integers = net.feed(np.resize(np.arange(256, dtype="u1"), (3, 107)).view(zero.dtype))
        x = net("DequantizeLinear", integers, 0.047, zero)
        swish = net("Mul", x, net.quantized(net("Sigmoid", x), 1 / 256, np.uint8(0)))
        for result in (swish, net("HardSwish", x), net("Gelu", x), net("Mul", net("Tanh", x), net.input(3, 107))):
            net("QuantizeLinear", result, 0.0237, zero)
    net.check(cpu, tolerance=0, step=1)


def test_an_activation_of_bytes_may_give_floats():
    net = Net()
    x = net("DequantizeLinear", net.feed(np.resize(np.arange(256, dtype="u1"), 300)), 0.05, np.uint8(99))
    net("Mul", x, net("Sigmoid", x)), net("Elu", x), net("Softplus", net("Slice", x, [95], [102]))
    net.check(tolerance=1e-6)


@pytest.mark.parametrize("cpu", ["native", "x86-64-v3", "cortex-a76"])
def test_quantizing_rounds_to_even_and_saturates(cpu):
    net = Net()
    x = net.feed(np.array([*np.arange(-150, 150, 0.5), *[-np.inf, -1e30, -7e4, 7e4, 1e30, np.inf] * 11], "f4")[::-1])
    for zero in (np.uint8(0), np.int8(2), np.uint16(40000), np.int16(0)):
        net("QuantizeLinear", x, 1.0, zero), net("QuantizeLinear", net("Relu", x), 1.0, zero)
    net.check(cpu, tolerance=0)


@pytest.mark.parametrize("cpu", ["native", "cortex-a76"])
def test_edge_cases_follow_the_definition(cpu):
    require(cpu)
    net, expected = edge_cases()
    got = in_worker("build_and_run", net.model(), net.feeds, cpu)[0]
    for name, wanted in expected.items():
        np.testing.assert_array_equal(got[name], wanted, name)


def test_every_step_of_a_recurrent_layer_uses_the_same_weights_and_code(tmp_path):
    net = Net()
    weights = [net.normal(1, 256, size, scale=0.1) for size in (8, 64)]
    net("LSTM", net.input(20, 1, 8), *weights, net.normal(1, 512), hidden_size=64)
    net.check()
    assert in_worker("weight_bytes", net.model(), tmp_path) < 1.1 * sum(array.nbytes for array in weights)
    assert in_worker("kernel_count", net.model(), tmp_path) < 20


@pytest.mark.parametrize("axis", [0, 1])
def test_a_quantized_table_stays_in_integers(tmp_path, axis):
    net = Net()
    net("Gather", net.integer_weights(500, 70, axis=axis, zero=np.uint8(9)), net.feed(np.array([[3, -1, 499]])))
    net.check(tolerance=1e-6)
    assert in_worker("weight_bytes", net.model(), tmp_path) < 1.1 * 500 * 70


@pytest.mark.parametrize("cpu", ["native", "cortex-a72"])
def test_weights_are_stored_no_larger_than_the_model_has_them(tmp_path, cpu):
    net = Net()
    x, halves = net.channels_last_input(1, 32, 16, 16), net.normal(32, 32, 3, 3).astype("f2")
    halves.flat[:2] = 6e-8, -3e-5  # subnormal
    bytes_by_tensor = net("DequantizeLinear", net.random.integers(0, 256, (64, 32, 3, 3), "u1"), 0.01, np.uint8(90))
    net("Conv", x, net.normal(32, 32, 3, 3)), net("Conv", x, halves.astype("f4"))  # by Winograd
    net("Conv", x, net.integer_weights(32, 32, 3, 3)), net("Conv", x, net.integer_weights(64, 32, 3, 3), strides=[2, 2])
    net("Conv", net.quantized(x, 0.05, np.uint8(128)), bytes_by_tensor)
    assert sum("Winograd" in kernel.description for kernel in net.check(cpu)) >= 3
    assert in_worker("weight_bytes", net.model(), tmp_path, cpu) < 1.1 * 9 * 32 * (32 * 4 + 32 * 2 + 32 + 64 + 64)


def test_a_board_does_without_winograd_where_its_weights_would_be_large(tmp_path):
    net = Net()
    net("Conv", net.channels_last_input(1, 256, 16, 16), weights := net.normal(256, 256, 3, 3))
    on_pc, on_board = (in_worker("memory_bytes", net.model(), tmp_path, cpu) for cpu in ("native", "cortex-a72"))
    assert on_board < weights.nbytes < on_pc


def test_a_debug_build_gives_every_layer():
    net = Net()
    net("Softmax", net("Flatten", residual_block(net)))
    got, _ = in_worker("build_and_run", net.model(), net.feeds, debug=True)
    expected = net.expected(every_layer=True)
    assert got.keys() == expected.keys()
    for name, wanted in expected.items():
        assert_matches(got[name], wanted, 2e-5, 0, name)


def inner_loops(assembly):
    lines = re.sub(r"\n\s*(\.loc|\.Ltmp|\.cfi|#|//).*", "", assembly)
    for label, body in re.findall(r"\n(\.LBB\w+):(.*?)(?=\n\.LBB|$)", lines, re.DOTALL):
        if jump := re.search(rf"{re.escape(label)}\b", body):
            yield body[: jump.end()].strip().splitlines()


@pytest.mark.parametrize(
    ("cpu", "quantized", "instruction"),
    [
        ("cortex-a55", False, r"fmla\s+v\d+\.4s, v\d+\.4s, v\d+\.s\["),
        ("cortex-a55", True, r"sdot\s+v\d+\.4s, v\d+\.16b, v\d+\.4b\["),
        ("cortex-a72", True, r"smlal2?\s+v\d+\.4s"),
    ],
)
def test_arm_loops_are_vector_products_without_spills(tmp_path, cpu, quantized, instruction):
    net = Net()
    residual_block(net, quantized)
    loops = inner_loops(in_worker("assembly_for", net.model(), tmp_path, cpu))
    products = [loop for loop in loops if any(re.search(instruction, line) for line in loop)]
    hot = [loop for loop in products if not any(re.match(r"\s*st", line) and "[sp" not in line for line in loop)]
    assert len(hot) >= 2
    for loop in hot:
        assert not any("[sp" in line for line in loop)
        assert sum(bool(re.search(instruction, line)) for line in loop) > 0.65 * len(loop)


def test_arm_keeps_a_quantized_depthwise_layer_and_its_activation_in_vectors(tmp_path):
    net = Net()
    x = net.quantized(net.channels_last_input(1, 32, 16, 16), 0.05, np.uint8(100))
    y = net.quantized(net("Conv", x, net.integer_weights(32, 1, 3, 3), group=32, pads=[1] * 4), 0.05, np.uint8(100))
    net("Transpose", net("QuantizeLinear", net("Mul", y, net("Sigmoid", y)), 0.03, np.uint8(10)), perm=[0, 2, 3, 1])
    assembly = in_worker("assembly_for", net.model(), tmp_path, "cortex-a55")
    instructions = set(re.findall(r"^\t(\w+)\t", assembly, re.MULTILINE))
    assert {"sdot", "tbx"} <= instructions
    assert instructions.isdisjoint({"umov", "fdiv"})


@pytest.mark.parametrize("cpu", ["x86-64-v3", "cascadelake"])
def test_x86_loops_keep_their_tiles_in_registers(tmp_path, cpu):
    if this_computer().host != "x86_64":
        pytest.skip("it reads this computer's assembly")
    net = Net()
    x = net("Clip", net("Conv", net.input(1, 3, 49, 49), net.normal(32, 3, 3, 3), strides=[2, 2]), 0.0, 6.0)
    x = net.quantized(net("Clip", net("Conv", x, net.normal(48, 32, 1, 1)), 0.0, 6.0), 0.05, np.uint8(0))
    net("QuantizeLinear", net("Conv", x, net.integer_weights(64, 48, 1, 1)), 0.05, np.uint8(0))
    loops = inner_loops(in_worker("assembly_for", net.model(), tmp_path, cpu))
    hot = [loop for loop in loops if any(re.search("vfmadd231|vpdpbusd|vpmaddwd", line) for line in loop)]
    assert len(hot) >= 3
    assert not any("mm" in line and re.search(r"\(%r[sb]p\)", line) for loop in hot for line in loop)


def test_x86_spills_vectors_within_cache_lines(tmp_path):
    if this_computer().host != "x86_64":
        pytest.skip("it reads this computer's assembly")
    net = Net()
    x = net.quantized(net.channels_last_input(1, 16, 28, 28), 0.05, np.uint8(0))
    y = net("Conv", x, net.integer_weights(96, 16, 1, 1), net.normal(96))
    net("Transpose", net("QuantizeLinear", y, 0.05, np.uint8(0)), perm=[0, 2, 3, 1])
    kernels = in_worker("assembly_for", net.model(), tmp_path, "cascadelake").split("retq")
    spilling = [kernel for kernel in kernels if "64-byte Spill" in kernel]
    assert spilling and all(re.search(r"andq\s+\$-64, %rsp", kernel) for kernel in spilling)


@pytest.mark.parametrize("cpu", ["cascadelake", "x86-64-v3", "cortex-a72"])
def test_winograd_in_integers_is_exact_though_its_sums_wrap(cpu):
    net = Net()
    for dtype, side in (("uint8", 27), ("int8", 16)):
        limits = np.iinfo(dtype)
        pixels = net.random.choice(np.array([limits.min, limits.max], dtype), (1, side, side, 96))
        weights = net.random.choice(np.int8([-128, 127]), (96, 96, 3, 3))
        pixels[0, :3, :3] = np.where(weights[0].transpose(1, 2, 0) > 0, limits.max, limits.min)  # the largest sum
        x = net("DequantizeLinear", net("Transpose", net.feed(pixels), perm=[0, 3, 1, 2]), 1.0, np.array(3, dtype))
        net("Conv", x, net("DequantizeLinear", weights, 1.0), pads=[1] * 4)
    labels = descriptions(net.check(cpu, tolerance=2e-7))
    assert sum("Winograd products, int16" in label for label in labels) >= 1 + (cpu != "cascadelake")


def test_winograd_is_not_used_where_a_sum_could_outgrow_it():
    net = Net()
    x = net("DequantizeLinear", net.feed(np.full((1, 128, 16, 16), 255, "u1")), 1.0)
    net("Conv", x, net("DequantizeLinear", np.full((64, 128, 3, 3), 127, "i1"), 1.0))
    net.check("x86-64-v3", tolerance=1e-5)


def test_smooth_activations_of_integer_layers_are_near_at_every_size(tmp_path):
    require("cascadelake")
    net = Net()
    x = net("DequantizeLinear", net.feed(np.arange(256, dtype="u1").reshape(-1, 1)), 1.0, np.uint8(128))
    scales = net("DequantizeLinear", np.ones((1, 20), "i1"), np.geomspace(0.002, 1e5, 20, dtype="f4"), axis=1)
    for activation in (lambda y: net("Mul", y, net("Sigmoid", y)), lambda y: net("Gelu", y)):
        activation(net("MatMul", x, scales))
    got, _ = in_worker("build_and_run", net.model(), net.feeds, "cascadelake")
    for name, wanted in net.expected().items():
        np.testing.assert_allclose(got[name], wanted, rtol=5e-4, atol=5e-4)
    assert in_worker("assembly_for", net.model(), tmp_path, "cascadelake").count("vscalef") == 0


def test_the_heads_of_a_detector_are_written_straight_into_its_output():
    net, heads = Net(), []
    for side in (4, 2):
        y = net("Conv", net.channels_last_input(1, 8, side, side), net.normal(3 * 21, 8, 1, 1))
        y = net("Transpose", net("Reshape", y, [1, 3, 21, side, side]), perm=[0, 1, 3, 4, 2])
        boxes, scores = net("Split", y, [4, 17], axis=4, outputs=2)
        heads.append(net("Reshape", net("Concat", net("Exp", boxes), scores, axis=4), [1, -1, 21]))
    net("Concat", *heads, axis=1)
    assert len(net.check()) == 6, "for each head: the convolution, its boxes and its scores"


def test_other_weights_reuse_the_kernels_but_another_slope_or_a_damaged_cache_does_not():
    def reuses(scale, slope):
        net, lines = Net(), []
        net("LeakyRelu", net("MatMul", net.input(7, 19), net.normal(19, 23, scale=scale)), alpha=slope)
        Job(on_log=lines.append).run(net.check)
        return any("used again" in line for line in lines)

    assert [reuses(1, 0.1), reuses(2, 0.1), reuses(2, 0.2)] == [False, True, False]
    for file in (user_folder("cache") / "kernels").iterdir():
        file.write_bytes(file.read_bytes()[:60] + b"damage" + file.read_bytes()[66:])
    assert not reuses(2, 0.2)


def test_a_model_of_many_kernels_is_compiled_in_shares_which_are_all_kept():
    net, lines = Net(), []
    for columns in range(1, 20):
        net("MatMul", net.input(3, 5), net.normal(5, columns))
    assert len(net.check()) == 19
    Job(on_log=lines.append).run(net.check)
    assert any("used again" in line for line in lines)


def test_kernels_that_differ_in_their_limits_keep_them():
    net = Net()
    for high in (5.0, 9.0):
        net("Cast", net("Round", net("Clip", net.feed(np.arange(20, dtype="f4")), 1.0, high)), to=2)
    net.check(tolerance=0)


def test_matrix_products_of_bytes_on_arm():
    net = Net()
    residual_block(net, quantized=True)
    for rows, depth, columns in ((1, 16, 5), (7, 24, 18), (5, 12, 8)):
        net(
            "MatMul",
            net.quantized(net.input(rows, depth), 0.05, np.uint8(90)),
            net.integer_weights(depth, columns, axis=1),
        )
    net.check("cortex-a710", step=0.05)


def test_a_processor_without_matrix_products_refuses_them(tmp_path):
    require("cortex-a710")
    net = Net()
    net("Relu", net.input(4))
    assert in_worker("status_on", net.model(), tmp_path, "cortex-a710", "cortex-a76") == 3


def test_the_compiler_starts_without_pytorch():
    assert not in_worker("has_imported", "torch")


@pytest.mark.parametrize("cpu", ["x86-64-v3", "skylake-avx512"])
@pytest.mark.parametrize(("weight", "kind"), [(64, "int8"), (-64, "int8"), (65, "int16"), (-65, "int16")])
def test_without_vnni_bytes_are_multiplied_only_where_their_pairs_cannot_saturate(cpu, weight, kind):
    net = Net()
    x = net.quantized(net.feed(np.full((4, 64), 255, "f4")), 1.0, np.uint8(0))
    net("MatMul", x, net("DequantizeLinear", np.full((64, 32), weight, np.int8), 1.0, np.int8(0)))
    assert descriptions(net.check(cpu, tolerance=0))[-1].endswith(f"{kind})")


def test_windows_over_a_broadcast_and_over_a_mirrored_tensor():
    net = Net()
    mirrored = net("Slice", net.channels_last_input(1, 20, 9, 9), [-1, -1], [-10, -10], [2, 3], [-1, -1])
    for x in (net("Expand", net.input(1, 20, 1, 1), [1, 20, 9, 9]), mirrored):
        net("Conv", x, net.normal(20, 1, 3, 3), group=20)
        net("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2])
    net.check()


def test_a_channel_is_scaled_after_its_mean_is_taken():
    net = Net()
    x = net("Conv", net.channels_last_input(1, 8, 9, 9), net.normal(16, 8, 1, 1))
    net("GlobalAveragePool", net("Mul", x, net.normal(16, 1, 1)))
    assert not any("Mul" in description for description in descriptions(net.check()))
    net("GlobalAveragePool", net("Mul", x, net.normal(9, 1)))  # by rows, which the mean runs over
    assert any("Mul" in description for description in descriptions(net.check()))
