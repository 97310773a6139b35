"""The licences of everything that ships, gathered from the packages themselves into one text."""

import importlib.metadata
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from installer.packages.build_dir import BuildDir, files_in
from installer.packages.systems import INSTALLER

NOTICES = "THIRD-PARTY-NOTICES.txt"
_LICENCE_FILE = re.compile(r"licen[cs]e|copying|copyright|notice", re.IGNORECASE)
_CODE = {".py", ".pyc", ".pyi", ".h", ".c", ".zig", ".so", ".pyd", ".json"}
# Qt's wheels and GCC's libraries name these licences without holding them. The two packages are not shipped.
_GNU_TEXTS = {
    "GNU Lesser General Public License 3": "mpfr=4.2.2=ha2cb11d_1",
    "GNU General Public License 3, to which the LGPL and GCC's exception add permissions": "readline=8.3=hd6e31c0_1",
}


@dataclass(frozen=True)
class Component:
    name: str
    licence: str
    texts: list[Path]


def conda_component(package: Path) -> Component:
    index = json.loads((package / "info" / "index.json").read_text(encoding="utf-8"))
    texts = [*files_in(package / "info" / "licenses"), *files_in(package / "share" / "licenses")]
    return Component(f"{index['name']} {index['version']}", index.get("license", ""), texts)


def wheel_components(site: Path) -> list[Component]:
    return [_wheel_component(package, site) for package in importlib.metadata.distributions(path=[str(site)])]


def _wheel_component(package: importlib.metadata.Distribution, site: Path) -> Component:
    def first(field: str) -> str:
        return (package.metadata.get_all(field) or [""])[0].partition("\n")[0][:80]

    classes = [line.rpartition(":: ")[2] for line in package.metadata.get_all("Classifier", []) if "License ::" in line]
    named = [site / file for file in package.files or () if _LICENCE_FILE.search(str(file))]
    texts = [path for path in named if path.suffix not in _CODE and path.is_file()]
    licence = first("License-Expression") or ", ".join(classes) or first("License")
    return Component(f"{package.name} {package.version}", licence, texts)


def gnu_components(build_dir: BuildDir) -> list[Component]:
    packages = build_dir.unpack_conda("linux-64", list(_GNU_TEXTS.values()))
    return [
        Component(title, "", conda_component(package).texts)
        for title, package in zip(_GNU_TEXTS, packages, strict=True)
    ]


def notices(parts: Iterable[Component], appendix: Iterable[Component]) -> str:
    parts = sorted(parts, key=lambda part: part.name.lower())
    lines = [(INSTALLER / "files" / "notices-preface.txt").read_text(encoding="utf-8")]
    lines += [f"  {part.name}: {part.licence or 'see below'}" for part in parts]
    for part in (*parts, *appendix):
        texts = dict.fromkeys(path.read_text(encoding="utf-8", errors="replace").strip() for path in part.texts)
        if texts:
            lines += ["", "=" * 79, part.name, "=" * 79, "", f"\n\n{'-' * 79}\n\n".join(texts)]
    return "\n".join(lines) + "\n"
