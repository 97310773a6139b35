"""Times a library's picture functions beside its bare run, in processor time, and prints a Markdown table.

python -m tests.benchmarks.bench_pictures FOLDER

It builds the corpus's YOLOv5n at 8 bits into FOLDER, unless it is there, and gives it a 1280x720 frame on one thread.
"""

import ctypes
import runpy
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from studio.core import BuildOptions, build_libraries
from studio.core.devices.target import this_computer

CORPUS = Path(__file__).resolve().parents[3] / "shared" / "corpus"
TURNS = 60


def frames():
    photo = cv2.resize(cv2.imread(str(CORPUS / "photos/astronaut/astronaut.png")), (1280, 720))
    planes = cv2.cvtColor(photo, cv2.COLOR_BGR2YUV_I420)
    colours = planes[720:].reshape(2, -1).T.reshape(360, 1280)
    return {"BGR": photo, "BGRA": cv2.cvtColor(photo, cv2.COLOR_BGR2BGRA), "NV12": np.vstack([planes[:720], colours])}


def seconds(call):
    start = time.thread_time()
    call()
    return time.thread_time() - start


def main(folder):
    here = this_computer()
    if not (module := folder / here.folder_name / "net_model.py").exists():
        settings = {"quant_bit": "8bit", "samples": str(CORPUS / "datasets/coco/images/train"), "no_check": True}
        files = [CORPUS / "vision/yolov5n.onnx"]
        build_libraries(BuildOptions(files=files, name="net", host=here.host, os=here.os, save=folder, **settings))
    model = runpy.run_path(module)["Model"](threads=1)
    (last_tensor := model._library.net_last_tensor).restype = ctypes.c_void_p
    print("| Frame | `net_run`, ms | `net_detect`, ms | Added |\n| --- | --- | --- | --- |")
    for name, frame in frames().items():
        detect = partial(model.detect, frame, 0.25, format=name)
        assert detect()[0].name == "person"
        inputs, outputs = ((ctypes.c_void_p * 1)(last_tensor(model._handle, index)) for index in (0, 1))
        turns = [(seconds(partial(model._call, "run", inputs, outputs)), seconds(detect)) for _ in range(TURNS)]
        bare, whole = (1e3 * statistics.median(times) for times in zip(*turns, strict=True))
        print(f"| {name} | {bare:.1f} | {whole:.1f} | {statistics.median(b / a for a, b in turns) - 1:.1%} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
