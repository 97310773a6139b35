"""32-bit Arm with Linux, under qemu-user."""

import subprocess
from pathlib import Path

import pytest

from studio.core.backends.library.linking.elf import read_elf
from studio.core.jobs import StudioError
from tests.core.backends.library.libraries import build_model, on_linux, with_qemu
from tests.support import small_cnn

SYSTEM = Path("/usr/arm-linux-gnueabihf")


@on_linux
@with_qemu
@pytest.mark.skipif(not SYSTEM.is_dir(), reason="needs libc6-armhf-cross")
def test_a_raspberry_pi_with_a_32_bit_system(tmp_path):
    built = build_model(small_cnn(), tmp_path, host="armv7", cpu="cortex-a7")
    assert built.verdict.kind == "same" and "qemu" in built.verdict.sentence
    assert read_elf(built.library).host == "armv7"

    def self_test(cpu):
        command = ["qemu-arm", "-L", SYSTEM, "-cpu", cpu, built.folder / "net_selftest" / "selftest", "2"]
        finished = subprocess.run(command, capture_output=True, text=True)
        return finished.stdout + finished.stderr

    assert "PASSED" in self_test("cortex-a7")
    assert "lacks instructions" in self_test("cortex-a9")  # which has no fused multiply-add


@pytest.mark.parametrize("settings", [{"os": "android"}, {"os": "windows"}, {"accelerator": "gpu"}])
def test_only_linux_and_the_processor(tmp_path, settings):
    with pytest.raises(StudioError, match="32-bit Arm"):
        build_model(small_cnn(), tmp_path, **{"host": "armv7", "os": "linux", **settings})
