"""Building, and calling what was built with no help from the studio."""

import ctypes
import json
import platform
import shutil
import stat
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from studio.core.devices.target import this_computer
from studio.core.model import save_model
from studio.core.workflows.build import BuildOptions, build_libraries

HERE = {"host": this_computer().host, "os": this_computer().os}
HERE_FLAGS = ["--host", HERE["host"], "--os", HERE["os"]]
ARM_SYSTEM = Path("/usr/aarch64-linux-gnu")
SYSTEM_LIBRARIES = Path("/usr/lib/x86_64-linux-gnu")

on_linux = pytest.mark.skipif(sys.platform != "linux" or platform.machine() != "x86_64", reason="needs x86_64 Linux")
with_qemu = pytest.mark.skipif(not shutil.which("qemu-aarch64") or not ARM_SYSTEM.is_dir(), reason="needs qemu-user")


def build_model(model, folder, **settings):
    path = save_model(model, folder / "net.onnx")[0]
    return build_libraries(BuildOptions(files=[path], save=folder / "built", **{**HERE, **settings})).each[0]


def deploy_of(built):
    return json.loads((built.folder / f"{built.name}.deploy.json").read_text(encoding="utf-8"))


def call(built, feeds):
    """The status of a run, and its outputs."""
    described, handle = deploy_of(built)["model"], ctypes.c_void_p()
    library = ctypes.CDLL(str(built.folder / described["path"]))
    assert library[f"{built.name}_open"](2, ctypes.byref(handle)) == 0
    inputs = [np.ascontiguousarray(feeds[entry["name"]], entry["dtype"]) for entry in described["inputs"]]
    outputs = {entry["name"]: np.zeros(entry["shape"], entry["dtype"]) for entry in described["outputs"]}
    pointers = [(ctypes.c_void_p * len(side))(*(x.ctypes.data for x in side)) for side in (inputs, outputs.values())]
    status = library[f"{built.name}_run"](handle, *pointers)
    library[f"{built.name}_close"](handle)
    return status, outputs


def write_pictures(folder, count=3):
    """Two classes, each in its folder, with dots in the names."""
    rng = np.random.default_rng(0)
    for kind in ("dark", "light"):
        (folder / kind).mkdir(parents=True)
        for index in range(count):
            pixels = rng.integers(0, 128, (24, 30, 3), "u1") + (127 if kind == "light" else 0)
            Image.fromarray(pixels).save(folder / kind / f"shot.{index}.png")
    return folder


def as_android(folder):
    """A folder in which this computer's C libraries have Android's names, so that its libraries load here."""
    if not SYSTEM_LIBRARIES.is_dir():
        pytest.skip("needs Debian's or Ubuntu's folders")
    folder.mkdir()
    for name, version in (("libc", 6), ("libm", 6), ("libdl", 2)):
        (folder / f"{name}.so").symlink_to(SYSTEM_LIBRARIES / f"{name}.so.{version}")
    return folder


def stand_in(path, body):
    """A program that notes its arguments in <path>.calls, and then runs `body`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    record = f"open({str(path)!r} + '.calls', 'a').write(json.dumps(sys.argv[1:]) + '\\n')"
    path.write_text(f"#!{sys.executable}\nimport json, os, pathlib, sys\n{record}\n{body}\n")
    path.chmod(path.stat().st_mode | stat.S_IXUSR)
    return path


def calls_of(path):
    return [json.loads(line) for line in Path(f"{path}.calls").read_text().splitlines()]
