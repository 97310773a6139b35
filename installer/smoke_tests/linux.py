"""The .run and the .deb, each from installing to removing."""

import os
import shlex
import shutil

from installer.packages.build_dir import log
from installer.packages.notices import NOTICES
from installer.packages.systems import LINUX
from installer.smoke_tests.debian import HOME, Debian
from installer.smoke_tests.harness import Context, expect, expect_healthy, virtual_display

_MODEL = f"{HOME}/Documents/Model Studio/model_best.onnx"
# Settings of the user's own Python, which the program must ignore.
_OTHER_PYTHON = ("PYTHONHOME=/nowhere", "PYTHONPATH=/nowhere")


def check_run(context: Context) -> None:
    installer, folder = f"/downloads/{context.installer('x86_64.run').name}", f"{HOME}/My Studio é"
    command = f"{HOME}/.local/bin/model-studio"
    with virtual_display() as display:
        debian = Debian(context, display)
        before = debian.files(HOME)
        log("Installing")
        output = debian.as_user("sh", installer, folder)
        print(output)
        installed = debian.files(HOME) - before
        expect("it names the system libraries that the window lacks", "libegl1" in output)
        _check_contents(debian, folder, f"{HOME}/.local/share")
        expect_healthy(debian.as_user("env", "-u", "DISPLAY", *_OTHER_PYTHON, command, "doctor"))
        debian.apt_install(*output.partition("apt-get install ")[2].splitlines()[0].split())
        debian.run_walkthrough(folder)
        _open_with(debian, f"{HOME}/.local/share")

        log("Upgrading, over a copy with a file that the new one lacks")
        debian.as_user("touch", f"{folder}/runtime/older", f"{folder}/my recipe.json")
        record = debian.path(f"{folder}/installed.json")
        record.write_text(record.read_text("utf-8").replace("[", '["runtime/older", ', 1), "utf-8")
        own = debian.files(HOME) - installed - {f"{folder}/runtime/older"}
        expect("the user has settings by now", any("/.config/model-studio/" in name for name in own), own)
        debian.as_user("sh", installer)
        expect("it finds the old copy, replaces it, and keeps the user's files", debian.files(HOME) == installed | own)

        print(debian.as_user(f"{folder}/uninstall"))
        left = debian.files(HOME)
        expect("uninstalling removes what was installed, and nothing else", left == own, left ^ own)
        expect("no empty folder is left", os.listdir(debian.path(folder)) == ["my recipe.json"])
    shutil.rmtree(debian.root)


def check_deb(context: Context) -> None:
    package, folder = f"/downloads/{context.installer('amd64.deb').name}", "/opt/model-studio"
    with virtual_display() as display:
        debian = Debian(context, display)
        debian.apt_install(package)
        expect("no Python came with its dependencies", not debian.path("/usr/bin/python3").exists())
        _check_contents(debian, folder, "/usr/share")
        report = debian.as_user("env", *_OTHER_PYTHON, "model-studio", "doctor")
        expect_healthy(report)
        expect("doctor finds that the window works", "Qt draws on xcb" in report)
        debian.run_walkthrough(folder)
        _open_with(debian, "/usr/share")

        own = debian.files(HOME)
        status = debian.path("/var/lib/dpkg/status")
        before, found, after = status.read_text("utf-8").partition("Package: model-studio\n")
        status.write_text(before + found + after.replace("\nVersion: ", "\nVersion: 0.0~", 1), "utf-8")
        debian.apt_install(package)
        expect("an upgrade leaves every file whole", "model-studio/runtime" not in debian.as_root("dpkg", "--verify"))
        debian.as_root("apt-get", "remove", "--yes", "model-studio")
        left = [name for name in debian.files("/opt", "/usr", "/etc") if "model-studio" in name]
        expect("removing it leaves nothing", not left and not debian.path(folder).exists(), left)
        expect("the user's settings and results are kept", debian.files(HOME) == own)
    shutil.rmtree(debian.root)


def _check_contents(debian: Debian, folder: str, share: str) -> None:
    paths = [f"{folder}/{NOTICES}", f"{folder}/runtime/{LINUX.site_packages}/PySide6/Qt/lib/libQt6Core.so.6"]
    paths += [f"{share}/icons/hicolor/scalable/apps/model-studio.svg", f"{share}/mime/packages/model-studio.xml"]
    missing = [path for path in paths if not debian.path(path).is_file()]
    expect("it has the notices, Qt as shared libraries, the icon and the file types", not missing, missing)


def _open_with(debian: Debian, share: str) -> None:
    entry = debian.path(f"{share}/applications/model-studio.desktop").read_text("utf-8")
    words = shlex.split(entry.partition("\nExec=")[2].splitlines()[0].replace("%F", shlex.quote(_MODEL)))
    debian.as_user(*words, "--screenshot", "/screenshots/opened.png")
    expect("the menu entry's command opens a model", "application/x-onnx;" in entry)
