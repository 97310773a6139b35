"""The wizard's pages for Caffe and MXNet."""

import numpy as np
import pytest

from studio.gui import pickers
from tests.core.formats.caffe.nets import SMALL_NET, blob, layer, small_weights, write_net, write_small_net
from tests.core.formats.mxnet.symbols import SMALL_ARRAYS, SMALL_NODES, variable, write_model
from tests.core.formats.pytorch.files import PICTURES
from tests.gui.support import LEFT, click, drop, settle
from tests.gui.wizards.filling import choose, finish
from tests.support import random_array


def test_caffe_with_a_mean_becomes_mxnet_and_is_compared_on_a_photo_in_eight_clicks(
    qtbot, window, wizard_for, tmp_path, monkeypatch
):
    (tmp_path / "mean.binaryproto").write_bytes(blob(np.abs(random_array(1, 3, 12, 12)) * 80, "v1"))
    monkeypatch.setattr(pickers, "pick_open", lambda *_: PICTURES / "star" / "star1.png")
    wizard = wizard_for(write_small_net(tmp_path).with_suffix(".prototxt"))
    assert wizard.page.values()["mean"] == str(tmp_path / "mean.binaryproto")
    choose(qtbot, wizard.page.pictures.editor("colours").combo, "RGB")  # clicks 1 and 2
    choose(qtbot, wizard.delivery.editor("to").combo, "MXNet")  # 3 and 4
    qtbot.mouseClick(wizard.delivery.editor("inputs").browse, LEFT)  # 5, and 6 on the photo
    finish(qtbot, wizard)
    assert wizard.verdict.kind == "good" and "MXNet itself did not run" in wizard.verdict.text()
    assert (tmp_path / "net-symbol.json").is_file() and (tmp_path / "net-0000.params").is_file()
    assert [made.values for made in window.tab.document.recipe().deliver] == [{"to": "mxnet"}]
    click(qtbot, wizard, "Compare layers")
    settle(qtbot)
    view = window.panel("comparison").view
    comparison = view.subject.comparison
    assert view.isVisible() and str(comparison.sides.samples.inputs).endswith("star1.png")
    assert (len(comparison.layers), len(comparison.parameters)) == (8, 11)
    assert all(row.status == "same" for row in comparison.rows)


def test_unsupported_layers_are_listed_and_the_part_before_them_is_proposed(qtbot, window, wizard_for, tmp_path):
    wizard = wizard_for(write_net(tmp_path, SMALL_NET + layer("<b>rpn</b>", "Python", "prob"), small_weights()))
    assert "<b>rpn</b> (Python)" in wizard.page.proposal.obstacles
    finish(qtbot, wizard)
    assert wizard.verdict.kind == "good" and window.tab.document.model.graph.outputs[0].name == "prob"


def test_a_prototxt_alone_opens_for_viewing(qtbot, window, tmp_path):
    (tmp_path / "net.prototxt").write_text(SMALL_NET)
    drop(window, tmp_path / "net.prototxt")
    settle(qtbot)
    assert "(no weights)" in window.tab.document.model.graph.name and not window.errors


@pytest.mark.parametrize("dropped", ["net-symbol.json", "net-0000.params"])
def test_mxnet_proposes_a_size_and_says_that_it_is_not_checked(qtbot, wizard_for, tmp_path, dropped):
    write_model(tmp_path, [variable("data"), *SMALL_NODES[1:]], SMALL_ARRAYS)
    wizard = wizard_for(tmp_path / dropped)
    assert "do not give the size" in wizard.page.proposal.warnings[0]
    wizard.page.form.set_values({"input_shapes": ["data=1x3x6x6"]})
    finish(qtbot, wizard)
    assert "no MXNet" in wizard.verdict.text() and list(tmp_path.glob("*.onnx"))
