"""Shows a web library's page in the user's browser."""

import functools

from PySide6.QtCore import QUrl
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QWidget

from studio.core.backends.library.build_input import BuildResult
from studio.core.backends.library.manifest import is_manifest
from studio.core.backends.library.web.server import PageServer
from studio.core.jobs import StudioError, as_studio_error
from studio.gui.widgets import messages

_server_of = functools.cache(PageServer)  # a page works for as long as the program runs


def open_page(parent: QWidget, built: BuildResult) -> None:
    try:
        url = _server_of(next(filter(is_manifest, built.files))).url
        if not QDesktopServices.openUrl(QUrl(url)):
            raise StudioError("No browser could be started.", f"Open this address in one: {url}")
    except (StudioError, OSError) as error:
        messages.show_error(parent, as_studio_error(error))
