"""The boards and phones that the user has added, and the way from a name to one of them."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ValidationError

from studio.core.devices.address import Address, parse_address, without_password
from studio.core.devices.facts import DeviceFacts
from studio.core.jobs import StudioError, atomic_write, user_folder
from studio.core.jobs.files import read_json


class SavedDevice(BaseModel):
    """It holds no password."""

    name: str
    address: Annotated[str, AfterValidator(lambda text: str(parse_address(text)))]
    key: Path | None = None  # a private key's file
    folder: str = ""  # on the device, the one in which ours is made
    host_key: str = ""  # the board's public key, if the user accepted it here
    uses_keyring: bool = False
    facts: DeviceFacts | None = None  # None for a bare address

    @property
    def location(self) -> Address:
        return parse_address(self.address)

    @property
    def own_folder(self) -> str:
        """The one folder on the device that we write to. It starts with / or with ~/."""
        parent = self.folder or ("/data/local/tmp" if self.location.kind == "adb" else "~")
        parent = parent if parent == "~" or parent.startswith(("/", "~/")) else f"~/{parent}"
        return f"{parent.rstrip('/')}/.model-studio"


class _DeviceList(BaseModel):
    version: Literal[1] = 1
    devices: list[SavedDevice]


def find_device(name: str) -> SavedDevice:
    """Look up an added device's name, or an address that starts with ssh:// or adb://. Nothing is contacted."""
    name, devices = without_password(name), saved_devices()
    if "://" in name:
        address = str(parse_address(name))
        added = next((device for device in devices if device.address == address), None)
        return added or SavedDevice(name=address, address=address)
    if found := next((device for device in devices if is_same_name(device.name, name)), None):
        return found
    known = f"Yours are: {', '.join(device.name for device in devices)}. " if devices else ""
    raise StudioError(
        f"There is no device called {name[:80]!r}.",
        f"{known}Add one under Devices in the window, or with: model-studio devices add USER@HOST",
    )


def is_same_name(one: str, other: str) -> bool:
    return one.strip().casefold() == other.strip().casefold()


def saved_devices() -> list[SavedDevice]:
    if not (path := _list_path()).exists():
        return []
    advice = f"Correct or delete {path}, and add the devices again."
    try:
        return _DeviceList.model_validate(read_json(path)).devices
    except StudioError as error:
        raise StudioError(f"The list of devices is damaged: {error.message}", advice) from error
    except ValidationError as error:
        problem = error.errors()[0]
        if problem["loc"] == ("version",) and isinstance(problem["input"], int):
            raise StudioError("The list of devices comes from a newer Model Studio.", "Update this program.") from error
        place = ".".join(map(str, problem["loc"])) or path.name
        raise StudioError(f"The list of devices is damaged ({place}: {problem['msg']}).", advice) from error


def save_device(device: SavedDevice) -> None:
    """It takes the place of one of the same name."""
    _write({each.name.casefold(): each for each in (*saved_devices(), device)})


def forget_device(name: str) -> None:
    _write({each.name: each for each in saved_devices() if not is_same_name(each.name, name)})


def _write(devices: dict[str, SavedDevice]) -> None:
    with atomic_write(_list_path()) as partial:
        partial.write_text(_DeviceList(devices=list(devices.values())).model_dump_json(indent=2), encoding="utf-8")


def _list_path() -> Path:
    return user_folder("config") / "devices.json"
