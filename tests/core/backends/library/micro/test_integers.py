"""The integer kernels give, to the bit, what LiteRT's reference kernels give. TensorFlow Lite Micro has the same."""

import os
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from studio.core import BuildOptions, build_libraries
from studio.core.backends.library.micro.copying import copy_layer
from studio.core.backends.library.micro.layers import Block
from studio.core.backends.library.running import open_library
from studio.core.devices.microcontrollers import CORES
from studio.core.formats.tflite import LITERT
from studio.core.formats.tflite.engine import RUNNER
from studio.core.jobs import worker
from tests.core.backends.library.micro import nets

slow = pytest.mark.skipif(not os.environ.get("MODEL_STUDIO_SLOW_TESTS"), reason="slow")


def on_core(cpu, *marks):
    emulated = pytest.mark.skipif(not shutil.which(CORES[cpu].machine.program), reason="needs qemu-system")
    return pytest.param(cpu, marks=[emulated, *marks])


def assert_exact(net, cpu, folder):
    path, inputs, outputs = net.save(folder / "net.tflite"), net.graph.inputs, net.graph.outputs
    with worker(LITERT) as process:
        runner = process.create(RUNNER, path, 0, None, inputs, outputs, False)
        runner.call("use_reference_kernels")
        expected = runner.call("outputs", {index: net.feeds[net.name(index)] for index in inputs}, outputs)
    built = build_libraries(BuildOptions(files=[path], save=folder, os="none", cpu=cpu, no_check=True)).each[0]
    assert not built.notes  # one would say that the general kernels were used
    with open_library(built.manifest, built.folder) as engine:
        found = engine.run(net.feeds)
    for index, array in zip(outputs, expected, strict=True):
        np.testing.assert_array_equal(found[net.name(index)], array, net.name(index))
    return expected


QUICK = ("cortex-m0plus", "cortex-m4", "cortex-m55")


@pytest.mark.parametrize("cpu", [on_core(cpu, *[slow] * (cpu not in QUICK)) for cpu in CORES])
def test_every_kernel(cpu, tmp_path):
    expected = assert_exact(nets.every_kernel(), cpu, tmp_path)
    assert all(len(np.unique(array)) > 1 for array in expected)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("cpu", [on_core(cpu, slow) for cpu in QUICK])
def test_random_windows(cpu, seed, tmp_path):
    assert_exact(nets.random_windows(seed), cpu, tmp_path)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 5), min_size=1, max_size=4), st.randoms())
def test_a_copy_finds_its_loops(shape, random):
    places = np.arange(np.prod(shape)).reshape(shape).transpose(random.sample(range(len(shape)), len(shape)))
    places = places[tuple(slice(None, None, random.choice([1, 2, -1])) for _ in shape)].repeat(random.randint(1, 2), 0)
    fields = copy_layer(Block(0), places, Block(0), np.arange(places.size)).fields
    moves = np.array([[fields["from"], fields["to"]]])
    for count, *step in fields["loops"]:
        moves = (moves[:, None] + np.arange(count)[:, None] * step).reshape(-1, 2)
    assert moves.tolist() == [[place, at] for at, place in enumerate(places.ravel())]
