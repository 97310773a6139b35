"""The time that each node takes in ONNX Runtime, or each kernel on a board or a phone."""

from functools import partial
from typing import Annotated

import onnx_ir as ir
from pydantic import Field

from studio.core.backends.base import model_samples
from studio.core.backends.library.running.engine import kernel_profile
from studio.core.data import SampleOptions
from studio.core.devices.options import DeviceOptions
from studio.core.formats.loading import load
from studio.core.jobs import report
from studio.core.jobs.options import Advanced
from studio.core.project.document import with_declared_types
from studio.core.runtime import OnnxEngine
from studio.core.runtime.profile import Profile
from studio.core.workflows.on_device import deploy_file_for, time_deploy_file
from studio.core.workflows.options import SourceOptions
from studio.core.workflows.runnables import Runnable, runnable

_SECONDS = 1.5


class TimingOptions(SampleOptions, DeviceOptions):
    threads: int | None = Field(None, ge=1, le=1024, title="Threads", description="If empty, one for each core.")
    unoptimized: Annotated[bool, Advanced()] = Field(
        False, title="Time every node by itself", description="Turns off the runtime's merging of nodes."
    )


class ProfileOptions(TimingOptions, SourceOptions):
    pass


def profile(options: ProfileOptions) -> Profile:
    if options.device:
        return _profile_on_device(runnable(options.source, options), options.device, options)
    loaded = load(options.source, options)
    return profile_model(loaded.model, loaded.source.title, options)


def profile_model(model: ir.Model, title: str, options: TimingOptions) -> Profile:
    report(f"Timing {title}")
    if options.device:
        side = Runnable(title, partial(OnnxEngine, model, title), model=model)
        return _profile_on_device(side, options.device, options)
    model = with_declared_types(model)
    feeds = model_samples(model, SampleOptions.from_options(options), title)[0].feeds
    with OnnxEngine(model, title, options.threads or 0, optimize=not options.unoptimized) as engine:
        return engine.profile(feeds, _SECONDS)


def _profile_on_device(side: Runnable, device: str, options: TimingOptions) -> Profile:
    deploy_file = deploy_file_for(side, device, **({"opt_level": 1} if options.unoptimized else {}))
    manifest, timing = time_deploy_file(
        deploy_file, device, SampleOptions.from_options(options), _SECONDS, options.threads or 0
    )
    return kernel_profile(manifest, timing.kernel_seconds, f"on {device}")
