import platform
import sys

import pytest

from studio.core.devices.lookup import device_for, has_real_device
from studio.core.devices.target import Target, this_computer
from studio.core.jobs import StudioError
from studio.core.runtime import CannotRun
from tests.core.backends.library.libraries import with_qemu


@pytest.mark.skipif(sys.platform == "win32", reason="the program is a script")
def test_this_computer_runs_what_is_pushed_and_leaves_nothing(tmp_path):
    (program := tmp_path / "copy").write_text('#!/bin/sh\ncp "$1" out.txt; pwd; exit 3\n')
    program.chmod(0o755)
    (data := tmp_path / "a b;.txt").write_text("numbers")
    device = device_for(this_computer())
    device.push([program, data])
    finished = device.execute(program.name, [data.name])
    device.pull("out.txt", tmp_path / "back.txt")
    device.close()
    assert (finished.status, (tmp_path / "back.txt").read_text()) == (3, "numbers")
    assert not (tmp_path / finished.output).exists()
    assert device.is_local and has_real_device(this_computer())


@with_qemu
def test_baseline_code_is_emulated_on_the_oldest_processor():
    board = Target("aarch64", "linux")
    assert device_for(board).launcher[-1] == "cortex-a53"
    assert device_for(board, ["dotprod"]).launcher[-1] == "max"
    assert not has_real_device(board)


def test_a_target_without_a_device():
    with pytest.raises(CannotRun, match="QNX"):
        device_for(Target("aarch64", "qnx"))
    assert not has_real_device(Target("aarch64", "qnx"))


def test_an_unknown_processor_is_not_taken_for_x86(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "riscv64")
    with pytest.raises(StudioError, match="riscv64"):
        this_computer()
