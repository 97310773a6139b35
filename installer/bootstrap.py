#!/usr/bin/env python3
"""Sets Model Studio up in this checkout, if need be, and starts it.

python3 installer/bootstrap.py run [ARGS]     the program
python3 installer/bootstrap.py test [ARGS]    the test suite, with every extra
"""

from __future__ import annotations

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
SCRIPTS = VENV / ("Scripts" if os.name == "nt" else "bin")
PYTHON = SCRIPTS / ("python.exe" if os.name == "nt" else "python")

EXTRAS = {"run": "", "test": "[tensorflow,transformers,dev]"}

# Debian's package for each requirement: a library, a program, or a file.
WINDOW_NEEDS = {
    "libEGL.so.1": "libegl1",
    "libGL.so.1": "libgl1",
    "libglib-2.0.so.0": "libglib2.0-0",
    "libdbus-1.so.3": "libdbus-1-3",
    "libfontconfig.so.1": "libfontconfig1",
    "libX11-xcb.so.1": "libx11-xcb1",
    "libxkbcommon.so.0": "libxkbcommon0",
    "libxkbcommon-x11.so.0": "libxkbcommon-x11-0",
    "libxcb-cursor.so.0": "libxcb-cursor0",
    "libxcb-icccm.so.4": "libxcb-icccm4",
    "libxcb-image.so.0": "libxcb-image0",
    "libxcb-keysyms.so.1": "libxcb-keysyms1",
    "libxcb-randr.so.0": "libxcb-randr0",
    "libxcb-render.so.0": "libxcb-render0",
    "libxcb-render-util.so.0": "libxcb-render-util0",
    "libxcb-shape.so.0": "libxcb-shape0",
    "libxcb-shm.so.0": "libxcb-shm0",
    "libxcb-sync.so.1": "libxcb-sync1",
    "libxcb-xfixes.so.0": "libxcb-xfixes0",
    "libxcb-xkb.so.1": "libxcb-xkb1",
    "libgssapi_krb5.so.2": "libgssapi-krb5-2",
    "libbrotlidec.so.1": "libbrotli1",
    "/usr/share/fonts": "fonts-dejavu-core",
    "/usr/include/stb/stb_image.h": "libstb-dev",  # compiled into a build's ready program
}
TEST_NEEDS = {
    "Xvfb": "xvfb",
    "xauth": "xauth",
    "cmake": "cmake",
    "make": "make",
    "javac": "default-jdk-headless",
    "cc": "gcc",
    "/usr/include/stdio.h": "libc6-dev",
    "qemu-aarch64": "qemu-user",
    "qemu-system-arm": "qemu-system-arm",
    "/usr/aarch64-linux-gnu/lib/libc.so.6": "libc6-arm64-cross",
    "/usr/arm-linux-gnueabihf/lib/libc.so.6": "libc6-armhf-cross",
    "libgomp.so.1": "libgomp1",
    "libquadmath.so.0": "libquadmath0",
    "libOpenCL.so.1": "ocl-icd-libopencl1",
    "/etc/OpenCL/vendors/pocl.icd": "pocl-opencl-icd",
}


def main(argv: list[str]) -> int:
    if not argv or argv[0] not in EXTRAS:
        sys.exit(__doc__)
    if sys.version_info < (3, 11):  # noqa: UP036 - this is what tells the user of an older one
        sys.exit("Model Studio needs Python 3.11 or newer. Install one from python.org, and start this with it.")
    mode, arguments = argv[0], argv[1:]
    set_up(mode)
    if mode == "run":
        return start([str(SCRIPTS / "model-studio"), *arguments])
    os.chdir(ROOT)
    return start([str(PYTHON), "-m", "pytest", *(arguments or ["-n", "2", "--dist", "loadfile"])])


def set_up(mode: str) -> None:
    """Each stage writes a stamp file of its inputs, so that a second start only reads those."""
    needs = {**WINDOW_NEEDS, **(TEST_NEEDS if mode == "test" else {})}
    project_digest = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + str(ROOT).encode()).hexdigest()
    if not PYTHON.exists() or not (SCRIPTS / "pip").with_suffix(PYTHON.suffix).exists():
        make_environment()
    if (
        sys.platform == "linux"
        and not has_stamp(f"system-{mode}", str(needs))
        and install_system_packages(missing(needs))
    ):
        write_stamp(f"system-{mode}", str(needs))
    if not has_stamp(f"packages-{mode}", project_digest) and not has_stamp("packages-test", project_digest):
        log("Installing the Python packages. This takes a few minutes, once.")
        run(
            [str(PYTHON), "-m", "pip", "install", "--editable", f"{ROOT}{EXTRAS[mode]}"], "Check the network connection"
        )
        write_stamp(f"packages-{mode}", project_digest)


def make_environment() -> None:
    log(f"Making a Python environment in {VENV}")
    has_venv = subprocess.run([sys.executable, "-c", "import ensurepip"], capture_output=True).returncode == 0
    if not has_venv and not install_system_packages([f"python3.{sys.version_info.minor}-venv"]):
        sys.exit(1)
    run([sys.executable, "-m", "venv", "--clear", str(VENV)], "Check that this folder can be written to")


def missing(needs: dict[str, str]) -> list[str]:
    ldconfig = shutil.which("ldconfig") or shutil.which("/sbin/ldconfig")
    libraries = subprocess.run([ldconfig, "-p"], capture_output=True, text=True).stdout.split() if ldconfig else []
    return [
        package
        for need, package in needs.items()
        if not (Path(need).exists() if need.startswith("/") else need in libraries or shutil.which(need))
    ]


def install_system_packages(packages: list[str]) -> bool:
    """Return whether they are installed now. Without root, print the command instead."""
    command = ["apt-get", "install", "-y", "--no-install-recommends", *packages]
    if not packages:
        return True
    if not shutil.which("apt-get"):
        log(f"Some system libraries are missing. Install your system's packages for these: {' '.join(packages)}")
        return False
    if os.geteuid() != 0:
        log("Some system libraries are missing. Install them with:")
        print(f"\n    sudo apt-get update && sudo {' '.join(command)}\n", file=sys.stderr)
        return False
    log("Installing system libraries")
    os.environ["DEBIAN_FRONTEND"] = "noninteractive"
    run(["apt-get", "update"], "Check the network connection")
    run(command, "Check the network connection")
    return True


def has_stamp(stage: str, done_for: str) -> bool:
    path = VENV / f"{stage}.done"
    return path.exists() and path.read_text(encoding="utf-8") == done_for


def write_stamp(stage: str, done_for: str) -> None:
    (VENV / f"{stage}.done").write_text(done_for, encoding="utf-8")


def log(text: str) -> None:
    print(f"==> {text}", file=sys.stderr, flush=True)


def run(command: list[str], advice: str) -> None:
    """Progress goes to standard error, which leaves standard output to the program."""
    if subprocess.run(command, stdout=sys.stderr).returncode:
        sys.exit(f"Setting up failed; the lines above say why. {advice}, and start it again.")


def start(command: list[str]) -> int:
    if os.name != "nt":
        os.execv(command[0], command)
    return subprocess.run(command).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
