"""The device that a search is for."""

from dataclasses import dataclass
from typing import Any

from studio.core.backends.library.options import TargetOptions
from studio.core.devices.remote.device import check_ready, facts_of
from studio.core.devices.saved import find_device
from studio.core.devices.target import Target, this_computer
from studio.core.project.fingerprints import THIS_COMPUTER, computer_fingerprint, device_fingerprint
from studio.core.project.variants import ESTIMATE
from studio.core.workflows.tune.options import TuneSettings

_TARGET_FIELDS = ("host", "os", "accelerator", "cpu", "board")


@dataclass(frozen=True)
class Destination:
    target: Target
    values: dict[str, Any]  # the options of a build for it
    name: str

    @classmethod
    def of(cls, settings: TuneSettings) -> "Destination":
        values = {name: value for name, value in settings.given().items() if name in _TARGET_FIELDS and value}
        if settings.device:
            device = find_device(settings.device)
            target = device.facts.target if device.facts else settings.target
            return cls(target, {**values, "device": device.name}, device.name)
        if values.keys() <= {"accelerator"} and settings.accelerator != "slimai":
            values |= {"host": this_computer().host, "os": this_computer().os}
        target = TargetOptions(**values).target
        is_here = target.is_this_computer and target.cpu in ("", "native") and target.accelerator != "slimai"
        return cls(target, values, THIS_COMPUTER if is_here else target.title)

    @property
    def is_here(self) -> bool:
        return self.name == THIS_COMPUTER and "device" not in self.values

    @property
    def is_estimated(self) -> bool:
        return not self.is_here and "device" not in self.values

    @property
    def title(self) -> str:
        """That of its times."""
        return self.name + ESTIMATE if self.is_estimated else self.name

    @property
    def fingerprint(self) -> str:
        return computer_fingerprint() if self.is_here else "" if self.is_estimated else device_fingerprint(self.name)

    def check_ready(self) -> None:
        """Raise if it is a board or a phone that cannot run a library now."""
        if "device" in self.values:
            check_ready(self.name, facts_of(self.name).target)
