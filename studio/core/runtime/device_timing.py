"""What a timing on a board or a phone finds beside the median."""

from pydantic import BaseModel

from studio.core.model.formatting import size_text


class ThreadTiming(BaseModel):
    """The runs on one number of threads, after the warm-up."""

    threads: int
    seconds: float  # the median
    p95_seconds: float | None = None  # None if the runs are too few to tell
    runs: int


class DeviceTiming(BaseModel):
    """What the device cannot tell is None."""

    name: str
    by_threads: list[ThreadTiming]
    peak_memory_bytes: int | None = None  # of the whole process: weights, working memory, inputs and outputs
    celsius: tuple[float, float] | None = None  # at the start, and the highest
    megahertz: tuple[int, int] | None = None  # of the fastest core under load: the lowest, and the highest
    remarks: list[str] = []

    def conditions(self) -> dict[str, str]:
        """Each with its title."""
        found = {
            "Peak memory": self.peak_memory_bytes and size_text(self.peak_memory_bytes),
            "Temperature": self.celsius and _range_text(*(f"{each:.0f}" for each in self.celsius), "°C"),
            "Clock": self.megahertz and _range_text(*(f"{each / 1000:.2f}" for each in self.megahertz), "GHz"),
        }
        return {title: text for title, text in found.items() if text}


def _range_text(*words: str) -> str:
    low, high, unit = words
    return f"{low} {unit}" if low == high else f"{low}–{high} {unit}"
