"""Clicks the sample from its checkpoint to a library: `walkthrough.py FOLDER`, run by the installed Python.

It starts the program as its launcher does, and saves a screenshot of each stage in FOLDER.
"""

import os
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PySide6.QtCore import Qt, QTimer
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QAbstractButton, QApplication, QDialog

from studio.cli import main
from studio.core import RunOptions, run
from studio.core.jobs import RESOURCES
from studio.gui import application
from studio.gui.background.jobs import running_jobs


def walkthrough(window: Any, screenshots: Path) -> Iterator[None]:
    """Each `yield` waits until no job is running."""

    def dialog() -> Any:
        return [found for found in window.findChildren(QDialog) if found.isVisible()][-1]

    def click(parent: Any, text: str) -> None:
        buttons = parent.findChildren(QAbstractButton)
        (button,) = [found for found in buttons if found.isVisible() and found.text().rstrip("…") == text]
        QTest.mouseClick(button, Qt.MouseButton.LeftButton)

    def expect_same_results(stage: str, banner: Any) -> None:
        banner.window().grab().save(str(screenshots / f"{stage}.png"))
        print(f"{stage}: {banner.text()}", flush=True)
        assert banner.kind == "good" and banner.text().startswith("Same results")

    window.grab().save(str(screenshots / "welcome.png"))
    click(window, "Try the sample")
    yield
    click(dialog(), "Finish")
    yield
    expect_same_results("converted", dialog().verdict)
    click(dialog(), "Done")
    yield
    click(window.menus.toolbar, "Compare")
    yield
    click(dialog(), "Compare")
    yield
    expect_same_results("compared", window.panel("comparison").view.banner)
    click(window.menus.toolbar, "Build")
    yield
    click(dialog(), "Build")
    yield
    (card,) = dialog().cards
    expect_same_results("built", card.verdict)
    (deploy,) = card.result.folder.glob("*.deploy.json")
    click(dialog(), "Done")
    answer = run(RunOptions(source=deploy, inputs=RESOURCES / "sample" / "pictures" / "star" / "star1.png"))
    print(f"{deploy} says of a star: {answer.first.lines[0]}")
    assert "star" in answer.first.lines[0]
    window.action("manual").trigger()
    yield
    assert "Model Studio manual" in dialog().page.toPlainText()
    print(f"The walkthrough is complete on {QApplication.platformName()}, from {RESOURCES.parent}", flush=True)


def drive(window: Any, steps: Iterator[None], quiet_ticks: int = 0) -> None:
    """One job may start the next, so a step waits for a second of quiet."""
    quiet_ticks = 0 if running_jobs() else quiet_ticks + 1
    if quiet_ticks == 10:
        quiet_ticks = 0
        try:
            next(steps)
        except StopIteration:
            return QApplication.exit(0)
        except Exception:
            traceback.print_exc()
            (QApplication.activeModalWidget() or window).grab().save(os.path.join(sys.argv[1], "failed.png"))
            return QApplication.exit(1)
    return QTimer.singleShot(100, lambda: drive(window, steps, quiet_ticks))


def start(window: Any) -> None:
    drive(window, walkthrough(window, Path(sys.argv[1])))


if __name__ == "__main__":
    application.EXTENSIONS.append("__main__:start")
    sys.exit(main([]))
