"""Reads a device's facts, with one script that needs only the smallest system's tools."""

import re
from collections import Counter
from dataclasses import dataclass

from studio.core.devices.facts import Cores, DeviceFacts
from studio.core.devices.remote import processors
from studio.core.devices.remote.connection import DeviceError, plain_text
from studio.core.devices.target import ANDROID_API, Host, System

_CPUS, _ZONES = "/sys/devices/system/cpu", "/sys/class/thermal"
_QUESTIONS = {
    "system": "uname -s",
    "release": "uname -r",
    "machine": "uname -m",
    "processor": "uname -p",
    "shell": 'dd if="$(command -v sh)" bs=5 count=1',  # a 64-bit kernel may run a 32-bit system
    "api": "getprop ro.build.version.sdk",
    "android": "getprop ro.build.version.release",
    "product": "getprop ro.product.model || cat /proc/device-tree/model || cat /sys/class/dmi/id/product_name",
    "distribution": "cat /etc/os-release",
    "cpuinfo": "cat /proc/cpuinfo",
    "meminfo": "cat /proc/meminfo",
    "pidin": "pidin info",
    "page": "getconf PAGESIZE || getconf _SC_PAGESIZE || grep KernelPageSize /proc/self/smaps",
    "glibc": "getconf GNU_LIBC_VERSION",
    "loaders": "ls /lib/ld-* /lib64/ld-*",
    "opencl": "ls /etc/OpenCL/vendors/*.icd /vendor/lib64/libOpenCL.so /usr/lib*/libOpenCL.so* /usr/lib/*/libmali*",
    "files": f"grep . {_CPUS}/cpu*/cpu_capacity {_CPUS}/cpu*/cpufreq/cpuinfo_max_freq {_ZONES}/*/type /dev/null",
}
SCRIPT = "exec 2>/dev/null; " + "".join(f"echo; echo @@{key}; {ask}; " for key, ask in _QUESTIONS.items()) + "true"

_LITTLE_BELOW = 0.85  # of the fastest core's speed, as in resources/runtime/big_cores.h
_OLDEST_GLIBC = (2, 17)
_MAX_SENSORS = 16
_NUMBER = "([0-9]{1,15})"


@dataclass
class _Core:
    name: str
    flags: set[str]
    number: int = 0
    capacity: int = 0
    megahertz: int = 0

    @property
    def speed(self) -> int:
        return self.capacity or self.megahertz


def read_facts(name: str, output: str) -> DeviceFacts:
    """`output` is that of `SCRIPT`. Raises `DeviceError` for a device that no library runs on."""
    parts = re.split(r"\n@@(\w+)\n", output)
    said = dict.fromkeys(_QUESTIONS, "") | {
        key: text.strip() for key, text in zip(parts[1::2], parts[2::2], strict=True)
    }
    system = _system(name, said)
    host = _host(name, system, said)
    cores = _qnx_cores(said["pidin"]) if system == "qnx" else _linux_cores(said)
    cores.sort(key=lambda core: -core.speed)
    flags = set.intersection(*(core.flags for core in cores)) if cores else set()
    flags |= {"neon", "vfpv4"} if host == "armv7" and "asimd" in flags else set()
    if (cpu := processors.processor_name(host, flags, cores[0].name if cores else "")) is None:
        raise DeviceError(f"The processor of {name} lacks NEON.", "Libraries need it on a 32-bit Arm board.")
    speeds = [core.speed for core in cores] or [0]
    little = speeds[-1] if host != "x86_64" and 0 < speeds[-1] < _LITTLE_BELOW * speeds[0] else -1
    kinds = Counter((core.name, core.megahertz, core.speed != little) for core in cores)
    clocked = {
        (core.name, core.megahertz): core.number for core in cores[::-1] if core.speed != little and core.megahertz
    }
    return DeviceFacts(
        host=host,
        os=system,
        cpu=cpu,
        product=plain_text(said["machine" if system == "qnx" else "product"], 80),
        release=plain_text(_release(system, said), 80),
        cores=[Cores(name=kind, count=count, megahertz=mhz, is_big=big) for (kind, mhz, big), count in kinds.items()],
        instructions=processors.notable_flags(host, flags),
        memory_bytes=_memory_bytes(said),
        page_bytes=_number(f"^{_NUMBER}$", said["page"]) or _number(rf"{_NUMBER} kB", said["page"]) << 10,
        c_library={"android": "Bionic", "qnx": "QNX's own"}.get(system) or _c_library(name, said),
        opencl=plain_text(said["opencl"].partition("\n")[0]),
        clock_folders=[f"{_CPUS}/cpu{number}/cpufreq" for number in clocked.values() if system != "qnx"][:_MAX_SENSORS],
        temperature_files=_temperature_files(said["files"]),
    )


def _system(name: str, said: dict[str, str]) -> System:
    if said["system"] == "QNX":
        return "qnx"
    if said["system"] != "Linux":
        system = plain_text(said["system"], 40) or "an unknown system"
        raise DeviceError(f"{name} runs {system}.", "A device must run Linux, Android or QNX.")
    if 0 < (api := _number(_NUMBER, said["api"])) < ANDROID_API:
        raise DeviceError(f"{name} is too old.", "Libraries need Android 7 or later.")
    return "android" if api else "linux"


def _host(name: str, system: System, said: dict[str, str]) -> Host:
    machine = said["processor" if system == "qnx" else "machine"].lower()
    is_32_bit = said["shell"].startswith("\x7fELF\x01") or bool(re.match(r"arm(v|le)|i.86$|x86$", machine))
    if is_32_bit and system == "linux" and re.match(r"armv[78]|aarch64$", machine):
        return "armv7"
    if is_32_bit:
        raise DeviceError(
            f"{name} runs a 32-bit system, on {plain_text(machine, 40)}.",
            "Install a 64-bit one. Of 32-bit systems, libraries run only on Linux for ARMv7 and later.",
        )
    if machine in ("aarch64", "aarch64le", "arm64"):
        return "aarch64"
    if machine == "x86_64":
        return "x86_64"
    kind = plain_text(machine, 40) or "unknown"
    raise DeviceError(f"The processor of {name} is {kind}.", "A device must have an Arm or an x86_64 processor.")


def _linux_cores(said: dict[str, str]) -> list[_Core]:
    """Old kernels describe all cores once, after the last."""
    blocks = re.split(r"(?m)^processor\s*:\s*", said["cpuinfo"])[1:]
    files = dict(re.findall(rf"(?m)^{_CPUS}/(\S+):{_NUMBER}$", said["files"]))
    cores = []
    for block in blocks:
        number = _number(f"^{_NUMBER}", block)
        fields = dict(re.findall(r"(?m)^(\w[\w ]*?)\t*: *(.*)$", f"{blocks[-1][:8192]}\n{block[:8192]}"))
        codes = [re.fullmatch("0x[0-9a-f]{1,4}", fields.get(f"CPU {key}", "")) for key in ("implementer", "part")]
        title = plain_text(fields.get("model name", ""), 60) or "core"
        cores.append(
            _Core(
                processors.arm_core(int(codes[0][0], 16), int(codes[1][0], 16)) if codes[0] and codes[1] else title,
                set((fields.get("Features") or fields.get("flags", "")).split()),
                number,
                int(files.get(f"cpu{number}/cpu_capacity", 0)),
                int(files.get(f"cpu{number}/cpufreq/cpuinfo_max_freq", 0)) // 1000,
            )
        )
    return cores


def _qnx_cores(pidin: str) -> list[_Core]:
    found = re.findall(rf"(?m)^Processor[0-9]+: (?:[0-9]+ )?(.{{1,80}}?)(?: {_NUMBER}MHz)?(?: FPU)? *$", pidin)
    return [_Core(plain_text(name), processors.usual_flags(name), megahertz=int(mhz or 0)) for name, mhz in found]


def _release(system: System, said: dict[str, str]) -> str:
    if system == "linux" and (named := re.search(r'(?m)^PRETTY_NAME="?([^"\n]+)', said["distribution"])):
        return named[1]
    return f"Android {said['android']}" if system == "android" else f"{said['system']} {said['release']}"


def _memory_bytes(said: dict[str, str]) -> int:
    megabytes, gigabytes = (_number(rf"FreeMem:\w+/{_NUMBER}{unit}[Bb]", said["pidin"]) for unit in "MG")
    return _number(rf"MemTotal:\s*{_NUMBER} kB", said["meminfo"]) << 10 or megabytes << 20 or gigabytes << 30


def _c_library(name: str, said: dict[str, str]) -> str:
    if version := re.match(r"glibc ([0-9]{1,3})\.([0-9]{1,3})", said["glibc"]):
        if (int(version[1]), int(version[2])) < _OLDEST_GLIBC:
            raise DeviceError(f"{name} has {version[0]}.", "Libraries need 2.17 or later: update its system.")
        return version[0]
    loaders = {"ld-musl": "musl", "ld-uClibc": "uClibc", "ld-linux": "glibc"}
    return next((library for loader, library in loaders.items() if loader in said["loaders"]), "")


def _temperature_files(files: str) -> list[str]:
    """Those of the processor, since a phone also has the battery's, the modem's and many more."""
    zones = re.findall(rf"(?m)^({_ZONES}/thermal_zone[0-9]{{1,4}})/type:(.*)$", files)
    own = [zone for zone, kind in zones if re.search("cpu|soc.thermal|core|big|x86_pkg", kind, re.IGNORECASE)]
    return [f"{zone}/temp" for zone in own or [zone for zone, _ in zones[:1]]][:_MAX_SENSORS]


def _number(pattern: str, text: str) -> int:
    return int(found[1]) if (found := re.search(pattern, text)) else 0
