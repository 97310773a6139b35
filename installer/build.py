#!/usr/bin/env python3
"""Makes the installers of one system, from the versions in installer/pins.

python3 installer/build.py linux      a .deb and a .run; on Linux only
python3 installer/build.py windows    a setup.exe
python3 installer/build.py macos      an app in a disk image
"""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from installer.packages import linux, macos, windows
from installer.packages.build_dir import BuildDir, OutputOptions, require
from installer.packages.systems import ROOT

BUILDERS = {"linux": linux, "windows": windows, "macos": macos}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("system", choices=BUILDERS)
    parser.add_argument("--out", type=Path, default=ROOT / "dist", help="where the installers go (default: dist)")
    parser.add_argument("--work", type=Path, default=ROOT / "build", help="where downloads are kept (default: build)")
    parser.add_argument("--fast", action="store_true", help="do not compress; for trying a change")
    parser.add_argument("--threads", type=int, default=0, help="for compressing on Linux (default: all)")
    arguments = parser.parse_args(argv)
    builder = BUILDERS[arguments.system]
    require("micromamba", *builder.PROGRAMS)
    arguments.out.mkdir(parents=True, exist_ok=True)
    for path in builder.build(
        BuildDir(arguments.work), OutputOptions(arguments.out.resolve(), not arguments.fast, arguments.threads)
    ):
        print(f"{path} ({path.stat().st_size / 1e6:.0f} MB)")


if __name__ == "__main__":
    main()
