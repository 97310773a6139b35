"""The .deb and the .run. Both hold the same archive, so it is compressed once."""

import hashlib
import io
import os
import shutil
import sys
import tarfile
from collections.abc import Mapping
from pathlib import Path

from installer.bootstrap import WINDOW_NEEDS
from installer.packages import icons, payload
from installer.packages.build_dir import BuildDir, OutputOptions, files_in, log, make_empty_dir, size_of
from installer.packages.file_types import FILE_TYPES
from installer.packages.linux_runtime import finish_for_linux
from installer.packages.notices import NOTICES
from installer.packages.payload import fill_template, write
from installer.packages.systems import INSTALLER, LINUX, OLDEST_GLIBC

PROGRAMS = ("strip", "tar")
HOME = "opt/model-studio"
HEADER_BYTES = 8192
_FILES = INSTALLER / "files" / "linux"
_ICON_SIZES = (48, 256)


def build(build_dir: BuildDir, output: OutputOptions) -> list[Path]:
    if sys.platform != "linux":
        sys.exit("The Linux installers are made on Linux.")
    os.umask(0o022)
    root = make_empty_dir(build_dir.folder / "linux-root")
    payload.assemble(build_dir, LINUX, root / HOME, finish_for_linux)
    add_desktop_files(root, icons.render_pngs(build_dir, _ICON_SIZES))
    archive = build_dir.folder / "data.tar"
    reproducible = (
        "--sort=name",
        "--owner=0",
        "--group=0",
        "--numeric-owner",
        "--mode=u+rw,go=rX",
        "--hard-dereference",
    )
    build_dir.run("tar", "--create", "--file", archive, *reproducible, "--directory", root, ".")
    if output.compress:
        log("Compressing. This takes a quarter of an hour of processor time.")
        # With the plus, even one thread writes blocks that can be unpacked side by side.
        threads = f"--threads=+{output.threads}" if output.threads else "--threads=0"
        build_dir.run(build_dir.tool("xz"), "--force", threads, "--x86", "--lzma2=preset=6,dict=64MiB", archive)
        archive = archive.with_suffix(".tar.xz")
    xz = Path(build_dir.tool("xz"))
    unpacker = {"bin/xz": xz.read_bytes(), "lib/liblzma.so.5": (xz.parents[1] / "lib" / "liblzma.so.5").read_bytes()}
    installers = [
        write_deb(output.path("amd64.deb"), root, archive),
        write_run(output.path("x86_64.run"), root, archive, unpacker),
    ]
    archive.unlink()
    return installers


def add_desktop_files(root: Path, pngs: Mapping[int, bytes]) -> None:
    """The program's folder holds them all, for the .run. The .deb also has them in /usr."""
    home, share = root / HOME, root / HOME / "share"
    write(
        home / "bin" / "model-studio", fill_template(_FILES / "model-studio", python=LINUX.interpreter), is_program=True
    )
    write(share / "user_install.py", fill_template(_FILES / "user_install.py"))
    write(share / "needs.txt", "".join(f"{need} {package}\n" for need, package in _system_needs(home).items()))
    types = "".join(f"{kind.mime};" for kind in FILE_TYPES)
    write(share / "applications" / "model-studio.desktop", fill_template(_FILES / "model-studio.desktop", types=types))
    write(share / "mime" / "packages" / "model-studio.xml", _mime_types())
    write(share / "icons" / "hicolor" / "scalable" / "apps" / "model-studio.svg", icons.SVG.read_bytes())
    for size, png in pngs.items():
        write(share / "icons" / "hicolor" / f"{size}x{size}" / "apps" / "model-studio.png", png)
    for folder in ("applications", "mime", "icons"):
        shutil.copytree(share / folder, root / "usr" / "share" / folder)
    for link, target in (("bin/model-studio", "bin/model-studio"), ("share/doc/model-studio/copyright", NOTICES)):
        (root / "usr" / link).parent.mkdir(parents=True)
        (root / "usr" / link).symlink_to(f"/{HOME}/{target}")


def write_deb(out: Path, root: Path, archive: Path) -> Path:
    depends = ", ".join([f"libc6 (>= {OLDEST_GLIBC})", *_system_needs(root / HOME).values()])
    control = fill_template(_FILES / "control", depends=depends, kilobytes=size_of(root) // 1024)
    files = [path for path in files_in(root) if not path.is_symlink()]
    sums = "".join(f"{hashlib.md5(path.read_bytes()).hexdigest()}  {path.relative_to(root)}\n" for path in files)
    control_archive = _small_tar({"./control": control.encode(), "./md5sums": sums.encode()}, 0o644)
    with out.open("wb") as deb, archive.open("rb") as data:
        deb.write(b"!<arch>\n")
        for name, size, content in (
            ("debian-binary", 4, io.BytesIO(b"2.0\n")),
            ("control.tar.gz", len(control_archive), io.BytesIO(control_archive)),
            (archive.name, archive.stat().st_size, data),
        ):
            deb.write(f"{name:<16}{0:<12}{0:<6}{0:<6}{100644:<8}{size:<10}`\n".encode())
            shutil.copyfileobj(content, deb)
            deb.write(b"\n" * (size % 2))
    return out


def write_run(out: Path, root: Path, archive: Path, unpacker: Mapping[str, bytes]) -> Path:
    """A shell script, then xz itself, which a bare system lacks, then the archive."""
    tools = _small_tar(unpacker, 0o755)
    digest = hashlib.sha256(tools)
    with archive.open("rb") as data:
        hashlib.file_digest(data, lambda: digest)
        header = fill_template(
            _FILES / "header.sh",
            glibc=OLDEST_GLIBC,
            home=HOME,
            python=LINUX.interpreter,
            header_bytes=HEADER_BYTES,
            tools_bytes=len(tools),
            sha256=digest.hexdigest(),
            megabytes=size_of(root) * 11 // 10_000_000,  # a tenth more, for the ends of blocks
        ).encode()
        assert len(header) < HEADER_BYTES
        data.seek(0)
        with out.open("wb") as run:
            run.write(header.ljust(HEADER_BYTES, b"\n") + tools)
            shutil.copyfileobj(data, run)
    out.chmod(0o755)
    return out


def _system_needs(home: Path) -> dict[str, str]:
    shipped = {path.name for path in (home / "runtime" / LINUX.site_packages).glob("PySide6/Qt/lib/*")}
    return {need: package for need, package in WINDOW_NEEDS.items() if need not in shipped}


def _mime_types() -> str:
    lines = ['<?xml version="1.0"?>', '<mime-info xmlns="http://www.freedesktop.org/standards/shared-mime-info">']
    for kind in FILE_TYPES:
        lines += [f'  <mime-type type="{kind.mime}">', f"    <comment>{kind.title}</comment>"]
        lines += [*(f'    <glob pattern="*{suffix}"/>' for suffix in kind.suffixes), "  </mime-type>"]
    return "\n".join([*lines, "</mime-info>\n"])


def _small_tar(files: Mapping[str, bytes], mode: int) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", format=tarfile.GNU_FORMAT) as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), mode
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()
