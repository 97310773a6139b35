"""The real .run and .deb, around a runtime that only hands over to this Python."""

import os
import shlex
import shutil
import subprocess
import sys
import tarfile

import pytest

from installer.packages import linux
from installer.packages.build_dir import files_in
from installer.packages.payload import write
from installer.packages.systems import LINUX, project

pytestmark = pytest.mark.skipif(sys.platform != "linux" or os.uname().machine != "x86_64", reason="needs x86-64 Linux")


@pytest.fixture
def packed(tmp_path, tree):
    def pack(name, *files):
        root = tree(name, [f"{linux.HOME}/runtime/{file}" for file in files])
        python = f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n'
        write(root / linux.HOME / "runtime" / LINUX.interpreter, python, is_program=True)
        (root / linux.HOME / "runtime/bin/python3").symlink_to("python3.11")
        linux.add_desktop_files(root, {48: b"picture"})
        with tarfile.open(tmp_path / "data.tar", "w", format=tarfile.GNU_FORMAT) as archive:
            archive.add(root, ".")
        return root, tmp_path / "data.tar"

    return pack


@pytest.fixture
def installer(tmp_path, packed):
    def make(name="one", *files):
        return linux.write_run(tmp_path / f"{name}.run", *packed(name, *files), {"bin/xz": b"#!/bin/sh\nexec cat\n"})

    return make


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


@pytest.fixture
def sh(home):
    def run(*words, status=0):
        env = {"HOME": str(home), "PATH": os.defpath, "LANG": "C.UTF-8"}
        done = subprocess.run(
            ["sh", *words], env=env, cwd=home, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def left_in(home):
    """But for the desktop's own indexes, where its tools are installed."""
    mime = home / ".local/share/mime"
    indexes = {*files_in(mime), home / ".local/share/applications/mimeinfo.cache"} - {*files_in(mime / "packages")}
    return sorted(set(files_in(home)) - indexes)


@pytest.mark.parametrize("name", ["My Studio é", 'it\'s 100% "$HOME" `id` \\t'])
def test_it_installs_under_any_name_and_leaves_nothing(installer, sh, home, name):
    assert "is installed" in sh(installer(), name)
    assert sh(home / ".local/bin/model-studio", "--version") == f"Model Studio {project()['version']}\n"
    entry = home / ".local/share/applications/model-studio.desktop"
    line = entry.read_text().partition("\nExec=")[2].splitlines()[0]
    assert "Model Studio" in sh("-c", line.replace("\\\\", "\\").replace("%F", "--version").replace("%%", "%"))
    if shutil.which("desktop-file-validate"):
        assert subprocess.run(["desktop-file-validate", entry], capture_output=True).stdout == b""
    sh(home / name / "uninstall")
    assert left_in(home) == [] and not (home / name).exists()


def test_an_upgrade_finds_the_old_copy_and_keeps_what_is_the_users(installer, sh, home):
    sh(installer("one", "gone/old.py", "same.py"), "studio")
    own = [write(home / name, "mine") for name in ("studio/runtime/a.json", ".config/model-studio/settings.ini")]
    sh(installer("two", "new.py", "same.py"))
    assert sorted(os.listdir(home / "studio/runtime")) == ["a.json", "bin", "new.py", "same.py"]
    sh(home / "studio/uninstall")
    assert left_in(home) == sorted(own)


def test_removing_an_earlier_copy_leaves_the_later_one_in_the_menu(installer, sh, home):
    made = installer()
    sh(made, "first")
    sh(made, "second")
    sh(home / "first/uninstall")
    assert "second/bin" in (home / ".local/share/applications/model-studio.desktop").read_text()
    assert (home / ".local/bin/model-studio").resolve() == home / "second/bin/model-studio"


def test_another_command_of_that_name_is_left_alone(installer, sh, home):
    other = write(home / ".local/bin/model-studio", "pip's")
    assert "left alone" in sh(installer(), "studio")
    sh(home / "studio/uninstall")
    assert other.read_text() == "pip's"


def test_a_folder_with_other_files_is_refused(installer, sh, home):
    thesis = write(home / "Documents/thesis.txt", "")
    assert "holds other files" in sh(installer(), "Documents", status=1)
    assert files_in(home) == [thesis]


def test_a_download_that_was_cut_short_changes_nothing(installer, sh, home):
    made = installer()
    sh(made, "studio")
    before = files_in(home)
    os.truncate(made, made.stat().st_size - 600)
    assert "Download it again" in sh(made, status=1)
    assert files_in(home) == before


def test_a_running_copy_is_not_replaced(installer, sh, home):
    made = installer()
    sh(made, "studio")
    with subprocess.Popen([shutil.copy(shutil.which("cat"), home / "studio/runtime")], stdin=subprocess.PIPE):
        assert "is running" in sh(made, status=1)
        assert "is running" in sh(home / "studio/uninstall", status=1)
    assert "Model Studio" in sh(home / "studio/bin/model-studio", "--version")


@pytest.mark.skipif(not shutil.which("dpkg-deb"), reason="needs dpkg")
def test_dpkg_reads_the_deb(packed, tmp_path):
    deb = linux.write_deb(
        tmp_path / "a.deb", *packed("root", f"{LINUX.site_packages}/PySide6/Qt/lib/libxcb-cursor.so.0")
    )
    fields = subprocess.check_output(["dpkg-deb", "--field", deb, "Version", "Depends"], text=True)
    assert f"Version: {project()['version']}\n" in fields and "libegl1" in fields and "libxcb-cursor0" not in fields
    subprocess.run(["dpkg-deb", "--raw-extract", deb, tmp_path / "out"], check=True)
    subprocess.run(["md5sum", "--check", "--quiet", "DEBIAN/md5sums"], cwd=tmp_path / "out", check=True)
    assert os.readlink(tmp_path / "out/usr/bin/model-studio") == "/opt/model-studio/bin/model-studio"
