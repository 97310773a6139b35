import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from studio.core.data import Sample
from studio.core.data.annotations import Annotation
from studio.core.jobs import StudioError
from studio.core.tasks.classes import ClassNames, LabelMap, fitted_names
from studio.core.tasks.classification import Classes, TopK
from studio.core.tasks.metrics.numbering import with_best_numbering


def mapped(model_names, data_classes, count=None, **more):
    labels = LabelMap(ClassNames(model_names), data_classes, count or len(model_names), **more)
    return [labels(name) for name in data_classes], " ".join(labels.notes())


def test_names_match_in_any_order_case_and_spelling_of_spaces():
    assert mapped(["Sea lion", "tabby, tabby cat", "T-shirt"], ["t_shirt", "tabby cat", "sea_lion"]) == ([2, 1, 0], "")
    assert mapped(["tea", "caf\u00e9"], ["cafe\u0301"]) == ([1], "")
    assert mapped(["A", "a"], ["a", "A"]) == ([1, 0], "")


def test_a_name_that_the_model_lacks_is_left_out_and_never_given_the_free_place():
    numbers, note = mapped(["cat", "dog"], ["cat", "fox"])
    assert numbers == [0, None]
    assert "“fox”" in note


def test_names_that_mostly_agree_in_place_settle_the_rest_aloud():
    numbers, note = mapped(["person", "bicycle", "car", "motorcycle"], ["person", "bicycle", "car", "motorbike"])
    assert numbers == [0, 1, 2, 3]
    assert "“motorbike” as motorcycle" in note


def test_foreign_names_do_not_match_by_their_number():
    assert mapped(["negative", "positive"], ["good", "poor"])[0] == [None, None]
    assert mapped(["background", "car"], ["background", "tumour"], has_background=True)[0] == [None, None]


def test_a_name_of_two_classes_matches_neither():
    assert mapped(["crane", "cat", "crane"], ["crane", "cat"])[0] == [None, 1]


@pytest.mark.parametrize("model_names", [[], ["LABEL_0", "LABEL_1"], ["0", "1"]])
def test_a_model_without_real_names_takes_the_data_sets_order_and_says_so(model_names):
    numbers, note = mapped(model_names, ["ant", "bee"], 2)
    assert numbers == [0, 1]
    assert "“ant” as class 0" in note


def test_an_unlisted_background_comes_first_only_where_the_task_has_one():
    assert mapped([], ["car", "bus"], 3, has_background=True)[0] == [1, 2]
    assert mapped([], ["car", "bus"], 3)[0] == [None, None]
    synsets = [f"n{number:08}" for number in range(1000)]
    assert mapped([], synsets, 1001)[0] == list(range(1, 1001))


def test_a_model_trained_on_numbered_folders_is_matched_by_its_names():
    labels = LabelMap(ClassNames(sorted(map(str, range(12)))), [], 12)
    assert [labels(number) for number in (0, 1, 2, 10, 12)] == [0, 1, 4, 2, None]


@given(st.lists(st.sampled_from(["ant", "bee", "cat", "dog", "eel"]), min_size=1, unique=True), st.data())
def test_a_label_gets_a_class_of_another_name_only_with_a_note(model_names, data):
    data_classes = data.draw(st.lists(st.sampled_from([*model_names, "fox", "gnu"]), min_size=1, unique=True))
    numbers, note = mapped(model_names, data_classes)
    for name, number in zip(data_classes, numbers, strict=True):
        assert number == model_names.index(name) if name in model_names else f"“{name}”" in note
    assert len({number for number in numbers if number is not None}) == len(numbers) - numbers.count(None)


def numbered_score(count, answers_by_label):
    metric = with_best_numbering(TopK, LabelMap(ClassNames(), [], count))
    for label, answer in answers_by_label * 3:
        scores = np.eye(1, count, answer, np.float32)[0]
        metric.add(Classes(scores, scores), Sample("", {}, Annotation((label,))))
    score = metric.score()
    return score.value, " ".join(score.notes)


@pytest.mark.parametrize(
    ("count", "answers", "said"),
    [
        (1001, [(5, 6), (281, 282), (999, 1000)], "background"),
        (1001, [(6, 6), (282, 282), (500, 500)], ""),
        (2, [(1, 0), (2, 1)], "from 1"),
        (102, [(1, 0), (40, 39), (77, 76)], "from 1"),
        (12, [(2, 4), (10, 2), (11, 3), (0, 0)], "sort as text"),
        (12, [(2, 2), (10, 10), (11, 11)], ""),
    ],
)
def test_class_numbers_are_read_as_the_answers_show(count, answers, said):
    value, note = numbered_score(count, answers)
    assert value == 1
    assert said in note if said else not note


def test_a_model_that_is_simply_wrong_is_not_excused_by_another_numbering():
    assert numbered_score(2, [(1, 0)] * 10) == (0, "")


def test_numbers_far_beyond_the_models_classes_are_refused():
    with pytest.raises(StudioError, match="not among the model's 10 classes"):
        numbered_score(10, [(3, 3), (281, 1), (999, 2)])


def test_a_list_of_names_lines_up_with_a_background_or_is_refused():
    assert fitted_names(["background", "cat", "dog"], 2, "") == ["cat", "dog"]
    assert fitted_names(["x"] * 1000, 1001, "")[:2] == ["background", "x"]
    with pytest.raises(StudioError, match="is a title"):
        fitted_names(["My pets", "cat", "dog"], 2, "names.txt")
