"""Data sets, laid out as Ultralytics, Roboflow, CVAT and Label Studio write them."""

import json
import shutil
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from studio.core.data import InputHints, SampleOptions, load_samples
from studio.core.data.annotations import Annotation
from studio.core.data.datasets import open_dataset
from studio.core.data.masks import read_mask, segment_pixels
from studio.core.data.preview import preview
from studio.core.jobs import StudioError, worker
from studio.core.model import TensorSpec

INPUTS = [TensorSpec("x", (1, 3, 8, 8), "float32")]
SIZE = (40, 20)
PHOTO = Image.new("RGB", SIZE)
DOG, DOG_BOX = "1 0.5 0.25 0.5 0.3\n", [10, 2, 30, 8]
NAMES = "names: [cat, dog]\n"


def write(root: Path, files: dict) -> Path:
    for name, content in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Image.Image):
            content.save(path)
        else:
            text = content if isinstance(content, str | bytes) else json.dumps(content)
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return root


def coco(file_name="a.jpg", categories=None, size=SIZE, **entry):
    return {
        "images": [{"id": 5, "file_name": file_name, "width": size[0], "height": size[1]}],
        "categories": categories or [{"id": 18, "name": "dog"}, {"id": 3, "name": "cat"}],
        "annotations": [{"id": 0, "image_id": 5, "category_id": 18, "bbox": [10, 2, 20, 6], **entry}],
    }


def voc(name="dog", difficult=0):
    box = "<bndbox><xmin>10</xmin><ymin>2.0</ymin><xmax>30</xmax><ymax>8</ymax></bndbox>"
    head = f"<part><name>head</name>{box.replace('30', '12')}</part>"
    return (
        '<?xml version="1.0" encoding="utf-8"?>\n<annotation><filename>a.jpg</filename>'
        f"<size><width>40</width><height>20</height></size><object>{head}<name>{name}</name>"
        f"<difficult>{difficult}</difficult>{box}</object></annotation>"
    )


def first_objects(path):
    return load_samples(path, INPUTS)[0].annotation.objects


ULTRALYTICS = {
    "images/train/z.jpg": PHOTO,
    "labels/train/z.txt": "",
    "images/val/a.jpg": PHOTO,
    "labels/val/a.txt": DOG,
}
ROBOFLOW_CATEGORIES = [
    {"id": 0, "name": "pets", "supercategory": "none"},
    {"id": 1, "name": "cat", "supercategory": "pets"},
    {"id": 18, "name": "dog", "supercategory": "pets"},
]
ROBOFLOW_XML = (
    "<annotation><source><database>roboflow.com</database></source><object><name>dog</name>"
    "<bndbox><xmin>11</xmin><xmax>31</xmax><ymin>3</ymin><ymax>9</ymax></bndbox></object></annotation>"
)
DETECTION = {
    "Ultralytics": (
        {**ULTRALYTICS, "data.yaml": f"path: ../datasets/pets\ntrain: images/train\nval: images/val\ntest:\n{NAMES}"},
        ["data.yaml", "images", "images/val"],
    ),
    "another computer's paths": (
        {
            **ULTRALYTICS,
            "pets.yml": "val: ['C:\\work\\pets\\images\\val']\nnames:\n  1: dog\n  0: cat\n".encode("utf-16"),
        },
        ["pets.yml"],
    ),
    "Roboflow YOLO": (
        {
            "data.yaml": f"train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnc: 2\n{NAMES}",
            "train/images/z.jpg": PHOTO,
            "valid/images/a.jpg": PHOTO,
            "valid/labels/a.txt": DOG + DOG,
        },
        ["data.yaml", "valid"],
    ),
    "CVAT Ultralytics": (
        {**ULTRALYTICS, "data.yaml": f"path: .\nValidation: val.txt\n{NAMES}", "val.txt": "data/images/val/a.jpg\n"},
        ["data.yaml", "val.txt"],
    ),
    "CVAT Darknet": (
        {
            "obj.data": "classes = 2\ntrain = data/train.txt\nnames = data/obj.names\nbackup = backup/\n",
            "obj.names": "cat\ndog\n",
            "train.txt": "data/obj_train_data/a.jpg\n",
            "obj_train_data/a.jpg": PHOTO,
            "obj_train_data/a.txt": DOG,
        },
        ["obj.data", "obj.names", "obj_train_data"],
    ),
    "Label Studio YOLO": (
        {"classes.txt": "cat\ndog\n", "notes.json": {"categories": []}, "images/a.jpg": PHOTO, "labels/a.txt": DOG},
        ["classes.txt"],
    ),
    "Label Studio YOLO, with the user's own pictures": (
        {"classes.txt": "cat\ndog\n", "images/a.jpg": PHOTO, "labels/0a1b2c3d-a.txt": DOG},
        [],
    ),
    "Label Studio VOC, with the user's own pictures": (
        {"classes.txt": "cat\ndog", "images/a.jpg": PHOTO, "Annotations/0a1b2c3d-a.xml": voc().replace("a.jpg", "x")},
        [],
    ),
    "COCO": (
        {
            "annotations/instances_val2017.json": coco(),
            "annotations/instances_train2017.json": coco(category_id=3),
            "annotations/captions_val2017.json": {"images": [], "annotations": []},
            "train2017/a.jpg": Image.new("RGB", (8, 8)),
            "val2017/a.jpg": PHOTO,
        },
        ["annotations/instances_val2017.json"],
    ),
    "Roboflow COCO": (
        {
            "valid/_annotations.coco.json": coco(categories=ROBOFLOW_CATEGORIES),
            "valid/a.jpg": PHOTO,
            "train/z.jpg": PHOTO,
        },
        ["valid/_annotations.coco.json"],
    ),
    "CVAT COCO": ({"annotations/instances_default.json": coco(), "images/default/a.jpg": PHOTO}, []),
    "Label Studio COCO": ({"result.json": coco("..\\media\\upload\\1\\0a1b2c3d-a.jpg"), "images/a.jpg": PHOTO}, []),
    "COCO of shrunk pictures": ({"a.json": coco(size=(80, 60), bbox=[20, 6, 40, 18]), "a.jpg": PHOTO}, ["a.json"]),
    "CVAT VOC in its zip's folder": (
        {
            "pets/labelmap.txt": "# label:color_rgb:parts:actions\nbackground:0,0,0::\ncat:1,2,3::\ndog:4,5,6::\n",
            "pets/ImageSets/Main/val.txt": "a\n",
            "pets/ImageSets/Main/train.txt": "z\n",
            "pets/Annotations/a.xml": voc(),
            "pets/Annotations/z.xml": voc("cat"),
            "pets/JPEGImages/a.jpg": PHOTO,
            "pets/JPEGImages/z.jpg": PHOTO,
        },
        ["pets/labelmap.txt", "pets/Annotations/a.xml"],
    ),
    "Roboflow VOC": (
        {
            "valid/a.jpg": PHOTO,
            "valid/a.xml": ROBOFLOW_XML.encode("utf-16"),
            "valid/classes.txt": "cat\ndog",
            "test/z.jpg": PHOTO,
        },
        ["valid"],
    ),
}


@pytest.mark.parametrize("layout", DETECTION)
def test_every_export_gives_the_same_box(tmp_path, layout):
    files, entrances = DETECTION[layout]
    folder = write(tmp_path / "export", files)
    for entrance in ["", *entrances, shutil.make_archive(folder, "zip", folder)]:
        samples = load_samples(folder / entrance, INPUTS)
        (sample,) = samples
        assert (sample.name, sample.label, samples.label_names) == ("a.jpg", None, ["cat", "dog"])
        assert sample.annotation.objects.labels == ("dog",)
        np.testing.assert_allclose(sample.annotation.objects.boxes, [DOG_BOX])
        assert samples.ground_truth.startswith("boxes")


def test_a_zip_file_is_unpacked_again_when_it_changes_and_stays_in_its_folder(tmp_path):
    photo = write(tmp_path, {"a.jpg": PHOTO}) / "a.jpg"
    for names in (["a.jpg"], ["../../b.jpg", "c.jpg"]):
        with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
            for name in names:
                archive.writestr(name, photo.read_bytes())
        examples = open_dataset(tmp_path / "export.zip").examples
        assert [example.name for example in examples] == [Path(name).name for name in names]


LABEL_STUDIO_FILE = "project-3-at-2024-05-06-10-00-0a1b2c3d.json"
REGIONS = [{"data": {"image": "a.jpg"}, "annotations": [{"result": [{"value": {"x": 1, "rectanglelabels": ["dog"]}}]}]}]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("annotations.xml", "<annotations>\n  <version>1.1</version></annotations>", "CVAT's own XML.*COCO 1.0"),
        ("annotations/default.json", {"info": {}, "categories": {"label": {}}, "items": []}, "Datumaro"),
        ("a.json", {"version": "5.2.1", "flags": {}, "shapes": []}, "LabelMe"),
        ("_annotations.txt", "images/one/a.jpg 10,2,30,8,1", "In Roboflow, download"),
        (LABEL_STUDIO_FILE, REGIONS, "Export the data set as COCO"),
    ],
)
def test_labels_that_are_not_read_are_named_and_their_pictures_have_none(tmp_path, name, content, words):
    write(tmp_path, {name: content, "images/one/a.jpg": PHOTO, "images/two/b.jpg": PHOTO})
    with pytest.raises(StudioError, match=words) as refusal:
        open_dataset(tmp_path / name)
    samples = load_samples(tmp_path, INPUTS)
    assert ([sample.label for sample in samples], samples.ground_truth) == ([None, None], "")
    assert samples.notes == [str(refusal.value)]


def test_label_studios_file_is_found_in_the_folder(tmp_path):
    tasks = [choices({"image": "/data/upload/3/0a1b2c3d-a.jpg"}, "dog")]
    assert load_samples(write(tmp_path, {LABEL_STUDIO_FILE: tasks, "images/a.jpg": PHOTO}), INPUTS)[0].label == "dog"


def test_voc_files_without_any_box_are_no_labels(tmp_path):
    assert not open_dataset(write(tmp_path, {"a.jpg": PHOTO, "a.xml": "<annotation></annotation>"})).ground_truth


def yolo(root, label, config=NAMES):
    files = {"data.yaml": f"val: images\n{config}", "images/a.jpg": PHOTO, "images/b.jpg": PHOTO, "labels/a.txt": label}
    return write(root, files)


def test_yolo_polygons_backgrounds_and_names_that_yaml_would_change(tmp_path):
    root = yolo(tmp_path, f"0 0 0 0.5 0 0.5 0.5\n{DOG}", "names: [no, 007]\ndownload: |\n  open('ran', 'w')\n")
    drawn, background = (sample.annotation.objects for sample in load_samples(root, INPUTS))
    assert drawn.labels == ("no", "007")
    assert drawn.segments[0] == [[0, 0, 20, 0, 20, 10]]
    np.testing.assert_allclose(drawn.boxes, [[0, 0, 20, 10], DOG_BOX])
    assert segment_pixels(drawn.segments[1], SIZE).sum() == 120
    assert background.boxes.shape == (0, 4)


@pytest.mark.parametrize(("numbers", "points"), [(3, "0.5 0.25 2 0 0 0"), (2, "0.5 0.25 0 0")])
def test_yolo_keypoints(tmp_path, numbers, points):
    objects = first_objects(yolo(tmp_path, f"{DOG.strip()} {points}", f"{NAMES}kpt_shape: [2, {numbers}]"))
    assert objects.keypoints.tolist() == [[[20, 5, 2], [0, 0, 0]]]
    assert objects.segments is None


@pytest.mark.parametrize(
    ("label", "config", "words"),
    [
        ("2 0.5 0.5 0.1 0.1", NAMES, "has the class 2, and the data set names only 2"),
        ("1 20 5 20 6", NAMES, "in pixels"),
        ("dog 0.5 0.5 0.1 0.1", NAMES, "not a YOLO label"),
        ("1 0.5 0.5 0.1 0.1 0.5 0.5 2 0.1 0.1 2", NAMES, "kpt_shape"),
        (DOG, f"{NAMES}kpt_shape: [17, 3]", "has 5 numbers, not 56"),
        (DOG, f"{NAMES}nc: 3", "there are 3 classes, and names 2"),
        (DOG, "names: [cat", "not valid YAML at line 2"),
        (DOG, f"{NAMES}val: gone/photos", "gone/photos, which does not exist"),
    ],
)
def test_bad_yolo_says_why(tmp_path, label, config, words):
    with pytest.raises(StudioError, match=words):
        first_objects(yolo(tmp_path, label, config))


def test_coco_crowds_outlines_and_keypoints(tmp_path):
    content = coco(segmentation=[[10, 2, 30, 2, 30, 8]], keypoints=[11, 3, 2], area=60)
    crowd = {"size": [20, 40], "counts": [40, 20, 740]}
    content["annotations"].append({"image_id": 5, "category_id": 3, "iscrowd": 1, "segmentation": crowd})
    content["images"].append({"id": 6, "file_name": "gone.jpg"})
    samples = load_samples(write(tmp_path, {"a.json": content, "a.jpg": PHOTO}), INPUTS)
    objects = samples[0].annotation.objects
    assert (objects.crowd.tolist(), objects.areas.tolist()) == ([False, True], [60, 20])
    assert objects.boxes[1].tolist() == [2, 0, 3, 20]
    assert objects.keypoints.tolist() == [[[11, 3, 2]], [[0, 0, 0]]]
    assert samples.notes == ["Left out, as they were not found: gone.jpg."]
    mask = read_mask(samples[0].annotation, SIZE, is_binary=False)
    assert [mask.labels[mask.indices[y, x]] for x, y in [(0, 0), (2, 9), (28, 3)]] == ["background", "cat", "dog"]


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_labels_made_on_a_photo_s_stored_pixels_turn_with_it(tmp_path, orientation):
    from PIL import ImageOps
    from pycocotools import mask

    pixels, exif = np.zeros((20, 40), np.uint8), Image.Exif()
    pixels[2:8, 5:30], exif[0x0112] = 1, orientation
    Image.fromarray(pixels).save(tmp_path / "a.png", exif=exif)
    encoded = mask.encode(np.asfortranarray(pixels))
    content = coco("a.png", bbox=[5, 2, 25, 6], segmentation=encoded | {"counts": encoded["counts"].decode()})
    objects = first_objects(write(tmp_path, {"a.json": content}))
    with Image.open(tmp_path / "a.png") as stored:
        upright = ImageOps.exif_transpose(stored)
    np.testing.assert_allclose(objects.boxes[0], upright.getbbox())
    np.testing.assert_array_equal(segment_pixels(objects.segments[0], upright.size), np.asarray(upright))


def test_the_corpus_reads_the_same_as_yolo_and_as_coco(corpus):
    as_yolo, as_coco = (open_dataset(corpus / "datasets/coco" / name) for name in ("data.yaml", "instances_val.json"))
    assert as_yolo.class_names == as_coco.class_names
    for ours, theirs in zip(as_yolo.examples, as_coco.examples, strict=True):
        with Image.open(ours.source) as image:
            a, b = ours.annotation(image.size).objects, theirs.annotation(image.size).objects
        assert a.labels == b.labels
        np.testing.assert_allclose(a.boxes, b.boxes, atol=0.02)


def test_difficult_objects_count_neither_way(tmp_path):
    assert first_objects(write(tmp_path, {"a.jpg": PHOTO, "a.xml": voc(difficult=1)})).crowd.tolist() == [True]


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"a.xml": '<!DOCTYPE a [<!ENTITY b "c">]><annotation>&b;</annotation>'}, "entities"),
        ({"a.xml": voc().replace(">30<", ">wide<")}, "“wide” where a number belongs"),
        ({"a.json": coco("b.jpg")}, "such as b.jpg, were not found"),
        ({"a.json": coco(category_id=4)}, "category 4"),
        ({"a.json": coco(bbox=[1, 2])}, "not valid COCO JSON"),
        ({"a.zip": b"PK\x03\x04 cut short"}, "a.zip cannot be unpacked"),
        ({"a.json": {"hidden_size": 3}}, "not a data set"),
        ({"a.jsonl": '{"text": "a"}\n{"text"\n'}, "Line 2 of a.jsonl"),
        ({"a.csv": "filename,class,xmin,ymin,xmax,ymax\na.jpg,dog,1,2,3,4\n"}, "Export the data set as COCO"),
        ({"a.json": coco(segmentation=[[0, 0, 1e12, 0, 5, 5]])}, "far outside"),
        ({"a.json": coco(segmentation={"size": [20, 40], "counts": [5, 9000]})}, "do not add up"),
        ({"a.csv": "file,cat,dog\na.jpg,1,0\na.jpg,1E+00,1\na.jpg,#REF!,0\n"}, "“cat” of a.csv holds '#REF!'"),
        ({"labelmap.txt": "a:0,0,0::\nb:1,x,3::", "SegmentationClass/a.png": PHOTO}, "'b:1,x,3::' of labelmap.txt"),
        ({"a.csv": "text,label\nGood, really,1\n"}, "more cells than there are titles"),
        ({"a.csv": 'text,label\n"Good,1\nBad,0\n'}, "cannot be read"),
    ],
)
def test_a_bad_file_says_why(tmp_path, files, words):
    with pytest.raises(StudioError, match=words):
        first_objects(write(tmp_path, {"a.jpg": PHOTO, **files}) / next(iter(files)))


def mask_of(*values, palette=None):
    image = Image.fromarray(np.array([values], np.uint8))
    if palette:
        image.putpalette(palette)
    return image


CVAT_LABELMAP = "# label:color_rgb:parts:actions\nbackground:0,0,0::\nroad:9,8,7::\nsky:1,2,3::\n"
MASKS = {
    "numbers": ({"masks/a.png": mask_of(0, 2, 255)}, False, [0, 2, None]),
    "palette": ({"masks/a_mask.png": mask_of(0, 2, 1, palette=[5] * 9)}, False, [0, 2, 1]),
    "white": ({"masks/a.png": mask_of(0, 255, 255)}, True, [0, 1, 1]),
    "soft edges": ({"masks/a.png": mask_of([3] * 3, [128] * 3, [250] * 3)}, True, [0, 1, 1]),
    "VOC's colours": ({"masks/a.png": mask_of([0, 0, 0], [0, 128, 0], [224, 224, 192])}, False, [0, 2, None]),
    "a list of names": ({"masks/a.png": mask_of(0, 255), "classes.txt": "wall\ncrack"}, True, ["wall", "crack"]),
    "CVAT": (
        {"SegmentationClass/a.png": mask_of([0, 0, 0], [1, 2, 3], [9, 8, 7]), "labelmap.txt": CVAT_LABELMAP},
        False,
        ["background", "sky", "road"],
    ),
    "Roboflow": (
        {"images/a_mask.png": mask_of(0, 2), "images/_classes.csv": "Pixel Value, Class\n0, background\n1, a\n2, b\n"},
        False,
        ["background", "b"],
    ),
}


@pytest.mark.parametrize("kind", MASKS)
def test_masks(tmp_path, kind):
    files, is_binary, expected = MASKS[kind]
    (sample,) = samples = load_samples(write(tmp_path, {"images/a.jpg": PHOTO, **files}), INPUTS)
    mask = read_mask(sample.annotation, SIZE, is_binary)
    assert [mask.labels[at] for at in mask.indices[0]] == expected
    assert samples.ground_truth.startswith("masks")
    assert {label for label in expected if isinstance(label, str)} <= set(samples.label_names)


@pytest.mark.parametrize(
    ("legend", "words"), [(None, "labelmap.txt"), ({0: "a", 1: "b"}, "not in the data set's list")]
)
def test_colours_that_nothing_explains_are_refused(tmp_path, legend, words):
    write(tmp_path, {"a.png": mask_of([0, 0, 0], [9, 8, 7])})
    with pytest.raises(StudioError, match=words):
        read_mask(Annotation(target=tmp_path / "a.png", legend=legend), SIZE, is_binary=False)


def test_inputs_and_targets(tmp_path):
    write(tmp_path, dict.fromkeys(["LR/1x2.png", "LR/2x2.png", "HR/1.png"], PHOTO))
    (sample,) = samples = load_samples(tmp_path, INPUTS)
    assert (sample.picture, sample.annotation.target) == (tmp_path / "LR/1x2.png", tmp_path / "HR/1.png")
    assert samples.notes == ["Left out, as they have no target: 2x2.png."]


@pytest.mark.parametrize(
    ("names", "labels", "class_names"),
    [
        (["train/ant/1.png", "train/cat/1.png", "valid/cat/1.png", "test/ant/1.png"], ["cat"], ["ant", "cat"]),
        (["bus/1.png", "train/1.png"], ["bus", "train"], ["bus", "train"]),
        (["cat/monday/1.png", "dog/1.png"], ["cat", "dog"], ["cat", "dog"]),
        (["10/1.png", "2/1.png", "no_label/1.png"], [10, 2, None], []),
        (["images/train/1.png", "images/val/1.png"], [None], []),
        (["photos/1.png", "photos/2.png"], [None, None], []),
    ],
)
def test_class_folders(tmp_path, names, labels, class_names):
    samples = load_samples(write(tmp_path, dict.fromkeys(names, PHOTO)), INPUTS)
    assert ([sample.label for sample in samples], samples.label_names) == (labels, class_names)
    line = preview(SampleOptions(inputs=tmp_path), INPUTS, None, InputHints()).lines[0]
    assert ("with class labels" if any(labels) else "without labels") in line


def choices(data, *chosen):
    return {"data": data, "annotations": [{"result": [{"type": "choices", "value": {"choices": chosen}}]}]}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("_classes.csv", "filename, cat, dog, Unlabeled\na.jpg, 1, 1, 0\nb.jpg, 0, 1, 0\n"),
        ("a.csv", "file,cat,dog\n,yes or no,yes or no\na.jpg,1,1\nb.jpg,,1\n"),
        ("labels.csv", 'file,labels\na.jpg,"cat, dog"\nb.jpg,dog\n'),
        ("a.csv", "image_name,tags\na,cat dog\nb,dog\n"),
        ("a.csv", "path;label\na.jpg;['cat', 'dog']\nb.jpg;['dog']\n"),
        (
            "a.csv",
            'annotation_id,annotator,choice,id,image\n1,1,"{""choices"":[""cat"",""dog""]}",1,'
            "/data/upload/1/0a1b2c3d-a.jpg\n2,1,dog,2,/data/upload/1/9f8e7d6c-b.jpg\n",
        ),
        (
            "a.json",
            [choices({"image": "/data/local-files/?d=a.jpg"}, "cat", "dog"), choices({"image": "b.jpg"}, "dog")],
        ),
        ("metadata.jsonl", '{"file_name": "a.jpg", "label": ["cat", "dog"]}\n{"file_name": "b.jpg", "label": "dog"}'),
    ],
    ids=range(8),
)
def test_several_labels_for_a_picture(tmp_path, name, content):
    write(tmp_path, {"images/a.jpg": PHOTO, "images/b.jpg": PHOTO, name: content})
    for path in [tmp_path / name] + [tmp_path] * (not name.startswith("a.")):
        samples = load_samples(path, INPUTS)
        assert [sample.annotation.labels for sample in samples] == [("cat", "dog"), ("dog",)]
        assert samples.label_names == ["cat", "dog"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'text,label\n"Café, ""yes""",good\nNo,bad\n'),
        ("a.csv", 'sep=;\r\nLabels;\r\nLabel;Review\r\ngood;"Café, ""yes"""\r\n;\r\nbad;No\r\n'.encode("cp1252")),
        ("a.csv", '#TYPE Row\r\n"Body","Label"\r\n"Café, ""yes""","good"\r\n"No","bad"\r\n'.encode("utf-16")),
        ("a.tsv", 'sentence\tlabel\nCafé, "yes"\tgood\nNo\tbad\n'),
        ("a.jsonl", '{"text": "Café, \\"yes\\"", "label": "good"}\n\n{"label": "bad", "text": "No"}\n'),
        ("a.json", [{"id": 1, "text": 'Café, "yes"', "mood": "good"}, {"id": 2, "text": "No", "mood": "bad"}]),
        ("a.json", [choices({"text": 'Café, "yes"'}, "good"), choices({"text": "No"}, "bad")]),
    ],
    ids=range(7),
)
def test_texts_with_labels(tmp_path, name, content):
    dataset = open_dataset(write(tmp_path, {name: content}) / name)
    found = [(example.source, example.annotation().labels) for example in dataset.examples]
    assert found == [('Café, "yes"', ("good",)), ("No", ("bad",))]


def test_class_numbers_order_the_names_and_plain_sentences_have_no_labels(tmp_path):
    files = {"test.csv": "text,label,label_text\na,1,joy\nb,0,sad\n", "train.csv": "", "b.tsv": "So so\t1\nBad\t0"}
    write(tmp_path, files | {"c.txt": "Hello, text\nOne, two\n"})
    assert open_dataset(tmp_path).class_names == ["sad", "joy"]
    assert [example.annotation().labels for example in open_dataset(tmp_path / "b.tsv").examples] == [(1,), (0,)]
    plain = open_dataset(tmp_path / "c.txt")
    assert ([example.source for example in plain.examples], plain.ground_truth) == (["Hello, text", "One, two"], "")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("test.tsv", 'client_id\tpath\tsentence\tup_votes\nx\ta.wav\t"Hi" there\t2\n'),
        ("manifest.json", '{"audio_filepath": "/old/clips/a.wav", "text": "\\"Hi\\" there"}\n' * 2),
        ("transcripts.txt", 'a.wav "Hi" there\n'),
    ],
    ids=range(3),
)
def test_transcripts(tmp_path, name, content):
    dataset = open_dataset(write(tmp_path, {"clips/a.wav": b"", name: content}) / name)
    example = dataset.examples[0]
    assert (example.source, example.annotation().text) == (tmp_path / "clips/a.wav", '"Hi" there')
    assert dataset.ground_truth == "transcripts"


@pytest.mark.parametrize("name", ["7/a.txt", "7/7.trans.txt"])
def test_transcripts_beside_the_sounds(tmp_path, name):
    write(tmp_path, {"7/a.flac": b"", name: "a HI THERE\n" if "trans" in name else "HI\nTHERE\n"})
    assert [example.annotation().text for example in open_dataset(tmp_path).examples] == ["HI THERE"]


def test_a_listed_name_finds_the_file_that_macos_wrote(tmp_path):
    write(tmp_path, {"cafe\u0301.jpg": PHOTO, "a.txt": "café.jpg 3".encode("cp1252")})
    assert [sample.label for sample in load_samples(tmp_path / "a.txt", INPUTS)] == [3]


INTACT = {
    "data.yaml": f"path: .\nval: images\nnc: 2\n{NAMES}",
    "labels/a.txt": f"{DOG}0 0 0 0.5 0 0.5 0.5\n",
    "a.json": json.dumps(coco(segmentation=[[1, 1, 5, 1, 5, 5]], keypoints=[1, 2, 2])),
    "images/a.xml": voc(),
    "a.csv": "id,file,label,text\n1,a.jpg,\"['cat']\",Hi\n2,a.jpg,dog;cat,Ho\n",
    "a.jsonl": json.dumps(choices({"image": "a.jpg"}, "cat")),
}


@given(
    st.sampled_from(sorted(INTACT)),
    st.integers(0, 400),
    st.integers(0, 9),
    st.text('019-.e"[]{},:;\n\t /a', max_size=3),
)
@settings(max_examples=120, derandomize=True, deadline=None)
def test_damage_gives_a_data_set_or_a_message(tmp_path_factory, name, start, length, inserted):
    text = INTACT[name]
    start %= len(text)
    damaged = {"images/a.jpg": PHOTO, **INTACT, name: text[:start] + inserted + text[start + length :]}
    root = write(tmp_path_factory.getbasetemp() / "damaged data", damaged)
    with suppress(StudioError):
        for example in open_dataset(root / name.replace("labels/a.txt", "data.yaml")).examples:
            objects = example.annotation(SIZE).objects
            assert objects is None or (
                objects.boxes.shape == (len(objects.labels), 4) and np.isfinite(objects.boxes).all()
            )


def test_damaged_data_sets_open_or_are_refused_within_a_cap_on_memory_and_time(tmp_path):
    with worker("Fuzzing", reuse=False) as process:
        counts, faults = process.call("tests.core.data.fuzzing:fuzz", tmp_path, 500)
    assert not faults, "\n".join(faults)
    assert counts["refused"] > 50 and counts["accepted"] > 50


@pytest.mark.parametrize(
    "titles",
    [
        "file,animals,,things\n,cat,dog,car",
        ",animals,animals,things\nfile,cat,dog,car",
        "Image,Labels,,\nfile,cat,dog,car",
        "file,cat,dog,car\nname,0/1,0/1,0/1",
    ],
)
def test_of_two_rows_of_titles_one_names_the_classes(tmp_path, titles):
    for name in "ab":
        Image.new("RGB", (4, 4)).save(tmp_path / f"{name}.png")
    (table := tmp_path / "labels.csv").write_text(f"{titles}\na.png,1,0,1\nb.png,0,1,0\n")
    assert [each.truth.labels for each in open_dataset(table).examples] == [("cat", "car"), ("dog",)]


@pytest.mark.parametrize("second", ["string,int,int", "texto,grosero,basura"])
def test_two_rows_of_titles_that_cannot_be_told_apart_are_named(tmp_path, second):
    (table := tmp_path / "labels.csv").write_text(f"text,rude,spam\n{second}\nbuy now,0,1\ngo away,1,0\n")
    with pytest.raises(StudioError, match="two rows of titles, in lines 1 and 2"):
        open_dataset(table)
