"""Try it: run a picture through a model, and see its answer and any node's activations."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from studio.core.data import images
from studio.core.workflows.runnables import LIBRARY_SUFFIXES

if TYPE_CHECKING:
    from studio.gui.app.window import MainWindow


def try_it(window: "MainWindow") -> None:
    if window.tab:
        window.show_panel("try-it").view.begin()
    else:
        try_a_file(window)


def try_a_file(window: "MainWindow", path: Path | None = None) -> None:
    from studio.gui.panels.try_it.hosts import open_for_file

    open_for_file(window, path)


def take_dropped_files(window: "MainWindow") -> None:
    """A picture is tried on the open model, and a built library opens for trying."""

    def take(paths: Sequence[Path]) -> bool:
        if len(paths) == 1 and paths[0].name.lower().endswith((".deploy.json", *LIBRARY_SUFFIXES)):
            try_a_file(window, paths[0])
        elif window.tab and paths[0].suffix.lower() in images.SUFFIXES:
            window.show_panel("try-it").view.try_on(paths[0])
        else:
            return False
        return True

    window.file_handlers.insert(0, take)
