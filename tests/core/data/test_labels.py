"""Lists of labels and of class names, as people and spreadsheets save them."""

import pytest
from PIL import Image

from studio.core.data import load_samples, read_class_names
from studio.core.data.datasets import open_dataset
from studio.core.jobs import StudioError
from studio.core.model import TensorSpec


@pytest.fixture
def listed(tmp_path):
    for name in ("cats/1.jpg", "cats/2.jpg", "dogs/a b.PNG", "dogs/2.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("RGB", (4, 4)).save(tmp_path / name)

    def read(text, source="labels.txt"):
        (tmp_path / "labels.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
        samples = load_samples(tmp_path / source, [TensorSpec("x", (1, 3, 8, 8), "float32")])
        return [(sample.name, sample.label) for sample in samples]

    return read


@pytest.mark.parametrize(
    "text",
    [
        "cats/1.jpg 281\ndogs/a b.PNG 7\n",
        "\ufeffcats\\1.jpg\t281\r\n\r\ndogs\\a b.PNG\t7",
        "cats/1.jpg 281\r\ndogs/a b.PNG 7\r\n".encode("utf-16"),
        'My pictures\nfile,label\n"cats/1.jpg",281\n,\n"dogs/a b.PNG","7"\n',
        "Label;File\n281.0;cats/1.jpg\n7E+00;dogs/a b.PNG\n",
        "id,path,split,class\n1,cats/1.jpg,val,281\n2,dogs/a b.PNG,val,7\n",
        "0\t281.000000\tcats/1.jpg\n1\t7.000000\tdogs/a b.PNG\n",
        "# made by hand\n./cats/1.jpg   281\n'dogs/a b.PNG' 7\n",
    ],
)
def test_forms_of_a_list(listed, text):
    assert listed(text) == [("cats/1.jpg", 281), ("dogs/a b.PNG", 7)]


def test_labels_that_are_words_or_missing(listed):
    assert [label for _, label in listed("cats/1.jpg tabby cat, tabby\ncats/2.jpg\ndogs/2.jpg 7\n")] == [
        "tabby cat, tabby",
        None,
        "7",
    ]


def test_a_list_in_the_folder_wins_over_the_subfolders(listed):
    assert [label for _, label in listed("", ".")] == ["cats", "cats", "dogs", "dogs"]
    assert [label for _, label in listed("cats/2.jpg 3\n", ".")] == [None, 3, None, None]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("cats/1.jpg 1\ncats/9.jpg 2\n", "lists cats/9.jpg, which does not exist"),
        ("cats/1.jpg 1\nTotal 2\n", "'Total 2' of labels.txt names no picture"),
        ("cats/1.jpg;1\ncats/2.jpg;2\ndogs/2.jpg;3\ndogs/a b.PNG;1.200\n", "'1.200' in labels.txt is no class number"),
        ("file,label\n", "lists no picture"),
        ("\n\n", "is empty"),
        (b"\x00\x01\x02", "not a text file"),
    ],
)
def test_a_list_that_cannot_be_used_says_why(listed, text, words):
    with pytest.raises(StudioError, match=words):
        listed(text)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "cat\ndog, hound\n模型\n"),
        ("a.txt", "\ufeffClasses\r\ncat\r\n\r\ndog, hound\r\n模型"),
        ("a.txt", "n01440764 cat\nn01443537 dog, hound\nn01484850 模型\n"),
        ("a.txt", "{0: 'cat',\n 1: 'dog, hound',\n 2: '模型'}"),
        ("a.txt", "2 模型\n0 cat\n1 dog, hound\n"),
        ("a.txt", 'cat, "dog, hound", 模型'),
        ("a.csv", 'id,name\n0,cat\n1,"dog, hound"\n2,模型\n'),
        ("a.csv", "Name;Id;Seen\ndog, hound;1.0;yes\ncat;0.0;no\n模型;2.0;no\n"),
        ("a.csv", 'index,mid,display_name\n0,/m/1,cat\n1,/m/2,"dog, hound"\n2,/m/3,模型\n'),
        ("a.json", '["cat", "dog, hound", "模型"]'),
        ("a.json", '{"cat": 0, "模型": 2, "dog, hound": 1}'),
        ("a.json", '{"0": ["n1", "cat"], "1": ["n2", "dog, hound"], "2": ["n3", "模型"]}'),
        ("config.json", '{"hidden": 3, "id2label": {"0": "cat", "1": "dog, hound", "2": "模型"}}'),
    ],
)
def test_forms_of_class_names(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_class_names(tmp_path / name) == ["cat", "dog, hound", "模型"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("classes.csv", 'id,name\n0,cat\n1,"guide\ndog"\n2,bird\n', "has no class name"),
        ("classes.json", '["cat", null]', "name is null"),
        ("classes.json", '["cat", "dog",]', "no comma at the end"),
    ],
)
def test_class_names_that_would_be_misread_are_refused(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(StudioError, match=cause):
        read_class_names(tmp_path / name)


def test_a_tables_titles_decide_its_separator(tmp_path):
    (tmp_path / "classes.csv").write_text("id,name\n0,cat;tabby\n1,dog\n")
    assert read_class_names(tmp_path / "classes.csv") == ["cat;tabby", "dog"]


def test_one_class_in_two_spellings_is_joined_or_named(tmp_path):
    (table := tmp_path / "texts.csv").write_text("text,label\na,caf\u00e9\nb,cafe\u0301\nc,good\nd,GOOD\n", "utf-8")
    dataset = open_dataset(table)
    assert dataset.class_names == ["GOOD", "café", "good"] and "“GOOD” and “good” count as two" in dataset.notes[0]


def test_a_space_between_thousands_is_not_taken_for_two_labels(tmp_path):
    (table := tmp_path / "texts.csv").write_text("text;label\na;7\nb;1 200\n")
    with pytest.raises(StudioError, match=r"'1 200' .* one class number, or two"):
        open_dataset(table)
    table.write_text("text;label\na;7 12\nb;1 200\n")
    assert [each.annotation().labels for each in open_dataset(table).examples] == [(7, 12), (1, 200)]
