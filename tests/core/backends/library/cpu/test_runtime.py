"""The C interface: handles, threads, memory, and the check of the processor."""

import ctypes
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from studio.core.backends.library.cpu.memory_planning import plan_memory
from studio.core.backends.library.linking import linker_for
from studio.core.backends.library.linking.base import C_FLAGS
from studio.core.backends.library.linking.zig import zig_program
from studio.core.devices.target import this_computer
from studio.core.jobs import RESOURCES, StudioError, call_in_worker
from tests.core.backends.library.cpu.nets import Net, in_worker, require


def layers():
    net = Net()
    x = net.input(1, 32, 24, 24)
    for _ in range(3):
        x = net("Softmax", net("Conv", x, net.normal(32, 32, 3, 3, scale=0.1), pads=[1] * 4), axis=1)
    return net


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return ctypes.CDLL(str(in_worker("link_here", layers().model(), tmp_path_factory.mktemp("library"))))


def open_handle(library, threads):
    handle = ctypes.c_void_p()
    assert library.net_open(threads, ctypes.byref(handle)) == 0
    return handle


def run(library, handle, x):
    """With buffers at odd addresses."""
    given, result = (np.zeros(x.nbytes + 1, "u1")[1:] for _ in range(2))
    given[:] = x.reshape(-1).view("u1")
    assert library.net_run(handle, *(ctypes.byref(ctypes.c_void_p(y.ctypes.data)) for y in (given, result))) == 0
    return result.copy().view("f4").reshape(x.shape)


def test_handles_run_at_once_and_give_the_same_bits_with_any_number_of_threads(library):
    net = layers()
    alone = open_handle(library, 1)
    inputs = [net.feeds["in0"] * factor for factor in (1, -1, 2, 3)]
    expected = [run(library, alone, x) for x in inputs]
    library.net_close(alone)
    np.testing.assert_allclose(expected[0], *net.expected().values(), atol=1e-5)

    def repeat(index):
        handle = open_handle(library, (0, 2, 3, 7)[index])
        same = all(np.array_equal(run(library, handle, inputs[index]), expected[index]) for _ in range(100))
        library.net_close(handle)
        return same

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(repeat, range(4)))


def test_threads_sleep_when_idle_and_go_with_their_handle(library):
    process = psutil.Process()
    before = {thread.id for thread in process.threads()}
    handle = open_handle(library, 4)
    started = {thread.id for thread in process.threads()} - before
    assert len(started) == 3
    run(library, handle, layers().feeds["in0"])
    time.sleep(0.5)
    assert sum(thread.user_time + thread.system_time for thread in process.threads() if thread.id in started) < 0.1
    library.net_close(handle)
    time.sleep(0.05)
    assert started.isdisjoint(thread.id for thread in process.threads())


def test_the_other_threads_are_left_out_while_they_do_not_help(tmp_path):
    source, compiler = Path(__file__).with_name("thread_tuning.c"), linker_for(this_computer()).compiler()
    subprocess.run([*compiler, "-I", RESOURCES / "runtime", source, "-o", tmp_path / "tuner"], check=True)
    parallel_and_serial = "6e-5 4e-5  3.5e-5 4e-5  1e-5 4e-5  6e-5 4e-5  0.02 0.01".split()  # noqa: SIM905
    printed = subprocess.run([tmp_path / "tuner", *parallel_and_serial], capture_output=True, check=True).stdout
    assert list(map(int, printed.split())) == [505, 7, 0, 505, 0]


def test_opening_and_closing_leaks_nothing(library):
    x, sizes = layers().feeds["in0"], []
    for _ in range(200):
        handle = open_handle(library, 2)
        run(library, handle, x)
        library.net_close(handle)
        sizes.append(psutil.Process().memory_info().rss)
    assert sizes[-1] - sizes[20] < 4 << 20


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_runs_and_closes_a_handle(library):
    script = f"""
import ctypes, os, signal, time
library, handle = ctypes.CDLL({library._name!r}), ctypes.c_void_p()
buffers = [ctypes.create_string_buffer(4 * 32 * 24 * 24) for _ in range(2)]
pointers = [ctypes.byref(ctypes.c_void_p(ctypes.addressof(each))) for each in buffers]
assert library.net_open(3, ctypes.byref(handle)) == 0
time.sleep(0.3)
if not os.fork():
    signal.alarm(20)
    assert library.net_run(handle, *pointers) == 0 and any(buffers[1].raw)
    library.net_close(handle)
    os._exit(0)
assert os.wait()[1] == 0
"""
    subprocess.run([sys.executable, "-I", "-S", "-c", script], check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_the_quota_of_a_cgroup_or_of_one_above_it(tmp_path):
    source, compiler = Path(__file__).with_name("cgroups.c"), linker_for(this_computer()).compiler()
    subprocess.run([*compiler, "-O2", "-s", "-I", RESOURCES / "runtime", source, "-o", tmp_path / "cores"], check=True)
    files = {
        "a/cpu.max": "250000 100000",
        "a/b/cpu.max": "max 100000",
        "a/c/cpu.max": "50000 100000",
        "cpu,cpuacct/cpu.cfs_quota_us": "400000",
        "cpu,cpuacct/cpu.cfs_period_us": "100000",
        "cpu,cpuacct/free/cpu.cfs_quota_us": "-1",
        "cpu,cpuacct/free/cpu.cfs_period_us": "100000",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    memberships = {
        "0::/a/b": 3,
        "0::/a/c": 1,
        "5:cpuset:/a/c\n4:cpu,cpuacct:/free\n0::/": 4,
        "0::/": 0,
        "0::" + "/x" * 3000: 0,
    }
    for lines, cores in memberships.items():
        (tmp_path / "groups").write_text(f"{lines}\n")
        assert int(subprocess.check_output([tmp_path / "cores", tmp_path / "groups", tmp_path])) == cores, lines


def test_on_qnx_the_processor_is_asked_by_trying_the_instruction(tmp_path):
    """QNX's code, with Linux's C library under it."""
    require("cortex-a76")
    (tmp_path / "ask.c").write_text(
        '#include "processor.h"\nint main(void) { return has_dot_product() + has_dot_product(); }'
    )
    compiler = [zig_program(), "cc", "-target", "aarch64-linux-musl", "-D__QNX__", "-I", RESOURCES / "runtime"]
    compiler += ["-mcpu=baseline", "-static", "-s", *C_FLAGS]  # as for Android's self-test, so that zig builds one musl
    subprocess.run([*compiler, "ask.c", "-o", "ask"], cwd=tmp_path, check=True)
    found = [subprocess.run(["qemu-aarch64", "-cpu", f"cortex-a{n}", tmp_path / "ask"]).returncode for n in (53, 76)]
    assert found == [0, 2]


def test_null_arguments_give_a_code(library):
    handle, null = open_handle(library, 1), ctypes.byref(ctypes.c_void_p())
    assert [library.net_open(1, None), library.net_run(None, null, null), library.net_run(handle, null, null)] == [
        1
    ] * 3
    library.net_close(handle)
    library.net_close(None)


@pytest.mark.parametrize(
    ("cpu", "older"), [("cortex-a76", "cortex-a53"), ("cascadelake", "Haswell"), ("haswell", "Nehalem")]
)
def test_an_older_processor_gets_a_code_and_no_crash(tmp_path, cpu, older):
    require("cortex-a76")
    if not cpu.startswith("cortex") and (this_computer().host != "x86_64" or not shutil.which("qemu-x86_64")):
        pytest.skip("needs qemu-x86_64 on x86-64")
    net = Net()
    net("Relu", net.input(40))
    assert in_worker("status_on", net.model(), tmp_path, cpu, older) == 3


def test_an_unknown_processor_is_named():
    with pytest.raises(StudioError, match='no aarch64 processor called "pentium"'):
        call_in_worker(
            "TVM", "studio.core.backends.library.cpu.toolchain:find_processor", "aarch64-linux-gnu", "pentium"
        )


@given(st.lists(st.sets(st.integers(0, 9), max_size=4), max_size=12), st.lists(st.integers(1, 999), min_size=10))
def test_buffers_that_live_together_do_not_overlap(steps, sizes):
    offsets, total = plan_memory(steps, dict(enumerate(sizes)))
    for index in range(len(steps)):
        alive = set().union(*steps[: index + 1]) & set().union(*steps[index:])
        spans = sorted((offsets[key], offsets[key] + sizes[key]) for key in alive)
        assert all(start % 64 == 0 for start, _ in spans)
        assert all(end <= start for (_, end), (start, _) in zip(spans, [*spans[1:], (total, 0)], strict=False))


def test_a_chain_reuses_its_memory():
    assert plan_memory([[index, index + 1] for index in range(50)], dict.fromkeys(range(51), 64))[1] == 128
