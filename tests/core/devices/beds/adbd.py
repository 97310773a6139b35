"""adbd.py PORT FOLDER stands in for a phone's adb daemon, with the shell service alone.

While FOLDER holds a file called "locked", it has not allowed the computer.
"""

import contextlib
import itertools
import os
import queue
import socket
import struct
import subprocess
import sys
import threading
from pathlib import Path

MESSAGE, PACKET = struct.Struct("<4s5I"), struct.Struct("<BI")
VERSION, MAX_DATA = 0x01000001, 1 << 18
BANNER = b"device::ro.product.name=stand_in;ro.product.model=Stand_in_8;ro.product.device=x;features=shell_v2,cmd"


def in_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


class Shell:
    def __init__(self, send, command):
        self.send, self.inbox, self.may_write = send, queue.Queue(), threading.Semaphore(1)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen(["sh", "-c", command], cwd="/", bufsize=0, **pipes)
        send(b"OKAY")
        in_thread(self.feed)
        in_thread(self.answer)

    def write(self, kind, data):
        self.may_write.acquire()
        self.send(b"WRTE", PACKET.pack(kind, len(data)) + data)

    def feed(self):
        pending = b""
        while (data := self.inbox.get()) is not None:
            pending += data
            while len(pending) >= 5 and len(pending) >= (end := 5 + PACKET.unpack_from(pending)[1]):
                with contextlib.suppress(OSError, ValueError):
                    self.process.stdin.write(pending[5:end]) if pending[0] == 0 else self.process.stdin.close()
                pending = pending[end:]
            self.send(b"OKAY")
        self.process.stdin.close()

    def answer(self):
        def copy(kind, pipe):
            while data := pipe.read(65536):
                self.write(kind, data)

        for thread in [in_thread(copy, 1, self.process.stdout), in_thread(copy, 2, self.process.stderr)]:
            thread.join()
        status = self.process.wait()
        self.write(3, bytes([status if status >= 0 else 128 - status]))
        self.may_write.acquire()
        self.send(b"CLSE")

    def hang_up(self):
        self.inbox.put(None)
        self.may_write.release(1000)


def serve(link, folder):
    shells, numbers, lock, stream = {}, itertools.count(1), threading.Lock(), link.makefile("rb")
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def sender(first, second):
        def send(command, data=b""):
            magic = int.from_bytes(command, "little") ^ 0xFFFFFFFF
            with lock, contextlib.suppress(OSError):
                link.sendall(MESSAGE.pack(command, first, second, len(data), 0, magic) + data)

        return send

    while len(header := stream.read(MESSAGE.size)) == MESSAGE.size:
        command, theirs, ours, length, *_ = MESSAGE.unpack(header)
        data = stream.read(length)
        if (folder / "locked").exists():
            if (command, theirs) != (b"AUTH", 3):  # the computer's public key, which would be shown to the user
                sender(1, 0)(b"AUTH", os.urandom(20))
        elif command == b"CNXN":
            sender(VERSION, MAX_DATA)(b"CNXN", BANNER)
        elif command == b"OPEN" and data.startswith(b"shell,v2"):
            ours = next(numbers)
            shells[ours] = Shell(sender(ours, theirs), data.rstrip(b"\0").partition(b":")[2])
        elif command == b"OPEN":
            sender(0, theirs)(b"CLSE")
        elif ours in shells and command == b"OKAY":
            shells[ours].may_write.release()
        elif ours in shells and command == b"WRTE":
            shells[ours].inbox.put(data)
        elif ours in shells and command == b"CLSE":
            shells.pop(ours).hang_up()
    for shell in shells.values():
        shell.hang_up()


if __name__ == "__main__":
    server = socket.create_server(("127.0.0.1", int(sys.argv[1])))
    while True:
        in_thread(serve, server.accept()[0], Path(sys.argv[2]))
