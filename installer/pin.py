#!/usr/bin/env python3
"""Writes installer/pins anew from pyproject.toml. Run it with the Python that the tests passed in:

    .venv/bin/python installer/pin.py [--work FOLDER]

Wheels are pinned to the versions which that Python has, so that what ships is what was tested.
"""

import argparse
import importlib.metadata
import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from installer.packages.build_dir import BuildDir, log, require
from installer.packages.systems import LINUX, PYTHON, ROOT, SYSTEMS, System, read_pins

HEADER = "# Written by installer/pin.py.\n"
# Linux wheels of torch bring CUDA, and conda-forge's usual build brings MKL: each is larger than all the rest.
LINUX_TORCH = {"pytorch": "=2.13=cpu_generic*", "torchvision": "=0.28=cpu*"}
TORCH_NEEDS = ("filelock", "fsspec", "networkx", "setuptools", "sympy")
# Qt needs these, and many desktops lack them.
XCB_HELPERS = (
    "xcb-util",
    "xcb-util-cursor",
    "xcb-util-image",
    "xcb-util-keysyms",
    "xcb-util-renderutil",
    "xcb-util-wm",
)
UNUSED = {"ld_impl_linux-64", "readline", "ncurses", "tk", "tzdata", "libnsl", "libxcb", "libpython"}


def conda_pins(build_dir: BuildDir, system: System) -> list[str]:
    """The interpreter and the native libraries. Packages for Python come as wheels, but for torch on Linux."""
    wanted = {"python": f"={PYTHON}", **({**LINUX_TORCH, **dict.fromkeys(XCB_HELPERS, "")} if system is LINUX else {})}
    specs = [name + version for name, version in wanted.items()]
    plan = build_dir.micromamba(
        build_dir.folder / "unused", "--dry-run", "--json", "--platform", system.conda_platform, *specs
    )
    solved = {package["name"]: package for package in json.loads(plan)["actions"]["LINK"]}
    needs = {name: [need.split()[0] for need in package["depends"]] for name, package in solved.items()}
    chosen = list(wanted)
    for name in chosen:  # grows as it is walked
        native = {need for need in needs[name] if need in solved and "python" not in needs[need]}
        chosen += native - UNUSED - set(chosen)
    return [f"{name}={solved[name]['version']}={solved[name]['build']}" for name in sorted(chosen)]


def wheel_pins(build_dir: BuildDir, system: System) -> list[str]:
    def write_list(name: str, lines: list[str]) -> Path:
        (build_dir.folder / name).write_text("\n".join(lines), encoding="utf-8")
        return build_dir.folder / name

    # An environment comes with an old pip, which does not trust the certificates of a company's proxy.
    present = [package for package in importlib.metadata.distributions() if package.name != "pip"]
    tested = [f"{package.name}=={package.version.partition('+')[0]}" for package in present]
    arguments: list[str | Path] = [ROOT / "pyproject.toml", "--constraints", write_list("tested.txt", tested)]
    if system is LINUX:
        arguments += [
            write_list("more.txt", list(TORCH_NEEDS)),
            "--excludes",
            write_list("less.txt", ["torch", "torchvision"]),
        ]
    arguments += system.wheel_flags
    pins = write_list("pins.txt", [])
    build_dir.uv_pip("compile", *arguments, "--no-header", "--no-annotate", "--output-file", pins)
    return read_pins(pins)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--work", type=Path, default=ROOT / "build", help="where downloads are kept")
    require("micromamba")
    build_dir = BuildDir(parser.parse_args().work)
    for system in SYSTEMS.values():
        log(f"Pinning for {system.name}")
        for path, pins in (
            (system.conda_pins, conda_pins(build_dir, system)),
            (system.wheel_pins, wheel_pins(build_dir, system)),
        ):
            path.write_text(HEADER + "".join(f"{pin}\n" for pin in pins), encoding="utf-8")


if __name__ == "__main__":
    main()
