"""Try it: give a model a picture, a sound or a text, and see its answer and any node's activations."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from studio.core.workflows.runnables import LIBRARY_SUFFIXES
from studio.gui.panels.try_it.sources import are_samples

if TYPE_CHECKING:
    from studio.gui.app.window import MainWindow


def try_it(window: "MainWindow") -> None:
    if window.tab:
        window.tab.show_view("try-it")
    else:
        try_a_file(window)


def try_a_file(window: "MainWindow", path: Path | None = None, device: str | None = None) -> None:
    from studio.gui.panels.try_it.hosts import open_for_file

    open_for_file(window, path, device)


def take_dropped_files(window: "MainWindow") -> None:
    """Pictures and sounds are tried on the open model, and a built library opens for trying."""

    def take(paths: Sequence[Path]) -> bool:
        if len(paths) == 1 and paths[0].name.lower().endswith((".deploy.json", *LIBRARY_SUFFIXES)):
            try_a_file(window, paths[0])
        elif window.tab and are_samples(paths):
            window.tab.view("try-it").trial.try_on(paths)
            if not window.panel("activations").isVisible():
                try_it(window)
        else:
            return False
        return True

    window.file_handlers.insert(0, take)
