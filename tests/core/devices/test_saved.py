import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from studio.core.devices.address import Address, parse_address
from studio.core.devices.facts import DeviceFacts
from studio.core.devices.saved import SavedDevice, find_device, forget_device, save_device, saved_devices
from studio.core.devices.target import Target
from studio.core.jobs import StudioError


@pytest.fixture
def list_file(tmp_path, monkeypatch):
    monkeypatch.setenv("MODEL_STUDIO_HOME", str(tmp_path))
    save_device(SavedDevice(name="Pi", address="pi@board", facts=DeviceFacts(host="aarch64", os="linux")))
    return tmp_path / "config" / "devices.json"


@pytest.mark.parametrize(
    ("typed", "address"),
    [
        ("board", Address("ssh", "board")),
        (" pi@192.168.1.20:2222\n", Address("ssh", "192.168.1.20", "pi", 2222)),
        ("ssh pi@raspberrypi.local", Address("ssh", "raspberrypi.local", "pi")),
        ("SSH://root@[fe80::1%eth0]:22/", Address("ssh", "fe80::1%eth0", "root", 22)),
        ("adb://R58M12ABCDE", Address("adb", "R58M12ABCDE")),
        ("adb://192.168.1.7:5555", Address("adb", "192.168.1.7:5555")),
    ],
)
def test_addresses_as_they_are_typed(typed, address):
    assert parse_address(typed) == address == parse_address(str(address))


@pytest.mark.parametrize("typed", ["", "-oProxyCommand=x", "a b", "board:0", "board:70000", "a;b", "http://board"])
def test_what_is_no_address(typed):
    with pytest.raises(StudioError, match="not the address"):
        parse_address(typed)


@pytest.mark.parametrize("typed", ["ssh://pi:hunter2@board", "pi:hunter2@board"])
def test_a_password_in_an_address_is_refused_and_not_repeated(typed, list_file):
    with pytest.raises(StudioError, match="cannot hold a password") as refusal:
        find_device(typed)
    assert "hunter2" not in str(refusal.value)


@given(st.lists(st.sampled_from(["ssh://", "adb://", "a", "é", "@", ":", "22", "[", "]", "/", " ", "."]), max_size=8))
def test_any_text_is_an_address_that_reads_back_or_is_refused(parts):
    try:
        address = parse_address("".join(parts))
    except StudioError:
        return
    assert parse_address(str(address)) == address


def test_a_device_is_found_by_its_name_or_its_address(list_file):
    assert find_device(" pi ").facts.target == Target("aarch64", "linux")
    assert find_device("ssh://pi@board").name == "Pi"
    assert find_device("ssh://other").facts is None
    with pytest.raises(StudioError, match="Yours are: Pi"):
        find_device("other")
    forget_device("PI")
    assert saved_devices() == []


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{", "damaged"),
        ("[]", "damaged"),
        (json.dumps({"devices": [{"name": "x", "address": "a b"}]}), "damaged"),
        (json.dumps({"version": "1", "devices": []}), "damaged"),
        (json.dumps({"version": 2, "devices": []}), "newer"),
    ],
)
def test_a_list_that_cannot_be_read_is_not_written_over(list_file, content, cause):
    list_file.write_text(content)
    with pytest.raises(StudioError, match=cause):
        save_device(SavedDevice(name="new", address="board"))
    assert list_file.read_text() == content
