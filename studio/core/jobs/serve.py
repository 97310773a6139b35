"""The program that a worker runs: it answers calls until its parent goes.

It is started as a script, possibly by a Python that lacks this package, and then imports `wire` from its folder.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import itertools
import os
import queue
import runpy
import signal
import sys
import threading
import traceback
from typing import Any


class Server:
    def __init__(self, has_package: bool) -> None:
        # Engines print freely, so messages get descriptors of their own.
        self._requests = os.fdopen(os.dup(0), "rb")
        self._replies = os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._wire = importlib.import_module("studio.core.jobs.wire" if has_package else "wire")
        self._has_package = has_package
        self._objects: dict[int, Any] = {}
        self._handles = itertools.count(1)
        self._inbox: queue.Queue[Any] = queue.Queue()
        self._send_lock = threading.Lock()

    def serve(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        if self._has_package:
            from studio.core.jobs.progress import Job

            Job(lambda *stage: self._send("progress", stage), lambda line: self._send("log", line)).run(self._loop)
        else:
            self._loop()

    def _listen(self) -> None:
        """Reads on a thread of its own, to notice the parent's end even in the middle of a long call."""
        try:
            while True:
                self._inbox.put(self._wire.ReceivedMessage(self._requests))
        finally:
            if sys.platform != "win32" and os.getpgrp() == os.getpid():
                os.killpg(0, signal.SIGKILL)
            os._exit(0)

    def _loop(self) -> None:
        while True:
            self._handle_request()

    def _handle_request(self) -> None:
        try:
            request = self._inbox.get().value()
            if request[0] == "preload":
                _preload(request[3])
            else:
                self._send("result", self._dispatch(*request))
        except BaseException as error:  # a user's script may call sys.exit
            self._send("error", _serialize_error(error))

    def _dispatch(self, verb: str, handle: int, name: str, args: Any, kwargs: Any) -> Any:
        if verb == "drop_all":
            return self._objects.clear()
        if verb == "drop":
            self._objects.pop(handle, None)
            return None
        if verb == "next":
            return list(itertools.islice(self._objects[handle], 1))
        target = getattr(self._objects[handle], name) if handle else self._resolve(name)
        result = target(*args, **kwargs)
        if verb == "call":
            return result
        handle = next(self._handles)
        self._objects[handle] = iter(result) if verb == "iterate" else result
        return handle

    def _resolve(self, name: str) -> Any:
        script, _, attribute = name.rpartition(":")
        return runpy.run_path(script)[attribute] if script.endswith(".py") else self._wire.resolve(name)

    def _send(self, kind: str, content: Any) -> None:
        message = self._wire.Message([kind, content])
        with self._send_lock:
            message.send(self._replies)


def _preload(modules: list[str]) -> None:
    gc.disable()  # importing makes many objects and no garbage, and looking for some takes a fifth of its time
    for module in modules:
        with contextlib.suppress(Exception):  # the call that needs the module reports it
            importlib.import_module(module)
    gc.enable()


def _serialize_error(error: BaseException) -> dict[str, Any]:
    details = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    if isinstance(error, (OSError, MemoryError)) and "studio" in sys.modules:
        error = sys.modules["studio.core.jobs.errors"].as_studio_error(error)
    if hasattr(error, "advice"):
        kind = type(error)
        return {"class": f"{kind.__module__}:{kind.__qualname__}", "fields": vars(error)}
    return {"type": type(error).__name__, "text": str(error), "details": details}


if __name__ == "__main__":
    if sys.argv[1:]:
        sys.path[:] = sys.argv[1:]
    Server(has_package=bool(sys.argv[1:])).serve()
