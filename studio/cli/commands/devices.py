import json
import sys
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from studio.cli.printing import print_table
from studio.core.devices.remote import logins
from studio.core.devices.remote.device import facts_of
from studio.core.devices.saved import SavedDevice, find_device, saved_devices
from studio.core.jobs import StudioError
from studio.core.jobs.options import Advanced, Flag, Positional
from studio.core.workflows.devices import AddDeviceOptions, add_device, remove_device


def _refuse(password: str | None) -> None:
    """As an unknown flag, it would be repeated in the log."""
    raise StudioError("A password cannot go on a command line.", "Leave it out to be asked, or use --password-stdin.")


class Arguments(AddDeviceOptions):
    action: Annotated[Literal["list", "add", "show", "remove", "phones", "pair"], Positional()] = Field(
        "list",
        title="Action",
        description="list yours; add, show or remove one; list the phones that adb sees; or pair a phone over Wi-Fi.",
    )
    which: Annotated[str | None, Positional()] = Field(
        None,
        title="Device",
        description="To add: USER@HOST, USER@HOST:PORT, adb://SERIAL or adb://HOST:PORT. To pair: the HOST:PORT that "
        "the phone shows. Otherwise its name.",
    )
    password_stdin: Annotated[bool, Advanced()] = Field(
        False, title="Password from standard input", description="Read the password or the pairing code from there."
    )
    password: Annotated[str | None, Advanced(), AfterValidator(_refuse)] = Field(
        None, title="Password", description="Always refused, since other users of this computer could read it."
    )
    as_json: Annotated[bool, Flag("--json")] = Field(False, title="JSON", description="Print the devices as JSON.")


def run(arguments: Arguments) -> int:
    if arguments.action == "list":
        _print_list(saved_devices(), arguments.as_json)
        return 0
    if arguments.action == "phones":
        _print_phones()
        return 0
    if not (which := arguments.which):
        raise StudioError("No device was named.", "Name it after the action, as in: devices add pi@raspberrypi.local")
    secret = sys.stdin.readline().rstrip("\r\n") if arguments.password_stdin else None
    if arguments.action == "pair":
        from studio.core.devices.remote.adb import pair

        pair(which, secret or logins.asker.secret("The pairing code") or "")
        print("Paired. Now add it, by the address under Wireless debugging: model-studio devices add adb://HOST:PORT")
    elif arguments.action == "show":
        _print_device(find_device(which).model_copy(update={"facts": facts_of(which)}), arguments.as_json)
    elif arguments.action == "add":
        added = add_device(which, AddDeviceOptions.from_options(arguments), secret)
        _print_device(added.device, arguments.as_json)
        print(*added.notes, f"Added {added.device.name}.", sep="\n", file=sys.stderr if arguments.as_json else None)
    else:
        removed = remove_device(which)
        print(*removed.notes, f"Removed {removed.device.name}.", sep="\n")
    return 0


def _print_list(devices: list[SavedDevice], as_json: bool) -> None:
    if as_json:
        print(json.dumps([device.model_dump(mode="json") for device in devices]))
    elif devices:
        rows = [(each.name, each.address, each.facts.target.title if each.facts else "") for each in devices]
        print_table(("Name", "Address", "Builds are for"), rows)
    else:
        print("You have added no device. Add one with: model-studio devices add USER@HOST")


def _print_device(device: SavedDevice, as_json: bool) -> None:
    assert device.facts
    if as_json:
        print(device.model_dump_json())
    else:
        print_table(("Name", device.name), [("Address", device.address), *device.facts.rows()])


def _print_phones() -> None:
    from studio.core.devices.remote.adb import PLUG_IN, attached_phones

    if phones := attached_phones():
        print_table(
            ("Address", "Model", "State"), [(f"adb://{each.serial}", each.model, each.state) for each in phones]
        )
    else:
        print(f"No phone is connected. {PLUG_IN}")
