import numpy as np
import pytest

from studio.core.runtime import CannotRun, OnnxEngine, RecordedEngine, Recording
from studio.core.runtime.profile import Profile
from studio.core.runtime.timing import measure, measure_briefly, time_ratio
from tests.support import random_array, small_cnn


def test_an_engine_is_timed_and_profiled_and_still_traces_by_name():
    feeds = {"x": random_array(1, 3, 16, 16)}
    with OnnxEngine(small_cnn(), "net", threads=1, optimize=False) as engine:
        timing, profile = measure(engine, feeds, 0.01)
        assert timing.threads == 1 and timing.seconds > 0
        assert "relu2" in [node.name for node in profile.nodes]
        assert list(dict(engine.trace(feeds, ["pooled"]))) == ["pooled"]


@pytest.mark.parametrize(("one_run", "asked"), [(1e-6, 0.05), (2e-4, 0.1), (0.5, 0.3)])
def test_a_small_model_is_timed_for_less_long(one_run, asked):
    class Steady(RecordedEngine):
        seconds = 0

        def time(self, feeds, seconds):
            self.seconds += seconds
            return [one_run]

        def profile(self, feeds, seconds):
            return Profile([])

    engine = Steady("steady", [], [Recording("one", {}, {})])
    assert measure_briefly(engine, {}).seconds == one_run
    assert engine.seconds == pytest.approx(asked)


class Disturbed(RecordedEngine):
    def __init__(self, seconds, noise, seed):
        super().__init__("disturbed", [], [Recording("one", {}, {})])
        self.seconds, self.noise, self.random, self.turns = seconds, noise, np.random.default_rng(seed), 0

    def time(self, feeds, seconds):
        self.turns += 1
        return [self.seconds * (1 + self.random.exponential(self.noise))]


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("true_ratio", [1.0, 1.06])
def test_a_busy_computer_does_not_decide_which_of_two_engines_is_slower(true_ratio, seed):
    first, second = Disturbed(0.01 * true_ratio, 0.2, seed), Disturbed(0.01, 0.2, seed + 100)
    assert (time_ratio(first, second, {}, 1.03, 1e-3) > 1.03) == (true_ratio > 1.03)


def test_a_quiet_computer_needs_few_turns_and_a_very_short_run_counts_as_the_floor():
    first, second = Disturbed(4e-4, 0, 0), Disturbed(1e-4, 0, 0)
    assert time_ratio(first, second, {}, 1.03, 1e-3) == pytest.approx(0.4)
    assert first.turns <= 10


def test_an_engine_that_cannot_be_timed_says_so():
    with pytest.raises(CannotRun, match="cannot be timed"):
        measure(RecordedEngine("results", [], [Recording("one", {}, {})]), {}, 0.01)
