"""The program's icon in each system's format. Both containers hold plain PNG files."""

import struct
from collections.abc import Mapping

from installer.packages.build_dir import BuildDir
from installer.packages.systems import ROOT

SVG = ROOT / "resources" / "icons" / "model-studio.svg"
ICO_SIZES = (16, 24, 32, 48, 64, 256)
_ICNS_TYPES = {32: b"ic11", 64: b"ic12", 128: b"ic07", 256: b"ic08", 512: b"ic09", 1024: b"ic10"}
ICNS_SIZES = tuple(_ICNS_TYPES)


def render_pngs(build_dir: BuildDir, sizes: tuple[int, ...]) -> dict[int, bytes]:
    def render(size: int) -> bytes:
        build_dir.run(build_dir.tool("resvg"), "--width", str(size), SVG, build_dir.folder / "icon.png")
        return (build_dir.folder / "icon.png").read_bytes()

    return {size: render(size) for size in sizes}


def ico(pngs: Mapping[int, bytes]) -> bytes:
    directory, offset = struct.pack("<HHH", 0, 1, len(pngs)), 6 + 16 * len(pngs)
    for size, png in pngs.items():
        directory += struct.pack("<BBBBHHII", size % 256, size % 256, 0, 0, 1, 32, len(png), offset)
        offset += len(png)
    return directory + b"".join(pngs.values())


def icns(pngs: Mapping[int, bytes]) -> bytes:
    def chunk(kind: bytes, body: bytes) -> bytes:
        return kind + struct.pack(">I", len(body) + 8) + body

    return chunk(b"icns", b"".join(chunk(_ICNS_TYPES[size], png) for size, png in pngs.items()))
