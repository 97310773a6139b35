"""A bare Debian in a folder: no Python, no compiler, and no network unless a command asks for it."""

import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from installer.packages.build_dir import log, require
from installer.packages.systems import LINUX
from installer.smoke_tests.harness import WALKTHROUGH, Context, expect, expect_walkthrough, run

HOME = "/home/user"
# The mounts are in a namespace of their own, and end with the command.
_ENTER = """
root=$1 && mount --rbind /dev "$root/dev" && mount -t proc proc "$root/proc" && mount --rbind /sys "$root/sys" &&
mount --bind /tmp/.X11-unix "$root/tmp/.X11-unix" && mount --bind -o ro "$2" "$root/downloads" &&
mount --bind "$3" "$root/screenshots" && mount --bind "$4" "$root/var/cache/apt/archives" && shift 4 && exec chroot "$@"
"""


class Debian:
    def __init__(self, context: Context, display: str) -> None:
        require("debootstrap")
        if os.geteuid():
            sys.exit("This smoke test uses chroot, which needs root.")
        self._context, self._display, self.root = context, display, context.folder / "root"
        self._packages = context.build_dir.folder / "apt"
        self._packages.mkdir(exist_ok=True)
        base = context.build_dir.stage("debian", [], lambda to: run("debootstrap", "--variant=minbase", "bookworm", to))
        run("cp", "-a", base, self.root)
        for place in ("tmp/.X11-unix", "downloads", "screenshots"):
            (self.root / place).mkdir()
        context.screenshots.chmod(0o777)
        shutil.copy(WALKTHROUGH, self.root)
        shutil.copy("/etc/hosts", self.root / "etc")
        self.as_root("useradd", "--create-home", "--uid", "1000", "user")
        self.as_root("apt-get", "update", network=True)
        found = self.as_root("sh", "-c", "for name in python3 python cc gcc ld xz; do command -v $name; done; true")
        expect("the system has no Python, no compiler and no xz", not found, found)

    def path(self, inside: str) -> Path:
        return self.root / inside.lstrip("/")

    def as_root(self, *words: str, network: bool = False) -> str:
        return self._enter("0:0", words, {"HOME": "/root", "DEBIAN_FRONTEND": "noninteractive"}, 0, network)

    def as_user(self, *words: str, status: int = 0, network: bool = False) -> str:
        return self._enter("1000:1000", words, {"HOME": HOME, "DISPLAY": self._display}, status, network)

    def apt_install(self, *packages: str) -> None:
        log(f"apt-get install {' '.join(packages)}")
        flags = ("--no-install-recommends", "-o", "Dpkg::Options::=--force-unsafe-io")
        self.as_root("apt-get", "install", "--yes", "--reinstall", *flags, *packages, network=True)

    def files(self, *places: str) -> set[str]:
        found = (path for place in places for path in self.path(place).rglob("*") if not path.is_dir())
        return {f"/{path.relative_to(self.root)}" for path in found}

    def run_walkthrough(self, folder: str) -> None:
        expect_walkthrough(
            self.as_user(f"{folder}/runtime/{LINUX.interpreter}", "-I", "/walkthrough.py", "/screenshots"), "xcb"
        )

    def _enter(self, user: str, words: tuple[str, ...], more: Mapping[str, str], status: int, network: bool) -> str:
        variables = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8", **more}
        namespaces = ["--mount", "--pid", "--fork", "--kill-child", *([] if network else ["--net"])]
        places = (self.root, self._context.output.folder, self._context.screenshots, self._packages)
        command = (f"--userspec={user}", str(self.root), "env", f"--chdir={variables['HOME']}", *words)
        return run("unshare", *namespaces, "sh", "-c", _ENTER, "sh", *places, *command, status=status, env=variables)
