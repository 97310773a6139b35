"""A connection to an Android phone, through the adb server of this computer."""

import os
import re
import select
import struct
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass

import adbutils

from studio.core.devices.remote.connection import (
    CONNECT_SECONDS,
    MAX_ERROR_BYTES,
    POLL_SECONDS,
    Channel,
    Connection,
    DeviceError,
    plain_text,
)
from studio.core.devices.saved import SavedDevice
from studio.core.jobs import check_cancelled

# The shell protocol of Android 7 and later, which adbutils can read but not write to. A packet is a kind and a length.
_HEADER = struct.Struct("<BI")
_INPUT, _OUTPUT, _ERRORS, _EXIT, _END_INPUT = range(5)
_MAX_PACKET, _RECEIVE_BYTES = 1 << 20, 1 << 18
_QUIET_SECONDS, _PING_SECONDS = 3, 6
_OVER_WIFI = re.compile(r".+:[0-9]+")
PLUG_IN = "Plug it in, and switch on USB debugging under its Developer options."
_PAIRING = "Keep “Pair device with pairing code” open on the phone, and give what it shows now."
_STATES = {
    "unauthorized": ("has not allowed this computer", "Unlock it, and tap Allow under “Allow USB debugging?”."),
    "authorizing": ("has not allowed this computer", "Unlock it, and tap Allow under “Allow USB debugging?”."),
    "offline": ("is offline", "Unlock it, and plug it in again."),
    "no": ("may not be used by your account", "Install the udev rules: android-sdk-platform-tools-common on Debian."),
}


@dataclass(frozen=True)
class Phone:
    serial: str
    state: str  # adb's word; "device" if it is ready
    model: str


@contextmanager
def _server() -> Iterator[adbutils.AdbClient]:
    """adbutils starts the server if none runs. Such a one does not search the network, nor the emulators' ports."""
    for search in ("ADB_MDNS", "ADB_EMU"):
        os.environ.setdefault(search, "0")
    try:
        yield adbutils.AdbClient(socket_timeout=CONNECT_SECONDS)
    except (adbutils.AdbError, OSError, subprocess.SubprocessError) as error:
        advice = "Install Android's platform tools, or end the adb that runs: adb kill-server"
        raise DeviceError(f"adb does not work on this computer: {plain_text(str(error))}.", advice) from error


def attached_phones() -> list[Phone]:
    with _server() as server:
        listed = server.list(extended=True)
    return [
        Phone(*map(plain_text, (each.serial, each.state, each.tags.get("model", "").replace("_", " "))))
        for each in listed
    ]


def pair(address: str, code: str) -> None:
    """Android 11 and later ask for this once, before they can be reached over Wi-Fi."""
    if not re.fullmatch("[0-9]{6}", code := code.replace(" ", "")) or not _OVER_WIFI.fullmatch(address):
        raise DeviceError("Pairing needs an address with a port, and a code of six digits.", _PAIRING)
    with _server() as server, server.make_connection() as request:
        request.send_command(f"host:pair:{code}:{address}")
        request.check_okay()
        answer = request.read_string_block()
    if not answer.startswith("Successfully"):
        raise DeviceError(f"The phone could not be paired. adb says: {plain_text(answer)}", _PAIRING)


def connect(device: SavedDevice) -> "AdbConnection":
    serial, advice = device.location.host, PLUG_IN
    if _OVER_WIFI.fullmatch(serial) and _state_of(serial) in ("", "offline"):
        advice = "Check the address that it shows under Wireless debugging. The first time, it must be paired."
        with _server() as server, suppress(adbutils.AdbTimeout):
            server.disconnect(serial)
            server.connect(serial)
    if (state := _state_of(serial)) != "device":
        fault, advice = {"": ("is not connected", advice), **_STATES}.get(state, (f"is in {state} mode", "Restart it."))
        raise DeviceError(f"{device.name} {fault}.", advice)
    with _server() as server:
        phone = server.device(serial)
        if "shell_v2" not in phone.get_features().split(","):
            raise DeviceError(f"{device.name} is too old.", "Libraries need Android 7 or later.")
    return AdbConnection(device.name, phone)


def _state_of(serial: str) -> str:
    check_cancelled()
    return next((phone.state for phone in attached_phones() if phone.serial == serial), "")


class AdbConnection(Connection):
    def __init__(self, name: str, phone: adbutils.AdbDevice) -> None:
        super().__init__(name)
        self._phone = phone

    def open_channel(self, command: str) -> Channel:
        try:
            return _AdbChannel(self, self._phone.open_transport(timeout=_PING_SECONDS), command)
        except (adbutils.AdbError, OSError) as error:
            raise self.lost(str(error)) from error

    def close(self) -> None:
        """The server keeps the phone connected."""


class _AdbChannel(Channel):
    def __init__(self, connection: AdbConnection, transport: adbutils.AdbConnection, command: str) -> None:
        self._connection, self._transport = connection, transport
        self._packets, self._output, self._heard_at = bytearray(), bytearray(), time.monotonic()
        self._exit_status: int | None = None
        self._is_open = False
        try:
            transport.send_command(f"shell,v2,raw:{command}")
            while not self._wait()[0]:
                if time.monotonic() - self._heard_at > _PING_SECONDS:
                    raise connection.lost()
            transport.check_okay()
        except BaseException:
            transport.close()
            raise
        self._is_open = True
        transport.conn.setblocking(False)

    def send(self, data: bytes) -> None:
        for start in range(0, len(data), _RECEIVE_BYTES):
            self._send_packet(_INPUT, data[start : start + _RECEIVE_BYTES])

    def end_input(self) -> None:
        self._send_packet(_END_INPUT, b"")

    def receive(self) -> bytes:
        if not self._output and self._exit_status is None and self._wait()[0]:
            self._read()
        data, self._output = bytes(self._output), bytearray()
        self.status = None if data else self._exit_status
        return data

    def close(self) -> None:
        self._transport.conn.close()

    def _send_packet(self, kind: int, data: bytes) -> None:
        left = memoryview(_HEADER.pack(kind, len(data)) + data)
        while left and self._exit_status is None:
            can_read, can_write = self._wait(to_write=True)
            if can_read:
                self._read()
            elif can_write:
                with suppress(OSError):  # reading tells whether the command has ended or the phone has gone
                    left, self._heard_at = left[self._transport.conn.send(left) :], time.monotonic()

    def _wait(self, to_write: bool = False) -> tuple[bool, bool]:
        """Over Wi-Fi nothing tells that a phone has gone, so one that is quiet is asked to start a command."""
        check_cancelled()
        socket = self._transport.conn
        readable, writable, _ = select.select([socket], [socket] * to_write, [], POLL_SECONDS)
        if self._is_open and not (readable or writable) and time.monotonic() - self._heard_at > _QUIET_SECONDS:
            with closing(self._connection.open_channel("true")):
                self._heard_at = time.monotonic()
        return bool(readable), bool(writable)

    def _read(self) -> None:
        try:
            data = self._transport.conn.recv(_RECEIVE_BYTES)
        except OSError as error:
            raise self._connection.lost(str(error)) from error
        if not data or len(self._packets) + len(self._output) > 4 * _MAX_PACKET:
            raise self._connection.lost()
        self._packets += data
        self._heard_at = time.monotonic()
        while len(self._packets) >= _HEADER.size:
            kind, length = _HEADER.unpack_from(self._packets)
            if len(self._packets) < (end := _HEADER.size + length):
                return
            content, self._packets = self._packets[_HEADER.size : end], self._packets[end:]
            if kind == _OUTPUT:
                self._output += content
            elif kind == _ERRORS:
                self.errors = (self.errors + content)[-MAX_ERROR_BYTES:]
            elif kind == _EXIT:
                self._exit_status = content[0] if content else 255
