"""The app, in a disk image. Only a Mac can compress the image."""

import plistlib
import sys
from pathlib import Path

from installer.packages import icons, payload
from installer.packages.build_dir import BuildDir, OutputOptions, log, make_empty_dir
from installer.packages.file_types import FILE_TYPES, last_suffixes
from installer.packages.macos_runtime import finish_for_macos
from installer.packages.payload import fill_template, write
from installer.packages.systems import INSTALLER, MACOS, OLDEST_MACOS, project

PROGRAMS = () if sys.platform == "darwin" else ("genisoimage",)
APP = "Model Studio.app"
_FILES = INSTALLER / "files" / "macos"


def build(build_dir: BuildDir, output: OutputOptions) -> list[Path]:
    root = make_empty_dir(build_dir.folder / "macos-root")
    contents = root / APP / "Contents"
    payload.assemble(build_dir, MACOS, contents / "Resources", finish_for_macos)
    write(contents / "Info.plist", info_plist())
    write(contents / "Resources" / "model-studio.icns", icons.icns(icons.render_pngs(build_dir, icons.ICNS_SIZES)))
    write(contents / "MacOS" / "model-studio", fill_template(_FILES / "model-studio"), is_program=True)
    # Started under a name inside this folder, the interpreter takes the app's name and icon.
    (contents / "MacOS" / "python").symlink_to(f"../Resources/runtime/{MACOS.interpreter}")
    for script in _FILES.glob("*.command"):
        write(root / script.name, fill_template(script), is_program=True)
    (root / "Applications").symlink_to("/Applications")
    out = output.path("arm64.dmg")
    log("Making the disk image")
    if sys.platform == "darwin":
        kind = ("-fs", "HFS+", "-format", "ULMO" if output.compress else "UDRO")
        build_dir.run("hdiutil", "create", "-ov", "-volname", "Model Studio", *kind, "-srcfolder", root, out)
    else:
        build_dir.run(
            "genisoimage", "-quiet", "-input-charset", "utf-8", "-V", "Model Studio", "-D", "-r", "-o", out, root
        )
    return [out]


def info_plist() -> bytes:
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
