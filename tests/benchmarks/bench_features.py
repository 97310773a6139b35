"""Times each job through the API, the command line and the window.

python -m tests.benchmarks.bench_features MODEL.onnx PICTURES [JOB...]

Each job starts with no worker waiting. The command's time includes its start; the window's runs from choosing the
action, through pressing the dialog's main button at once, to the result. `stall` is the window's longest freeze.
"""

import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PySide6.QtCore import QEventLoop, QTimer
from PySide6.QtWidgets import QApplication

from studio import core
from studio.core.devices.target import this_computer
from studio.core.jobs.workers import stop_idle_workers
from studio.gui import application
from studio.gui.app.window import MainWindow
from studio.gui.background.jobs import running_jobs
from tests.gui.support import top_dialog

PICTURES, HERE = "pictures", this_computer()
# The command's words, the same in Python, and the window's action with what is filled into its dialog.
JOBS = {
    "compare": (
        f"compare m.onnx other.onnx --inputs {PICTURES}",
        lambda: core.compare_models(core.CompareOptions(models=["m.onnx", "other.onnx"], inputs=PICTURES)),
        lambda dialog: (dialog.b.choose(Path("other.onnx")), give_pictures(dialog.test_data)),
    ),
    "optimize": (
        "optimize m.onnx -o out.onnx --step float16",
        lambda: core.optimize(core.Document.open("m.onnx"), [core.step_named("float16")()]),
        lambda dialog: dialog.rows["float16"].check.setChecked(True),
    ),
    "quantize": (
        f"quantize m.onnx -o out.onnx --quant_bit 8bit --samples {PICTURES}",
        lambda: core.quantize(core.QuantizeOptions(source="m.onnx", quant_bit="8bit", samples=PICTURES)),
        lambda dialog: (give_pictures(dialog.samples), dialog.form.editor("quant_bit").set_value("8bit")),
    ),
    "profile": ("profile m.onnx", lambda: core.profile(core.ProfileOptions(source="m.onnx")), None),
    "export-fixed": (
        "export-fixed m.onnx -o by-command --scale 12",
        lambda: core.export_fixed(core.ExportFixedOptions(source="m.onnx", out="by-api", scale=12)),
        lambda dialog: dialog.form.editor("scale").set_value(12),
    ),
    "build": (
        f"build -f m.onnx -s by-command --host {HERE.host} --os {HERE.os}",
        lambda: core.build_libraries(core.BuildOptions(files=["m.onnx"], save="by-api", host=HERE.host, os=HERE.os)),
        lambda dialog: None,
    ),
}


def give_pictures(box):
    box.source.set_values({"inputs": PICTURES})


def seconds(function):
    stop_idle_workers()
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def wait(beats):
    loop, timer = QEventLoop(), QTimer(interval=5)
    timer.timeout.connect(lambda: (beats.append(time.perf_counter()), running_jobs() or loop.quit()))
    timer.start()
    loop.exec()


def in_window(window, job, fill, beats):
    beats[:] = [time.perf_counter()]
    window.action(job).trigger()
    wait(beats)
    if fill:
        fill(dialog := top_dialog(window))
        dialog.start()
        wait(beats)
        if job != "compare":
            assert not dialog.problem.text(), dialog.problem.text()
            dialog.accept()


def main(model, pictures, *jobs):
    application.set_up(QApplication([]))
    with tempfile.TemporaryDirectory() as folder:
        os.environ["MODEL_STUDIO_HOME"] = folder
        shutil.copytree(pictures, Path(folder, PICTURES))
        for name in ("m.onnx", "other.onnx"):
            shutil.copy(model, Path(folder, name))
        os.chdir(folder)
        window, beats = MainWindow(), []
        application.keep_responsive(window)
        window.show()
        application.extend(window)
        window.action("compare").hover()  # the window gets its dialogs ready while the mouse is on its way
        wait(beats)
        for job in jobs or JOBS:
            words, call, fill = JOBS[job]
            command = [Path(sys.executable).with_name("model-studio"), *words.split()]
            tab = window.add_document(core.Document.open("m.onnx"))
            wait(beats)
            times = [
                seconds(call),
                seconds(lambda command=command: subprocess.run(command, check=True, capture_output=True)),
                seconds(lambda job=job, fill=fill: in_window(window, job, fill, beats)),
            ]
            stall = max(later - earlier for earlier, later in itertools.pairwise(beats))
            print("{:13} API {:5.1f} s, command {:5.1f} s, window {:5.1f} s, stall {:.2f} s".format(job, *times, stall))
            window.remove_tab(tab)


if __name__ == "__main__":
    main(*sys.argv[1:])
