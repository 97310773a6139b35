"""A board or a phone as a device.

All that we put there is in one folder. `files/` keeps the latest files under their checksums, so that none is sent
twice, and each job has a working folder beside it with links to them.
"""

import hashlib
import re
import shlex
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from studio.core.devices.base import Device
from studio.core.devices.facts import DeviceFacts
from studio.core.devices.remote import probe
from studio.core.devices.remote.connection import Connection, ConnectionLost, DeviceError, Process, plain_text
from studio.core.devices.remote.logins import Login, login_for
from studio.core.devices.saved import SavedDevice, find_device
from studio.core.devices.target import Target
from studio.core.jobs import Job, report
from studio.core.jobs.subprocesses import ProgramResult
from studio.core.model.formatting import size_text

_KEPT_FILES = 16
_PART_BYTES, _SPARE_BYTES, _MAX_PULLED_BYTES = 1 << 20, 64 << 10, 1 << 30
_NOT_OURS, _NO_EXEC = 3, 4  # exit statuses of the script that makes the folders
_ANOTHER_FOLDER = "add it again with another folder (--folder)."


class RemoteDevice(Device):
    """Connects when it is first used, and again after `disconnect`. With a `target`, it must be one for that."""

    def __init__(self, saved: SavedDevice, target: Target | None = None, login: Login | None = None) -> None:
        self.saved, self.login = saved, login or login_for(saved)
        self.place, self.remark = f"on {saved.name}", f"It ran on {saved.name}."
        self._connection: Connection | None = None
        self._work = f"work-{uuid.uuid4().hex[:12]}"
        self._has_folder = False
        super().__init__(target or self._first_facts().target)

    @cached_property
    def facts(self) -> DeviceFacts:
        """As they are now."""
        return probe.read_facts(self.saved.name, self._run(probe.SCRIPT).output)

    def prepare(self) -> None:
        """Make the working folder, and see that programs run in it. Those that a pulled cable left go after a day."""
        if self._has_folder:
            return
        name, own, ours = self.saved.name, self.facts.target, self._quoted_folder
        if (own.host, own.os) != (self.target.host, self.target.os):
            raise DeviceError(
                f"The library is for {self.target.title}, and {name} is {own.title}.",
                "Build the model for this device. If its system has changed, add it again first.",
            )
        made = self._run(
            f"umask 077; mkdir -p {ours} || exit; [ -O {ours} ] && [ ! -L {ours} ] || exit {_NOT_OURS}; "
            f"cd {ours} || exit; "
            'find . -name "work-*" -prune -mtime +0 -exec rm -rf {} + 2>/dev/null; '
            f"mkdir -p files {self._work} && cd {self._work} && : >test && chmod 700 test || exit; "
            f"./test || exit {_NO_EXEC}"
        )
        self._has_folder = True
        if made.status:
            self._remove_work()
            self._tidy(f"rmdir {ours}/files {ours}")  # if they are empty
            raise self._folder_error(made)

    def push(self, files: Sequence[Path]) -> None:
        for file in files:
            with file.open("rb") as stream:
                kept = f"../files/{hashlib.file_digest(stream, 'sha256').hexdigest()[:32]}"
            name, size = shlex.quote(f"./{file.name}"), file.stat().st_size
            link = (
                f"[ $(wc -c <{kept}) -eq {size} ] && touch {kept} && rm -f {name} && "
                f"{{ ln {kept} {name} || ln -s {kept} {name} || cp {kept} {name}; }}"
            )
            if self._in_work(link).status:
                self._make_room(size)
                store = f"cat >partial && [ $(wc -c <partial) -eq {size} ] && chmod 700 partial && mv partial {kept}"
                if (sent := self._in_work(f"{store} && {link}", self._parts_of(file))).status:
                    raise self._folder_error(sent)

    def execute(self, program: str, arguments: Sequence[str]) -> ProgramResult:
        with self.started([f"./{program}", *arguments]) as process:
            process.channel.end_input()
            output = process.read_all(seconds=None) + process.channel.errors
        lines = [plain_text(line) for line in output.splitlines()]
        return ProgramResult(process.channel.status or 0, "\n".join(lines))

    def pull(self, name: str, destination: Path) -> None:
        with self.started(["cat", f"./{name}"]) as process:
            destination.write_bytes(process.read_all(_MAX_PULLED_BYTES, None))
        if process.channel.status:
            raise DeviceError(f"{name} could not be read from {self.saved.name}: {plain_text(process.channel.errors)}")

    @contextmanager
    def started(self, command: Sequence[str], preload: str = "") -> Iterator[Process]:
        """A program in the working folder, perhaps with a library from there. It is killed if it outlasts the block."""
        self.prepare()
        variables = 'LD_LIBRARY_PATH=".${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"'
        variables += f" LD_PRELOAD={shlex.quote(f'./{preload}')}" if preload else ""
        # It waits for a line, so that it starts only once we know the id by which to kill it.
        script = f"{self._enter_work}; ulimit -c 0; export {variables}; read -r go && exec {shlex.join(command)}"
        with self._noticing_loss():
            process = Process(self._connected(), script)
        try:
            with self._noticing_loss():
                process.channel.send(b"\n")
                yield process
        finally:
            if self._connection and Job().run(process.outlasts_its_input):
                self._tidy(f"kill -9 {process.id}")
            process.close()

    def clear(self) -> None:
        """Remove our folder."""
        if (removed := self._run(f"rm -rf {self._quoted_folder}")).status:
            raise self._folder_error(removed)

    def disconnect(self) -> None:
        connection, self._connection, self._has_folder = self._connection, None, False
        if connection:
            connection.close()

    def close(self) -> None:
        self._remove_work()
        self.disconnect()

    def _first_facts(self) -> DeviceFacts:
        try:
            return self.facts
        except BaseException:
            self.disconnect()
            raise

    def _connected(self) -> Connection:
        if self._connection is None:
            report(f"Connecting to {self.saved.name}")
            self._connection = _connect(self.saved, self.login)
        return self._connection

    @contextmanager
    def _noticing_loss(self) -> Iterator[None]:
        try:
            yield
        except ConnectionLost:
            self.disconnect()
            raise

    def _run(self, script: str, parts: Iterable[bytes] = ()) -> ProgramResult:
        with self._noticing_loss():
            return self._connected().run(script, parts)

    def _in_work(self, script: str, parts: Iterable[bytes] = ()) -> ProgramResult:
        self.prepare()
        return self._run(f"umask 077; {self._enter_work}; {script}", parts)

    def _tidy(self, script: str) -> None:
        """Also after Cancel, and never over a new connection."""
        if self._connection:
            with suppress(DeviceError):
                Job().run(self._run, script)

    def _remove_work(self) -> None:
        if self._has_folder:
            self._has_folder = False
            self._tidy(f"rm -rf {self._quoted_folder}/{self._work}")

    @property
    def _quoted_folder(self) -> str:
        return shlex.quote(re.sub("^~", ".", self.saved.own_folder))  # a command starts in the user's home

    @property
    def _enter_work(self) -> str:
        return f"cd {self._quoted_folder}/{self._work} || exit"

    def _make_room(self, size: int) -> None:
        """The oldest files go first. Where space is short, all go that no job holds a link to."""
        old = f'ls -t ../files | sed 1,{_KEPT_FILES - 1}d | while read -r name; do rm -f "../files/$name"; done'
        unused = 'for file in ../files/*; do ls -l ../work-* | grep -q "$file" || rm -f "$file"; done'
        for removal in (old, unused):
            usage = self._in_work(f"{removal}; df -Pk .").output
            free = re.search(r"\s([0-9]{1,15})\s+[0-9]+%\s", usage)
            if not free or int(free[1]) << 10 >= size + _SPARE_BYTES:
                return
        raise DeviceError(
            f"The disk of {self.saved.name} is full: {size_text(size)} must be sent, and "
            f"{size_text(int(free[1]) << 10) if free else 'less'} is free.",
            f"Free some space there, or {_ANOTHER_FOLDER}",
        )

    def _parts_of(self, file: Path) -> Iterator[bytes]:
        with file.open("rb") as stream:
            while part := stream.read(_PART_BYTES):
                report(f"Sending {file.name} to {self.saved.name}", stream.tell() / file.stat().st_size)
                yield part

    def _folder_error(self, failed: ProgramResult) -> DeviceError:
        name, folder, said = self.saved.name, self.saved.own_folder, plain_text(failed.output[-300:])
        if re.search("No space left|quota exceeded", said, re.IGNORECASE):
            return DeviceError(f"The disk of {name} is full.", f"Free some space there, or {_ANOTHER_FOLDER}")
        fault = {
            _NO_EXEC: f"{name} runs no programs from {folder}: that disk is mounted with noexec.",
            _NOT_OURS: f"{folder} on {name} belongs to another user, or is a link.",
        }.get(failed.status, f"{folder} on {name} cannot be written to. It says: {said.rstrip('.')}.")
        return DeviceError(fault, _ANOTHER_FOLDER.capitalize())


def facts_of(name: str) -> DeviceFacts:
    """Those of an added device are remembered. A bare address is asked."""
    saved = find_device(name)
    if saved.facts:
        return saved.facts
    with closing(RemoteDevice(saved)) as device:
        return device.facts


class DeviceAccess(NamedTuple):
    """The arguments of a `RemoteDevice`, which can go to a worker. A worker cannot ask the user anything."""

    saved: SavedDevice
    target: Target
    login: Login


def check_ready(name: str, target: Target) -> DeviceAccess:
    """Raise if the device cannot run the target's libraries now. Call it before a long job."""
    with closing(RemoteDevice(find_device(name), target)) as device:
        device.prepare()
    return DeviceAccess(device.saved, target, device.login)


def _connect(saved: SavedDevice, login: Login) -> Connection:
    """Each library takes a tenth of a second or more to import."""
    if saved.location.kind == "adb":
        from studio.core.devices.remote import adb

        return adb.connect(saved)
    from studio.core.devices.remote import ssh_login

    return ssh_login.connect(saved, login)
