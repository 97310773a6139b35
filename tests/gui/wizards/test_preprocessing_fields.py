"""The settings for letterboxes and sounds, in the box of test data."""

import numpy as np
import soundfile
from PIL import Image
from PySide6.QtWidgets import QAbstractButton

from studio.core.model import TensorSpec
from studio.gui.forms.sample_picker import TestDataBox
from tests.gui.support import LEFT


def unfolded(qtbot, shape, path):
    qtbot.addWidget(box := TestDataBox([TensorSpec("x", shape)]))
    box.show()
    qtbot.mouseClick(next(b for b in box.findChildren(QAbstractButton) if "Preprocessing" in b.text()), LEFT)
    box.source.editor("inputs").line.insert(str(path))
    return box


def test_a_letterbox_is_chosen(qtbot, tmp_path):
    Image.new("RGB", (40, 10)).save(tmp_path / "wide.png")
    box = unfolded(qtbot, (1, 3, 16, 16), tmp_path / "wide.png")
    assert not box.settings.editor("sound_features").isVisible()
    qtbot.keyClicks(box.settings.editor("letterbox").combo, "Centred")
    qtbot.waitUntil(lambda: "letterboxed" in box.summary.text())


def test_a_sound_is_refused_until_its_features_are_chosen(qtbot, tmp_path):
    soundfile.write(tmp_path / "word.wav", np.zeros(800), 8000)
    box = unfolded(qtbot, (1, "frames", 40), tmp_path / "word.wav")
    qtbot.waitUntil(lambda: "does not say which features" in box.summary.text())
    assert box.settings.editor("sound_features").isVisible()
    qtbot.keyClicks(box.settings.editor("sound_features").combo, "Kaldi")
    qtbot.waitUntil(lambda: "1×8×40" in box.summary.text())
