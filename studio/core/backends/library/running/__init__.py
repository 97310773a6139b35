"""Built libraries as engines: loaded here, run on a device, or replayed from what a self-test recorded."""

from pathlib import Path

from studio.core.backends.library.manifest import Manifest, is_manifest, read_manifest
from studio.core.backends.library.running.engine import LibraryEngine, NativeEngine
from studio.core.backends.library.running.on_device import DeviceEngine
from studio.core.backends.library.running.recorded import SelfTestEngine
from studio.core.backends.library.running.remote import RemoteEngine
from studio.core.backends.registry import ENGINES
from studio.core.devices.lookup import device_for
from studio.core.devices.remote.device import RemoteDevice
from studio.core.devices.saved import find_device
from studio.core.jobs import StudioError
from studio.core.jobs.wire import resolve
from studio.core.runtime import Engine


def open_runnable(path: Path, device_name: str | None = None) -> Engine:
    if not is_manifest(path):
        return SelfTestEngine(path)
    return open_library(read_manifest(path), path.parent, device_name=device_name)


def open_library(
    manifest: Manifest, folder: Path, threads: int = 0, size: int = 0, device_name: str | None = None
) -> LibraryEngine:
    """On the user's device of that name, or else here. Raises `CannotRun` if nothing here can run it.

    At a further `size`, the engine can only `run`.
    """
    library = (folder / manifest.model.path).absolute()
    if not library.is_file():
        raise StudioError(f"The library {library} is missing.", "Keep it in the same folder as its deploy file.")
    if manifest.checksum_of(library) != manifest.model.checksum:
        raise StudioError(
            f"{library.name} is not the library that its deploy file describes: one of the two has been changed.",
            "Use both files from one build, or build the model again.",
        )
    manifest = manifest.model_copy(update={"model": manifest.model.at_size(size)})
    if device_name:
        return RemoteEngine(manifest, library, RemoteDevice(find_device(device_name), manifest.target), threads)
    device = device_for(manifest.target, manifest.build.instructions)
    if own := ENGINES.get(manifest.target.os):
        return resolve(own)(manifest, library, device, threads)
    return (NativeEngine if device.is_local else DeviceEngine)(manifest, library, device, threads)
