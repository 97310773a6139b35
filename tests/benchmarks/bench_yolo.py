"""Trains YOLO11n on generated shapes, and sets `model-studio evaluate best.pt` beside Ultralytics' own figures.

    python tests/benchmarks/bench_yolo.py FOLDER [detect segment pose]

Run it in an environment of its own that has the project, pycocotools and, each installed with --no-deps, ultralytics,
matplotlib and polars with what those two need. Training takes two minutes a model; one found in FOLDER is reused.

Ultralytics' `val` prints an estimate: it integrates precision so that a perfect model gets 99.5, and compares masks
at a quarter of the size. So its saved predictions are also scored by pycocotools. Its masks are cropped by each pixel's
corner, half a pixel away from where COCO draws an outline; the last figure shows them cropped by the centre, like ours.
"""

import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import cv2
import matplotlib
import numpy as np
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

NAMES = ["disc", "square", "triangle"]
SIZE, KEYPOINTS = 128, 4
# The end of the model's name, its epochs, and its metric's name in COCO and in Ultralytics.
TASKS = {"detect": ("", 12, "bbox", "B"), "segment": ("-seg", 10, "segm", "M"), "pose": ("-pose", 12, "keypoints", "P")}


def offline_yolo(folder):
    settings = folder / "config" / "Ultralytics"
    settings.mkdir(parents=True, exist_ok=True)
    shutil.copy(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), settings / "Arial.ttf")  # or it downloads
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
    os.environ["YOLO_CONFIG_DIR"] = str(settings.parent)
    import ultralytics

    ultralytics.settings.update(sync=False)
    return ultralytics.YOLO


def picture(rng):
    """Shapes on noise, and each one's class and outline as shares of the picture."""
    height, width = [(128, 128), (96, 128), (128, 96), (120, 160)][rng.integers(4)]
    pixels = (rng.integers(0, 70, 3) + rng.integers(0, 30, (height, width, 3))).astype(np.uint8)
    shapes, taken = [], []
    for _ in range(rng.integers(2, 6)):
        kind, radius = rng.integers(3), rng.uniform(12, 26)
        centre = np.array([rng.uniform(radius, width - radius), rng.uniform(radius, height - radius)])
        if all(np.linalg.norm(centre - other) >= radius + reach for other, reach in taken):
            taken.append((centre, radius))
            corners, turn = [(20, 0), (4, np.pi / 4), (3, -np.pi / 2)][kind]
            angles = np.arange(corners) * 2 * np.pi / corners + turn
            outline = centre + radius * np.stack([np.cos(angles), np.sin(angles)], 1)
            colour = rng.integers(110, 256, 3).tolist()
            cv2.fillPoly(pixels, [np.round((outline - 0.5) * 16).astype(np.int32)], colour, shift=4)
            shapes.append((kind, outline / (width, height)))
    return pixels, shapes


def label_line(task, kind, outline):
    low, high = outline.min(0), outline.max(0)
    x, y = (low + high) / 2
    box, points = [x, y, *(high - low)], [x, y, 2, x, low[1], 2, low[0], y, 2, high[0], y, 2]
    numbers = {"detect": box, "segment": outline.ravel(), "pose": box + points}[task]
    return " ".join([str(kind), *(f"{number:.6g}" for number in numbers)]) + "\n"


def train(yolo, task, folder):
    rng = np.random.default_rng(0)
    for part, count in (("train", 320), ("val", 100)):
        for name in ("images", "labels"):
            (folder / name / part).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            pixels, shapes = picture(rng)
            cv2.imwrite(str(folder / f"images/{part}/{index}.png"), pixels)
            (folder / f"labels/{part}/{index}.txt").write_text("".join(label_line(task, *one) for one in shapes))
    pose = f"kpt_shape: [{KEYPOINTS}, 3]\nflip_idx: [0, 1, 3, 2]\n" if task == "pose" else ""
    (folder / "data.yaml").write_text(f"path: {folder}\ntrain: images/train\nval: images/val\nnames: {NAMES}\n{pose}")
    settings = {"batch": 8, "nbs": 8, "optimizer": "AdamW", "lr0": 0.003, "warmup_epochs": 0.5, "warmup_bias_lr": 0.0}
    settings |= {"pretrained": False, "amp": False, "val": False, "mosaic": 0, "scale": 0.2, "cache": "ram"}
    yolo(f"yolo11n{TASKS[task][0]}.yaml").train(epochs=TASKS[task][1], **settings, **common(folder, "run"))
    shutil.copy(folder / "run/weights/best.pt", folder)


def common(folder, name):
    where = {"data": str(folder / "data.yaml"), "project": str(folder), "name": name, "exist_ok": True}
    return where | {"imgsz": SIZE, "plots": False, "workers": 0, "device": "cpu"}


def ground_truth(task, folder):
    images, objects = [], []
    for path in (folder / "images/val").glob("*.png"):
        height, width = cv2.imread(str(path)).shape[:2]
        images.append({"id": int(path.stem), "height": height, "width": width})
        for line in (folder / f"labels/val/{path.stem}.txt").read_text().splitlines():
            kind, *numbers = map(float, line.split())
            points = np.reshape(numbers if task == "segment" else numbers[:4], (-1, 2)) * (width, height)
            low, size = (
                (points.min(0), np.ptp(points, 0)) if task == "segment" else (points[0] - points[1] / 2, points[1])
            )
            found = {"id": len(objects) + 1, "image_id": int(path.stem), "category_id": int(kind) + 1, "iscrowd": 0}
            found |= {"bbox": [*low, *size], "area": size.prod(), "segmentation": [points.ravel().tolist()]}
            if task == "pose":
                keypoints = np.reshape(numbers[4:], (-1, 3)) * (width, height, 1)
                found |= {"keypoints": keypoints.ravel(), "num_keypoints": KEYPOINTS, "area": 0.53 * size.prod()}
            objects.append(found)
    truth = COCO()
    truth.dataset = {"info": {}, "images": images, "annotations": objects, "categories": [{"id": n} for n in (1, 2, 3)]}
    truth.createIndex()
    return truth


def coco_metric(task, folder, predictions):
    with contextlib.redirect_stdout(io.StringIO()):
        truth = ground_truth(task, folder)
        scoring = COCOeval(truth, truth.loadRes(predictions), TASKS[task][2])
        scoring.params.kpt_oks_sigmas = np.full(KEYPOINTS, 1 / KEYPOINTS)
        scoring.evaluate()
        scoring.accumulate()
        scoring.summarize()
    return scoring.stats[0]


def centred_masks(yolo, folder):
    from ultralytics.utils import ops

    crop, settings = ops.crop_mask, {"imgsz": SIZE, "conf": 0.001, "rect": False, "retina_masks": True, "stream": True}
    with mock.patch.object(ops, "crop_mask", lambda masks, boxes: crop(masks, boxes - 0.5)):
        for result in yolo(folder / "best.pt").predict(folder / "images/val", **settings):
            for kind, score, mask in zip(result.boxes.cls, result.boxes.conf, result.masks.data, strict=True):
                found = {"image_id": int(Path(result.path).stem), "category_id": int(kind) + 1, "score": float(score)}
                yield found | {"segmentation": coco_mask.encode(np.asfortranarray(mask.numpy(), np.uint8))}


def evaluated(model, folder):
    command = ["model-studio", "evaluate", model, "--dataset", folder / "data.yaml", "--json"]
    return json.loads(subprocess.check_output(command))["value"]


def main(root, tasks):
    yolo = offline_yolo(root)
    for task in tasks:
        folder, key = root / task, f"metrics/mAP50-95({TASKS[task][3]})"
        checkpoint, converted = folder / "best.pt", folder / "converted.onnx"
        if not checkpoint.exists():
            train(yolo, task, folder)
        converted.unlink(missing_ok=True)
        subprocess.check_output(["model-studio", "convert", checkpoint, "-o", converted])
        yolo(checkpoint).val(rect=False, save_json=True, **common(folder, "square"))
        figures = {
            "ours from best.pt": evaluated(checkpoint, folder),
            "ours converted": evaluated(converted, folder),
            "Ultralytics' val": yolo(checkpoint).val(**common(folder, "val")).results_dict[key],
            "on square pictures": yolo(checkpoint).val(rect=False, **common(folder, "val")).results_dict[key],
            "there of our ONNX": yolo(converted).val(rect=False, **common(folder, "converted")).results_dict[key],
            "its predictions in pycocotools": coco_metric(task, folder, str(folder / "square/predictions.json")),
        }
        if task == "segment":
            figures["cropped by the centre"] = coco_metric(task, folder, list(centred_masks(yolo, folder)))
        print(f"{task}: {'; '.join(f'{name} {100 * value:.2f}' for name, value in figures.items())}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), sys.argv[2:] or list(TASKS))
