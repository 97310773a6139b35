"""Serves a web library's page to this computer's browser, which loads no module from a plain file."""

import secrets
import shutil
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self

from studio.core.backends.library.manifest import read_manifest
from studio.core.jobs import StudioError

_TYPES = {".html": "text/html; charset=utf-8", ".mjs": "text/javascript", ".wasm": "application/wasm"}


class PageServer:
    """Serves the three files of one library at `url`, until it is closed.

    Only this computer can connect, and the address holds a secret, so that its other users cannot read the model.
    """

    def __init__(self, deploy_file: Path | str) -> None:
        manifest, secret = read_manifest(deploy_file := Path(deploy_file)), secrets.token_urlsafe(16)
        if manifest.target.os != "web":
            raise StudioError(
                f"{deploy_file.name} is for {manifest.target.title}, and has no page.", "Build it with --os web."
            )
        files = [deploy_file.absolute().with_name(manifest.model.name + suffix) for suffix in _TYPES]
        if missing := [file.name for file in files if not file.is_file()]:
            raise StudioError(f"{missing[0]} is missing beside {deploy_file.name}.", "Build the model again.")
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _handler({f"/{secret}/{x.name}": x for x in files}))
        self.url = f"http://127.0.0.1:{self._server.server_port}/{secret}/{manifest.page_name}"
        threading.Thread(target=self._server.serve_forever, args=(0.1,), daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _handler(files: dict[str, Path]) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            if not (file := files.get(self.path)) or not file.is_file():
                self.send_error(HTTPStatus.NOT_FOUND)
                return
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", _TYPES[file.suffix])
            self.send_header("Cache-Control", "no-store")  # the next build has the same names
            self.end_headers()
            with file.open("rb") as content:
                shutil.copyfileobj(content, self.wfile)

        def log_message(self, *arguments: Any) -> None:
            pass

    return Handler
