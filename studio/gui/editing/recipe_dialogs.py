"""Saving the history as a recipe, and replaying a recipe on a model or a folder."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QCheckBox

from studio.core.jobs import StudioError
from studio.core.jobs.options import FilePicker
from studio.core.model.formatting import at_most, plural
from studio.core.model.io.file_checks import read_head
from studio.core.project.recipe import Recipe
from studio.core.steps.edit.workspace import listed
from studio.core.workflows.apply import Applied, ApplyOptions, Replayed, apply, apply_to_folder, is_folder_of_models
from studio.gui.app.task_dialog import TaskDialog
from studio.gui.app.window import MainWindow
from studio.gui.editing.rows import FormRows
from studio.gui.forms import OptionsForm
from studio.gui.forms.editors import PathEditor, TextEditor
from studio.gui.settings import settings
from studio.gui.widgets import messages, pickers
from studio.gui.widgets.basic import Banner, label, note_label, plain_caption, plain_tip, table

_RECIPES = "Recipes (*.json)"
_MAX_NOTES = 12
_MIDDLE = Qt.TextElideMode.ElideMiddle


def save_recipe(window: MainWindow) -> None:
    SaveRecipeDialog(window).open()


def replay_recipe(window: MainWindow) -> None:
    last = Path(str(settings().value("recipe", "")))
    ReplayDialog(window, last if last.is_file() else None).open()


def open_if_recipe(window: MainWindow, paths: Sequence[Path]) -> bool:
    """For files that are dropped on the window: a recipe alone, or with what it is to be replayed on."""
    recipes = [path for path in paths if _looks_like_recipe(path)]
    if len(recipes) != 1 or len(paths) > 2:
        return False
    ReplayDialog(window, recipes[0], next((path for path in paths if path not in recipes), None)).open()
    return True


def _looks_like_recipe(path: Path) -> bool:
    if path.suffix.lower() != ".json" or not path.is_file():
        return False
    head = read_head(path, 1 << 16).lower()
    return b'"version"' in head and re.search(rb'"steps"\s*:\s*\[', head) is not None


def _contents(recipe: Recipe) -> str:
    parts = ["the conversion's settings"] if recipe.source else []
    parts.append(plural(len(recipe.steps), "step"))
    if count := len(recipe.deliver):
        parts.append("1 build or export" if count == 1 else f"{count} builds or exports")
    return ", ".join(parts)


class SaveRecipeDialog(TaskDialog):
    def __init__(self, window: MainWindow) -> None:
        assert window.tab
        document = window.tab.document
        self._recipe = document.recipe()
        intro = f"A recipe repeats this work on another model. This one holds {_contents(self._recipe)}."
        super().__init__(window, "Save as a recipe", intro, "Save")
        self._suggestion = pickers.unused_path(document.path or document.loaded.source.path, ".recipe.json")
        self.path = PathEditor(FilePicker("save", _RECIPES), "Save the recipe")
        self.description, rows = TextEditor(), FormRows()
        self.path.set_value(self._suggestion)
        rows.add("Save as", self.path, "Arrays and models that the steps need are saved in a folder beside it.")
        rows.add("Description", self.description, "Optional. It is shown when the recipe is replayed.")
        self.export_jobs = []
        for number, export in enumerate(self._recipe.deliver):
            values = listed((f"{name} {value}" for name, value in export.values.items()), 4)
            text = f"{export.title}: {values}".rstrip(": ")
            self.export_jobs.append(QCheckBox(plain_caption(self.fontMetrics().elidedText(text, _MIDDLE, 440))))
            self.export_jobs[-1].setToolTip(plain_tip(text))
            self.export_jobs[-1].setChecked(True)
            rows.add("" if number else "Afterwards", self.export_jobs[-1])
        self.body.addLayout(rows)

    def work(self) -> Callable[[], list[Path]] | None:
        if not self.path.value():
            raise StudioError("The recipe has no name.", "Choose where to save it.")
        path = Path(self.path.value())
        path = path if path.suffix.lower() == ".json" else path.with_name(f"{path.name}.json")
        if path.exists() and not messages.ask(self, f"Replace {path.name}?", "It exists already.", ["Replace"]):
            return None
        kept = [made for made, box in zip(self._recipe.deliver, self.export_jobs, strict=True) if box.isChecked()]
        recipe = dataclasses.replace(self._recipe, deliver=kept, description=self.description.value() or "")
        return lambda: recipe.save(path)

    def show_result(self, result: list[Path]) -> None:
        settings().setValue("recipe", str(result[0].absolute()))
        self.main_window.notify(f"Saved {result[0].name}")
        self.accept()


class ReplayDialog(TaskDialog):
    def __init__(self, window: MainWindow, recipe: Path | None = None, source: Path | None = None) -> None:
        intro = "Repeats a recipe on a model, or on every model in a folder, and checks each result."
        super().__init__(window, "Replay a recipe", intro, "Replay")
        self.recipe = PathEditor(FilePicker("open", _RECIPES), "Choose a recipe")
        self.source = PathEditor(FilePicker("either"), "Choose a model or a folder")
        self.out = PathEditor(FilePicker("save", "ONNX (*.onnx)"), "Save the result")
        self.about, self._suggestion, rows = label("", "muted"), "", FormRows()
        rows.add("Recipe", self.recipe)
        rows.add("", self.about)
        rows.add("Model", self.source, "A model in any format, or a folder of models.")
        rows.add("Save as", self.out, "For a folder of models, the folder to write into.")
        self.form = OptionsForm(ApplyOptions, only=["no_deliver", "no_check", "keep"])
        self.body.addLayout(rows)
        self.body.addWidget(self.form)
        self.recipe.changed.connect(self._describe)
        self.source.changed.connect(self._suggest)
        document = window.tab.document if window.tab else None
        self.recipe.set_value(recipe)
        self.source.set_value(source or (document and (document.path or document.loaded.source.path)))

    def _describe(self) -> None:
        path = Path(self.recipe.value() or "")
        try:
            recipe = Recipe.read(path) if path.is_file() else None
        except (StudioError, OSError) as error:
            self.about.setText(str(error))
        else:
            self.about.setText(f"{recipe.description[:300]} It holds {_contents(recipe)}.".strip() if recipe else "")

    def _suggest(self) -> None:
        source = Path(self.source.value() or "")
        if self.source.value() and source.exists() and self.out.value() in (None, self._suggestion):
            self._suggestion = str(
                pickers.unused_path(source, "-replayed" + ("" if is_folder_of_models([source]) else ".onnx"))
            )
            self.out.set_value(self._suggestion)

    def work(self) -> Callable[[], Any] | None:
        for editor, missing in ((self.recipe, "recipe"), (self.source, "model"), (self.out, "name for the result")):
            if not editor.value():
                raise StudioError(f"No {missing} is given.", "Choose one above.")
        recipe = Recipe.read(self.recipe.value())
        settings().setValue("recipe", str(Path(self.recipe.value()).absolute()))
        options = self.form.options(source=self.source.value(), out=self.out.value(), allow_code=True)
        out = Path(self.out.value())
        code = dataclasses.replace(recipe, deliver=[] if options.no_deliver else recipe.deliver).code()
        warning = "\n".join([*code, "", "Such code can do anything that you can. Run it only if you trust its author."])
        if code and not messages.ask(
            self, "Run the code, or use the devices, that this recipe names?", warning, ["Run it"]
        ):
            return None
        is_taken = out.is_file() or (out.is_dir() and any(out.glob("*.onnx")))
        if is_taken and not messages.ask(self, f"Replace what is in {out.name}?", "It exists already.", ["Replace"]):
            return None
        if is_folder_of_models(options.source):
            return lambda: list(apply_to_folder(options, recipe))
        return lambda: apply(options, recipe)

    def show_result(self, result: Applied | list[Replayed]) -> None:
        if isinstance(result, Applied):
            self._show_one(result)
        else:
            self._show_many(result)
        if (out := Path(self.out.value())).exists():
            self.add_result_button("Open folder", lambda: pickers.reveal(out))

    def _show_one(self, applied: Applied) -> None:
        self.verdict = Banner()
        self.result_body.addWidget(self.verdict)
        self.verdict.show_verdict(applied.verdict)
        written = f"Saved {applied.files[0].name}." if applied.files else "Nothing was written."
        self.result_body.addWidget(note_label("\n".join([*at_most(_MAX_NOTES, applied.notes), written])))
        for export, made in applied.delivered:
            self.result_body.addWidget(banner := Banner())
            if isinstance(made, StudioError):
                banner.show_message(str(made), "bad")
            else:
                banner.show_verdict(dataclasses.replace(made.verdict, sentence=f"{export.title}: {made.verdict}"))

        def open_result() -> None:
            assert applied.document
            self.accept()
            self.main_window.add_document(applied.document)

        self.add_result_button("Open the result", open_result)

    def _show_many(self, results: list[Replayed]) -> None:
        good = sum(not each.error and bool(each.files) for each in results)
        self.verdict = Banner(
            f"{good} of {plural(len(results), 'model')} went through.", "good" if good == len(results) else "warning"
        )
        rows = [
            (
                each.source.name,
                "stopped" if each.error or not each.verdict else each.verdict.kind,
                each.error or "\n".join([str(each.verdict), *each.delivered]),
            )
            for each in results
        ]
        self.results = table(["Model", "Result", "Details"], rows)
        self.results.setWordWrap(True)
        self.results.verticalHeader().setSectionResizeMode(self.results.verticalHeader().ResizeMode.ResizeToContents)
        self.results.horizontalHeader().resizeSection(2, 100)
        self.results.setFixedHeight(260)
        self.result_body.addWidget(self.verdict)
        self.result_body.addWidget(self.results)
