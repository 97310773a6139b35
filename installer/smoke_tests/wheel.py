"""The program as a Python package: from a wheel, then from a git URL, with nothing of the checkout in reach."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from installer.packages.build_dir import log
from installer.packages.systems import ROOT
from installer.smoke_tests.harness import WALKTHROUGH, Context, expect, expect_walkthrough, run, virtual_display


def check_pip(context: Context) -> None:
    with tempfile.TemporaryDirectory() as temporary, virtual_display() as display:
        folder = Path(temporary)
        run(sys.executable, "-m", "venv", folder / "venv")
        python = folder / "venv" / "bin" / "python"
        run(python, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
        (wheel,) = folder.glob("*.whl")
        for name, source in (("wheel", str(wheel)), ("git", f"git+{ROOT.as_uri()}")):
            log(f"Installing {source}")
            run(python, "-m", "pip", "install", "--no-compile", source, cwd=folder)
            home, screenshots = folder / name, context.screenshots / name
            home.mkdir()
            screenshots.mkdir()
            env = {"HOME": str(home), "DISPLAY": display, "PATH": os.defpath, "LANG": "C.UTF-8"}
            version = run(python.with_name("model-studio"), "--version", env=env, cwd=home)
            expect("the command is there", version.startswith("Model Studio"))
            output = run(python, "-I", shutil.copy(WALKTHROUGH, home), screenshots, env=env, cwd=home)
            expect_walkthrough(output, "xcb")
            expect("it ran the installed copy", f"from {folder / 'venv'}" in output)
            run(python, "-m", "pip", "uninstall", "--yes", "model-studio")
