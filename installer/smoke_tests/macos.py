"""Looks through the assembled app for what would stop it on a Mac. Nothing is run."""

import hashlib
import plistlib
import struct
from collections.abc import Iterator
from pathlib import Path

from installer.packages.build_dir import files_in
from installer.packages.macos import APP
from installer.packages.systems import OLDEST_MACOS
from installer.smoke_tests.harness import Context, expect

_THIN, _FAT, _ARM64 = b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", 0x0100000C
_LOAD_LIBRARY, _SIGNATURE, _BUILD_VERSION = 0xC, 0x1D, 0x32
_PROGRAM, _CODE_DIRECTORY = 2, 0xFADE0C02


def check_app(context: Context) -> None:
    context.installer("arm64.dmg")
    contents = context.build_dir.folder / "macos-root" / APP / "Contents"
    files = files_in(contents)
    plist = plistlib.loads((contents / "Info.plist").read_bytes())
    named = [f"MacOS/{plist['CFBundleExecutable']}", f"Resources/{plist['CFBundleIconFile']}"]
    expect("the program and the icon are there", all((contents / name).exists() for name in named))
    expect("every link leads to a file in the app", all(path.resolve(True).is_relative_to(contents) for path in files))
    expect("no names differ only in case", len({str(path).lower() for path in files}) == len(files))
    names, count = {path.name for path in files}, 0
    unsigned, unresolved = [], []
    too_new: list[str] = []
    newer_libraries: list[str] = []
    for path in files:
        if not (image := _arm_image(path)):
            continue
        count += 1
        commands = list(_load_commands(image))
        unsigned += (
            [] if any(kind == _SIGNATURE and _signature_matches(image, body) for kind, body in commands) else [path]
        )
        for kind, body in commands:
            if kind == _BUILD_VERSION and struct.unpack_from("<I", body, 12)[0] >> 16 > float(OLDEST_MACOS):
                (too_new if image[12] == _PROGRAM else newer_libraries).append(path.name)
            if kind == _LOAD_LIBRARY and not _is_resolvable(library := _text(body), names):
                unresolved.append(f"{path} needs {library}")
    expect(f"each of {count} binaries matches its signature", count and not unsigned, unsigned)
    expect(f"no program needs a macOS newer than {OLDEST_MACOS}", not too_new, too_new)
    print(
        f"Libraries that were built for a newer one, whatever their wheels say: {', '.join(newer_libraries) or 'none'}"
    )
    expect("every library that they name is the system's, or is in the app", not unresolved, "\n".join(unresolved))


def _arm_image(path: Path) -> bytes | None:
    with path.open("rb") as file:
        if path.is_symlink() or file.read(4) not in (_THIN, _FAT):
            return None
    data = path.read_bytes()
    if data.startswith(_THIN):
        return data
    parts = struct.iter_unpack(">5I", data[8 : 8 + 20 * int.from_bytes(data[4:8])])
    return next(data[start : start + size] for processor, _, start, size, _ in parts if processor == _ARM64)


def _load_commands(image: bytes) -> Iterator[tuple[int, bytes]]:
    start = 32
    for _ in range(struct.unpack_from("<I", image, 16)[0]):
        kind, size = struct.unpack_from("<II", image, start)
        yield kind, image[start : start + size]
        start += size


def _text(command: bytes) -> str:
    return command[struct.unpack_from("<I", command, 8)[0] :].partition(b"\0")[0].decode()


def _is_resolvable(library: str, names: set[str]) -> bool:
    is_the_systems = library.startswith(("/usr/lib/", "/System/"))
    return is_the_systems or (library.startswith("@") and library.rpartition("/")[2] in names)


def _signature_matches(image: bytes, command: bytes) -> bool:
    """Apple silicon runs no page of code whose hash differs from the one in the signature."""
    signature = image[struct.unpack_from("<I", command, 8)[0] :]
    index = struct.iter_unpack(">II", signature[12 : 12 + 8 * int.from_bytes(signature[8:12])])
    directory = next(signature[at:] for _, at in index if int.from_bytes(signature[at : at + 4]) == _CODE_DIRECTORY)
    first, _, _, pages, end, length, _, _, page_bits = struct.unpack_from(">5I4B", directory, 16)
    hashing, size = hashlib.sha1 if length == 20 else hashlib.sha256, 1 << page_bits
    found = b"".join(hashing(image[start : min(start + size, end)]).digest() for start in range(0, end, size))
    return found == directory[first : first + pages * length]
