"""Moves a model or a built library onto the user's board or phone."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from studio.core.backends.library.build_input import BuildInput
from studio.core.backends.library.manifest import Manifest, is_manifest, read_manifest
from studio.core.backends.library.running import open_library, open_runnable
from studio.core.backends.library.running.remote_timing import time_on_device
from studio.core.compare import samples_for
from studio.core.data import SampleOptions
from studio.core.data.preview import takes_text
from studio.core.devices.remote.device import check_ready, facts_of
from studio.core.jobs import StudioError, store_path
from studio.core.runtime import Engine
from studio.core.runtime.timing import Timing
from studio.core.workflows.build import build_batch
from studio.core.workflows.build_plan import BuildRequest, BuildSettings, BuildTools, proposed_shapes
from studio.core.workflows.runnables import Runnable


def on_device(side: Runnable, device: str | None, debug: bool = False) -> Runnable:
    """A model is built for the device first, as it is and without a check. With no device, nothing changes."""
    if not device:
        return side
    deploy_file = deploy_file_for(side, device, debug=debug)
    title = f"{side.title} on {device}"

    def open_engine() -> Engine:
        engine = open_runnable(deploy_file, device)
        engine.title = title
        if side.model and takes_text(engine.inputs):
            with side.open() as original:
                engine.hints.tokenizer_folders += original.hints.tokenizer_folders
        return engine

    return replace(side, title=title, open=open_engine, loaded=None, deploy_file=deploy_file)


def sides_on_device(sides: Sequence[Runnable], device: str | None, subject: int, debug: bool = False) -> list[Runnable]:
    """The libraries that were built for the device run there. If there is none, the side `subject` does."""
    if not device:
        return list(sides)
    own = facts_of(device).target
    targets = [side.deploy_file and read_manifest(side.deploy_file).target for side in sides]
    moved = [at for at, target in enumerate(targets) if target and (target.host, target.os) == (own.host, own.os)]
    return [on_device(side, device if at in (moved or [subject]) else None, debug) for at, side in enumerate(sides)]


def time_deploy_file(
    path: Path, device: str, samples: SampleOptions, seconds: float, threads: int | None
) -> tuple[Manifest, Timing]:
    manifest = read_manifest(path)
    with open_library(manifest, path.parent, device_name=device) as engine:
        return manifest, time_on_device(engine, samples_for(engine, samples)[0].feeds, seconds, threads)


def deploy_file_for(side: Runnable, device: str, **build_options: object) -> Path:
    if side.deploy_file:
        return side.deploy_file
    if side.model is None:
        raise StudioError(f"{side.title} cannot be run on a device.", "Choose a model, or a library's deploy file.")
    check_ready(device, facts_of(device).target)
    model = BuildInput(side.model, side.title, is_shipped=False)
    shapes, _ = proposed_shapes(model)
    settings = BuildSettings(device=device, save=store_path(), input_shapes=shapes, no_check=True, **build_options)
    return next(filter(is_manifest, build_batch([BuildRequest.of(model, settings)], BuildTools())[0].files))
