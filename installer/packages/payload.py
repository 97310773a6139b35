"""What every installer holds: an interpreter with the libraries, the program, and the licences."""

import shutil
from collections.abc import Callable
from pathlib import Path

from installer.packages import notices, precompile, trimming
from installer.packages.systems import INSTALLER, PYTHON, ROOT, System, project, read_pins
from installer.packages.workshop import Workshop, emptied, link_tree, say

Finish = Callable[[Workshop, Path], None]


def assemble(shop: Workshop, system: System, target: Path, finish: Finish | None = None) -> None:
    """Fills `target`. `finish` does to the trimmed runtime what only that system needs."""
    recipe = [Path(__file__), *(Path(str(module.__file__)) for module in (notices, precompile, trimming))]
    recipe += [system.conda_pins, system.wheel_pins, INSTALLER / "files" / "notices-preface.txt"]
    recipe += [Path(finish.__code__.co_filename)] if finish else []
    libraries = shop.stage(f"{system.name}-libraries", recipe, lambda folder: _libraries(shop, system, folder, finish))
    say("Adding Model Studio")
    link_tree(libraries, target)
    link_tree(_program(shop, system), target / "runtime" / system.site_packages)
    shutil.copy(ROOT / "LICENSE", target / "LICENSE.txt")


def fill(template: Path, **values: object) -> str:
    """The text of a file, with each @NAME@ replaced."""
    text = template.read_text(encoding="utf-8")
    for name, value in {"version": project()["version"], "summary": project()["description"], **values}.items():
        text = text.replace(f"@{name.upper()}@", str(value))
    return text


def write(path: Path, content: str | bytes, is_program: bool = False) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    path.chmod(0o755 if is_program else 0o644)
    return path


def _libraries(shop: Workshop, system: System, folder: Path, finish: Finish | None) -> None:
    runtime = folder / "runtime"
    site = runtime / system.site_packages
    packages = shop.unpack_conda(system.conda_platform, read_pins(system.conda_pins))
    for package in packages:
        link_tree(package, runtime)
        shutil.rmtree(runtime / "info")
    wheels = ["--python-platform", system.wheel_platform, "--python-version", PYTHON, "--only-binary", ":all:"]
    shop.uv_pip("install", "--target", site, "--no-deps", *wheels, "--requirements", system.wheel_pins)
    parts = {part.name: part for part in (*notices.wheel_parts(site), *map(notices.conda_part, packages))}
    write(folder / notices.NOTICES, notices.notices(parts.values(), notices.gnu_parts(shop)))
    trimming.trim(runtime, system)
    if finish:
        finish(shop, runtime)
    _precompile(shop, runtime)


def _program(shop: Workshop, system: System) -> Path:
    folder = emptied(shop.folder / f"{system.name}-program")
    shop.uv_pip("install", "--target", folder, "--no-deps", "--reinstall", "--link-mode", "copy", ROOT)
    # These name places on the computer that built it.
    traces = ("bin", ".lock", "*.dist-info/direct_url.json", "*.dist-info/uv_*.json")
    trimming.remove(path for pattern in traces for path in folder.glob(pattern))
    _precompile(shop, folder)
    return folder


def _precompile(shop: Workshop, folder: Path) -> None:
    shop.run(shop.tool("python"), "-I", str(precompile.__file__), folder, shop.folder / "bytecode")
