"""The Comparison panel, with its dialog and its windows. Those are imported when they are first wanted."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from studio.gui.app.window import MainWindow

if TYPE_CHECKING:
    from studio.core.compare import Comparison
    from studio.gui.panels.comparison.view import ComparisonView


def show_comparison(window: MainWindow, comparison: "Comparison") -> "ComparisonView":
    """Shows a job's check, and goes on to every layer: in the panel if it is of the open model, or else by itself."""
    from studio.gui.panels.comparison.compared_models import ComparedModels
    from studio.gui.panels.comparison.panel import present

    tab = window.tab if window.tab and window.tab.document.version.comparison is comparison else None
    view = present(window, ComparedModels.of_document(tab.document) if tab else ComparedModels(comparison), tab)
    if comparison.sides and not comparison.settings.every_layer:
        view.compare_every_layer()
    return view


def take_dropped_results(window: MainWindow) -> None:
    def take(paths: Sequence[Path]) -> bool:
        if len(paths) != 1 or not paths[0].name.lower().endswith(".results.npz"):
            return False
        from studio.gui.panels.comparison.dialog import open_compare

        open_compare(window, paths[0])
        return True

    window.file_handlers.append(take)
