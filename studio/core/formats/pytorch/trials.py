"""Runs the architectures that fit the same weights on the user's pictures, to show which one they were trained as."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from studio.core.formats.pytorch.engine import TorchEngine
from studio.core.formats.pytorch.index import Architecture
from studio.core.formats.pytorch.options import PyTorchOptions, as_typed
from studio.core.formats.pytorch.planning import make_plan
from studio.core.jobs import StudioError, report
from studio.core.samples import Samples, load_samples

MOST_PICTURES = 200


@dataclass(frozen=True)
class Trial:
    architecture: Architecture
    answer: str  # "tabby (62%)" for a picture, "18 of 20 right" for a labelled folder
    score: tuple[float, float] | None = None  # the share that is right, then the mean log-probability of the label


def try_architectures(
    path: Path, architectures: Sequence[Architecture], data: Path, weights_key: str | None = None
) -> list[Trial]:
    """Each takes the pictures with its own preprocessing. With labels, the best comes first."""
    trials = [_try(path, architecture, data, weights_key) for architecture in architectures]
    return sorted(trials, key=lambda trial: trial.score or (0, 0), reverse=True)


def _try(path: Path, architecture: Architecture, data: Path, weights_key: str | None) -> Trial:
    arguments = as_typed(architecture.arguments)
    plan = make_plan(path, PyTorchOptions(arch=architecture.name, arch_arguments=arguments, weights_key=weights_key))
    samples = load_samples(data, plan.usual_inputs, plan.preprocessing).spread(MOST_PICTURES)
    labels, rows = [], []
    with TorchEngine(plan.blueprint_for(plan.usual_inputs), plan.title, plan.usual_inputs) as engine:
        for place, sample in enumerate(samples):
            report(f"Trying {architecture.label}", place / len(samples))
            scores = next(iter(engine.run(sample.feeds).values()))[0].astype(np.float64)
            rows.append(scores.reshape(len(scores), -1).mean(axis=1))  # a mask counts as its average pixel
            labels.append(sample.label)
        names = plan.class_names or engine.network.call("published_class_names", len(rows[0]))
    logs = np.array(rows) - np.logaddexp.reduce(rows, axis=1, keepdims=True)
    if not data.is_dir() and len(samples) == 1:
        best = int(logs[0].argmax())
        return Trial(
            architecture, f"{names[best] if best < len(names) else f'class {best}'} ({np.exp(logs[0, best]):.0%})"
        )
    wanted = _class_numbers(labels, names, samples, logs.shape[1], data)
    places = [place for place, number in enumerate(wanted) if number is not None]
    right = sum(int(logs[place].argmax()) == wanted[place] for place in places)
    likelihood = float(np.mean([logs[place, wanted[place]] for place in places]))
    return Trial(architecture, f"{right} of {len(places)} right", (right / len(places), likelihood))


def _class_numbers(
    labels: list[int | str | None], names: list[str], samples: Samples, count: int, data: Path
) -> list[int | None]:
    # Without names, training numbers the classes in the order of their folders.
    in_order = samples.label_names if len(samples.label_names) == count else []
    numbers = {_key(name): number for listed in (in_order, names) for number, name in enumerate(listed)}
    found = [numbers.get(_key(label), label) if label is not None else None for label in labels]
    wanted = [number if isinstance(number, int) and number < count else None for number in found]
    if all(number is None for number in wanted):
        raise StudioError(
            f"The pictures in {data.name} are not labelled with any of the model's {count} classes.",
            "Put each class's pictures in a subfolder with that class's name or number.",
        )
    return wanted


def _key(label: int | str) -> str:
    return str(label).replace("_", " ").casefold()
