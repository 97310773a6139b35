"""A connection over SSH. AsyncSSH runs on a thread of its own, where it notices a dead link even between commands."""

import asyncio
import concurrent.futures
import functools
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

import asyncssh

from studio.core.devices.remote.connection import MAX_ERROR_BYTES, POLL_SECONDS, Channel, Connection, DeviceError
from studio.core.jobs import check_cancelled

T = TypeVar("T")
_READ_BYTES = 1 << 20
_SIGNALS = {"ILL": 4, "ABRT": 6, "BUS": 7, "FPE": 8, "KILL": 9, "SEGV": 11}  # Linux's numbers, whatever ours are


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="SSH", daemon=True).start()
    return loop


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Run it on the SSH thread. Cancel stops it."""
    future = asyncio.run_coroutine_threadsafe(work, _loop())
    try:
        while not concurrent.futures.wait([future], POLL_SECONDS).done:
            check_cancelled()
        return future.result()
    finally:
        future.cancel()


class SshConnection(Connection):
    def __init__(self, name: str, link: asyncssh.SSHClientConnection) -> None:
        super().__init__(name)
        self._link = link

    def open_channel(self, command: str) -> Channel:
        async def start() -> Channel:
            process = await self._link.create_process(command, encoding=None, request_pty=False, x11_forwarding=False)
            return _SshChannel(self, process)

        return self.call(start())

    def call(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            return wait_for(work)
        except (asyncssh.Error, OSError) as error:
            if isinstance(error, asyncssh.ChannelOpenError) and not self._link.is_closed():
                raise DeviceError(f"{self.name} refuses to start a command.", "Check its SSH settings.") from error
            raise self.lost(str(error)) from error

    def close(self) -> None:
        _loop().call_soon_threadsafe(self._link.close)


class _SshChannel(Channel):
    def __init__(self, connection: SshConnection, process: asyncssh.SSHClientProcess[bytes]) -> None:
        self._connection, self._process = connection, process
        self._reading_errors = asyncio.create_task(self._read_errors())

    def send(self, data: bytes) -> None:
        async def write() -> None:
            with suppress(BrokenPipeError):
                self._process.stdin.write(data)
                await self._process.stdin.drain()

        check_cancelled()
        self._connection.call(write())

    def end_input(self) -> None:
        _loop().call_soon_threadsafe(self._process.stdin.write_eof)

    def receive(self) -> bytes:
        return self._connection.call(self._read())

    def close(self) -> None:
        _loop().call_soon_threadsafe(self._process.channel.abort)

    async def _read(self) -> bytes:
        with suppress(TimeoutError):
            async with asyncio.timeout(POLL_SECONDS):
                if data := await self._process.stdout.read(_READ_BYTES):
                    return data
                await self._process.wait_closed()
                await asyncio.shield(self._reading_errors)
                self.status = self._status()
        return b""

    def _status(self) -> int:
        if stopped := self._process.exit_signal:
            return 128 + _SIGNALS.get(stopped[0], 0)
        if self._process.exit_status is None:
            raise self._connection.lost()
        return self._process.exit_status

    async def _read_errors(self) -> None:
        with suppress(asyncssh.Error, OSError):  # reading the output meets it too
            while data := await self._process.stderr.read(_READ_BYTES):
                self.errors = (self.errors + data)[-MAX_ERROR_BYTES:]
