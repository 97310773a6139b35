"""Import these into a conftest. Each test gets a home of its own, with no agent and with a keyring in memory."""

import contextlib

import platformdirs
import pytest

from studio.core.backends.library.running import remote_timing
from studio.core.devices import saved
from studio.core.devices.remote import logins
from studio.core.jobs.workers import stop_idle_workers
from studio.core.workflows.devices import AddDeviceOptions, add_device
from tests.core.devices.beds.stand_ins import PASSWORD, Board, MemoryKeyring, Phone


@pytest.fixture(scope="session")
def running_board(tmp_path_factory):
    with contextlib.closing(Board(tmp_path_factory.mktemp("board"))) as started:
        yield started


@pytest.fixture(scope="session")
def running_phone(tmp_path_factory):
    with contextlib.closing(Phone(tmp_path_factory.mktemp("phone"))) as started:
        yield started


@pytest.fixture
def ssh_folder(tmp_path, monkeypatch):
    """The user's ~/.ssh."""
    (folder := tmp_path / "user" / ".ssh").mkdir(parents=True)
    monkeypatch.setenv("XDG_CACHE_HOME", str(platformdirs.user_cache_path()))  # zig's stays warm
    monkeypatch.setenv("HOME", str(folder.parent))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", f"{MemoryKeyring.__module__}.MemoryKeyring")
    monkeypatch.setattr(MemoryKeyring, "secrets", {})
    monkeypatch.setattr(logins, "_logins", {})
    monkeypatch.setattr(logins, "asker", logins.Asker())
    monkeypatch.setattr(remote_timing, "_BRIEF_SECONDS", 0.05)  # a build still waits for its 20 runs
    monkeypatch.setattr(saved, "_list_path", lambda: tmp_path / "devices.json")
    return folder


@pytest.fixture
def board(running_board, ssh_folder):
    running_board.reset()
    return running_board


@pytest.fixture
def phone(running_phone, ssh_folder, own_workers, monkeypatch):
    running_phone.reset()
    for name, value in running_phone.adb_variables.items():
        monkeypatch.setenv(name, value)
    return running_phone


@pytest.fixture
def own_workers(ssh_folder):
    """For a test in which a worker reaches the device: one from before would have the real home and adb server."""
    stop_idle_workers()
    yield
    stop_idle_workers()


@pytest.fixture
def pi(board):
    """The board, added under the name "pi"."""
    add_device(board.address, AddDeviceOptions(name="pi", fingerprint=board.fingerprint), PASSWORD)
    return board
