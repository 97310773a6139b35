"""Times the listing of large data sets in each format, in processor time.

python -m tests.benchmarks.bench_datasets [FILES]
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

from studio.core.data import load_samples
from studio.core.model import TensorSpec

BOX = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox>"
LINKS_PER_FILE = 20_000  # file systems limit them


def fill(folder: Path, count: int, suffix: str, content: bytes) -> None:
    folder.mkdir(parents=True)
    for number in range(count):
        if number % LINKS_PER_FILE:
            os.link(f"{folder}/{number - number % LINKS_PER_FILE}{suffix}", f"{folder}/{number}{suffix}")
        else:
            (folder / f"{number}{suffix}").write_bytes(content)


def make_datasets(root: Path, count: int) -> dict[str, Path]:
    Image.new("RGB", (8, 8)).save(root / "a.jpg")
    fill(root / "yolo/images", count, ".jpg", (root / "a.jpg").read_bytes())
    fill(root / "yolo/labels", count, ".txt", b"0 0.5 0.5 0.2 0.2\n")
    fill(
        root / "voc/Annotations",
        count,
        ".xml",
        f"<annotation><object><name>a</name>{BOX}</object></annotation>".encode(),
    )
    for link in ("voc/JPEGImages", "plain"):
        (root / link).symlink_to(root / "yolo/images")
    (root / "yolo/data.yaml").write_text("val: images\nnames: [a]\n")
    (root / "list.csv").write_text("file,label\n" + "".join(f"plain/{n}.jpg,{n % 1000}\n" for n in range(count)))
    coco = {
        "images": [{"id": n, "file_name": f"plain/{n}.jpg"} for n in range(count)],
        "annotations": [{"image_id": n, "category_id": 1, "bbox": [1, 1, 4, 4]} for n in range(count)],
        "categories": [{"id": 1, "name": "a"}],
    }
    (root / "coco.json").write_text(json.dumps(coco))
    names = {"Folder": "plain", "CSV": "list.csv", "YOLO": "yolo", "COCO": "coco.json", "Pascal VOC": "voc"}
    return {kind: root / name for kind, name in names.items()}


def main(count: int) -> None:
    with tempfile.TemporaryDirectory() as root:
        for kind, path in make_datasets(Path(root), count).items():
            start = time.process_time()
            samples = load_samples(path, [TensorSpec("x", (1, 3, 8, 8), "float32")])
            print(f"| {kind} | {len(samples):,} | {time.process_time() - start:.1f} s |")
            del samples


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100_000)
