"""The setup.exe under Wine, for a user whose name has a space and accents."""

import os
import shutil
from pathlib import Path

from installer.packages.build_dir import files_in, log
from installer.packages.notices import NOTICES
from installer.smoke_tests.harness import (
    WALKTHROUGH,
    Context,
    expect,
    expect_healthy,
    expect_walkthrough,
    virtual_display,
)
from installer.smoke_tests.wine import Wine, windows_path

_LONG_PATH = ";".join(rf"C:\tools\number {number}" for number in range(99))
_OTHER_PROGRAM = r"HKCU\Software\Classes\.onnx\OpenWithProgids"


def check_setup(context: Context) -> None:
    setup = context.installer("setup.exe")
    with virtual_display() as display:
        wine = Wine(context, display)
        wine.boot()
        wine.set_value(r"HKCU\Environment", "Path", _LONG_PATH)
        wine.set_value(_OTHER_PROGRAM, "Other.Viewer", "")
        log("Installing")
        wine.run(setup, "/S")
        (folder,) = wine.drive.glob("users/*/AppData/Local/Programs/Model Studio")
        home, installed = folder.parents[3], set(files_in(folder))
        (shortcut,) = home.glob("AppData/Roaming/Microsoft/Windows/Start Menu/Programs/Model Studio.lnk")
        _check_registration(wine, folder, shortcut)

        wine.add_stubs(folder / "runtime")
        log("The walkthrough")
        screenshots = windows_path(context.screenshots)
        expect_walkthrough(
            wine.run(folder / "runtime" / "pythonw.exe", "-I", windows_path(WALKTHROUGH), screenshots), "windows"
        )
        expect_healthy(wine.run(folder / "bin" / "model-studio.exe", "doctor", PYTHONHOME=r"C:\nowhere"))

        checks = windows_path(WALKTHROUGH.with_name("windows_checks.py"))
        print(wine.run(folder / "runtime" / "python.exe", "-I", checks, windows_path(context.folder)))

        log("Upgrading, over a copy with a file that the new one lacks")
        listing, recipe = folder / "model-studio-files.txt", folder / "my recipe.json"
        listing.write_bytes("runtime\\older\r\n".encode("utf-16-le") + listing.read_bytes())
        (folder / "runtime" / "older").touch()
        recipe.touch()
        settings = files_in(home / "AppData" / "Local" / "model-studio")
        wine.run(setup, "/S")
        now = set(files_in(folder))
        expect("it replaces the old copy, and keeps the user's file", now == {*installed, recipe}, now ^ installed)
        _check_registration(wine, folder, shortcut)

        log("Uninstalling")
        wine.run(folder / "Uninstall.exe", "/S")
        registry = wine.registry()
        expect("only the user's file is left", os.listdir(folder) == [recipe.name], files_in(folder)[:20])
        expect(
            "the shortcut and the registry's entries are gone", not shortcut.exists() and "ModelStudio" not in registry
        )
        expect("the PATH is as it was", _as_stored(_LONG_PATH) + '"' in registry)
        expect("the other program is still offered", "Other.Viewer" in registry)
        expect("the settings are kept", settings and all(path.exists() for path in settings))
    shutil.rmtree(wine.drive.parent)


def _check_registration(wine: Wine, folder: Path, shortcut: Path) -> None:
    registry = wine.registry()
    expect("the menu entry starts the Python that has no console", b"pythonw.exe" in shortcut.read_bytes())
    expect(
        "model files offer it under Open with", '"ModelStudio.Model"=""' in registry and '-m studio \\"%1' in registry
    )
    expect("a long PATH is whole", _as_stored(_LONG_PATH) + ";" in registry)
    expect("the PATH has the command's folder once", registry.count(_as_stored(r"Model Studio\bin")) == 1)
    expect("it has the notices and an entry in Settings", (folder / NOTICES).exists() and "UninstallString" in registry)


def _as_stored(text: str) -> str:
    return text.replace("\\", "\\\\")
