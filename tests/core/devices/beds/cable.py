"""A relay on this computer that counts what it carries, and can be pulled out."""

import contextlib
import socket
import threading


class Cable:
    """While it is pulled nothing passes, and neither end is told."""

    def __init__(self, far_port):
        self._server, self._far_port, self._ends = socket.create_server(("127.0.0.1", 0)), far_port, []
        self.port, self.sent, self.is_pulled = self._server.getsockname()[1], 0, False
        threading.Thread(target=self._accept, daemon=True).start()

    def plug_in(self):
        """The connections of before are over."""
        while self._ends:
            with contextlib.suppress(OSError):
                self._ends.pop().shutdown(socket.SHUT_RDWR)
        self.is_pulled = False

    def close(self):
        self.plug_in()
        self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, far = self._server.accept()[0], socket.create_connection(("127.0.0.1", self._far_port))
                self._ends += [near, far]
                for source, sink in ((near, far), (far, near)):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=[source, sink, source is near], daemon=True).start()

    def _carry(self, source, sink, is_outward):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 18):
                if not self.is_pulled:
                    self.sent += len(data) * is_outward
                    sink.sendall(data)
        with contextlib.suppress(OSError):
            if not self.is_pulled:
                sink.shutdown(socket.SHUT_WR)
