"""Times each job through the API, the command line and the window.

python -m tests.benchmarks.bench_features MODEL.onnx PICTURES [JOB...] [api] [command] [window]

PICTURES has labels. Each job starts with no worker waiting, and with nothing known of the model. The command's time
includes its start; the window's runs from choosing the action, through pressing the main button at once, to the
result. `stall` is the window's longest freeze, and the memory is the most that all processes held together.
"""

import itertools
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import onnx
import psutil
from PySide6.QtCore import QEventLoop, QTimer
from PySide6.QtWidgets import QApplication

from studio import core
from studio.core.devices.target import this_computer
from studio.core.jobs.workers import stop_idle_workers
from studio.gui import application
from studio.gui.app.window import MainWindow
from studio.gui.background.jobs import running_jobs
from studio.gui.widgets import pickers
from tests.gui.support import drop, top_dialog

PICTURES, PICTURE, PROJECT, HERE = "pictures", "picture.png", "m.project.json", this_computer()
WAYS = ("api", "command", "window")
beats: list[float] = []


class Feature(NamedTuple):
    words: str
    call: Callable
    in_window: Callable
    needs_project: bool = False


def wait():
    """Until nothing has run for two beats, since a result may start the next job."""
    loop, timer, idle = QEventLoop(), QTimer(interval=5), []

    def beat():
        beats.append(time.perf_counter())
        idle.append(not running_jobs())
        if idle[-2:] == [True, True]:
            loop.quit()

    timer.timeout.connect(beat)
    timer.start()
    loop.exec()


def through(action, fill=None):
    def use(window):
        window.action(action).trigger()
        wait()
        if fill:
            fill(dialog := top_dialog(window))
            dialog.start()
            wait()
            with suppress(RuntimeError):  # it has closed itself
                assert not dialog.problem.text(), dialog.problem.text()
                dialog.accept()

    return use


def dropping(name):
    return lambda window: (drop(window, Path(name).absolute()), wait())


def save_report(window):
    from studio.gui.panels.variants import commands

    pickers.pick_save = lambda *_: Path("report.html")
    commands.save_report(window, core.Project.open(Path(PROJECT)))
    wait()


def give_pictures(box):
    box.source.set_values({"inputs": PICTURES})


def building(flags, target, **values):
    def fill(dialog):
        dialog.form.target.set_values({"host": "aarch64", "accelerator": "cpu"} | target)
        dialog.form.fields.set_values(values)

    options = {"files": ["m.onnx"], **target, **values}
    call = lambda: core.build_libraries(core.BuildOptions(**options))  # noqa: E731
    return Feature(f"build -f m.onnx {flags}", call, through("build", fill))


def on_project(flags, in_window, **values):
    call = lambda: core.run_project(core.ProjectOptions(project=PROJECT, **values))  # noqa: E731
    return Feature(f"project {PROJECT} {flags}", call, in_window, needs_project=True)


INT8 = {"quant_bit": "8bit", "samples": PICTURES}
JOBS = {
    "compare": Feature(
        f"compare m.onnx other.onnx --inputs {PICTURES}",
        lambda: core.compare_models(core.CompareOptions(models=["m.onnx", "other.onnx"], inputs=PICTURES)),
        through("compare", lambda dialog: (dialog.b.choose(Path("other.onnx")), give_pictures(dialog.test_data))),
    ),
    "optimize": Feature(
        "optimize m.onnx -o out.onnx --step float16",
        lambda: core.optimize(core.Document.open("m.onnx"), [core.step_named("float16")()]),
        through("optimize", lambda dialog: dialog.rows["float16"].check.setChecked(True)),
    ),
    "quantize": Feature(
        f"quantize m.onnx -o out.onnx --quant_bit 8bit --samples {PICTURES}",
        lambda: core.quantize(core.QuantizeOptions(source="m.onnx", **INT8)),
        through("quantize", lambda on: (give_pictures(on.samples), on.form.editor("quant_bit").set_value("8bit"))),
    ),
    "profile": Feature(
        "profile m.onnx", lambda: core.profile(core.ProfileOptions(source="m.onnx")), through("profile")
    ),
    "export-fixed": Feature(
        "export-fixed m.onnx -o athos --scale 12",
        lambda: core.export_fixed(core.ExportFixedOptions(source="m.onnx", out="athos", scale=12)),
        through("export-fixed", lambda dialog: dialog.form.editor("scale").set_value(12)),
    ),
    "build": building(f"--host {HERE.host} --os {HERE.os}", {"host": HERE.host, "os": HERE.os}),
    "evaluate": Feature(
        f"evaluate m.onnx --dataset {PICTURES}",
        lambda: core.evaluate(core.EvaluateOptions(source="m.onnx", dataset=PICTURES)),
        through("evaluate", lambda dialog: give_pictures(dialog.data)),
    ),
    "try": Feature(
        f"run m.onnx --inputs {PICTURE}",
        lambda: core.run(core.RunOptions(source="m.onnx", inputs=PICTURE)),
        dropping(PICTURE),
    ),
    "open-data": Feature("", lambda: None, dropping(PICTURES)),
    "tflite": Feature(
        f"convert m.onnx -o m.tflite --quant_bit 8bit --samples {PICTURES}",
        lambda: core.convert(core.ConvertOptions(source="m.onnx", out="m.tflite", **INT8)),
        through("export", lambda dialog: dialog.delivery.set_values(INT8)),
    ),
    "tune": Feature(
        f"tune m.onnx --dataset {PICTURES}",
        lambda: core.tune(core.TuneOptions(source="m.onnx", dataset=PICTURES)),
        through("tune", lambda dialog: dialog.form.set_values({"dataset": PICTURES})),
    ),
    "reopen": on_project("", dropping(PROJECT)),
    "redo": on_project(
        "--checkpoint other.onnx",
        through("new-checkpoint", lambda dialog: dialog.checkpoint.set_value(Path("other.onnx").absolute())),
        checkpoint="other.onnx",
    ),
    "report": on_project("--report report.html", save_report, report="report.html"),
    "micro": building(
        f"--os none --cpu cortex-m4 --quant_bit 8bit --samples {PICTURES}", {"os": "none", "cpu": "cortex-m4"}, **INT8
    ),
    "web": building("--os web", {"os": "web"}),
}


def enter_new_folder(root, model, pictures):
    """Its models have contents of their own, so that no earlier result is found for them."""
    os.chdir(folder := tempfile.mkdtemp(dir=root))
    Path(PICTURES).symlink_to(pictures)
    Path(PICTURE).symlink_to(next(file for file in pictures.rglob("*.*") if file.suffix.lower() != ".txt"))
    for name in ("m.onnx", "other.onnx"):
        model.doc_string = folder + name
        onnx.save(model, name)


def save_project():
    """The model, and a TFLite file in half precision, each with its score and its time."""
    core.run_project(core.ProjectOptions(project="m.onnx", deliver=["convert to=tflite quant_bit=half"]))
    core.run_project(core.ProjectOptions(project="m.onnx", dataset=PICTURES, save_as=PROJECT))


def measured(function):
    """Seconds, and the most bytes in memory."""
    stop_idle_workers()
    done, held, own = threading.Event(), [0], psutil.Process()

    def watch():
        while not done.wait(0.2):
            with suppress(psutil.Error):
                held.append(sum(each.memory_info().rss for each in (own, *own.children(recursive=True))))

    threading.Thread(target=watch, daemon=True).start()
    beats[:] = [start := time.perf_counter()]
    function()
    done.set()
    return time.perf_counter() - start, max(*held, own.memory_info().rss)


def time_in(way, window, job):
    feature = JOBS[job]
    if feature.needs_project:
        save_project()
    if way == "api":
        return f"API {measured(feature.call)[0]:5.1f} s"
    if way == "command":
        command = [Path(sys.executable).with_name("model-studio"), *feature.words.split()]
        return f"command {measured(partial(subprocess.run, command, check=True, capture_output=True))[0]:5.1f} s"
    if not feature.needs_project:
        window.add_document(core.Document.open(Path("m.onnx").absolute()))
    elif job != "reopen":
        drop(window, Path(PROJECT).absolute())
    wait()
    seconds, memory = measured(partial(feature.in_window, window))
    stall = max(later - earlier for earlier, later in itertools.pairwise(beats))
    for tab in window.tabs:
        window.remove_tab(tab)
    wait()
    return f"window {seconds:5.1f} s, stall {stall:.2f} s, {memory / 1e6:,.0f} MB"


def main(model, pictures, *chosen):
    model, pictures = onnx.load(model), Path(pictures).absolute()
    application.set_up(QApplication([]))
    with tempfile.TemporaryDirectory() as root:
        os.environ.setdefault("MODEL_STUDIO_HOME", root)
        window = MainWindow()
        application.keep_responsive(window)
        window.show()
        application.extend(window)
        window.action("compare").hover()  # the window gets its dialogs ready while the mouse is on its way
        wait()
        for job in [each for each in chosen if each not in WAYS] or JOBS:
            times = []
            for way in [each for each in chosen if each in WAYS] or WAYS:
                if JOBS[job].words or way == "window":
                    enter_new_folder(root, model, pictures)
                    times.append(time_in(way, window, job))
            print(f"{job:13}", ", ".join(times), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
