"""Which results are out of date, and why. It reads the sources and the data, so call it off the window's thread."""

from dataclasses import dataclass

from studio.core.data.datasets.opening import OPENED
from studio.core.project.fingerprints import (
    MISSING,
    THIS_COMPUTER,
    computer_fingerprint,
    data_fingerprint,
    device_fingerprint,
    model_fingerprint,
)
from studio.core.project.project_file import Project
from studio.core.project.variants import READ, Accuracy, Time, Variant


@dataclass(frozen=True)
class Stale:
    """Each is a sentence, or empty."""

    variant: str = ""  # and with it all of its results
    accuracy: str = ""
    times: tuple[tuple[str, str], ...] = ()  # by the title of the time

    @property
    def reasons(self) -> list[str]:
        return list(filter(None, [self.variant, self.accuracy, *(reason for _, reason in self.times)]))


class Staleness:
    """It looks at each file once, so make a new one to look again."""

    def __init__(self, project: Project) -> None:
        self._project, self._fingerprints = project, dict[str, str]()

    @OPENED.kept()
    def of_all(self) -> dict[str, Stale]:
        found: dict[str, Stale] = {}
        for variant in self._project.contents.variants:
            inherited = found[variant.parent].variant if variant.parent else ""
            scores = filter(None, map(self._of_accuracy, variant.scores.values()))
            times = tuple((time.title, reason) for time in variant.times if (reason := _of_time(time)))
            found[variant.id] = Stale(inherited or self.of_inputs(variant), next(scores, ""), times)
        return found

    def of_inputs(self, variant: Variant) -> str:
        """Of its own options and the files that they name."""
        if variant.id != variant.identity():
            return "Its options were changed in the project's file."
        sources = variant.options.get("source", ()) if variant.workflow == READ else ()
        changes = (self._change(path, fingerprint, path in sources) for path, fingerprint in variant.reads.items())
        return next(filter(None, changes), "")

    def _of_accuracy(self, accuracy: Accuracy) -> str:
        return self._change(accuracy.dataset, accuracy.fingerprint)

    def _change(self, path: str, fingerprint: str, is_source: bool = False) -> str:
        if path not in self._fingerprints:
            self._fingerprints[path] = (model_fingerprint if is_source else data_fingerprint)(
                self._project.absolute(path)
            )
        if (now := self._fingerprints[path]) == fingerprint:
            return ""
        return f"{self._project.title_of(path)} {'is missing' if now == MISSING else 'has changed'}."


def _of_time(time: Time) -> str:
    if time.is_estimate:
        return ""
    if time.device == THIS_COMPUTER:
        return "" if time.fingerprint == computer_fingerprint() else "It was timed on another computer."
    now = device_fingerprint(time.device)
    return (
        ""
        if now == time.fingerprint
        else f"{time.device} {'is not among your devices' if now == MISSING else 'has changed'}."
    )
