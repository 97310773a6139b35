"""TensorFlow into an installed copy, by a user without root: through a proxy, and then from a folder of wheels."""

import contextlib
import select
import shutil
import socket
import socketserver
import ssl
import threading
from collections.abc import Iterator

from installer.packages.build_dir import log
from installer.packages.systems import LINUX, project
from installer.smoke_tests.debian import HOME, Debian
from installer.smoke_tests.harness import Context, expect, virtual_display

_PYTHON = f"/opt/model-studio/runtime/{LINUX.interpreter}"
_MAKE_A_MODEL = """
import sys
from studio.core.jobs.folders import installed_extras
sys.path += map(str, installed_extras())
import keras
keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Conv2D(4, 3, activation="relu")]).save("tiny.keras")
"""


def check_extras(context: Context) -> None:
    with virtual_display() as display, _proxy() as proxy:
        debian = Debian(context, display)
        debian.apt_install(f"/downloads/{context.installer('amd64.deb').name}")
        # It trusts what this computer trusts, as in a company, and can look up no name by itself.
        debian.path("/etc/ssl/certs").mkdir(parents=True, exist_ok=True)
        shutil.copy(ssl.get_default_verify_paths().cafile, debian.path("/etc/ssl/certs/ca-certificates.crt"))
        for name in ("hosts", "resolv.conf", "nsswitch.conf"):
            debian.path(f"/etc/{name}").write_text("hosts: files\n" if name == "nsswitch.conf" else "", "utf-8")
        output = debian.as_user("model-studio", "install", "tensorflow", status=2)
        expect("with no network, it says so", "could not be reached" in output, output)

        log("Installing through a proxy")
        print(debian.as_user("model-studio", "install", "tensorflow", "--proxy", proxy, network=True))
        expect(f"{_Tunnel.carried // 10**6} MB went through the proxy", _Tunnel.carried > 10**8)
        _convert(debian)

        log("Installing from a folder of wheels")
        download = ("-I", "-m", "pip", "download", "--only-binary", ":all:", "--proxy", proxy, "--dest", "my wheels")
        debian.as_user(_PYTHON, *download, *project()["optional-dependencies"]["tensorflow"], network=True)
        shutil.rmtree(debian.path(f"{HOME}/.local/share/model-studio/extras"))
        print(debian.as_user("model-studio", "install", "tensorflow", "--wheels", "my wheels"))
        _convert(debian)
    shutil.rmtree(debian.root)


def _convert(debian: Debian) -> None:
    if not debian.path(f"{HOME}/tiny.keras").exists():
        debian.as_user(_PYTHON, "-I", "-c", _MAKE_A_MODEL)
    output = debian.as_user("model-studio", "convert", "tiny.keras", "-o", "tiny.onnx")
    expect("a Keras model converts, with the same results", "Same results" in output, output)


class _Tunnel(socketserver.StreamRequestHandler):
    carried = 0

    def handle(self) -> None:
        host, _, port = self.rfile.readline().decode().split()[1].rpartition(":")
        while self.rfile.readline().strip():
            pass
        with socket.create_connection((host, int(port))) as server, contextlib.suppress(ConnectionError):
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {server: self.connection, self.connection: server}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 20):
                other[ready].sendall(data)
                _Tunnel.carried += len(data)


@contextlib.contextmanager
def _proxy() -> Iterator[str]:
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Tunnel) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}"
        server.shutdown()
