"""From YOLOv5n's checkpoint to a recommended library by mouse, and the time to open a project of 200 variants.

MODEL_STUDIO_HOME=$(mktemp -d) xvfb-run -s "-screen 0 1280x720x24" python -m tests.benchmarks.bench_tune CORPUS OUT
"""

import shutil
import sys
import time
from pathlib import Path

import psutil
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from studio.core import EvaluateOptions, Project, evaluate
from studio.gui import application
from studio.gui.app.window import MainWindow
from studio.gui.background.jobs import running_jobs
from tests.gui.support import drop


def wait_until(condition):
    while QApplication.processEvents() or not condition():
        time.sleep(0.01)


def processor_seconds():
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(sum(process.cpu_times()[:4]) for process in processes)


def search(window, model, dataset, out):
    start, before, panel = time.monotonic(), processor_seconds(), window.welcome.quick_start
    drop(panel.model, model)
    drop(panel.data, dataset)
    wait_until(lambda: time.monotonic() > start + 0.3)
    window.grab().save(str(out / "welcome.png"))
    QTest.mouseClick(panel.button, Qt.MouseButton.LeftButton)
    wait_until(lambda: window.tab and window.tab.view("variants").plot.points)
    window.grab().save(str(out / "searching.png"))
    wait_until(lambda: not running_jobs())
    print(
        f"The search took {time.monotonic() - start:.0f} s, and {processor_seconds() - before:.0f} s of processor time."
    )
    view = window.tab.view("variants")
    print(view.banner.text())
    window.grab().save(str(out / "variants.png"))
    (deploy,) = out.glob("*/*.deploy.json")
    scores = evaluate(EvaluateOptions(source=model, against=deploy, dataset=dataset), draw=False).models
    print(f"evaluate: mAP {scores[0].score.value:.2%} for the checkpoint, {scores[1].score.value:.2%} for the library")
    return view.project


def open_large(window, project, out):
    large = project.save_as(out / "large.project.json")
    with large.changing() as contents:
        built = contents.get(contents.search.recommended)
        for number in range(200 - len(contents.variants)):
            contents.variants.append(
                built.model_copy(update={"options": {**built.options, "name": f"n{number}"}}).identified()
            )
    window.remove_tab(window.tab)
    wait_until(lambda: not running_jobs())
    start = time.monotonic()
    drop(window, large.path)
    wait_until(lambda: window.tab and len(window.tab.view("variants").tree.rows) == 200)
    window.repaint()
    print(f"200 variants were shown after {time.monotonic() - start:.2f} s.")
    start = time.monotonic()
    Project.open(large.path)
    print(f"Reading their file takes {time.monotonic() - start:.3f} s.")


if __name__ == "__main__":
    corpus, out = map(Path, sys.argv[1:])
    out.mkdir(parents=True)
    application.set_up(program := QApplication([]))
    window = MainWindow()
    application.keep_responsive(window)
    window.resize(1280, 720)
    window.show()
    application.extend(window)
    model = Path(shutil.copy(corpus / "vision" / "yolov5n.pt", out))
    open_large(window, search(window, model, corpus / "datasets" / "coco", out), out)
    wait_until(lambda: not running_jobs())
    window.close()
