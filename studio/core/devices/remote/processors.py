"""From what /proc/cpuinfo says of a processor to the name that the compiler knows it by."""

from collections.abc import Set

_DOT = ("asimdhp", "asimddp")
_AVX2 = ("avx2", "fma", "f16c")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")
# By host, processors with the flags that their code needs. A device gets the last whose flags it has.
LEVELS: dict[str, dict[str, tuple[str, ...]]] = {
    "aarch64": {"": (), "cortex-a55": _DOT, "cortex-a510": (*_DOT, "i8mm", "bf16")},
    "armv7": {"cortex-a8": ("neon",), "cortex-a7": ("neon", "vfpv4")},
    "x86_64": {
        "x86-64": (),
        "x86-64-v2": ("ssse3", "sse4_1", "sse4_2"),
        "x86-64-v3": _AVX2,
        "alderlake": (*_AVX2, "avx_vnni"),
        "x86-64-v4": _AVX512,
        "cascadelake": (*_AVX512, "avx512_vnni"),
        "icelake-server": (*_AVX512, "avx512_vnni", "avx512vbmi"),
    },
}
# Arm's cores with their part numbers, under the level that they belong to.
_PARTS = {
    "": "A53=d03 A35=d04 A57=d07 A72=d08 A73=d09",
    "cortex-a55": "A55=d05 A75=d0a A76=d0b A77=d0d A78=d41 A78AE=d42 A78C=d4b X1=d44 N1=d0c",
    "cortex-a510": "A510=d46 A710=d47 X2=d48 A715=d4d X3=d4e A520=d80 A720=d81 X4=d82 X925=d85 A725=d87 V2=d4f",
    "armv7": "A5=c05 A7=c07 A8=c08 A9=c09 A17=c0e A15=c0f",
}
_CORES = [
    (f"{'Neoverse' if name[0] in 'NV' else 'Cortex'}-{name}", int(part, 16), level)
    for level, listed in _PARTS.items()
    for name, part in (entry.split("=") for entry in listed.split())
]
_TITLES = {part: title for title, part, _ in _CORES}
LEVEL_OF = {title.lower(): level for title, _, level in _CORES}
_ARM, _QUALCOMM = 0x41, 0x51
_KRYO = {0x800: 0xD09, 0x801: 0xD03, 0x802: 0xD0A, 0x803: 0xD05, 0x804: 0xD0B, 0x805: 0xD05}  # they are Arm's cores


def arm_core(implementer: int, part: int) -> str:
    own = part if implementer == _ARM else _KRYO.get(part, 0) if implementer == _QUALCOMM else 0
    return _TITLES.get(own, f"Arm core {implementer:#x}/{part:#x}")


def usual_flags(core: str) -> set[str]:
    """For a system that names its cores and not their flags."""
    return set(LEVELS["aarch64"].get(LEVEL_OF.get(core.lower(), ""), ()))


def processor_name(host: str, flags: Set[str], big_core: str) -> str | None:
    """`flags` are those that all cores have. None if no library runs with so few."""
    level = next((name for name, needed in reversed(LEVELS[host].items()) if flags >= set(needed)), None)
    return big_core.lower() if host == "aarch64" and LEVEL_OF.get(big_core.lower()) == level else level


def notable_flags(host: str, flags: Set[str]) -> list[str]:
    return [flag for flag in dict.fromkeys(("asimd", *sum(LEVELS[host].values(), ()), "sve", "sve2")) if flag in flags]
