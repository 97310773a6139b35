"""What the window remembers between starts."""

import json
from collections.abc import Sequence
from pathlib import Path

from PySide6.QtCore import QSettings

from studio.core.jobs import user_folder

_RECENT_LIMIT = 10


def settings() -> QSettings:
    return QSettings(str(user_folder("config") / "settings.ini"), QSettings.Format.IniFormat)


def is_on(switch: str) -> bool:
    return bool(settings().value(switch, False, bool))


def recent_files() -> list[Path]:
    return [Path(path) for path in json.loads(str(settings().value("recent", "[]")))]


def remember_file(path: Path) -> None:
    path = path.absolute()
    set_recent_files([path, *(other for other in recent_files() if other != path)][:_RECENT_LIMIT])


def set_recent_files(paths: Sequence[Path]) -> None:
    settings().setValue("recent", json.dumps([str(path) for path in paths]))
