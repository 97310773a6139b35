import subprocess

import pytest

from installer import bootstrap


@pytest.fixture
def commands(tmp_path, monkeypatch):
    """A checkout whose commands are recorded and not run."""
    (tmp_path / "pyproject.toml").write_text("one")
    scripts, ran = tmp_path / ".venv" / "bin", []

    def run(command, advice):
        ran.append(command)
        scripts.mkdir(parents=True, exist_ok=True)
        for name in ("python", "pip"):
            (scripts / name).touch()

    places = {"ROOT": tmp_path, "VENV": scripts.parent, "SCRIPTS": scripts, "PYTHON": scripts / "python"}
    for name, value in {**places, "run": run, "WINDOW_NEEDS": {"libc.so.6": "libc6"}, "TEST_NEEDS": {}}.items():
        monkeypatch.setattr(bootstrap, name, value)
    return ran


def test_a_second_start_runs_nothing(commands, monkeypatch):
    bootstrap.set_up("run")
    assert [command[2] for command in commands] == ["venv", "pip"]
    monkeypatch.setattr(subprocess, "run", None)
    bootstrap.set_up("run")
    assert len(commands) == 2


def test_new_dependencies_and_extras_are_installed(commands):
    bootstrap.set_up("run")
    bootstrap.set_up("test")
    assert commands[-1][-1].endswith("[tensorflow,transformers,dev]")
    (bootstrap.ROOT / "pyproject.toml").write_text("two")
    bootstrap.set_up("run")
    assert len(commands) == 4


@pytest.mark.parametrize("user", [0, 1000])
def test_missing_libraries_are_installed_by_root_and_named_to_others(commands, monkeypatch, capsys, user):
    monkeypatch.setattr(bootstrap, "WINDOW_NEEDS", {"libabsent.so.9": "libabsent9", "/": "present"})
    monkeypatch.setattr(bootstrap.os, "geteuid", lambda: user)
    monkeypatch.setattr(bootstrap.shutil, "which", lambda name: name == "apt-get")
    bootstrap.set_up("run")
    install = "apt-get install -y --no-install-recommends libabsent9"
    assert (install.split() in commands) == (user == 0)
    assert (f"sudo {install}\n" in capsys.readouterr().err) == (user != 0)
