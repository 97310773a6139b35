#!/usr/bin/env python3
"""Tries what build.py made as a user would, on a Debian machine. Each takes minutes, so none is part of .ci/run.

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

from installer.packages.systems import ROOT
from installer.packages.workshop import Order, Workshop, emptied, say
from installer.smoke_tests import extras, linux, macos, wheel, windows
from installer.smoke_tests.harness import Bench

TRIALS = {
    "run": linux.try_run,
    "deb": linux.try_deb,
    "extras": extras.try_extras,
    "windows": windows.try_setup,
    "macos": macos.try_app,
    "wheel": wheel.try_pip,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("trial", choices=TRIALS)
    parser.add_argument("--out", type=Path, default=ROOT / "dist", help="as given to build.py")
    parser.add_argument("--work", type=Path, default=ROOT / "build", help="as given to build.py")
    given = parser.parse_args()
    shop = Workshop(given.work)
    bench = Bench(shop, Order(given.out.resolve()), emptied(shop.folder / f"trial-{given.trial}"))
    TRIALS[given.trial](bench)
    say(f"The trial passed. What it saw is in {bench.pictures}")


if __name__ == "__main__":
    main()
