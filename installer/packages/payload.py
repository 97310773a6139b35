"""What every installer holds: an interpreter with the libraries, the program, and the licences."""

import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from installer.packages import notices, precompile, trimming
from installer.packages.build_dir import BuildDir, link_tree, log, make_empty_dir
from installer.packages.systems import INSTALLER, ROOT, System, project, read_pins

Finish = Callable[[BuildDir, Path], None]


def assemble(build_dir: BuildDir, system: System, target: Path, finish: Finish | None = None) -> None:
    """Fills `target`. `finish` does to the trimmed runtime what only that system needs."""
    stb_headers = _stb_headers()
    inputs = [Path(__file__), *(Path(str(module.__file__)) for module in (notices, precompile, trimming))]
    inputs += [system.conda_pins, system.wheel_pins, INSTALLER / "files" / "notices-preface.txt"]
    inputs += [Path(finish.__code__.co_filename)] if finish else []
    libraries = build_dir.stage(
        f"{system.name}-libraries", inputs, lambda folder: _libraries(build_dir, system, folder, finish)
    )
    log("Adding Model Studio")
    link_tree(libraries, target)
    link_tree(_program(build_dir, system), target / "runtime" / system.site_packages)
    for header in stb_headers:
        write(target / "runtime" / "include" / "stb" / header.name, header.read_bytes())
    shutil.copy(ROOT / "LICENSE", target / "LICENSE.txt")


def fill_template(template: Path, **values: object) -> str:
    """Read a template, and replace each @NAME@ in it."""
    text = template.read_text(encoding="utf-8")
    for name, value in {"version": project()["version"], "summary": project()["description"], **values}.items():
        text = text.replace(f"@{name.upper()}@", str(value))
    return text


def write(path: Path, content: str | bytes, is_program: bool = False) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    path.chmod(0o755 if is_program else 0o644)
    return path


def _stb_headers() -> list[Path]:
    """The picture library that builds compile into their ready programs. Its source is the same on every system."""
    folder = Path(os.environ.get("MODEL_STUDIO_STB") or "/usr/include/stb")
    headers = [folder / "stb_image.h", folder / "stb_image_write.h"]
    if not all(header.is_file() for header in headers):
        sys.exit("This needs stb_image.h. Run: apt-get install libstb-dev, or set MODEL_STUDIO_STB to its folder.")
    return headers


def _libraries(build_dir: BuildDir, system: System, folder: Path, finish: Finish | None) -> None:
    runtime = folder / "runtime"
    site = runtime / system.site_packages
    packages = build_dir.unpack_conda(system.conda_platform, read_pins(system.conda_pins))
    for package in packages:
        link_tree(package, runtime)
        shutil.rmtree(runtime / "info")
    build_dir.uv_pip("install", "--target", site, "--no-deps", *system.wheel_flags, "--requirements", system.wheel_pins)
    parts = {part.name: part for part in (*notices.wheel_components(site), *map(notices.conda_component, packages))}
    write(folder / notices.NOTICES, notices.notices(parts.values(), notices.gnu_components(build_dir)))
    trimming.trim(runtime, system)
    if finish:
        finish(build_dir, runtime)
    _precompile(build_dir, runtime)


def _program(build_dir: BuildDir, system: System) -> Path:
    folder = make_empty_dir(build_dir.folder / f"{system.name}-program")
    build_dir.uv_pip("install", "--target", folder, "--no-deps", "--reinstall", "--link-mode", "copy", ROOT)
    # These name places on the computer that built it.
    traces = ("bin", ".lock", "*.dist-info/direct_url.json", "*.dist-info/uv_*.json")
    trimming.remove(path for pattern in traces for path in folder.glob(pattern))
    _precompile(build_dir, folder)
    return folder


def _precompile(build_dir: BuildDir, folder: Path) -> None:
    build_dir.run(build_dir.tool("python"), "-I", str(precompile.__file__), folder, build_dir.folder / "bytecode")
