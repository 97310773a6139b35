"""Runs the architectures that fit the same weights on the user's images, to show which one they were trained as."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from studio.core.data import load_samples
from studio.core.formats.pytorch.architecture_index import Architecture
from studio.core.formats.pytorch.engine import TorchEngine
from studio.core.formats.pytorch.options import PyTorchOptions, argument_texts
from studio.core.formats.pytorch.planning import make_plan
from studio.core.formats.pytorch.torchvision_detectors import detector_task
from studio.core.jobs import StudioError, report
from studio.core.model.formatting import plural
from studio.core.tasks.activations import probabilities
from studio.core.tasks.classes import ClassNames, LabelMap

MAX_IMAGES = 200


@dataclass(frozen=True)
class ArchitectureScore:
    architecture: Architecture
    answer: str  # "tabby (62%)" for an image, "18 of 20 right" for a labelled folder
    score: tuple[float, float] | None = None  # top-1 accuracy, then the mean probability of the label


def rank_architectures(
    path: Path, architectures: Sequence[Architecture], data: Path, weights_key: str | None = None
) -> list[ArchitectureScore]:
    """Run each architecture with its own preprocessing. With labels, the most accurate comes first."""
    results = [_evaluate(path, architecture, data, weights_key) for architecture in architectures]
    return sorted(results, key=lambda result: result.score or (0, 0), reverse=True)


def _evaluate(path: Path, architecture: Architecture, data: Path, weights_key: str | None) -> ArchitectureScore:
    arguments = argument_texts(architecture.arguments)
    plan = make_plan(path, PyTorchOptions(arch=architecture.name, arch_arguments=arguments, weights_key=weights_key))
    samples = load_samples(data, plan.default_inputs, plan.preprocessing).spread(MAX_IMAGES)
    labels, rows = [], []
    with TorchEngine(plan.net_spec_for(plan.default_inputs), plan.title, plan.default_inputs) as engine:
        if detector_task(architecture.name):
            report(f"Trying {architecture.label}")
            scores = np.concatenate([engine.run(sample.feeds)["scores"] for sample in samples])
            found = f"{plural(int(np.sum(scores >= 0.5)), 'object')}, the surest at {scores.max(initial=0):.0%}"
            return ArchitectureScore(architecture, found)
        for index, sample in enumerate(samples):
            report(f"Trying {architecture.label}", index / len(samples))
            scores = next(iter(engine.run(sample.feeds).values()))[0].astype(np.float64)
            rows.append(scores.reshape(len(scores), -1).mean(axis=1))  # a mask counts as its average pixel
            labels.append(sample.label)
        names = plan.class_names or engine.network.call("published_class_names", len(rows[0]))
    best, shares = np.argmax(rows, 1), probabilities(np.array(rows), None)
    if not data.is_dir() and len(samples) == 1:
        return ArchitectureScore(
            architecture, f"{dict(enumerate(names)).get(best[0], f'class {best[0]}')} ({shares.max():.0%})"
        )
    numbers = LabelMap(ClassNames.own(names, shares.shape[1]), samples.label_names, shares.shape[1])
    wanted = {index: numbers(label) for index, label in enumerate(labels) if label is not None}
    known = {index: number for index, number in wanted.items() if number is not None}
    if not known:
        raise StudioError(
            f"The pictures in {data.name} are not labelled with any of the model's {shares.shape[1]} classes.",
            "Put each class's pictures in a subfolder with that class's name or number.",
        )
    correct = sum(int(best[index]) == number for index, number in known.items())
    confidence = float(np.mean([shares[index, number] for index, number in known.items()]))
    return ArchitectureScore(architecture, f"{correct} of {len(known)} right", (correct / len(known), confidence))
