"""Adding and removing devices: host keys, passwords, and what can go wrong."""

import io
import json
import logging
import sys

import asyncssh
import pytest

from studio.core.devices.remote import logins, ssh_login
from studio.core.devices.remote.connection import DeviceError
from studio.core.devices.remote.device import check_ready
from studio.core.devices.saved import find_device, save_device, saved_devices
from studio.core.devices.target import Target
from studio.core.jobs import StudioError
from studio.core.workflows.devices import NO_KEYRING, AddDeviceOptions, add_device, remove_device
from tests.core.devices.beds.stand_ins import PASSWORD, MemoryKeyring, free_port, write

ARM = Target("aarch64", "linux")


class User(logins.Asker):
    def __init__(self, *secrets):
        self.secrets, self.asked = list(secrets), []

    def trusts(self, question, explanation):
        self.asked.append(explanation)
        return True

    def secret(self, prompt):
        self.asked.append(prompt)
        return self.secrets.pop(0)


def add(board, password=PASSWORD, **options):
    return add_device(board.address, AddDeviceOptions(fingerprint=board.fingerprint, **options), password)


def start_again():
    logins._logins.clear()


def test_a_board_is_added_listed_and_removed(board, studio_command, monkeypatch, tmp_path, caplog):
    refusal = studio_command("devices", "add", board.address, status=2).err
    assert f"--fingerprint {board.fingerprint}" in refusal and not saved_devices()

    caplog.set_level(logging.DEBUG)
    monkeypatch.setattr(sys, "stdin", io.StringIO(f"{PASSWORD}\r\n"))
    words = ["devices", "add", board.address, "--name", "My Pi", "--fingerprint", board.fingerprint]
    printed = studio_command(*words, "--password-stdin").out
    assert "2 × Cortex-A76 at 2.4 GHz" in printed and "Linux on aarch64, cortex-a76" in printed
    assert list(MemoryKeyring.secrets.values()) == [PASSWORD]
    assert PASSWORD not in printed + caplog.text + (tmp_path / "devices.json").read_text()
    (listed,) = json.loads(studio_command("devices", "--json").out)
    assert (listed["name"], listed["facts"]["page_bytes"]) == ("My Pi", 4096)
    assert [path.name for path in board.home.rglob("*")] == [".model-studio", "files"]

    start_again()
    assert "Removed My Pi" in studio_command("devices", "remove", "my pi").out
    assert not (saved_devices() or MemoryKeyring.secrets or any(board.home.iterdir()))


def test_the_user_is_asked_for_the_key_and_the_password_once(board):
    logins.asker = user = User(PASSWORD)
    name = add_device(board.address, AddDeviceOptions(keyring=False)).device.name
    check_ready(name, ARM)
    assert board.fingerprint in user.asked[0] and user.asked[1:] == ["The password of pi on 127.0.0.1"]
    assert not MemoryKeyring.secrets
    start_again()
    logins.asker = logins.Asker()
    with pytest.raises(DeviceError, match=r"password of pi on 127\.0\.0\.1 is needed"):
        check_ready(name, ARM)


def test_a_wrong_password_and_one_that_has_changed(board):
    with pytest.raises(DeviceError, match="is wrong"):
        add(board, "raspberry")
    name = add(board).device.name
    start_again()
    MemoryKeyring.secrets.update(dict.fromkeys(MemoryKeyring.secrets, "the old one"))
    logins.asker = User(PASSWORD)
    check_ready(name, ARM)
    assert list(MemoryKeyring.secrets.values()) == [PASSWORD]


def test_without_a_keyring_the_password_is_kept_nowhere(board, monkeypatch):
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.fail.Keyring")
    added = add(board)
    assert added.notes == [NO_KEYRING] and not added.device.uses_keyring


@pytest.mark.parametrize("kind", ["ssh-ed25519", "ecdsa-sha2-nistp256"])
def test_a_changed_key_is_refused_whatever_the_user_says(board, ssh_folder, kind):
    write(ssh_folder / "known_hosts", board.known_hosts_line(asyncssh.generate_private_key(kind)))
    logins.asker = user = User()
    with pytest.raises(DeviceError, match="has changed"):
        add(board)
    assert not user.asked


def test_a_key_that_was_accepted_here_binds_every_user_of_the_board(pi, tmp_path):
    stored = tmp_path / "devices.json"
    other = asyncssh.generate_private_key("ssh-ed25519").export_public_key().decode().strip()
    stored.write_text(stored.read_text().replace(find_device("pi").host_key, other))
    start_again()
    for name in ("pi", f"ssh://root@127.0.0.1:{pi.cable.port}"):
        with pytest.raises(DeviceError, match="has changed"):
            check_ready(name, ARM)
    assert "still on it" in remove_device("pi").notes[0]
    assert add(pi).device.facts


def test_the_users_own_ssh_settings_are_enough(board, ssh_folder):
    key = write(ssh_folder / "board key", board.user_key.export_private_key().decode())
    entry = f'Host shelf\n HostName 127.0.0.1\n Port {board.cable.port}\n User pi\n IdentityFile "{key}"\n'
    write(ssh_folder / "boards", entry + " RequestTTY force\n")
    write(ssh_folder / "config", "Include boards\n")
    write(ssh_folder / "known_hosts", f"# boards\n{board.known_hosts_line()}")
    check_ready("ssh://shelf", ARM)
    assert not saved_devices()


def test_a_key_with_a_passphrase(board, ssh_folder):
    key = ssh_folder / "key"
    board.user_key.write_private_key(key, passphrase="sesame", rounds=1, ignore_few_rounds=True)
    with pytest.raises(DeviceError, match="passphrase of key is wrong"):
        add(board, "barley", key=key)
    logins.asker = User("sesame")
    assert add(board, None, key=key).device.key == key
    board.user_key.write_public_key(key)
    with pytest.raises(DeviceError, match="not a private key"):
        add(board, key=key)


def test_a_board_that_is_out_of_reach(board, monkeypatch):
    with pytest.raises(DeviceError, match="refuses the connection"):
        add_device(f"pi@127.0.0.1:{free_port()}")
    monkeypatch.setattr(ssh_login, "CONNECT_SECONDS", 0.3)
    board.cable.is_pulled = True
    with pytest.raises(DeviceError, match="does not answer"):
        add(board)


@pytest.mark.parametrize(("folder", "cause"), [("noexec", "mounted with noexec"), ("passwd", "cannot be written")])
def test_a_folder_that_will_not_do(board, folder, cause):
    with pytest.raises(DeviceError, match=cause):
        add(board, folder=str(board.folder / folder))
    assert not saved_devices() and not any((board.folder / "home").iterdir())


def test_another_folder_takes_the_place_of_the_first(pi):
    add(pi, folder="work")
    assert [path.name for path in pi.home.iterdir()] == ["work"]


def test_a_password_on_the_command_line_is_refused_and_not_logged(ssh_folder, studio_command, caplog):
    for words in (["devices", "add", "127.0.0.1:1", "--password", "sesame"], ["run", "m", "--device", "a:sesame@b"]):
        refusal = studio_command(*words, status=2).err
        assert "password" in refusal and "sesame" not in refusal + caplog.text


def test_names_stay_text_on_the_device(board):
    folder = '-a b\'; touch $(echo x) "y" `z` *'
    add(board, name="a; b", folder=folder)
    assert [path.name for path in board.home.iterdir()] == [folder]
    write(board.home / folder / "notes.txt", "the user's own")
    remove_device("a; b")
    assert [path.name for path in board.home.rglob("*")] == [folder, "notes.txt"]


def test_adding_again_renames_and_a_name_is_not_taken_twice(pi):
    add(pi, None, name="shelf")
    assert [(each.name, each.uses_keyring) for each in saved_devices()] == [("shelf", True)]
    with pytest.raises(StudioError, match="Another device is called"):
        add_device("ssh://127.0.0.1:1", AddDeviceOptions(name="Shelf"))


def test_a_phone_must_allow_the_computer(phone, studio_command):
    (phone.folder / "locked").touch()
    assert "has not allowed this computer" in studio_command("devices", "add", phone.address, status=2).err
    phone.reset()
    assert "Android on aarch64, cortex-a76" in studio_command("devices", "add", phone.address).out
    assert phone.address in studio_command("devices", "phones").out
    assert phone.own_folder.is_dir()
    save_device(find_device("Stand-in 8").model_copy(update={"address": "adb://127.0.0.1:1"}))  # its port of last time
    assert add_device(phone.address).device.name == "Stand-in 8" and len(saved_devices()) == 1
    studio_command("devices", "remove", "Stand-in 8")
    assert not phone.own_folder.exists()
    assert "Plug it in" in studio_command("devices", "add", "adb://R58M12ABCDE", status=2).err
