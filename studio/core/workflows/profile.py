"""The time that each node takes in ONNX Runtime."""

from typing import Annotated

import onnx_ir as ir
from pydantic import Field

from studio.core.compare import samples_for
from studio.core.data import SampleOptions
from studio.core.formats.loading import load
from studio.core.jobs import call_in_worker, report
from studio.core.jobs.options import Advanced
from studio.core.project.document import finished
from studio.core.runtime import OnnxEngine
from studio.core.runtime.ort.engine import ONNX_RUNTIME
from studio.core.runtime.profile import Profile
from studio.core.workflows.options import SourceOptions


class TimingOptions(SampleOptions):
    threads: int | None = Field(None, ge=1, le=1024, title="Threads", description="If empty, one for each core.")
    unoptimized: Annotated[bool, Advanced()] = Field(
        False, title="Time every node by itself", description="Turns off the runtime's merging of nodes."
    )


class ProfileOptions(TimingOptions, SourceOptions):
    pass


def profile(options: ProfileOptions) -> Profile:
    loaded = load(options.source, options)
    return profile_model(loaded.model, loaded.source.title, options)


def profile_model(model: ir.Model, title: str, options: TimingOptions) -> Profile:
    report(f"Timing {title}")
    model = finished(model)
    with OnnxEngine(model, title) as engine:
        feeds = samples_for(engine, SampleOptions.taken_from(options))[0].feeds
    timed = "studio.core.runtime.ort.profiling:time_nodes"
    found: Profile = call_in_worker(ONNX_RUNTIME, timed, model, feeds, not options.unoptimized, options.threads or 0)
    return found
