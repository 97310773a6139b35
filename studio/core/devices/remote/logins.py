"""What lets us into a board: its accepted host key, and a password or a passphrase.

A secret is kept in this process's memory and, if the user wishes, in the system's keyring. Nowhere else.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from studio.core.devices.saved import SavedDevice, saved_devices

if TYPE_CHECKING:
    from keyring.backend import KeyringBackend

_SERVICE = "Model Studio"


@dataclass
class Login:
    host_key: str = ""
    secret: str | None = field(default=None, repr=False)
    fingerprint: str = ""  # of a host key that the user accepts without being asked


class Asker:
    """Puts questions to the user, from any thread. This one stands for a script, which cannot answer."""

    def trusts(self, question: str, explanation: str) -> bool:
        return False

    def secret(self, prompt: str) -> str | None:
        return None


asker = Asker()  # the window and the command line put their own here
_logins: dict[str, Login] = {}


def login_for(device: SavedDevice) -> Login:
    """The one that this process shares for the device's address. A board's key binds all its users."""
    login, place = _logins.setdefault(device.address, Login()), _board_of(device)
    accepted = (each.host_key for each in (device, *saved_devices()) if each.host_key and _board_of(each) == place)
    login.host_key = next(accepted, login.host_key)
    return login


def stored_secret(device: SavedDevice) -> str | None:
    from keyring.errors import KeyringError

    with suppress(KeyringError):
        return _keyring().get_password(_SERVICE, device.address) if device.uses_keyring else None
    return None


def store_secret(device: SavedDevice, secret: str) -> bool:
    """False if this computer has no keyring, or it stays locked."""
    from keyring.errors import KeyringError

    with suppress(KeyringError):
        _keyring().set_password(_SERVICE, device.address, secret)
        return True
    return False


def forget_login(device: SavedDevice) -> None:
    from keyring.errors import KeyringError

    _logins.pop(device.address, None)
    if device.uses_keyring:
        with suppress(KeyringError):
            _keyring().delete_password(_SERVICE, device.address)


def _board_of(device: SavedDevice) -> tuple[str, int]:
    return device.location.host.lower(), device.location.port or 22


def _keyring() -> "KeyringBackend":
    """Never one of the add-ons that keep passwords in a plain file."""
    import keyring.core

    keyring.core.init_backend(keyring.core.recommended)
    return keyring.core.get_keyring()
