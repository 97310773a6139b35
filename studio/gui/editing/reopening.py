"""Opens the tabs that the program had when it last ended, however it ended."""

from contextlib import suppress
from functools import partial

from PySide6.QtCore import QTimer

from studio.core.data import SampleOptions
from studio.core.jobs import StudioError
from studio.core.project.document import Document
from studio.core.project.recovery import Journal, RecoveryState, UnsavedWork, find_unsaved
from studio.gui.app.views import VIEWS
from studio.gui.app.window import MainWindow
from studio.gui.background.jobs import in_background
from studio.gui.editing.autosave import autosaver_of
from studio.gui.settings import is_on, settings
from studio.gui.widgets import messages

_REOPENING = "reopening"  # a setting that stays on if opening the tabs ends the program
_SETTLED_MS = 5000

Reopened = tuple[UnsavedWork, tuple[Document, Journal] | StudioError]


def reopen_tabs(window: MainWindow) -> None:
    in_background(window, find_unsaved, lambda found: _reopen(window, found) if found else None)


def _reopen(window: MainWindow, found: list[UnsavedWork]) -> None:
    found.sort(key=lambda work: work.shown.get("place", 0))
    if is_on(_REOPENING):
        detail = ["Model Studio stopped soon after it last opened these:", "", *(work.title for work in found)]
        answer = messages.ask(window, "Open your tabs again?", "\n".join(detail), ["Open them", "Discard"])
        if answer != "Open them":
            for work in found if answer else ():
                work.discard()
            return
    settings().setValue(_REOPENING, True)
    window.quitting.connect(_settle)
    window.run_job("Opening the last tabs", partial(_restore_all, found), partial(_show_all, window))


def _settle() -> None:
    settings().remove(_REOPENING)


def _restore_all(found: list[UnsavedWork]) -> list[Reopened]:
    restored: list[Reopened] = []
    for work in filter(None, map(UnsavedWork.claimed, found)):
        try:
            document, journal = work.restore(), Journal()
            journal.write(RecoveryState.of(document, work.shown))
        except StudioError as error:
            restored.append((work, error))
        else:
            work.discard()  # only now that it is kept again
            restored.append((work, (document, journal)))
    return restored


def _show_all(window: MainWindow, restored: list[Reopened]) -> None:
    named, current = window.tab, None  # what the program was started with stays in front
    open_paths = [tab.document.path for tab in window.tabs]
    for work, made in restored:
        if isinstance(made, StudioError):
            continue
        document, journal = made
        if work.is_untouched and document.path in open_paths and not document.project_path:
            journal.discard()
            continue
        tab = window.add_document(document)
        autosaver_of(tab).journal = journal
        with suppress(StudioError):
            tab.test_data = SampleOptions(**work.shown.get("test_data", {}))
        if work.shown.get("view") in VIEWS:
            tab.show_view(work.shown["view"])
        if named and _is_bare_copy(named.document, document):
            tab.show_view(named.view_id)
            window.remove_tab(named)
            named = tab
        current = tab if work.shown.get("is_current") else current
    if front := named or current:
        window.show_tab(front)
    QTimer.singleShot(_SETTLED_MS, window, _settle)
    for work, made in restored:
        if isinstance(made, StudioError) and (work.is_untouched or _may_discard(window, made)):
            window.notify(f"{work.title} could not be opened again")
            work.discard()


def _is_bare_copy(fresh: Document, restored: Document) -> bool:
    """Whether `fresh` is only the source of the project that `restored` goes on from."""
    is_same = fresh.project_path == restored.project_path and fresh.source_stamps == restored.source_stamps
    is_same &= fresh.loaded.source.path == restored.loaded.source.path
    return bool(fresh.project_path) and is_same and len(fresh.versions) == 1 and not fresh.export_jobs


def _may_discard(window: MainWindow, error: StudioError) -> bool:
    detail = f"{error}\n\nIts steps are also in the model's project, under Variants. Cancel tries again next time."
    return bool(messages.ask(window, "Discard a tab that cannot be opened?", detail, ["Discard"]))
