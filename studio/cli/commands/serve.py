import threading
import webbrowser
from pathlib import Path
from typing import Annotated

from pydantic import Field

from studio.core.backends.library.web.server import PageServer
from studio.core.jobs.options import FilePicker, Options, Positional


class Arguments(Options):
    deploy_file: Annotated[Path, Positional(), FilePicker("open")] = Field(
        title="Deploy file", description="The NAME.deploy.json of a build with --os web."
    )
    no_browser: bool = Field(False, title="Only print the address", description="Do not start a browser.")


def run(arguments: Arguments) -> int:
    with PageServer(arguments.deploy_file) as server:
        print(f"The page is at {server.url}\nOnly this computer can open it. Press Ctrl+C to stop.", flush=True)
        if not arguments.no_browser:
            webbrowser.open(server.url)
        while not threading.Event().wait(1):  # Windows interrupts only a wait that ends
            pass
    return 0
