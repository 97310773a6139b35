"""The names, batch and opset of earlier conversions, offered for the next one."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from PySide6.QtCore import Signal

from studio.core.formats import ReadOptions
from studio.core.model import InputShape
from studio.gui.forms.editors import Combo, Editor
from studio.gui.settings import settings
from studio.gui.widgets.basic import icon_button

_KEY = "pytorch/presets"
_MAX_PRESETS = 8


@dataclass(frozen=True)
class Preset:
    """It leaves out the image size, which belongs to the architecture."""

    inputs: list[str]
    batch: int | str | None
    outputs: list[str]
    opset: int | None

    @classmethod
    def of(cls, options: ReadOptions) -> Self:
        batch = next((given.shape[0] for given in options.input_shapes if given.shape), None)
        return cls([given.name for given in options.input_shapes], batch, options.output_names, options.opset)

    def applied_to(self, inputs: Sequence[InputShape]) -> dict[str, Any]:
        shapes = [
            replace(
                given, name=name, shape=(self.batch, *given.shape[1:]) if given.shape and self.batch else given.shape
            )
            for name, given in zip(self.inputs, inputs, strict=False)
        ]
        return {"input_shapes": [*shapes, *inputs[len(shapes) :]], "output_names": self.outputs, "opset": self.opset}

    def __str__(self) -> str:
        names = " → ".join(filter(None, (", ".join(self.inputs), ", ".join(self.outputs))))
        batch = f"batch {self.batch}" if isinstance(self.batch, int) else "any batch" if self.batch else ""
        return ", ".join(filter(None, (names, batch, f"opset {self.opset}" if self.opset else "")))


def saved_presets() -> list[Preset]:
    """The last one used comes first."""
    try:
        return [Preset(**entry) for entry in json.loads(str(settings().value(_KEY, "[]")))]
    except (ValueError, TypeError):
        return []


def remember(preset: Preset) -> None:
    _save([preset, *(other for other in saved_presets() if other != preset)][:_MAX_PRESETS])


def _save(presets: list[Preset]) -> None:
    settings().setValue(_KEY, json.dumps([asdict(preset) for preset in presets]))


class PresetChooser(Editor):
    chosen = Signal(object)

    def __init__(self, usual: Preset) -> None:
        self.combo = Combo()
        self.combo.setAccessibleName("Preset")
        self.forget = icon_button("mdi6.delete-outline", "Forget this preset", self._forget)
        super().__init__(self.combo, self.forget)
        fitting = [preset for preset in saved_presets() if len(preset.inputs) == len(usual.inputs)]
        self.presets = [usual, *(preset for preset in fitting if preset != usual)]
        self.combo.addItems(["Defaults", *map(str, self.presets[1:])])
        self.combo.setCurrentIndex(self.presets.index(fitting[0]) if fitting else 0)
        self.combo.currentIndexChanged.connect(self._announce)
        self.forget.setEnabled(self.combo.currentIndex() > 0)

    def value(self) -> Preset:
        return self.presets[self.combo.currentIndex()]

    def _announce(self) -> None:
        self.forget.setEnabled(self.combo.currentIndex() > 0)
        self.chosen.emit(self.value())

    def _forget(self) -> None:
        place = self.combo.currentIndex()
        self.combo.setCurrentIndex(0)
        forgotten = self.presets.pop(place)
        self.combo.removeItem(place)
        _save([preset for preset in saved_presets() if preset != forgotten])
