"""From files to an evaluation, and its report."""

from collections.abc import Sequence
from contextlib import ExitStack

from studio.core.jobs import StudioError, warm_up, worker
from studio.core.jobs.options import Options
from studio.core.runtime import OnnxEngine
from studio.core.runtime.ort.engine import ONNX_RUNTIME
from studio.core.workflows.compare import read_both
from studio.core.workflows.evaluate import scoring
from studio.core.workflows.evaluate.options import EvaluateOptions, ScoringOptions
from studio.core.workflows.evaluate.report import check_report_name, write_report
from studio.core.workflows.evaluate.result import Evaluation
from studio.core.workflows.on_device import sides_on_device
from studio.core.workflows.runnables import Runnable, runnable


def evaluate(options: EvaluateOptions, draw: bool = True) -> Evaluation:
    """Without `draw` or a web page to write, the gallery only names its samples, which saves running them again."""
    if options.report:
        check_report_name(options.report)
        draw |= options.report.suffix.lower() != ".json"
    scoring_options = ScoringOptions.from_options(options)
    prepare_for(scoring_options)
    if options.against:
        models = list(read_both(options.source, options.against, options, Options()))
    else:
        models = [runnable(options.source, options)]
    evaluation = evaluate_runnables(models, scoring_options, draw)
    if options.report:
        write_report(evaluation, options.report)
    return evaluation


def prepare_for(options: ScoringOptions) -> None:
    """Call it before reading the models, which may take long: it refuses a wrong path, and starts the worker."""
    if not options.dataset.expanduser().exists():
        raise StudioError(f"The data set {options.dataset} does not exist.", "Check the name and the folder.")
    warm_up(ONNX_RUNTIME, scoring.__name__, "studio.core.runtime.ort.concurrent_engine")


def evaluate_runnables(models: Sequence[Runnable], options: ScoringOptions, draw: bool = True) -> Evaluation:
    with ExitStack() as stack:
        engines = [stack.enter_context(model.open()) for model in sides_on_device(models, options.device, subject=0)]
        described = [(each.model, each.title, each.traits()) for each in engines if type(each) is OnnxEngine]
        if len(described) < len(engines):
            return scoring.score_engines(engines, options, draw)
        runtime = stack.enter_context(worker(ONNX_RUNTIME))
        evaluation: Evaluation = runtime.call(f"{scoring.__name__}:score_in_worker", described, options, draw)
        return evaluation
