"""What a mixed-precision plan must keep."""

from dataclasses import dataclass

from studio.core.compare.verdict import DEFAULT_MAX_DROP, SMALL_ERROR

_MARGIN = 0.75  # of a limit, since new inputs may be worse than those tried
_MIN_SAMPLES = 8


@dataclass(frozen=True)
class Goal:
    error: float  # the relative error allowed on any output of any sample
    of_variation: bool = False  # that error is relative to how much the output varies, where that is less than its size
    points: float | None = None  # of the task's metric, which count instead where the task can estimate them
    on_average: bool = False  # the error is a mean over the samples, and not the worst one's

    @classmethod
    def of_error(cls, error: float) -> "Goal":
        return cls(_MARGIN * error)

    @classmethod
    def of_outputs(cls) -> "Goal":
        """Somewhat less than the verdict allows where it has no answers to count."""
        return cls(_MARGIN * SMALL_ERROR, of_variation=True, on_average=True)

    @classmethod
    def of_answers(cls, max_drop: float, sample_count: int) -> "Goal":
        """Half of what the verdict allows. A few samples say little of the answers, and more of the outputs."""
        has_enough_samples = sample_count >= _MIN_SAMPLES
        error = _MARGIN * SMALL_ERROR / 2 * min(max_drop / DEFAULT_MAX_DROP, 2)
        return cls(error, has_enough_samples, max_drop / 2 if has_enough_samples else None)
