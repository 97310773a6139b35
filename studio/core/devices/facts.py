"""What is known of a board or a phone, as it was read from the device itself."""

from pydantic import BaseModel

from studio.core.devices.target import Host, System, Target
from studio.core.model.formatting import size_text


class Cores(BaseModel):
    """The cores of one kind."""

    name: str
    count: int
    megahertz: int = 0  # the highest clock; 0 if it is not known
    is_big: bool = True

    @property
    def title(self) -> str:
        return f"{self.count} × {self.name}" + (f" at {self.megahertz / 1000:.2g} GHz" if self.megahertz else "")


class DeviceFacts(BaseModel):
    host: Host
    os: System
    cpu: str = ""  # LLVM's name of a processor whose code runs on every core
    product: str = ""
    release: str = ""
    cores: list[Cores] = []  # the fastest first
    instructions: list[str] = []  # the extensions that matter to kernels, by Linux's names
    memory_bytes: int = 0
    page_bytes: int = 0
    c_library: str = ""
    opencl: str = ""  # the driver's file
    clock_folders: list[str] = []  # the cpufreq folder of each kind of big core
    temperature_files: list[str] = []

    @property
    def target(self) -> Target:
        return Target(self.host, self.os, cpu=self.cpu)

    @property
    def core_count(self) -> int:
        return sum(each.count for each in self.cores) or 1

    @property
    def big_core_count(self) -> int:
        return sum(each.count for each in self.cores if each.is_big) or 1

    @property
    def cores_text(self) -> str:
        return " and ".join(each.title for each in self.cores if each.is_big) or "its processor"

    def rows(self) -> list[tuple[str, str]]:
        """Each fact that is known, with its title."""
        big, little = ([each.title for each in self.cores if each.is_big == kind] for kind in (True, False))
        rows = {
            "Product": self.product,
            "System": self.release,
            "Big cores" if little else "Cores": ", ".join(big),
            "Little cores": ", ".join(little),
            "Instructions": ", ".join(self.instructions),
            "Memory": size_text(self.memory_bytes) if self.memory_bytes else "",
            "Page size": f"{self.page_bytes >> 10} KiB" if self.page_bytes else "",
            "C library": self.c_library,
            "OpenCL": self.opencl or "None found",
            "Builds are for": self.target.title,
        }
        return [(title, text) for title, text in rows.items() if text]
