"""Model > Evaluate: scoring a model on labelled data, and looking at where it goes wrong."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from studio.core.data import SampleOptions
from studio.core.data.datasets import archives
from studio.core.data.datasets.yolo import USUAL_CONFIGS

if TYPE_CHECKING:
    from studio.gui.app.window import MainWindow


def take_dropped_datasets(window: "MainWindow") -> None:
    """A data.yaml, or a labelling tool's zip file, opens Evaluate."""

    def take(paths: Sequence[Path]) -> bool:
        if len(paths) != 1 or not _is_dataset(paths[0]):
            return False
        from studio.gui.wizards.evaluate.dialog import open_evaluate

        open_evaluate(window).data.set_options(SampleOptions(inputs=str(paths[0])))
        return True

    window.file_handlers.append(take)


def _is_dataset(path: Path) -> bool:
    is_zip = path.suffix.lower() == archives.SUFFIX
    return archives.holds_dataset(path) if is_zip else path.name.lower() in USUAL_CONFIGS
