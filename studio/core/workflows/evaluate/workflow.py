"""From files to an evaluation, and its report."""

from collections.abc import Sequence
from contextlib import ExitStack

from studio.core.jobs import StudioError, warm_up, worker
from studio.core.jobs.options import Options
from studio.core.runtime import OnnxEngine
from studio.core.runtime.ort.engine import ONNX_RUNTIME
from studio.core.workflows.evaluate import scoring
from studio.core.workflows.evaluate.options import EvaluateOptions, ScoringOptions
from studio.core.workflows.evaluate.result import Evaluation
from studio.core.workflows.runnables import Runnable, runnable


def evaluate(options: EvaluateOptions, draw: bool = True) -> Evaluation:
    """Without `draw`, the gallery only names its samples, which saves running them again."""
    if not options.dataset.expanduser().exists():
        raise StudioError(f"The data set {options.dataset} does not exist.", "Check the name and the folder.")
    warm_up(ONNX_RUNTIME, scoring.__name__, "studio.core.runtime.ort.concurrent_engine")
    models = [runnable(options.source, options), *([runnable(options.against, Options())] if options.against else [])]
    return evaluate_runnables(models, ScoringOptions.from_options(options), draw)


def evaluate_runnables(models: Sequence[Runnable], options: ScoringOptions, draw: bool = True) -> Evaluation:
    with ExitStack() as stack:
        engines = [stack.enter_context(model.open()) for model in models]
        described = [(each.model, each.title, each.traits()) for each in engines if type(each) is OnnxEngine]
        if len(described) < len(engines):
            return scoring.score_engines(engines, options, draw)
        runtime = stack.enter_context(worker(ONNX_RUNTIME))
        evaluation: Evaluation = runtime.call(f"{scoring.__name__}:score_in_worker", described, options, draw)
        return evaluation
