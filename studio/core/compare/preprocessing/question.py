"""The question that is put to the user when nothing shows a model's preprocessing."""

from collections.abc import Sequence
from typing import NamedTuple

from studio.core.compare.preprocessing.pictures import Pictures
from studio.core.compare.scoring.runner import Runner
from studio.core.data.array_summary import values_text
from studio.core.data.candidates import Candidate, as_flags
from studio.core.data.thumbnails import as_jpeg
from studio.core.jobs import StudioError, report
from studio.core.tasks import ClassNames, Prediction, Predictor
from studio.core.tasks.numbers import Tensors

FITS = "Likely, by its batch norms"
_LINES, _LINE_LENGTH = 3, 100
_FAINTEST = 0.001


class ShownAnswer(NamedTuple):
    lines: list[str]
    drawing: bytes | None = None  # a JPEG file, if the answer is drawn on the picture or is one


class Choice(NamedTuple):
    candidate: Candidate
    answers: Sequence[ShownAnswer] = ()  # one for each picture of the question
    score: str = ""  # on the labelled pictures, as in "top-1 61.0% on 64 pictures"
    fits: bool = False  # the model's batch-norm statistics


class UnknownPreprocessing(StudioError):
    """Its advice lists the candidates, each with its flags and the model's answer."""

    subject: str | int | None = None  # which of several models is meant, as its workflow numbers or names them

    def __init__(self, title: str, choices: list[Choice], pictures: Sequence[tuple[str, bytes]] = ()) -> None:
        """`choices` have the likeliest first. `pictures` are names with JPEG files."""
        is_scored = any(choice.score for choice in choices)
        message = f"{title} does not say how to prepare a picture"
        message += ", and on this data no candidate is clearly the best." if is_scored else "."
        request = "Add the flags of the way in which it was trained. Enough labelled pictures would also show it."
        heading = f"{request}\nThe candidates, and its answers to {_plain(pictures[0][0])}:" if pictures else request
        super().__init__(message, "\n".join([heading, *map(_entry, choices)]), remedy="set-preprocessing")
        self.title, self.choices, self.pictures = title, choices, list(pictures)


def answers_of(pictures: Pictures, candidate: Candidate, runner: Runner | None) -> list[ShownAnswer]:
    """`runner` knows the task and the class names, where the user or the labels gave them."""
    engine, record, answers = pictures.engine, pictures.record(candidate), []
    stated, class_list = (runner.task.spec, runner.options.labels) if runner else (None, None)
    predictor = Predictor(engine, stated, class_list, record)
    for sample, image in pictures.shown:
        report("Trying the ways to prepare a picture")
        prepared = pictures.prepared(sample, record, pictures.pixels(sample))
        try:
            prediction = predictor.predict(engine.run(prepared.feeds), prepared)
        except StudioError as error:
            answers.append(ShownAnswer([_plain(error.message)]))
            continue
        drawn, lines = prediction.draw(image, predictor.task.names), _lines(prediction, predictor.task.names)
        drawing = None if drawn is None or drawn is image else as_jpeg(drawn)
        answers.append(ShownAnswer([_plain(line) for line in lines[:_LINES]], drawing))
    return answers


def _lines(prediction: Prediction, names: ClassNames) -> list[str]:
    if isinstance(prediction, Tensors):  # figures first, since a card cuts its lines short
        return [f"{values_text(array)} ({name})" for name, array in prediction.outputs.items()]
    ranking = prediction.ranking(names)
    if not ranking:
        return ["Nothing found"] if prediction.has_scores else prediction.lines(names)
    return [f"{share:.1%} {name}" for at, (name, share) in enumerate(ranking) if not at or share >= _FAINTEST]


def _entry(choice: Choice) -> str:
    evidence = "; ".join(filter(None, (choice.score, FITS.lower() * choice.fits)))
    lines = [f"  {choice.candidate.title}: {as_flags(choice.candidate.settings)}"]
    lines += [f"      {'; '.join(answer.lines)}" for answer in choice.answers[:1] if answer.lines]
    return "\n".join([*lines, *[f"      ({evidence})"] * bool(evidence)])


def _plain(text: str) -> str:
    """Names come from the model and the data, and must not steer a terminal."""
    return " ".join("".join(letter if letter.isprintable() else " " for letter in text).split())[:_LINE_LENGTH]
