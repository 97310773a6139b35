"""Logs in to a board as ssh would, with ~/.ssh/config, its known hosts, its keys and the agent."""

import asyncio
import socket
from pathlib import Path
from typing import Any

import asyncssh

from studio.core.devices.remote import logins
from studio.core.devices.remote.connection import CONNECT_SECONDS, DeviceError, plain_text
from studio.core.devices.remote.logins import Login
from studio.core.devices.remote.ssh import SshConnection, wait_for
from studio.core.devices.saved import SavedDevice

_KEEPALIVE_SECONDS = 2  # a board that misses four in a row has gone
_CHECK_KEY = "To be sure, compare it with what this prints on the board: ssh-keygen -lf /etc/ssh/ssh_host_{}_key.pub"


def connect(device: SavedDevice, login: Login) -> SshConnection:
    """Asks the user what is missing, and keeps their answers in `login`."""
    secrets = _Secrets(device, login)
    keys = {"client_keys": [_private_key(device.key, secrets)]} if device.key else {}
    while True:
        attempt = _Attempt(device, login, keys)
        try:
            connection = SshConnection(device.name, wait_for(attempt.connect()))
        except asyncssh.PermissionDenied as error:
            if not attempt.takes_password:
                raise DeviceError(
                    f"{device.name} accepts none of your keys for the user {attempt.user}, and takes no password.",
                    "Check the user's name, and choose the key's file (--key).",
                ) from error
            secrets.try_another(f"password of {attempt.user} on {device.location.host}")
        except (asyncssh.Error, OSError, ValueError) as error:
            if attempt.unknown_key is None or attempt.knows_keys:
                raise attempt.explained(error) from error
            _accept(device, login, attempt.unknown_key)
        else:
            login.secret = login.secret if attempt.takes_password or device.key else None  # a key did without it
            secrets.keep()
            return connection


class _Secrets:
    """Tries the keyring's, and then asks once."""

    def __init__(self, device: SavedDevice, login: Login) -> None:
        self._device, self.login = device, login
        self._has_tried_keyring = self._was_typed = False

    def try_another(self, what: str) -> None:
        device, login = self._device, self.login
        is_wrong, login.secret = login.secret is not None, None
        if is_wrong and (self._was_typed or not device.uses_keyring):
            raise DeviceError(f"The {what} is wrong.", "Check the user's name, and type it again.")
        if not self._has_tried_keyring and not is_wrong:
            self._has_tried_keyring, login.secret = True, logins.stored_secret(device)
        if login.secret is None:
            self._was_typed, login.secret = True, logins.asker.secret(f"The {what}")
        if login.secret is None:
            raise DeviceError(
                f"The {what} {'has changed' if is_wrong else 'is needed'}.",
                "Type it when you are asked, in the window or at a terminal. For scripts, use an SSH key.",
            )

    def keep(self) -> None:
        if self._was_typed and self._device.uses_keyring and self.login.secret:
            logins.store_secret(self._device, self.login.secret)


def _private_key(path: Path, secrets: _Secrets) -> asyncssh.SSHKey:
    while True:
        try:
            return asyncssh.read_private_key(path.expanduser(), secrets.login.secret)
        except OSError as error:
            raise DeviceError(f"The key {path} cannot be read: {error.strerror}.", "Choose its file again.") from error
        except (asyncssh.KeyImportError, asyncssh.KeyEncryptionError) as error:
            if not any(word in str(error).lower() for word in ("passphrase", "decrypt")):
                raise DeviceError(
                    f"{path.name} is not a private key.", "Choose the file whose name does not end in .pub."
                ) from error
            secrets.try_another(f"passphrase of {path.name}")


def _accept(device: SavedDevice, login: Login, key: asyncssh.SSHKey) -> None:
    fingerprint, host = key.get_fingerprint(), device.location.host
    kind = next((kind for kind in ("ed25519", "ecdsa") if kind in key.get_algorithm()), "rsa")
    shown = f"This computer has not met {host} before. Its key is {fingerprint}"
    if login.fingerprint and login.fingerprint != fingerprint:
        raise DeviceError(f"The key of {host} is {fingerprint}, not the one that you gave.", "Check the address.")
    if not login.fingerprint and not logins.asker.trusts(f"Trust {host}?", f"{shown}\n\n{_CHECK_KEY.format(kind)}"):
        raise DeviceError(
            f"{shown}, and was not accepted.",
            f"If it is the board's, add the board: model-studio devices add {device.address} "
            f"--fingerprint {fingerprint}",
        )
    login.host_key = key.export_public_key().decode().strip()


class _Attempt(asyncssh.SSHClient):
    """One try at logging in, and what was learnt from it. No secret is sent before the host key is known."""

    def __init__(self, device: SavedDevice, login: Login, keys: dict[str, Any]) -> None:
        self._device, self._login, self._keys = device, login, keys
        self.user, self._files = "", list[Path]()
        self.takes_password = self.knows_keys = False
        self.unknown_key: asyncssh.SSHKey | None = None

    async def connect(self) -> asyncssh.SSHClientConnection:
        address = self._device.location
        place: dict[str, Any] = {"host": address.host, "port": address.port or (), "username": address.user or ()}
        configured = asyncssh.SSHClientConnectionOptions(**place, client_keys=None, config=())
        named = configured.known_hosts if isinstance(configured.known_hosts, list) else []
        self.user = configured.username
        self._files = [Path(str(name)).expanduser() for name in named or ["~/.ssh/known_hosts"]]
        async with asyncio.timeout(CONNECT_SECONDS):
            return await asyncssh.connect(
                **place,
                **self._keys,
                keepalive_interval=_KEEPALIVE_SECONDS,
                keepalive_count_max=3,
                client_factory=lambda: self,
                known_hosts=self._known_keys,
                password=self._password,
                agent_forwarding=False,
                gss_host=None,
            )

    def validate_host_public_key(self, host: str, addr: str, port: int, key: asyncssh.SSHKey) -> bool:
        self.unknown_key = key
        return False

    def explained(self, error: Exception) -> DeviceError:
        name, host, cause = self._device.name, self._device.location.host, plain_text(str(error))
        is_of_keys = isinstance(error, asyncssh.HostKeyNotVerifiable) or "host key" in cause.lower()
        if self.knows_keys and is_of_keys:
            return DeviceError(
                f"The key of {host} has changed, so this may be another computer. Nothing was sent to it.",
                "If you have reinstalled the board, remove it from your devices and from known_hosts "
                "(ssh-keygen -R), and add it again.",
                cause,
            )
        if isinstance(error, socket.gaierror):
            return DeviceError(
                f"No computer called {host} was found.", "Check the name, or give the board's IP address."
            )
        if isinstance(error, ConnectionRefusedError):
            return DeviceError(f"{name} refuses the connection.", "Check the port, and that SSH is switched on there.")
        if isinstance(error, OSError):
            advice = "Check the address, and that the board is switched on and on this network."
            return DeviceError(f"{name} does not answer.", advice, cause)
        advice = (
            "Check its entry in ~/.ssh/config." if isinstance(error, ValueError) else "Check the address and the port."
        )
        return DeviceError(f"There is no SSH connection to {name}: {cause.rstrip('.')}.", advice)

    def _known_keys(self, host: str, addr: str, port: int | None) -> Any:
        lines = [file.read_text(encoding="utf-8", errors="replace") for file in self._files if file.is_file()]
        keys, authorities, revoked, *_ = asyncssh.import_known_hosts("\n".join(lines)).match(host, addr, port)
        accepted = [asyncssh.import_public_key(self._login.host_key)] if self._login.host_key else []
        self.knows_keys = bool(keys or authorities or accepted)
        return [*keys, *accepted], authorities, revoked

    def _password(self) -> str | None:
        self.takes_password = True
        return self._login.secret
