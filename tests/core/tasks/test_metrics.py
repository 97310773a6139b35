"""The stored figures are those of scikit-learn, scikit-image, SciPy and jiwer for the same seeded data."""

import numpy as np
import pytest
from PIL import Image

from studio.core.data import Sample
from studio.core.data.annotations import Annotation
from studio.core.data.placement import Placement
from studio.core.tasks.classes import ClassNames, LabelMap
from studio.core.tasks.classification import Classes, MeanAveragePrecision, TopK
from studio.core.tasks.embedding import NearestNeighbour, Vector
from studio.core.tasks.image_to_image import OutputImage, Psnr
from studio.core.tasks.metrics.base import Difference, Score
from studio.core.tasks.metrics.numbering import with_best_numbering
from studio.core.tasks.metrics.uncertainty import jackknife, paired_interval, wilson_interval
from studio.core.tasks.semantic_segmentation import ClassMap, MeanIou
from studio.core.tasks.transcription import Transcript, WordErrorRate

WHOLE = Placement((16, 12), (16, 12))
SENTENCES = [
    ("The cat sat on the mat.", "the cat sit on mat"),
    ("Hello, world!", "hello big wide world"),
    ("नमस्ते दुनिया", "नमस्ते दुनिय"),
    ("it's here", ""),
]


def seeded(*shape):
    return np.random.RandomState(sum(shape)).rand(*shape).astype(np.float32)  # its numbers never change


def scored(metric, pairs, placement=None):
    for prediction, annotation in pairs:
        metric.add(prediction, Sample("", {}, annotation, placement=placement))
    return metric.score()


def numbers(count):
    return LabelMap(ClassNames(), [], count)


def class_data():
    truth = (seeded(60) * 8).astype(int)
    return seeded(60, 8) + 0.4 * np.eye(8)[truth], truth


def multi_label_data():
    truth = seeded(50, 4) > 0.6
    return (seeded(4, 51).T[:50] + 0.3 * truth).round(1), truth  # rounded, for ties


def mask_data():
    truth = (seeded(5, 12, 16) * 4).astype(np.uint8)
    planes = seeded(5, 4, 12, 16) + 0.4 * np.eye(4)[truth].transpose(0, 3, 1, 2)
    truth[:, 0] = 255
    return planes.astype(np.float32), truth


def image_data():
    targets = (seeded(3, 12, 16, 3) * 200).astype(np.uint8)
    return targets + (seeded(3, 12, 16, 4)[..., :3] * [[[[5]]], [[[20]]], [[[50]]]]).astype(np.uint8), targets


def as_files(folder, arrays):
    for number, array in enumerate(arrays):
        Image.fromarray(array).save(folder / f"{number}.png")
        yield Annotation(target=folder / f"{number}.png")


def test_top_1_and_top_5():
    scores, truth = class_data()
    score = scored(
        TopK(numbers(8)), zip(map(Classes, scores, scores), (Annotation((int(n),)) for n in truth), strict=True)
    )
    assert (score.value, score.others["top-5"]) == pytest.approx((0.4333333, 0.9166667))
    assert [each.value for each in score.classes] == pytest.approx(
        [0.4286, 0.375, 0.625, 0.1667, 0.3333, 0.375, 0.6667, 0.5], abs=1e-4
    )
    assert sum(score.confusion.values()) == 60


def test_mean_average_precision_of_several_labels():
    scores, truth = multi_label_data()
    pairs = [
        (Classes(row, row, True), Annotation(tuple(np.flatnonzero(on).tolist())))
        for row, on in zip(scores, truth, strict=True)
    ]
    assert scored(MeanAveragePrecision(numbers(4)), pairs).value == pytest.approx(0.7472465)


def test_mean_iou_counts_all_pixels_together_and_not_the_ignored(tmp_path):
    planes, truth = mask_data()
    pairs = zip((ClassMap(each, WHOLE) for each in planes), as_files(tmp_path, truth), strict=True)
    score = scored(MeanIou(numbers(4)), pairs)
    assert (score.value, score.others["pixel accuracy"]) == pytest.approx((0.4383991, 0.6102273))


def test_masks_in_which_zero_is_unlabelled_are_read_so(tmp_path):
    planes, truth = mask_data()
    pairs = zip((ClassMap(each, WHOLE) for each in planes), as_files(tmp_path, truth + 1), strict=True)
    score = scored(with_best_numbering(MeanIou, numbers(4), of_masks=True), pairs)
    assert score.value == pytest.approx(0.4383991)
    assert "without a label" in score.notes[0]


def test_psnr(tmp_path):
    outputs, targets = image_data()
    score = scored(Psnr(), zip(map(OutputImage, outputs), as_files(tmp_path, targets), strict=True), WHOLE)
    assert (score.value, score.unit) == (pytest.approx(28.9583625), "dB")


def test_word_and_character_error_rates():
    score = scored(WordErrorRate(), [(Transcript(found), Annotation(text=truth)) for truth, found in SENTENCES])
    assert (score.value, score.others["character error rate"]) == pytest.approx((0.5833333, 0.4363636))


def test_recall_at_1():
    vectors, truth = class_data()
    metric = NearestNeighbour()
    score = scored(metric, zip(map(Vector, vectors), (Annotation((int(n),)) for n in truth), strict=True))
    assert score.value == pytest.approx(0.1333333)
    assert np.mean([quality for quality, _ in metric.late_answers().values()]) == score.value


def test_intervals_of_proportions():
    assert wilson_interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    before = np.arange(100) < 80
    assert paired_interval(before, before) == pytest.approx((-1.96 * 2**0.5 / 102, 1.96 * 2**0.5 / 102))


@pytest.mark.parametrize("is_proportion", [True, False])
def test_the_interval_of_a_difference_covers_the_truth_19_times_in_20(is_proportion):
    random, covered = np.random.default_rng(0), 0

    def score(values):
        if is_proportion:
            return Score("", (values > 0.5).mean(), 200, hits=values > 0.5)
        return Score("", values.mean(), 200, partials=jackknife(lambda kept: values[kept].mean(), 200))

    for _ in range(400):
        first = random.uniform(0, 1, 200)
        scores = score(first), score(first - random.uniform(0, 0.1, 200))
        low, high = Difference.between(*scores).interval
        covered += low <= -0.05 <= high
        assert high - low < np.ptp(Difference.between(*scores, same_samples=False).interval)
    assert 0.92 <= covered / 400 <= 0.99
