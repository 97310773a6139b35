#!/usr/bin/env python3
"""Smoke tests, which use what build.py made as a user would, on a Debian machine.

Each takes minutes, so none is part of .ci/run.

sudo python3 installer/smoke_test.py run        the .run in a bare Debian, as a plain user, with no network
sudo python3 installer/smoke_test.py deb        the .deb, likewise
sudo python3 installer/smoke_test.py extras     TensorFlow into the .deb's copy: through a proxy, and from wheels
python3 installer/smoke_test.py windows         the setup.exe under Wine
python3 installer/smoke_test.py macos           looks through the app, which only a Mac can run
python3 installer/smoke_test.py wheel           pip, from a wheel and from a git URL, outside the checkout
"""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from installer.packages.build_dir import BuildDir, OutputOptions, log, make_empty_dir
from installer.packages.systems import ROOT
from installer.smoke_tests import extras, linux, macos, wheel, windows
from installer.smoke_tests.harness import Context

SMOKE_TESTS = {
    "run": linux.check_run,
    "deb": linux.check_deb,
    "extras": extras.check_extras,
    "windows": windows.check_setup,
    "macos": macos.check_app,
    "wheel": wheel.check_pip,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("test", choices=SMOKE_TESTS)
    parser.add_argument("--out", type=Path, default=ROOT / "dist", help="as arguments to build.py")
    parser.add_argument("--work", type=Path, default=ROOT / "build", help="as arguments to build.py")
    arguments = parser.parse_args()
    build_dir = BuildDir(arguments.work)
    context = Context(
        build_dir,
        OutputOptions(arguments.out.resolve()),
        make_empty_dir(build_dir.folder / f"smoke-test-{arguments.test}"),
    )
    SMOKE_TESTS[arguments.test](context)
    log(f"The smoke test passed. Its screenshots are in {context.screenshots}")


if __name__ == "__main__":
    main()
