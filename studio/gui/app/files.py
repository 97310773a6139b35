"""Opening, saving and closing models in the window."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from studio.core.formats import Source, all_formats, identify
from studio.core.formats.base import AmbiguousPair
from studio.core.jobs import RESOURCES, StudioError
from studio.core.jobs.wire import resolve
from studio.core.project import PROJECT_SUFFIX
from studio.core.project.document import Document, Version
from studio.gui.app.document_window import DocumentWindow
from studio.gui.app.tab import Tab
from studio.gui.settings import remember_file
from studio.gui.widgets import messages, pickers
from studio.gui.widgets.basic import Banner

SAMPLE = RESOURCES / "sample" / "model_best.pth.tar"


def model_filter() -> str:
    patterns = {known.title: " ".join(f"*{suffix}" for suffix in known.suffixes) for known in all_formats()}
    kinds = [f"{title} ({pattern})" for title, pattern in patterns.items()]
    return ";;".join([f"Models ({' '.join(patterns.values())})", *kinds, "All files (*)"])


def choose_files(window: DocumentWindow) -> None:
    kinds = model_filter().replace("Models (", f"Models and projects (*{PROJECT_SUFFIX} ", 1)
    open_paths(window, pickers.pick_many(window, "Open a model", kinds))


def choose_folder(window: DocumentWindow) -> None:
    if folder := pickers.pick_folder(window, "Open a model folder"):
        open_paths(window, [folder])


def open_sample(window: DocumentWindow) -> None:
    open_paths(window, [SAMPLE])


def open_paths(window: DocumentWindow, paths: Sequence[Path]) -> None:
    """Does the next sensible thing with each file: ONNX opens, and other formats go to the convert wizard."""
    if all(path.name.lower().endswith(PROJECT_SUFFIX) for path in paths):
        for path in paths:
            resolve("studio.gui.panels.variants.commands:open_project")(window, path)
        return
    if any(handle(paths) for handle in window.file_handlers):
        return
    if len(paths) == 2:
        with contextlib.suppress(StudioError):  # they may be two models, and not the two files of one
            _open_source(window, identify(paths))
            return
    for path in paths:
        try:
            with_source(window, [path], partial(_open_source, window))
        except (StudioError, OSError) as error:
            window.report_error(error)


def with_source(window: DocumentWindow, paths: Sequence[Path], then: Callable[[Source], object]) -> None:
    """Calls `then` with the model in `paths`, after asking for its other file if several fit."""
    try:
        source = identify(paths)
    except AmbiguousPair as error:
        named, partners = error.named, {path.name: path for path in error.partners}
        question = f"Several files fit {named.name}. Which one belongs to it?"
        messages.choose_from_list(
            window, question, list(partners), lambda name: then(identify([named, partners[name]]))
        )
    else:
        then(source)


def _open_source(window: DocumentWindow, source: Source) -> None:
    view_only = source.format.is_view_only(source)
    if not source.format.is_native and not view_only:
        resolve("studio.gui.wizards.convert:ConvertWizard")(window, source).open()
        return

    def read() -> Document:
        document = Document.open(source.path)
        remember_file(source.path)  # on this thread, since it waits for the drive
        return document

    def show(document: Document) -> None:
        tab = window.add_document(document)
        if view_only:
            tab.column.insertWidget(0, Banner(" ".join(document.loaded.reading.notes), "warning"))

    window.run_job(f"Opening {source.title}", read, show)


def save(window: DocumentWindow) -> None:
    if window.tab:
        save_tab(window, window.tab, window.tab.document.path)


def save_as(window: DocumentWindow) -> None:
    if window.tab:
        save_tab(window, window.tab, None)


def save_under_new_name(window: DocumentWindow, suggestion: Path) -> None:
    if window.tab and (path := pickers.pick_save(window, "Save the model", "ONNX (*.onnx)", suggestion)):
        save_tab(window, window.tab, path)


def save_tab(window: DocumentWindow, tab: Tab, path: Path | None, then: Callable[[], object] = lambda: None) -> None:
    """Asks for a name if `path` is None. `then` is called only once the model is saved."""
    document = tab.document
    if not all(allows(tab) for allows in window.save_guards):
        return
    suggestion = document.path or pickers.unused_path(document.loaded.source.path, ".onnx")
    if path and path == document.path and (detail := _overwrite_warning(document)):
        answer = messages.ask(window, f"Replace {path.name}?", detail, ["Save under another name", "Replace"])
        if answer is None:
            return
        if answer != "Replace":
            suggestion = pickers.unused_path(suggestion, ".onnx")
            path = None
    target = path or pickers.pick_save(window, "Save the model", "ONNX (*.onnx)", suggestion)
    if target is None:
        return

    def write() -> Version:
        version = document.write(target)
        remember_file(target)
        return version

    def saved(version: Version) -> None:
        document.mark_saved(version, target)
        window.release_file_of(document)
        window.notify(f"Saved {target.name}")
        then()

    window.run_job(f"Saving {target.name}", write, saved)


def _overwrite_warning(document: Document) -> str:
    state = document.file_state
    if state == "changed":
        return "Another program has saved it since it was opened here. Replacing it loses that."
    if state != "gone" and any(step.effect == "loses precision" for step in document.unsaved_steps):
        return "It holds the model at its full precision, which cannot be got back from this one."
    return ""


def may_close(window: DocumentWindow, tab: Tab, after_saving: Callable[[], object]) -> bool:
    """Asks about unsaved work. If the user saves, the answer is no for now, and `after_saving` carries on."""
    is_gone = tab.document.file_state == "gone"
    if not (tab.document.modified or is_gone):
        return True
    window.show_tab(tab)
    reason = "Its file was deleted or moved while it was open." if is_gone else "It has changes that are not saved."
    answer = messages.ask(window, f"Save {tab.document.title}?", reason, ["Save", "Don't save"])
    if answer == "Save":
        save_tab(window, tab, tab.document.path, after_saving)
    return answer == "Don't save"


def close_tab(window: DocumentWindow, tab: Tab) -> None:
    """Runs again after a save, since the model may have been changed or closed meanwhile."""
    again = partial(close_tab, window, tab)
    if tab in window.tabs and window.commit_pending_edit(again) and may_close(window, tab, again):
        window.remove_tab(tab)


def close_current(window: DocumentWindow) -> None:
    if window.tab:
        close_tab(window, window.tab)


def export_picture(window: DocumentWindow) -> None:
    if tab := window.tab:
        suggestion = pickers.unused_path(tab.document.path or tab.document.loaded.source.path, ".png")
        if path := pickers.pick_save(window, "Export a picture", "Pictures (*.png *.svg *.pdf)", suggestion):
            window.run_job(
                f"Drawing {path.name}", tab.canvas.exporter(path), lambda _: window.notify(f"Saved {path.name}")
            )
