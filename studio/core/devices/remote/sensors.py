"""A device's temperature, clock and memory while it is timed, and whether it throttled."""

import re
from collections.abc import Mapping

from studio.core.devices.facts import DeviceFacts

_MEMORY = "/proc/self/status"
_RASPBERRY_PI = "/sys/devices/platform/soc/soc:firmware/get_throttled"  # its firmware slows it unknown to Linux
_UNDER_VOLTAGE, _SLOWED = 0b0001, 0b1110
_FULL_SPEED = 0.9  # of the highest clock


class Sensors:
    """Give `take` what `files` hold, each time that a burst of runs ends."""

    def __init__(self, facts: DeviceFacts) -> None:
        self._facts = facts
        clocks = [
            f"{folder}/{name}" for folder in facts.clock_folders for name in ("scaling_cur_freq", "scaling_max_freq")
        ]
        self.files = [] if facts.os == "qnx" else [_MEMORY, _RASPBERRY_PI, *facts.temperature_files, *clocks]
        self.peak_memory_bytes: int | None = None
        self._celsius: list[float] = []
        self._clocks: list[int] = []
        self._limits: list[int] = []
        self._firmware_flags = 0

    def take(self, texts: Mapping[str, str], all_big_cores_work: bool) -> None:
        """A core that has no work is slow without being throttled."""

        def highest(paths: list[str]) -> int:
            found = (re.fullmatch(r"([0-9]{1,9})\s*", texts.get(path, "")) for path in paths)
            return max((int(number[1]) for number in found if number), default=0)

        if degrees := highest(self._facts.temperature_files):
            self._celsius.append(degrees / 1000 if degrees >= 1000 else degrees)  # some phones give whole degrees
        if flags := re.fullmatch(r"(?:0x)?([0-9a-f]{1,8})\s*", texts.get(_RASPBERRY_PI, "")):
            self._firmware_flags |= int(flags[1], 16)
        if memory := re.search(r"VmHWM:\s*([0-9]{1,12}) kB", texts.get(_MEMORY, "")):
            self.peak_memory_bytes = max(self.peak_memory_bytes or 0, int(memory[1]) << 10)
        for readings, name in ((self._clocks, "scaling_cur_freq"), (self._limits, "scaling_max_freq")):
            if all_big_cores_work and (khz := highest([f"{folder}/{name}" for folder in self._facts.clock_folders])):
                readings.append(khz // 1000)

    @property
    def celsius(self) -> tuple[float, float] | None:
        return (self._celsius[0], max(self._celsius)) if self._celsius else None

    @property
    def megahertz(self) -> tuple[int, int] | None:
        return (min(self._clocks), max(self._clocks)) if self._clocks else None

    def remarks(self) -> list[str]:
        full = max((cores.megahertz for cores in self._facts.cores), default=0)
        limit, clock = min(self._limits, default=full), min(self._clocks, default=full)
        remarks = []
        if self._firmware_flags & _UNDER_VOLTAGE:
            remarks.append("It throttled, since its power supply is too weak.")
        elif self._firmware_flags & _SLOWED:
            remarks.append("It throttled, as its firmware reports. With better cooling it would be faster.")
        if limit < _FULL_SPEED * full:
            remarks.append(f"It throttled: heat or a power setting held its clock to {limit} of {full} MHz.")
        elif clock < _FULL_SPEED * full:
            remarks.append(f"Its clock was as low as {clock} of {full} MHz, from throttling or to save power.")
        return remarks
