"""The time that each node of a model takes."""

from collections import Counter
from dataclasses import dataclass


@dataclass(frozen=True)
class NodeTime:
    name: str
    operator: str  # as the runtime ran it, which after merging may be one of its own
    seconds: float  # the median over the runs
    tensor: str = ""  # an output of the model's node; empty for a step that the runtime added
    fused: tuple[str, ...] = ()  # for a library's kernel, the names of the nodes that it computes

    @property
    def kind(self) -> str:
        """The operator, without the sizes that a kernel's has in brackets."""
        return self.operator.partition(" (")[0]


@dataclass(frozen=True)
class Profile:
    nodes: list[NodeTime]  # in running order
    runs: int = 0  # 0 if they were not counted
    place: str = "in ONNX Runtime"

    @property
    def seconds(self) -> float:
        return sum(node.seconds for node in self.nodes)

    def by_operator(self) -> list[tuple[str, int, float]]:
        """Operator, count and seconds, the slowest first."""
        counts, seconds = Counter(node.kind for node in self.nodes), dict[str, float]()
        for node in self.nodes:
            seconds[node.kind] = seconds.get(node.kind, 0) + node.seconds
        return sorted(((name, counts[name], total) for name, total in seconds.items()), key=lambda row: -row[2])

    def sentence(self) -> str:
        if not self.seconds:
            return "The model takes no time that can be measured."
        operator, _, seconds = self.by_operator()[0]
        runs = f" (median of {self.runs} runs)" if self.runs else ""
        time = f"{self.seconds * 1000:.3g}" if self.seconds < 0.1 else f"{self.seconds * 1000:,.0f}"
        return f"One run takes {time} ms {self.place}, {seconds / self.seconds:.0%} of it in {operator}{runs}."
