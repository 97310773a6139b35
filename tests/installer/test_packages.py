import io
import plistlib
import shutil
import subprocess
import sys
import zipfile

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from PIL import Image

from installer import build
from installer.files.windows import user_path
from installer.packages import icons, macos, notices, precompile, trimming, windows
from installer.packages.build_dir import BuildDir, OutputOptions, files_in
from installer.packages.file_types import FILE_TYPES
from installer.packages.payload import write
from installer.packages.systems import LINUX, ROOT, SYSTEMS, WINDOWS, project, read_pins
from studio.core.formats import all_formats


def png(size):
    data = io.BytesIO()
    Image.new("RGBA", (size, size), (size % 256, 0, 0, 255)).save(data, "PNG")
    return data.getvalue()


@pytest.mark.parametrize("system", SYSTEMS.values(), ids=SYSTEMS)
def test_the_pins_meet_every_dependency(system):
    pins = [pin.replace("==", "=").split("=") for pin in read_pins(system.wheel_pins) + read_pins(system.conda_pins)]
    versions = {name.replace("pytorch", "torch"): version for name, version, *_ in pins}
    for need in map(Requirement, project()["dependencies"]):
        assert versions.get(canonicalize_name(need.name), "0") in need.specifier, f"{need}: run installer/pin.py"


def test_open_with_covers_every_format_and_nothing_else():
    offered = {suffix for kind in FILE_TYPES for suffix in kind.suffixes}
    readable = [set(known.suffixes) for known in all_formats() if known.suffixes]
    assert all(offered & suffixes for suffixes in readable)
    assert [suffix for suffix in offered if not suffix.endswith(tuple(set().union(*readable)))] == []
    documents = plistlib.loads(macos.info_plist())["CFBundleDocumentTypes"]
    assert {"onnx", "tar"} <= {suffix for kind in documents for suffix in kind["CFBundleTypeExtensions"]}


def test_a_missing_tool_is_named_with_how_to_get_it(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(SystemExit, match=r"(?s)micromamba.*apt-get install nsis"):
        build.main(["windows", "--work", str(tmp_path), "--out", str(tmp_path)])


def test_pillow_reads_both_kinds_of_icon():
    ico = Image.open(io.BytesIO(icons.ico({size: png(size) for size in icons.ICO_SIZES})))
    assert {size: ico.ico.getimage((size, size)).getpixel((0, 0))[0] for size in (16, 48, 256)} == {
        16: 16,
        48: 48,
        256: 0,
    }
    icns = Image.open(io.BytesIO(icons.icns({size: png(size) for size in icons.ICNS_SIZES})))
    assert sorted(icns.icns.getimage(size).width for size in icns.info["sizes"]) == list(icons.ICNS_SIZES)


def test_trimming_keeps_every_qt_module_that_the_program_imports(tree):
    lines = [line for path in (ROOT / "studio").rglob("*.py") for line in path.read_text("utf-8").splitlines()]
    used = {line.split()[1].partition(".")[2] for line in lines if line.lstrip().startswith("from PySide6.")}
    kept = [f"{LINUX.site_packages}/PySide6/{name}.abi3.so" for name in used]
    gone = [f"{LINUX.site_packages}/{name}" for name in ("PySide6/QtQml.abi3.so", "torch/include/a.h")]
    runtime = tree("runtime", [*kept, *gone, "bin/pip", "lib/libz.a"])
    trimming.trim(runtime, LINUX)
    assert "QtWidgets" in used and files_in(runtime) == sorted(runtime / name for name in kept)


def test_windows_libraries_move_beside_the_interpreter(tree):
    runtime = tree("runtime", ["python.exe", "Library/bin/zlib.dll", "Library/bin/openssl.exe"])
    trimming.trim(runtime, WINDOWS)
    assert [path.name for path in runtime.iterdir() if path.name != "python.exe"] == ["zlib.dll"]


def test_bytecode_is_used_whatever_the_dates(tmp_path):
    source = write(tmp_path / "site" / "shipped.py", "print('compiled')")
    precompile.precompile(source.parent, tmp_path / "cache")
    write(source, "print('read from its source')")
    assert subprocess.check_output([sys.executable, "-c", "import shipped"], cwd=source.parent).strip() == b"compiled"


def test_the_notices_hold_each_wheels_own_licence(tmp_path):
    write(tmp_path / "a-1.dist-info/METADATA", "Name: a\nVersion: 1\nLicense-Expression: MIT\n")
    write(tmp_path / "a-1.dist-info/RECORD", "a-1.dist-info/LICENSE,,\na/license.py,,\n")
    write(tmp_path / "a-1.dist-info/LICENSE", "Keep this notice.")
    write(tmp_path / "a/license.py", "is code")
    text = notices.notices(notices.wheel_components(tmp_path), [])
    assert "a 1: MIT" in text and "Keep this notice." in text and "is code" not in text and "replace them" in text


def test_a_stage_is_made_again_only_when_its_input_changes(tmp_path):
    build_dir, pins, made = BuildDir(tmp_path), write(tmp_path / "pins", "1"), []
    for content in "112":
        build_dir.stage("stage", [write(pins, content)], made.append)
    assert len(made) == 2


def test_the_uninstaller_lists_each_folder_after_what_is_in_it(tree):
    root = tree("root", ["a/b/c.txt", "a.txt"])
    assert windows.installed_names(root) == [r"a\b\c.txt", "a.txt", r"a\b", "a"]


def test_the_windows_command_is_a_zip_that_starts_the_program(tmp_path):
    program = write(tmp_path / "model-studio.exe", windows.console_launcher(b"MZ"))
    assert zipfile.is_zipfile(program)
    assert subprocess.check_output([sys.executable, program, "--version"]).startswith(b"Model Studio")


@pytest.mark.parametrize(
    "path", ["", r"%USERPROFILE%\bin;", ";".join(rf"C:\{number}" for number in range(999))], ids=len
)
def test_the_users_path_comes_back_as_it_was(path):
    added = user_path.changed(path, "add", r"C:\Studio\bin")
    assert added.split(";")[-1] == r"C:\Studio\bin" and user_path.changed(added, "add", r"C:\Studio\bin") == added
    assert user_path.changed(added, "remove", r"c:\studio\BIN") == path


@pytest.mark.skipif(not shutil.which("makensis"), reason="needs NSIS")
def test_nsis_compiles_the_script_without_a_warning(tmp_path, tree):
    root = tree("root", ["runtime/pythonw.exe"])
    write(root / "model-studio.ico", icons.ico({32: png(32)}))
    setup = windows.write_setup(BuildDir(tmp_path / "work"), OutputOptions(tmp_path), root).read_bytes()
    assert setup.startswith(b"MZ") and b'level="asInvoker"' in setup
