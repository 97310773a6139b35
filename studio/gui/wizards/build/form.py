"""The settings of one build."""

import json
from pathlib import Path
from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QVBoxLayout, QWidget

from studio.core.build.options import TargetOptions, Tools
from studio.core.build.shapes import suggested_shapes
from studio.core.build.subject import Subject
from studio.core.build.vendor.model_json import read_model_json, write_model_json
from studio.core.formats import Source
from studio.core.jobs import StudioError
from studio.core.model import InputShape, open_model
from studio.core.tasks.build_plan import BuildSettings, Request, default_name, source_of
from studio.gui import files, pickers
from studio.gui.forms import OptionsForm
from studio.gui.jobs import in_background
from studio.gui.settings import settings
from studio.gui.widgets import button
from studio.gui.window import MainWindow
from studio.gui.wizards.build.choices import ModelPicker, TargetPicker, titled

_USUAL = ["input_shapes", "quant_bit", "samples", "name", "save"]
_RARE = ["opt_level", "debug", "domain", "mean", "std", "channel_order", "cfg", "no_check", "keep", "hand_off"]
_FOR_SLIMAI = ["emu", "elf_mode", "elf_build_off"]
_FOR_ONE_MODEL = ("input_shapes", "name", "mean", "std", "channel_order", "cfg")
_REMEMBERED = "build"


class BuildForm(QWidget):
    changed = Signal()  # in a way that may change which nodes can be built

    def __init__(self, window: MainWindow) -> None:
        super().__init__()
        remembered = json.loads(str(settings().value(_REMEMBERED, "{}")))
        self._carried: dict[str, Any] = {}
        self._unshown: dict[str, Any] = {}  # what a model JSON sets and no row shows
        self._from_json: dict[str, Any] = {}
        self.models, self.target = ModelPicker(window.tabs, window.tab), TargetPicker()
        self.fields = OptionsForm(BuildSettings, only=[*_USUAL, *_RARE, *_FOR_SLIMAI])
        self.tools = OptionsForm(Tools, remembered.get("tools"), fold_title="Your own compilers")
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(10)
        column.addLayout(titled("Model", self.models, button("Other file…", self._choose_file)))
        column.addLayout(titled("Device", self.target))
        column.addWidget(self.fields)
        column.addWidget(self.tools)
        self.models.currentIndexChanged.connect(self._suit_model)
        self.target.changed.connect(self._suit_target)
        self.fields.editor("hand_off").changed.connect(self._suit_target)
        self.fields.editor("input_shapes").changed.connect(self.changed)
        self.target.set_values(remembered.get("target", self.target.values()))
        self._suit_model()

    def build_settings(self) -> BuildSettings:
        target = self.target.values()
        skipped = () if target["accelerator"] == "slimai" else _FOR_SLIMAI
        shown = {name: value for name, value in self.fields.values().items() if name not in skipped}
        return BuildSettings(**{**self._unshown, **shown, **target})

    def request(self) -> Request:
        values = {**self.fields.values(), **self._unshown}
        untouched = frozenset(name for name, value in self._from_json.items() if values.get(name) == value)
        model = self.models.required().model()
        return Request.of(model, self.build_settings(), carried=self._carried, overridable=untouched)

    def remember(self) -> None:
        settings().setValue(_REMEMBERED, json.dumps({"target": self.target.values(), "tools": self.tools.values()}))

    def load(self, path: Path) -> list[str]:
        """Gives notes."""
        saved = read_model_json(path, BuildSettings)
        given = BuildSettings(**saved.values)
        self.models.choose(source_of(saved.paths, given.type))
        values, shown = given.given(), [*_USUAL, *_RARE, *_FOR_SLIMAI]
        usual = {name: BuildSettings.model_fields[name].default for name in shown} | self._defaults_for_model()
        self._carried, self._from_json = saved.carried, values
        self._unshown = {name: values[name] for name in values.keys() - shown - TargetOptions.model_fields.keys()}
        self.fields.set_values({name: values.get(name, usual[name]) for name in shown})
        if values.keys() & TargetOptions.model_fields.keys():
            self.target.set_values(values)
        self.fields.more.set_open(bool(values.keys() & {*_RARE, *_FOR_SLIMAI}))
        self._offer_shapes()
        return saved.notes

    def save(self, path: Path) -> None:
        choice = self.models.required()
        if not choice.files():
            raise StudioError(
                f"A model JSON names its model's file, and {choice.title} has changes that are not saved.",
                "Save the model, and then the settings.",
                remedy="save",
            )
        write_model_json(path, choice.files(), self.build_settings(), self._carried)

    def _choose_file(self) -> None:
        if paths := pickers.pick_many(self, "Choose a model to build", files.model_filter()):
            self.models.choose(source_of(paths, None))

    def _defaults_for_model(self) -> dict[str, Any]:
        if (choice := self.models.choice) is None:
            return {}
        name = default_name(choice.origin.paths if isinstance(choice.origin, Source) else [choice.place])
        return {"name": name, "save": pickers.output_folder(choice.place) / "models"}

    def _suit_model(self) -> None:
        self._carried, self._unshown, self._from_json = {}, {}, {}
        defaults = self._defaults_for_model()
        if self.fields.editor("save").value() != str(BuildSettings.model_fields["save"].default):
            defaults.pop("save", None)
        self.fields.set_values(dict.fromkeys(_FOR_ONE_MODEL) | defaults)
        self._offer_shapes()
        self.changed.emit()

    def _offer_shapes(self) -> None:
        """The row for sizes is there only when the model leaves some open."""
        choice, editor = self.models.choice, self.fields.editor("input_shapes")
        self.fields.show_field("input_shapes", bool(editor.value()))
        if choice is None or editor.value():
            return
        model = choice.model()

        def offer(shapes: list[InputShape]) -> None:
            if shapes and choice is self.models.choice and not editor.value():
                self.fields.set_values({"input_shapes": shapes})
                self.fields.show_field("input_shapes", True)

        if isinstance(model, Subject):
            offer(suggested_shapes(model.model))
        else:
            in_background(self, lambda: _shapes_to_ask(model), offer)

    def _suit_target(self) -> None:
        target = self.target.values()
        slimai = target["accelerator"] == "slimai"
        for name in _FOR_SLIMAI:
            self.fields.show_field(name, slimai)
        self.fields.show_field("hand_off", not slimai)
        wanted = {
            "ndk": target["os"] == "android",
            "qnx_compiler": target["os"] == "qnx",
            "sdnn_build": slimai or self.fields.editor("hand_off").value(),
        }
        for name, is_wanted in wanted.items():
            self.tools.show_field(name, is_wanted)
        self.tools.setVisible(any(wanted.values()))
        self.tools.more.set_open(wanted["sdnn_build"])
        self.changed.emit()


def _shapes_to_ask(source: Source) -> list[InputShape]:
    if source.format.name == "onnx":
        return suggested_shapes(open_model(source.path))
    proposed = source.format.inspect(source, source.format.options()).values.get("input_shapes", [])
    return BuildSettings(input_shapes=proposed).input_shapes
