"""The Test data box says what labels it found."""

import pytest
from PIL import Image

from studio.core.model import TensorSpec
from studio.gui.forms.sample_picker import TestDataBox


@pytest.mark.parametrize(
    ("label", "words"),
    [
        ("1 0.5 0.5 0.2 0.2", "1 sample, with boxes (YOLO). The first is a.jpg.\n2 classes: cat, dog."),
        (None, "without labels"),
    ],
)
def test_the_preview_of_a_data_set(qtbot, tmp_path, label, words):
    for folder in ("images/train", "images/val", "labels/val"):
        (tmp_path / folder).mkdir(parents=True)
    for part in ("train", "val"):
        Image.new("RGB", (8, 8)).save(tmp_path / "images" / part / "a.jpg")
    (tmp_path / "data.yaml").write_text("val: images/val\nnames: [cat, dog]")
    if label:
        (tmp_path / "labels/val/a.txt").write_text(label)
    box = TestDataBox([TensorSpec("x", (1, 3, 8, 8), "float32")])
    qtbot.addWidget(box)
    qtbot.keyClicks(box.source.editor("inputs").line, str(tmp_path))
    qtbot.waitUntil(lambda: words in box.summary.text())
