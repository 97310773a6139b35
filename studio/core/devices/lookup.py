"""Finds the device that runs a target's programs."""

from collections.abc import Sequence

from studio.core.devices.base import Device
from studio.core.devices.emulator import BoardEmulator, Emulator, WasmRuntime
from studio.core.devices.local import LocalDevice
from studio.core.devices.target import Target
from studio.core.runtime import CannotRun


def device_for(target: Target, instructions: Sequence[str] = ()) -> Device:
    """Raises `CannotRun` if there is none. `instructions` are the extensions that the programs use."""
    if target.os == "web":
        return WasmRuntime(target)
    if target.os == "none":
        return BoardEmulator(target)
    return LocalDevice(target) if target.is_this_computer else Emulator(target, instructions)


def has_real_device(target: Target) -> bool:
    try:
        return not device_for(target).is_emulated
    except CannotRun:
        return False
