"""From what a device says of itself to its facts. The texts have the forms that such devices print."""

import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from studio.core.backends.library.backend import find_processor
from studio.core.backends.library.linking import linker_for
from studio.core.devices.facts import DeviceFacts
from studio.core.devices.remote import processors
from studio.core.devices.remote.connection import DeviceError
from studio.core.devices.remote.probe import SCRIPT, read_facts
from studio.core.devices.remote.sensors import Sensors
from studio.core.devices.target import Target, this_computer
from studio.core.jobs import RESOURCES
from tests.core.backends.library.libraries import on_linux
from tests.core.devices.beds.stand_ins import write

CPUS = "/sys/devices/system/cpu"
OLD, DOT = "fp asimd evtstrm crc32 cpuid", "fp asimd fphp asimdhp asimdrdm asimddp"


def cpuinfo(*cores, implementer=0x41):
    block = "processor\t: {}\nFeatures\t: {}\nCPU implementer\t: {:#x}\nCPU part\t: {:#x}\n"
    return "\n".join(block.format(at, flags, implementer, part) for at, (part, flags) in enumerate(cores))


def facts_from(**said):
    said = {"system": "Linux", "machine": "aarch64", "shell": "\x7fELF\x02", **said}
    return read_facts("it", "".join(f"\n@@{key}\n{text}\n" for key, text in said.items()))


@pytest.mark.parametrize(
    ("said", "target"),
    [
        ({"cpuinfo": cpuinfo((0xD08, OLD))}, Target("aarch64", "linux", cpu="cortex-a72")),
        ({"cpuinfo": cpuinfo((0xD0B, DOT))}, Target("aarch64", "linux", cpu="cortex-a76")),
        # A kernel that hides an extension, and cores of which only some have it.
        ({"cpuinfo": cpuinfo((0xD0B, OLD))}, Target("aarch64", "linux")),
        ({"cpuinfo": cpuinfo((0xD05, DOT), (0x002, OLD))}, Target("aarch64", "linux")),
        ({"cpuinfo": cpuinfo((0x001, DOT), implementer=0x61)}, Target("aarch64", "linux", cpu="cortex-a55")),
        (
            {"api": 30, "cpuinfo": cpuinfo((0x804, DOT), implementer=0x51)},
            Target("aarch64", "android", cpu="cortex-a76"),
        ),
        (
            {"machine": "armv7l", "cpuinfo": cpuinfo((0xC09, "vfp neon vfpv3"))},
            Target("armv7", "linux", cpu="cortex-a8"),
        ),
        # A Raspberry Pi's 32-bit system on its 64-bit kernel.
        ({"shell": "\x7fELF\x01", "cpuinfo": cpuinfo((0xD08, OLD))}, Target("armv7", "linux", cpu="cortex-a7")),
        (
            {"machine": "x86_64", "cpuinfo": "processor\t: 0\nflags\t\t: ssse3 sse4_1 sse4_2 avx2 fma f16c"},
            Target("x86_64", "linux", cpu="x86-64-v3"),
        ),
    ],
)
def test_the_target_is_chosen(said, target):
    assert facts_from(**said).target == target


@pytest.mark.parametrize(
    ("said", "cause"),
    [
        ({"machine": "armv6l"}, "32-bit system"),
        ({"machine": "i686"}, "32-bit system"),
        ({"machine": "armv8l", "api": 29}, "32-bit system"),
        ({"machine": "armv7l", "cpuinfo": cpuinfo((0xC09, "vfp vfpv3d16"))}, "lacks NEON"),
        ({"machine": "riscv64"}, "is riscv64"),
        ({"system": "Darwin"}, "runs Darwin"),
        ({"api": 23}, "too old"),
        ({"glibc": "glibc 2.13"}, "2.17 or later"),
    ],
)
def test_a_device_that_no_library_runs_on(said, cause):
    with pytest.raises(DeviceError, match=cause):
        facts_from(**said)


def test_qnx():
    cores = "".join(f"Processor{at}: 1091555328 Cortex-A76 2400MHz FPU\n" for at in (1, 2))
    pidin = f"CPU:AARCH64 Release:8.0.0  FreeMem:7069MB/8128MB BootTime:Nov 22\n{cores}"
    facts = facts_from(system="QNX", machine="RaspberryPi5", processor="aarch64le", pidin=pidin)
    assert (facts.target, facts.memory_bytes) == (Target("aarch64", "qnx", cpu="cortex-a76"), 8128 << 20)
    assert [each.title for each in facts.cores] == ["2 × Cortex-A76 at 2.4 GHz"]


@on_linux
def test_this_computer_is_read_as_the_compiler_reads_it():
    facts = read_facts("it", subprocess.run(["sh", "-c", SCRIPT], capture_output=True).stdout.decode(errors="replace"))
    assert set(find_processor(facts.target).features) <= set(find_processor(this_computer()).features)
    assert facts.c_library.startswith("glibc 2.") and facts.memory_bytes > 1 << 28


def test_no_name_promises_the_compiler_more_than_the_flags_do():
    linux_names = {"dotprod": "asimddp", "fullfp16": "asimdhp", "vfp4": "vfpv4", "avxvnni": "avx_vnni"}
    linux_names |= {"avx512vnni": "avx512_vnni", "sse4.1": "sse4_1", "sse4.2": "sse4_2"}
    implied_by_avx2 = {"avx", "ssse3", "sse4_1", "sse4_2"}
    named = [(host, name, name) for host, levels in processors.LEVELS.items() for name in levels]
    named += [("aarch64", name, level) for name, level in processors.LEVEL_OF.items() if level != "armv7"]
    for host, name, level in named:
        flags = set(processors.LEVELS[host][level])
        used = {linux_names.get(each, each) for each in find_processor(Target(host, "linux", cpu=name)).features}
        assert used <= flags | (implied_by_avx2 if "avx2" in flags else set()), name


@on_linux
def test_the_library_and_the_facts_take_the_same_cores_for_big(tmp_path):
    source, program = Path(__file__).with_name("big_cores.c"), tmp_path / "big"
    compiler = linker_for(this_computer()).compiler()
    subprocess.run([*compiler, "-O2", "-s", "-I", RESOURCES / "runtime", source, "-o", program], check=True)
    cases = [
        ("cpu_capacity", [414] * 4 + [1024] * 4, 0b11110000),
        ("cpu_capacity", [261] * 8 + [861] * 3 + [1024], 0b1111_0000_0000),
        ("cpu_capacity", [1024] * 4, 0),
        ("cpufreq/cpuinfo_max_freq", [1800000, 1800000, 1416000], 0b011),
        ("cpufreq/cpuinfo_max_freq", [2256000, 2304000], 0),
    ]
    for case, (name, speeds, big) in enumerate(cases):
        for core, speed in enumerate(speeds):
            write(tmp_path / f"{case}/cpu{core}/{name}", f"{speed}\n")
        assert int(subprocess.check_output([program, str(len(speeds)), tmp_path / str(case)])) == big
        files = "\n".join(f"{CPUS}/cpu{core}/{name}:{speed}" for core, speed in enumerate(speeds))
        facts = facts_from(cpuinfo=cpuinfo(*[(0xD03, OLD)] * len(speeds)), files=files)
        assert facts.big_core_count == (big.bit_count() or len(speeds))


PIECES = ["\n", "processor\t: ", "CPU part\t: 0x", "model name\t: ", "9" * 30, "1", "\x1b[2J", "@@page\n", " kB", "\0"]


@given(
    st.dictionaries(
        st.sampled_from(["cpuinfo", "product", "page", "files", "opencl", "api"]),
        st.lists(st.sampled_from(PIECES)).map("".join),
    )
)
def test_whatever_a_device_says_is_shown_as_plain_text(said):
    try:
        facts = facts_from(**said)
    except DeviceError as error:
        assert str(error).isprintable()
    else:
        assert all(text.isprintable() for _, text in facts.rows())


@pytest.mark.parametrize(
    ("texts", "remark"),
    [
        ({"c/scaling_cur_freq": "2400000\n", "c/scaling_max_freq": "2400000\n"}, None),
        ({"c/scaling_cur_freq": "1500000\n", "c/scaling_max_freq": "1500000\n"}, "held its clock to 1500 of 2400 MHz"),
        ({"c/scaling_cur_freq": "600000\n"}, "as low as 600 of 2400 MHz"),
        ({"/sys/devices/platform/soc/soc:firmware/get_throttled": "50005\n"}, "power supply"),
        ({"/sys/devices/platform/soc/soc:firmware/get_throttled": "50000\n"}, None),  # earlier, and not now
        ({"c/scaling_cur_freq": "<unknown>\n"}, None),
    ],
)
def test_throttling_is_remarked_on(texts, remark):
    cores = [{"name": "x", "count": 4, "megahertz": 2400}]
    sensors = Sensors(DeviceFacts(host="aarch64", os="linux", cores=cores, clock_folders=["c"]))
    sensors.take(texts, True)
    assert [remark in said for said in sensors.remarks()] == [True] * bool(remark)
