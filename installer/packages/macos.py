"""The app, in a disk image. Only a Mac can compress the image."""

import plistlib
import sys
from pathlib import Path

from installer.packages import icons, payload
from installer.packages.file_types import FILE_TYPES, last_suffixes
from installer.packages.macos_runtime import finish_for_macos
from installer.packages.payload import fill, write
from installer.packages.systems import INSTALLER, MACOS, OLDEST_MACOS, project
from installer.packages.workshop import Order, Workshop, emptied, say

PROGRAMS = () if sys.platform == "darwin" else ("genisoimage",)
APP = "Model Studio.app"
_FILES = INSTALLER / "files" / "macos"


def build(shop: Workshop, order: Order) -> list[Path]:
    root = emptied(shop.folder / "macos-root")
    contents = root / APP / "Contents"
    payload.assemble(shop, MACOS, contents / "Resources", finish_for_macos)
    write(contents / "Info.plist", information())
    write(contents / "Resources" / "model-studio.icns", icons.icns(icons.pictures(shop, icons.ICNS_SIZES)))
    write(contents / "MacOS" / "model-studio", fill(_FILES / "model-studio"), is_program=True)
    # Started under a name inside this folder, the interpreter takes the app's name and icon.
    (contents / "MacOS" / "python").symlink_to(f"../Resources/runtime/{MACOS.interpreter}")
    for script in _FILES.glob("*.command"):
        write(root / script.name, fill(script), is_program=True)
    (root / "Applications").symlink_to("/Applications")
    out = order.path("arm64.dmg")
    say("Making the disk image")
    if sys.platform == "darwin":
        kind = ("-fs", "HFS+", "-format", "ULMO" if order.compress else "UDRO")
        shop.run("hdiutil", "create", "-ov", "-volname", "Model Studio", *kind, "-srcfolder", root, out)
    else:
        shop.run("genisoimage", "-quiet", "-input-charset", "utf-8", "-V", "Model Studio", "-D", "-r", "-o", out, root)
    return [out]


def information() -> bytes:
    documents = [
        {
            "CFBundleTypeName": kind.title,
            "CFBundleTypeExtensions": [suffix[1:] for suffix in last_suffixes(kind)],
            "CFBundleTypeRole": "Editor",
            "LSHandlerRank": "Alternate",
        }
        for kind in FILE_TYPES
    ]
    return plistlib.dumps(
        {
            "CFBundleName": "Model Studio",
            "CFBundleIdentifier": "app.model-studio",
            "CFBundlePackageType": "APPL",
            "CFBundleExecutable": "model-studio",
            "CFBundleIconFile": "model-studio.icns",
            "CFBundleVersion": project()["version"],
            "CFBundleShortVersionString": project()["version"],
            "CFBundleDocumentTypes": documents,
            "LSMinimumSystemVersion": OLDEST_MACOS,
            # The executable is a script, for which macOS would otherwise ask for Rosetta.
            "LSArchitecturePriority": ["arm64"],
            "LSRequiresNativeExecution": True,
            "NSHighResolutionCapable": True,
        }
    )
