"""File dialogs, which open where the user last was."""

import itertools
import os
from pathlib import Path

from PySide6.QtCore import QStandardPaths, QUrl
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QApplication, QFileDialog, QWidget

from studio.core.jobs import RESOURCES, StudioError
from studio.gui.settings import settings
from studio.gui.widgets import messages


def pick_open(parent: QWidget | None, title: str, filter: str = "") -> Path | None:
    return _remember(QFileDialog.getOpenFileName(parent, title, _last_folder(), filter)[0])


def pick_many(parent: QWidget | None, title: str, filter: str = "") -> list[Path]:
    chosen = QFileDialog.getOpenFileNames(parent, title, _last_folder(), filter)[0]
    return [path for name in chosen if (path := _remember(name))]


def pick_save(parent: QWidget | None, title: str, filter: str = "", suggestion: Path | str = "") -> Path | None:
    dialog = QFileDialog(parent, title, str(Path(_last_folder()) / suggestion), filter)
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.setDefaultSuffix(Path(suggestion).suffix)
    dialog.deleteLater()
    return _remember(dialog.selectedFiles()[0]) if dialog.exec() else None


def pick_folder(parent: QWidget | None, title: str, start: Path | None = None) -> Path | None:
    return _remember(QFileDialog.getExistingDirectory(parent, title, str(start or _last_folder())))


def reveal(path: Path) -> None:
    """Opens the folder, or the file's folder, in the system's file manager."""
    folder = (path if path.is_dir() else path.parent).absolute()
    if not QDesktopServices.openUrl(QUrl.fromLocalFile(str(folder))):
        error = StudioError("No file manager could be started.", f"The folder is {folder}")
        messages.show_error(QApplication.activeWindow(), error)


def output_folder(source: Path) -> Path:
    """Where results go by default: beside their source, unless that is read-only or one of our own files."""
    folder = source.absolute().parent
    if os.access(folder, os.W_OK) and not folder.resolve().is_relative_to(RESOURCES):
        return folder
    return Path(QStandardPaths.writableLocation(QStandardPaths.StandardLocation.DocumentsLocation), "Model Studio")


def unused_path(source: Path, suffix: str) -> Path:
    """A default for a result of `source` that overwrites nothing. `suffix` may be longer, as in "-8bit.onnx"."""
    folder, stem = output_folder(source), Path(source.stem).stem if source.suffix.lower() == ".tar" else source.stem
    names = itertools.chain([f"{stem}{suffix}"], (f"{stem}-{number}{suffix}" for number in itertools.count(2)))
    return next(folder / name for name in names if not (folder / name).exists())


def _last_folder() -> str:
    return str(settings().value("folder", str(Path.home())))


def _remember(name: str) -> Path | None:
    if not name:
        return None
    settings().setValue("folder", str(Path(name).parent))
    return Path(name)
