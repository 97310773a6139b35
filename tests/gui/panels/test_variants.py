"""Projects and the search, in the window."""

import itertools
import re

import onnx
import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtWidgets import QLabel

from studio.core import ConvertOptions, Project, StudioError, convert
from studio.core.data import SampleOptions
from studio.core.project.variants import Accuracy, Search, Time, Variant
from studio.core.steps import edit
from studio.core.workflows.project.measuring import Scorer
from studio.core.workflows.project.report import write_report
from studio.core.workflows.tune import TuneOptions, tune
from studio.gui import application
from studio.gui.app.window import MainWindow
from studio.gui.widgets import messages, pickers
from studio.gui.widgets.basic import Banner, large_window
from tests.core.project.colours import save_classifier, save_pictures
from tests.core.steps.edit.models import chain
from tests.gui.support import LEFT, TIMEOUT_MS, click, drop, on_toolbar, top_dialog, wait_for_jobs


def variants_view(hands):
    click(hands.qtbot, hands.window.tab.switch, "Variants")
    wait_for_jobs(hands.qtbot)
    return hands.window.tab.view("variants")


def titles(view):
    return [item.text(0) for item in view.tree.items_by_id.values()]


def choose(qtbot, view, title, modifier=Qt.KeyboardModifier.NoModifier):
    item = next(item for item in view.tree.items_by_id.values() if title in item.text(0))
    qtbot.mouseClick(view.tree.viewport(), LEFT, modifier, view.tree.visualItemRect(item).center())


def test_a_branch_that_undo_left_is_opened_and_compared(hands, qtbot):
    document = hands.open(chain())
    document.apply(edit.RenameNode(node="neg", to="first"))
    hands.window.action("undo").trigger()
    document.apply(edit.RemoveNode(node="neg"))
    view = variants_view(hands)
    assert len(titles(view)) == 3
    choose(qtbot, view, "first")
    click(qtbot, view, "Open its graph")
    hands.wait()
    assert hands.window.tab.view_id == "graph" and hands.node("first") and len(hands.window.tabs) == 1
    variants_view(hands)
    choose(qtbot, view, titles(view)[2], Qt.KeyboardModifier.ControlModifier)
    click(qtbot, view, "Compare")
    wait_for_jobs(qtbot)
    assert "first" in hands.dialog.windowTitle() and not hands.window.errors
    hands.dialog.close()


def started_again(qtbot, tmp_path, *paths):
    for folder in (tmp_path / "home/data/unsaved").iterdir():  # as if this process had ended
        folder.rename(folder.with_name(f"0-0-{folder.name[-8:]}"))
    qtbot.addWidget(again := MainWindow())
    again.show()
    again.open_paths(paths)
    wait_for_jobs(qtbot)
    application.extend(again)
    return again


def test_a_project_that_the_program_is_started_with_is_not_opened_twice(hands, qtbot, tmp_path, monkeypatch):
    hands.open(chain()).apply(edit.RenameNode(node="neg", to="first"))
    monkeypatch.setattr(pickers, "pick_save", lambda *_: tmp_path / "mine.project.json")
    click(qtbot, variants_view(hands), "Save project")
    wait_for_jobs(qtbot)
    hands.window.tab.show_view("graph")
    assert hands.window.close()
    again = started_again(qtbot, tmp_path, tmp_path / "mine.project.json")
    qtbot.waitUntil(lambda: any(tab.document.can_undo for tab in again.tabs))
    wait_for_jobs(qtbot)
    assert len(again.tabs) == 1 and again.tab.view_id == "variants"
    again.remove_tab(again.tab)


def test_the_program_reopens_as_it_was_left(hands, qtbot, tmp_path):
    hands.open(chain(), "seen.onnx")
    drop(hands.window, save_classifier(tmp_path / "net.onnx"))
    hands.wait()
    on_toolbar(qtbot, hands.window, "quantize")
    hands.dialog.form.set_values({"quant_bit": "weights"})
    hands.dialog.samples.source.set_values({"inputs": str(save_pictures(tmp_path / "photos"))})
    click(qtbot, hands.dialog, "Quantize")
    wait_for_jobs(qtbot)
    click(qtbot, hands.dialog, "Done")
    on_toolbar(qtbot, hands.window, "evaluate")
    click(qtbot, hands.dialog, "Evaluate")
    wait_for_jobs(qtbot)
    hands.dialog.close()
    variants_view(hands)
    verdict = hands.window.status.verdict.text()
    assert hands.window.close() and not hands.asked and verdict.startswith("Close")

    again = started_again(qtbot, tmp_path)
    qtbot.waitUntil(lambda: len(again.tabs) == 2)
    wait_for_jobs(qtbot)
    assert [tab.document.title for tab in again.tabs] == ["seen.onnx", "net.onnx"] and again.tab.view_id == "variants"
    assert again.status.verdict.text() == verdict and again.tab.test_data.inputs == str(tmp_path / "photos")
    _, quantized = (row.variant for row in again.tab.view("variants").tree.rows.values())
    assert (quantized.verdict, quantized.accuracy.value) == ("close", 23 / 24) and again.tab.document.modified
    for tab in again.tabs:
        again.remove_tab(tab)


def test_from_the_welcome_page_to_a_saved_project_and_a_new_checkpoint(hands, qtbot, window, tmp_path, monkeypatch):
    monkeypatch.setattr("studio.core.workflows.tune.candidates.RUNTIMES", {"onnx": "ONNX Runtime"})  # it builds nothing
    monkeypatch.setattr("studio.core.workflows.project.measuring._TIMING_SECONDS", 0.01)
    start = window.welcome.quick_start
    drop(start.model, save_classifier(tmp_path / "net.onnx"))
    drop(window, save_pictures(tmp_path / "photos"))
    click(qtbot, start, "Find the best version")
    wait_for_jobs(qtbot)
    view = window.tab.view("variants")
    assert view.isVisible() and view.banner.text().startswith("Recommended") and len(view.plot.points) == 2
    caption = view.plot.getAxis("bottom").label.sceneBoundingRect()
    assert abs(caption.center().x() - view.plot.getViewBox().sceneBoundingRect().center().x()) < 3
    assert len(list(tmp_path.glob("net-*/net.onnx"))) == 1

    header = view.tree.header()
    size = [view.tree.headerItem().text(number) for number in range(header.count())].index("Size")
    qtbot.mouseClick(header.viewport(), LEFT, pos=QPoint(header.sectionViewportPosition(size) + 15, 8))
    assert titles(view) == ["Quantize: 8bit", "net.onnx"]

    monkeypatch.setattr(pickers, "pick_save", lambda parent, title, kinds, suggestion: suggestion)
    click(qtbot, view, "Save project")
    wait_for_jobs(qtbot)
    window.remove_tab(window.tab)
    save_classifier(tmp_path / "net.onnx", swapped=True)
    drop(window, tmp_path / "net.project.json")
    wait_for_jobs(qtbot)
    alone = top_dialog(window)  # its source is another model now
    view = alone.findChild(type(view))
    assert "out of date" in view.banner.text()
    click(qtbot, view, "Use a new checkpoint")
    click(qtbot, hands.dialog, "Redo")
    wait_for_jobs(qtbot)
    assert "top-1 from" in hands.dialog.differences.item(1, 1).text()
    click(qtbot, hands.dialog, "Done")
    alone.close()
    assert len(Project.open(tmp_path / "net.project.json").contents.variants) == 4 and not window.errors


def test_a_model_that_the_search_cannot_read_is_converted_first(qtbot, window, tmp_path, monkeypatch):
    def refuse(source, options):
        raise StudioError("It cannot be converted whole.", "Cut the graph: --input x=1x4")

    monkeypatch.setattr("studio.core.workflows.tune.workflow.read_source", refuse)
    monkeypatch.setattr("studio.core.workflows.tune.candidates.RUNTIMES", {"onnx": "ONNX Runtime"})
    monkeypatch.setattr("studio.core.workflows.project.measuring._TIMING_SECONDS", 0.01)
    convert(ConvertOptions(source=save_classifier(tmp_path / "a.onnx"), out=tmp_path / "net.tflite", no_check=True))
    start = window.welcome.quick_start
    drop(start.model, tmp_path / "net.tflite")
    drop(window, save_pictures(tmp_path / "photos"))
    click(qtbot, start, "Find the best version")
    wait_for_jobs(qtbot)
    assert "--input" not in top_dialog(window).problem.text()
    for text in ("Convert", "Finish", "Done"):
        click(qtbot, top_dialog(window), text)
        wait_for_jobs(qtbot)
    view = window.tab.view("variants")
    qtbot.waitUntil(lambda: view.banner.text().startswith("Recommended"), timeout=TIMEOUT_MS)
    assert "top-1" in view.banner.text() and not window.errors


def test_the_welcome_page_shows_its_hints_and_devices_whole(qtbot, window):
    start = window.welcome.quick_start
    hint = start.data.shown
    assert hint.fontMetrics().horizontalAdvance(hint.text()) <= hint.width()
    qtbot.mouseClick(start.device, LEFT)
    names = start.device.view()
    widest = max(
        names.fontMetrics().horizontalAdvance(start.device.itemText(row)) for row in range(start.device.count())
    )
    assert names.viewport().width() >= widest
    start.device.hidePopup()


def test_a_devices_long_name_leaves_room_for_the_verdicts(hands, qtbot):
    hands.open(chain())
    view, device = variants_view(hands), "Arduino Nano 33 BLE (Cortex-M4)"
    view.project.note(view.project.contents.variants[0], time=Time(device=device, seconds=0.1))
    view.refresh()
    heading = view.tree.headerItem()
    (column,) = (number for number in range(heading.columnCount()) if device in heading.toolTip(number))
    assert heading.text(column) == "Est. time" and view.tree.columnWidth(column) < 100


def add_scored(project, name, metric, value, **more):
    score = Accuracy(metric=metric, value=value, samples=26, dataset="sounds", fingerprint="0", **more)
    variant = Variant(parent=project.contents.variants[0].id, title=name, workflow="build", options={"name": name})
    return project.note(project.add(variant), accuracy=score, time=Time(device="board", seconds=0.1))


def cells(view, variant):
    item, heading = view.tree.items_by_id[variant.id], view.tree.headerItem()
    return {heading.text(number): item.text(number) for number in range(heading.columnCount())}


def test_answers_kept_do_not_pass_for_an_accuracy(hands, qtbot, tmp_path):
    hands.open(chain())
    view = variants_view(hands)
    labelled = add_scored(view.project, "a", "top-1", 0.8)
    unlabelled = add_scored(view.project, "b", "answers kept", 1, verdict="same")
    view.project.note(labelled, held_out=labelled.accuracy.model_copy(update={"value": 0.75, "change": -3.8}))
    view.refresh()
    assert (cells(view, unlabelled)["answers kept"], cells(view, unlabelled)["top-1"]) == ("100.0%", "")
    assert (cells(view, labelled)["top-1"], cells(view, labelled)["Held out"]) == ("80.0%", "75.0% (-3.8)")
    assert [value for _, _, value in view.plot.points] == [80]
    write_report(view.project, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "top-1 against the time" in page and page.count("<circle") == 1


def test_the_verdict_and_the_status_stay_in_sight_in_a_narrow_window(hands, qtbot):
    hands.open(chain())
    view = variants_view(hands)
    scored = [add_scored(view.project, metric, metric, 0.8) for metric in ("top-1", "answers kept", "mAP", "mIoU")]
    view.project.note(scored[0], verdict="close", held_out=scored[0].accuracy, size=10**5, memory=10**5)
    with view.project.changing() as contents:
        contents.shipped = scored[0].id
    view.refresh()
    header, headings = view.tree.header(), list(cells(view, scored[0]))
    for width, overflows in ((560, True), (1800, False)):
        view.tree.setFixedWidth(width)
        assert (header.length() > view.tree.viewport().width()) == overflows
        for number in map(headings.index, ("Verdict", "Status")):
            assert header.sectionViewportPosition(number) + header.sectionSize(number) <= view.tree.viewport().width()
    assert not any(header.visualIndex(number) != number for number in range(header.count()))


def test_a_report_keeps_its_labels_apart_and_tells_namesakes_apart(hands, tmp_path):
    hands.open(chain())
    project = variants_view(hands).project
    scored = [add_scored(project, str(number), "top-1", 0.8 + number % 2 / 1000) for number in range(12)]
    project.note(scored[0], files=[str(tmp_path / "net.so"), str(tmp_path / "net_selftest" / "net.so")])
    with project.changing() as contents:
        contents.shipped = scored[0].id
    write_report(project, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    places = [(float(x), float(y)) for x, y in re.findall(r'class="label" x="(.*?)" y="(.*?)"', page)]
    assert len(places) == 12
    assert all(abs(a - c) > 16 or abs(b - d) > 12 for (a, b), (c, d) in itertools.combinations(places, 2))
    assert "Files: net.so, net_selftest/net.so<" in page


def test_a_redo_takes_typing_at_once_and_says_if_the_checkpoint_is_not_new(hands, qtbot, window, tmp_path):
    drop(window, save_classifier(tmp_path / "old.onnx"))
    wait_for_jobs(qtbot)
    for name, is_same in (("old.onnx", True), ("new.onnx", False)):
        click(qtbot, variants_view(hands), "Use a new checkpoint")
        qtbot.keyClicks(hands.dialog.focusWidget(), str(save_classifier(tmp_path / name, swapped=not is_same)))
        assert hands.dialog.checkpoint.value() == str(tmp_path / name)
        click(qtbot, hands.dialog, "Redo")
        wait_for_jobs(qtbot)
        assert ("Nothing is new" in hands.dialog.verdict.text()) == is_same
        click(qtbot, hands.dialog, "Done")
        wait_for_jobs(qtbot)


def test_a_large_window_starts_below_the_main_windows_title_bar(window):
    (dialog := large_window(window, "Try")).show()
    assert dialog.testAttribute(Qt.WidgetAttribute.WA_Moved) and dialog.y() == window.geometry().top()
    dialog.close()


def test_a_build_of_a_model_that_differs_is_set_aside(hands, qtbot):
    hands.open(chain())
    view = variants_view(hands)
    built = view.project.note(add_scored(view.project, "a", "top-1", 0.8), verdict="same")
    view.project.note(view.project.contents.variants[0], verdict="different")
    view.refresh()
    assert cells(view, built)["Status"] == "dropped" and "made from gives" in view.tree.rows[built.id].remark


@pytest.mark.parametrize("verdict", ["different", "close"])
@pytest.mark.parametrize("verb", ["Build", "Export"])
def test_a_result_says_if_it_is_made_from_a_model_that_differs(hands, qtbot, verb, verdict):
    document = hands.open(chain())
    document.apply(edit.RenameNode(node="neg", to="first"))
    project = variants_view(hands).project
    project.note(project.contents.variants[-1], verdict=verdict, evidence="First mismatch at y.")
    document.apply(edit.RenameNode(node="first", to="second"))
    on_toolbar(qtbot, hands.window, verb.lower())
    click(qtbot, hands.dialog, verb)
    wait_for_jobs(qtbot)
    shown = [banner for banner in hands.dialog.findChildren(Banner) if banner.isVisible()]
    shown.sort(key=lambda banner: banner.y())
    assert [banner.kind for banner in shown] == ["bad"] * (verdict == "different") + ["good"]
    assert ("First mismatch at y" in shown[0].text()) == (verdict == "different")
    hands.dialog.close()


def test_the_recommended_row_is_chosen_when_a_search_ends(hands, qtbot):
    hands.open(chain())
    view = variants_view(hands)
    first, last = (add_scored(view.project, name, "top-1", 0.8) for name in "ab")
    for state, best in (("unfinished", first), ("done", last)):
        with view.project.changing() as contents:
            contents.search = Search(
                key="", options={}, original=best.parent, device="", state=state, recommended=best.id
            )
        view.refresh()
        assert [row.variant.id for row in view.tree.chosen] == [best.id]


def finish_search(view, best, **more):
    with view.project.changing() as contents:
        original = contents.variants[0].id
        contents.search = Search(
            key="", options={}, original=original, device="", state="done", recommended=best, **more
        )
    view.refresh()


@pytest.mark.parametrize(
    ("kept", "verdict", "kind"), [(1, "close", "good"), (0.92, "close", "warning"), (1, "not checked", "warning")]
)
def test_a_recommendation_is_green_only_if_it_is_shown_to_be_within_the_limit(hands, kept, verdict, kind):
    hands.open(chain())
    view = variants_view(hands)
    best = add_scored(view.project, "a", "answers kept", kept, verdict="close")
    view.project.note(best, held_out=best.accuracy.model_copy(update={"dataset": "."}), accuracy=None, verdict=verdict)
    view._looking.run = lambda *_: None  # its made-up data would be out of date
    finish_search(view, best.id, conclusion="Recommended.")
    assert (view.banner.text(), view.banner.kind) == ("Recommended.", kind)


def test_what_is_made_from_a_dropped_variant_ships_only_after_a_question(hands, qtbot, monkeypatch):
    hands.open(chain())
    view, asked = variants_view(hands), []
    lossy = add_scored(view.project, "lossy", "top-1", 0.7)
    view.project.add(Variant(parent=lossy.id, title="built", workflow="build"))
    finish_search(view, None, dropped={lossy.id: "It loses 9 points."})
    monkeypatch.setattr(messages, "ask", lambda parent, question, detail, answers: asked.append(detail))
    monkeypatch.setattr(pickers, "pick_folder", lambda *_: pytest.fail("Cancel was pressed"))
    choose(qtbot, view, "built")
    click(qtbot, view, "Ship")
    assert asked == ["It was dropped. So was what it is made from. It loses 9 points."]


def export_8_bit_weights(hands, qtbot, window):
    on_toolbar(qtbot, window, "export")
    hands.dialog.delivery.editor("quant_bit").set_value("weights")
    for text in ("Export", "Done"):
        click(qtbot, hands.dialog, text)
        wait_for_jobs(qtbot)


def test_a_new_checkpoint_comes_to_the_front_checked_on_the_same_data(hands, qtbot, window, tmp_path):
    drop(window, save_classifier(tmp_path / "old.onnx"))
    wait_for_jobs(qtbot)
    window.tab.test_data = SampleOptions(inputs=save_pictures(tmp_path / "photos"))
    export_8_bit_weights(hands, qtbot, window)
    click(qtbot, variants_view(hands), "Use a new checkpoint")
    hands.dialog.checkpoint.set_value(save_classifier(tmp_path / "new.onnx", swapped=True))
    for text in ("Redo", "Done"):
        click(qtbot, hands.dialog, text)
        wait_for_jobs(qtbot)
    assert window.tab.document.loaded.source.path.name == "new.onnx" and not window.errors
    _, export = (row.variant for row in window.tab.view("variants").tree.rows.values())
    assert export.verdict == "close" and "on 24 samples" in export.evidence


def test_a_worse_checkpoint_is_not_shown_as_unchanged(hands, qtbot, window, tmp_path, monkeypatch):
    drop(window, save_classifier(tmp_path / "old.onnx"))
    wait_for_jobs(qtbot)
    on_toolbar(qtbot, window, "export")
    hands.dialog.delivery.editor("inputs").set_value(save_pictures(tmp_path / "photos"))
    hands.dialog.delivery.editor("quant_bit").set_value("8bit")
    click(qtbot, hands.dialog, "Export")
    wait_for_jobs(qtbot)
    assert any("also calibrated on" in each.text() for each in hands.dialog.findChildren(QLabel))
    click(qtbot, hands.dialog, "Done")
    click(qtbot, variants_view(hands), "Use a new checkpoint")
    hands.dialog.checkpoint.set_value(save_classifier(tmp_path / "new.onnx", swapped=True))
    click(qtbot, hands.dialog, "Redo")
    wait_for_jobs(qtbot)
    assert hands.dialog.verdict.kind == "warning"
    assert "scores worse: its top-1 is 33.3%, and was 95.8%" in hands.dialog.verdict.text()
    summary, before, now = hands.dialog.differences.item(1, 1).text().splitlines()
    assert "accuracy not compared" in summary and "95.8% on 24 samples" in before and "33.3% on 24 samples" in now
    click(qtbot, hands.dialog, "Done")
    wait_for_jobs(qtbot)

    monkeypatch.setattr(pickers, "pick_save", lambda parent, title, kinds, suggestion: suggestion)
    monkeypatch.setattr(pickers, "pick_folder", lambda parent, title, start: start)
    choose(qtbot, view := window.tab.view("variants"), "Export")
    for text in ("Ship", "Report"):
        click(qtbot, view, text)
        wait_for_jobs(qtbot)
    assert [file.name for file in tmp_path.glob("new-*/*")] == ["new.tflite"]
    assert (tmp_path / "new-report.html").exists()


def test_a_redo_warns_if_the_recommended_variant_now_loses_too_much(hands, qtbot, window, tmp_path, monkeypatch):
    monkeypatch.setattr("studio.core.workflows.project.measuring._TIMING_SECONDS", 0.01)
    model, photos = save_classifier(tmp_path / "old.onnx"), save_pictures(tmp_path / "photos")
    tune(TuneOptions(source=model, dataset=photos, save=tmp_path / "out", runtime=["onnx"]))
    drop(window, model)
    wait_for_jobs(qtbot)
    scored = Scorer.accuracy

    def worse_when_held_out(scorer, variant, most=None):
        accuracy, is_lossy = scored(scorer, variant, most), "held-out" in scorer.dataset.name and variant.parent
        return accuracy.model_copy(update={"change": -3.2}) if is_lossy else accuracy

    with (project := Project.of_source(model)).changing() as contents:  # the clock decides which one is fastest
        quantized = next(each for each in contents.variants if each.parent)
        quantized.held_out, contents.search.recommended = (
            contents.get(contents.search.recommended).held_out,
            quantized.id,
        )
    monkeypatch.setattr(Scorer, "accuracy", worse_when_held_out)
    click(qtbot, variants_view(hands), "Use a new checkpoint")
    hands.dialog.checkpoint.set_value(save_classifier(tmp_path / "new.onnx", noise=0.02))
    click(qtbot, hands.dialog, "Redo")
    wait_for_jobs(qtbot)
    assert hands.dialog.verdict.kind == "warning" and "now loses more accuracy" in hands.dialog.verdict.text()
    assert "It loses 3.20 points" in hands.dialog.differences.item(1, 1).text()
    click(qtbot, hands.dialog, "Done")
    wait_for_jobs(qtbot)
    assert [row.status for row in window.tab.view("variants").tree.rows.values()] == ["", "chosen before, dropped"]
    project.refresh()
    write_report(project, tmp_path / "report.html")
    assert "It was dropped. It loses 3.20 points" in (tmp_path / "report.html").read_text()


def test_a_tab_says_that_its_file_was_replaced_and_ships_beside_its_model(hands, qtbot, window, tmp_path, monkeypatch):
    (folder := tmp_path / "work").mkdir()
    drop(window, save_classifier(folder / "net.onnx"))
    wait_for_jobs(qtbot)
    view, earlier = variants_view(hands), window.tab
    save_classifier(folder / "net.onnx", swapped=True)
    click(qtbot, view, "Use a new checkpoint")
    for text in ("Redo", "Done"):
        click(qtbot, hands.dialog, text)
        wait_for_jobs(qtbot)
    tabs = window.workspace.tabs
    assert [tabs.tabText(index).rstrip(" •") for index in range(tabs.count())] == ["net.onnx (earlier)", "net.onnx"]

    monkeypatch.setattr(pickers, "pick_save", lambda parent, title, kinds, suggestion: suggestion)
    monkeypatch.setattr(pickers, "pick_folder", lambda parent, title, start: start)
    view = window.tab.view("variants")
    view.tree.choose(list(view.tree.rows)[-1])
    for text in ("Ship", "Report"):
        click(qtbot, view, text)
        wait_for_jobs(qtbot)
    assert len(list(folder.glob("net-*/net.onnx"))) == len(list(folder.glob("*-report.html"))) == 1
    qtbot.mouseClick(tabs.tabBar(), LEFT, pos=tabs.tabBar().tabRect(0).center())
    assert window.tab is earlier and "holds the earlier model" in window.status.verdict.text()


def test_a_redo_is_not_shown_as_good_if_a_variant_is_not_checked(hands, qtbot, window, tmp_path):
    drop(window, save_classifier(tmp_path / "old.onnx"))
    wait_for_jobs(qtbot)
    export_8_bit_weights(hands, qtbot, window)
    click(qtbot, variants_view(hands), "Use a new checkpoint")
    dead = onnx.load(tmp_path / "old.onnx")
    first = next(weight for weight in dead.graph.initializer if weight.name == "first")
    first.CopyFrom(onnx.numpy_helper.from_array(-abs(onnx.numpy_helper.to_array(first)), "first"))  # no ReLU fires
    onnx.save(dead, tmp_path / "new.onnx")
    hands.dialog.checkpoint.set_value(tmp_path / "new.onnx")
    click(qtbot, hands.dialog, "Redo")
    wait_for_jobs(qtbot)
    assert hands.dialog.verdict.kind == "warning" and "1 could not be checked" in hands.dialog.verdict.text()
    click(qtbot, hands.dialog, "Done")
    wait_for_jobs(qtbot)
