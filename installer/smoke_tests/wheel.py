"""The program as a Python package: from a wheel, then from a git URL, with nothing of the checkout in reach."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from installer.packages.systems import ROOT
from installer.packages.workshop import say
from installer.smoke_tests.harness import JOURNEY, Bench, expect, expect_journey, run, screen


def try_pip(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as temporary, screen() as display:
        folder = Path(temporary)
        run(sys.executable, "-m", "venv", folder / "venv")
        python = folder / "venv" / "bin" / "python"
        run(python, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
        (wheel,) = folder.glob("*.whl")
        for name, source in (("wheel", str(wheel)), ("git", f"git+{ROOT.as_uri()}")):
            say(f"Installing {source}")
            run(python, "-m", "pip", "install", "--no-compile", source, cwd=folder)
            home, pictures = folder / name, bench.pictures / name
            home.mkdir()
            pictures.mkdir()
            env = {"HOME": str(home), "DISPLAY": display, "PATH": os.defpath, "LANG": "C.UTF-8"}
            version = run(python.with_name("model-studio"), "--version", env=env, cwd=home)
            expect("the command is there", version.startswith("Model Studio"))
            output = run(python, "-I", shutil.copy(JOURNEY, home), pictures, env=env, cwd=home)
            expect_journey(output, "xcb")
            expect("it ran the installed copy", f"from {folder / 'venv'}" in output)
            run(python, "-m", "pip", "uninstall", "--yes", "model-studio")
