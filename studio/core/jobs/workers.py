"""Child processes that run the engines, so that a crash there is a message here."""

import atexit
import collections
import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any, cast

from studio.core.jobs import wire
from studio.core.jobs.errors import Cancelled, StudioError, WorkerFailure, full_disk_error
from studio.core.jobs.folders import STORE_VARIABLE, installed_extras, store_folder
from studio.core.jobs.progress import check_cancelled, current_job, log, logger, report
from studio.core.jobs.python import python_argv
from studio.core.jobs.subprocesses import kill_process_tree

IDLE_SECONDS = 120
_SERVER = Path(__file__).with_name("serve.py")
_PACKAGE_PARENT = Path(__file__).resolve().parents[3]
_LAST_LINES = 5  # of a worker's output, which say why it ended
_KILLED_STATUSES = (-signal.SIGTERM, -9)  # Windows has no name for SIGKILL
_kills: ContextVar[list[WorkerFailure]] = ContextVar("kills")


class Worker:
    """One child process. Callables are named "package.module:name", or "script.py:name" in another Python.

    Arguments and results may hold numbers, text, bytes, paths, arrays, collections, dataclasses, options and models.
    """

    def __init__(self, engine: str, python: Path | None = None, env: Mapping[str, str] | None = None) -> None:
        self.engine = engine
        self._working_folder = os.stat(".")
        self._output: collections.deque[str] = collections.deque(maxlen=60)
        self._lock = threading.RLock()
        self._job = current_job()
        # Files that a sent model points into must outlive the objects made from it in the worker.
        self._keep_alive: dict[int, dict[str, object]] = {}
        search_path = [] if python else [*filter(None, sys.path), str(_PACKAGE_PARENT), *map(str, installed_extras())]
        self._process = subprocess.Popen(
            [*([str(python)] if python else python_argv()), str(_SERVER), *search_path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**os.environ, STORE_VARIABLE: str(store_folder()), "PYTHONIOENCODING": "utf-8", **(env or {})},
            process_group=0,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            pipesize=1 << 20 if sys.platform == "linux" else -1,
        )
        self._reader = threading.Thread(target=self._read_output, daemon=True)
        self._reader.start()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    @property
    def can_be_reused(self) -> bool:
        """Whether it is alive and in our working directory, so that relative paths mean the same to it."""
        return self.alive and os.path.samestat(self._working_folder, os.stat("."))

    def call(self, function: str, /, *args: Any, **kwargs: Any) -> Any:
        return self.request("call", 0, function, args, kwargs)

    def create(self, factory: str, /, *args: Any, **kwargs: Any) -> "RemoteObject":
        """Calls `factory` and keeps what it makes in the worker."""
        handle = self.request("keep", 0, factory, args, kwargs)
        self._keep_alive[handle] = {factory: (args, kwargs)}
        return RemoteObject(self, handle)

    def preload(self, modules: tuple[str, ...]) -> None:
        """Asks for imports, without waiting for them."""
        with self._lock, contextlib.suppress(OSError):
            wire.Message(["preload", 0, "", modules, None]).send(cast(IO[bytes], self._process.stdin))

    def drop(self, handle: int) -> None:
        if self.alive and not current_job().cancelled:
            self.request("drop", handle)
        self._keep_alive.pop(handle, None)

    def drop_all(self) -> None:
        if self._keep_alive:
            self.request("drop_all", 0)
            self._keep_alive.clear()

    def request(self, verb: str, handle: int, name: str = "", args: Any = (), kwargs: Any = None) -> Any:
        message = wire.Message([verb, handle, name, args, kwargs])
        self._job = current_job()
        with self._lock, self._job.on_cancel(self.stop):
            try:
                message.send(cast(IO[bytes], self._process.stdin))
                kind, content = self._await_reply()
            except (EOFError, OSError) as error:
                self.stop()
                check_cancelled()
                raise self._crash_error() from error
            except BaseException:
                self.stop()  # the reply is still to come, and would be taken for the next call's
                raise
        if message.packed and handle in self._keep_alive:  # the object may keep a model until this method's next call
            self._keep_alive[handle][name] = message.packed
        if kind == "error":
            raise self._remote_error(content)
        return content

    def stop(self) -> None:
        """Ends the worker and everything that it started."""
        kill_process_tree(self._process)
        self._process.wait()

    def close(self) -> None:
        self.stop()
        for stream in (self._process.stdin, self._process.stdout):
            with contextlib.suppress(OSError):
                cast(IO[bytes], stream).close()

    def _await_reply(self) -> tuple[str, Any]:
        while True:
            kind, content = wire.ReceivedMessage(self._process.stdout).value()
            if kind == "progress":
                report(*content)
            elif kind == "log":
                log(content)
            else:
                return kind, content

    def _read_output(self) -> None:
        with cast(IO[bytes], self._process.stderr) as stream:
            for raw in stream:
                line = raw.decode(errors="replace").rstrip()
                self._output.append(line)
                logger.info("%s: %s", self.engine, line)
                if self._job.on_log:
                    self._job.on_log(line)

    def _crash_error(self) -> StudioError:
        self._reader.join(2)
        if full := full_disk_error("\n".join(list(self._output)[-_LAST_LINES:])):
            return full
        failure = WorkerFailure(
            f"{self.engine} stopped unexpectedly (exit status {self._process.returncode}).",
            "Nothing was lost. It may have run out of memory: close other programs or use a smaller batch, "
            "and try again.",
            "\n".join(self._output),
        )
        if self._process.returncode in _KILLED_STATUSES:
            failure.was_killed = True
            _kills.get([]).append(failure)
        return failure

    def _remote_error(self, error: dict[str, Any]) -> StudioError:
        if "class" not in error:
            reason = " ".join(error["text"].split())[:600] or error["type"]
            return WorkerFailure(f"{self.engine} reported: {reason}", details=error["details"])
        kind = wire.resolve(error["class"])
        rebuilt: StudioError = kind.__new__(kind, error["fields"]["message"])
        vars(rebuilt).update(error["fields"])
        return rebuilt


class RemoteObject:
    """An object that lives in a worker."""

    def __init__(self, owner: Worker, handle: int) -> None:
        self._worker, self._handle = owner, handle

    def call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        return self._worker.request("call", self._handle, method, args, kwargs)

    def iterate(self, method: str, /, *args: Any, **kwargs: Any) -> Iterator[Any]:
        """Yield from a generator method, fetching one item at a time."""
        handle = self._worker.request("iterate", self._handle, method, args, kwargs)
        try:
            while item := self._worker.request("next", handle):
                yield item.pop()
        finally:
            with contextlib.suppress(Cancelled, WorkerFailure):
                self._worker.drop(handle)

    def close(self) -> None:
        self._worker.drop(self._handle)


_idle: dict[Worker, threading.Timer] = {}
_idle_lock = threading.Lock()


@contextlib.contextmanager
def worker(
    engine: str, *, reuse: bool = True, python: Path | None = None, env: Mapping[str, str] | None = None
) -> Iterator[Worker]:
    """Borrow a worker for the length of the block. `engine` is its name in messages, such as "PyTorch".

    Importing an engine takes seconds, so a worker waits a while for the next job of the same engine. Engines never
    share one. Pass `reuse=False` after running a user's code, or where the engine keeps its memory.
    """
    reuse = reuse and python is None and env is None
    borrowed = (_take_idle(engine) if reuse else None) or Worker(engine, python, env)
    try:
        yield borrowed
    finally:
        if reuse and borrowed.alive and not current_job().cancelled:
            _keep_idle(borrowed)
        else:
            borrowed.close()


@contextlib.contextmanager
def propagating_kills() -> Iterator[None]:
    """Re-raise the death of a killed worker, even if the block caught it: it says nothing about the model."""
    kills: list[WorkerFailure] = []
    token = _kills.set(kills)
    try:
        yield
    finally:
        _kills.reset(token)
    if kills:
        raise kills[0]


def call_in_worker(engine: str, function: str, /, *args: Any, **kwargs: Any) -> Any:
    with worker(engine) as borrowed:
        return borrowed.call(function, *args, **kwargs)


def warm_up(engine: str, *modules: str) -> None:
    """Starts importing `modules` in a worker, so that it is ready by the time it is wanted."""
    started = _take_idle(engine) or Worker(engine)
    started.preload(modules)
    _keep_idle(started)


def _take_idle(engine: str) -> Worker | None:
    with _idle_lock:
        for idle in reversed(_idle):
            if idle.engine == engine and idle.can_be_reused:
                _idle.pop(idle).cancel()
                return idle
    return None


def _keep_idle(finished: Worker) -> None:
    try:
        finished.drop_all()
    except (WorkerFailure, Cancelled):
        finished.close()
        return
    timer = threading.Timer(IDLE_SECONDS, _close_idle, [finished])
    timer.daemon = True
    with _idle_lock:
        _idle[finished] = timer
    timer.start()


def _close_idle(idle: Worker) -> None:
    with _idle_lock:
        timer = _idle.pop(idle, None)
    if timer:
        timer.cancel()
        idle.close()


@atexit.register
def stop_idle_workers() -> None:
    for idle in list(_idle):
        _close_idle(idle)
