"""Adds the user's boards and phones, and removes them."""

from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from studio.core.devices.address import Address, parse_address, without_password
from studio.core.devices.remote import logins
from studio.core.devices.remote.connection import DeviceError
from studio.core.devices.remote.device import RemoteDevice
from studio.core.devices.saved import SavedDevice, find_device, forget_device, is_same_name, save_device, saved_devices
from studio.core.jobs import StudioError
from studio.core.jobs.options import Advanced, FilePicker, Options

NO_KEYRING = "This computer has no keyring that is open, so the password is not kept. You will be asked for it again."
_MAX_NAME = 60


class AddDeviceOptions(Options):
    """The password is no option, so that it cannot get into a command line, a recipe or a log."""

    name: str | None = Field(None, title="Name", description="What you call it. If empty, its address or its model.")
    key: Annotated[Path | None, Advanced(), FilePicker("open")] = Field(
        None, title="Key", description="An SSH private key. If empty, those of ~/.ssh and of your agent are tried."
    )
    folder: Annotated[str | None, Advanced()] = Field(
        None,
        pattern=r"^[^\x00-\x1f]{1,500}$",
        title="Folder on the device",
        description="Where to make .model-studio. If empty, a board's home folder, or a phone's /data/local/tmp.",
    )
    fingerprint: Annotated[str | None, Advanced()] = Field(
        None, title="Fingerprint", description="That of the board's host key, as SHA256:…, to accept it unasked."
    )
    keyring: Annotated[bool, Advanced()] = Field(
        True, title="Remember the password", description="Keep the password or passphrase in the system's keyring."
    )


@dataclass(frozen=True)
class ChangedDevice:
    device: SavedDevice
    notes: list[str]


def add_device(address: str, options: AddDeviceOptions | None = None, password: str | None = None) -> ChangedDevice:
    """Reach the device, read its facts, and see that programs run there. Adding one again brings it up to date."""
    options, location = options or AddDeviceOptions(), parse_address(address)
    earlier = _added_before(location)
    name = _checked_name(options.name, earlier) if options.name else earlier.name if earlier.facts else ""
    key = options.key.expanduser().absolute() if options.key else earlier.key
    changes = {"name": name or location.host, "address": str(location), "key": key}
    device = earlier.model_copy(update={**changes, "folder": options.folder or earlier.folder})
    login = logins.login_for(device)
    login.fingerprint, login.secret = (options.fingerprint or "").strip(), password or login.secret
    with closing(RemoteDevice(device)) as remote:
        remote.prepare()
        device.facts, device.host_key = remote.facts, login.host_key
    device.name = name or _free_name((device.facts.product if location.kind == "adb" else "") or location.host)
    wants_keyring = bool(login.secret) and options.keyring
    if earlier.uses_keyring and not wants_keyring:
        logins.forget_login(earlier)
    device.uses_keyring = wants_keyring and logins.store_secret(device, login.secret or "")
    if earlier.facts and earlier.own_folder != device.own_folder:
        with suppress(DeviceError), closing(RemoteDevice(earlier, login=login)) as remote:
            remote.clear()
    save_device(device)
    if not is_same_name(earlier.name, device.name):
        forget_device(earlier.name)
    return ChangedDevice(device, [NO_KEYRING] * (wants_keyring and not device.uses_keyring))


def remove_device(name: str) -> ChangedDevice:
    """Clear our folder there, and forget the device with its host key and its password, even if it is out of reach."""
    device, notes = find_device(name), []
    try:
        with closing(RemoteDevice(device)) as remote:
            remote.clear()
    except DeviceError as error:
        notes.append(f"The folder {device.own_folder} is still on it, for you to delete. {error.message}")
    forget_device(device.name)
    logins.forget_login(device)
    return ChangedDevice(device, notes)


def _added_before(location: Address) -> SavedDevice:
    """Or else a bare one. A phone takes another port each time that its wireless debugging is switched on."""
    exact = find_device(str(location))
    if exact.facts or location.kind != "adb" or ":" not in location.host:
        return exact
    without_port = exact.address.rpartition(":")[0]
    return next((each for each in saved_devices() if each.address.rpartition(":")[0] == without_port), exact)


def _checked_name(name: str, earlier: SavedDevice) -> str:
    name = without_password(name).strip()
    if not (0 < len(name) <= _MAX_NAME and name.isprintable()) or "://" in name or name.startswith("-"):
        raise StudioError(
            f"A device cannot be called {name[:80]!r}.", f"Give a plain name of up to {_MAX_NAME} letters."
        )
    if any(is_same_name(each.name, name) and each.address != earlier.address for each in saved_devices()):
        raise StudioError(f"Another device is called {name}.", "Choose another name, or remove that one first.")
    return name


def _free_name(wanted: str) -> str:
    wanted, taken = wanted.replace("://", " ").strip("- ")[:_MAX_NAME] or "device", saved_devices()
    names = (wanted, *(f"{wanted} {number + 2}" for number in range(len(taken))))
    return next(name for name in names if not any(is_same_name(each.name, name) for each in taken))
