"""The table of instruction sets."""

from typing import get_args

import pytest

from studio.core.devices.processor import INSTRUCTION_SETS, Processor, architecture_of
from studio.core.devices.target import Host, System, Target
from studio.core.jobs import RESOURCES, StudioError, call_in_worker

each_row = pytest.mark.parametrize("row", INSTRUCTION_SETS, ids=lambda row: row.name)


def find_processor(host, cpu):
    find = "studio.core.backends.library.cpu.toolchain:find_processor"
    return call_in_worker("TVM", find, f"{host}-unknown-linux-gnu", cpu)


@each_row
def test_no_row_is_hidden_by_an_earlier_one(row):
    assert Processor(f"{row.architecture.name}-linux-gnu", "any", row.requires).isa is row


@each_row
def test_a_library_checks_every_feature_that_its_row_requires(row):
    checks = Processor(f"{row.architecture.name}-linux-gnu", "any", row.requires).runtime_checks
    assert {row.architecture.feature_checks[feature] for feature in row.requires} <= set(checks)
    header = (RESOURCES / "runtime" / "processor.h").read_text()
    assert all(f"int {check.partition('(')[0]}(" in header for check in checks)


@each_row
def test_the_columns_of_a_row_agree(row):
    assert bool(row.table_lookup) == bool(row.table_bytes)
    assert all(bool(step.intrinsic) == (step.depth > 1) for step in (row.int8, row.int9, row.int16))
    assert "int8" not in (row.int9.weight_type, row.int16.weight_type)


@pytest.mark.parametrize(
    ("host", "cpu", "name", "vector_bytes", "products_per_lane"),
    [
        ("x86_64", "", "SSE", 16, 2),
        ("x86_64", "sandybridge", "SSE", 16, 2),
        ("x86_64", "bdver2", "FMA without AVX2", 16, 2),
        ("x86_64", "x86-64-v3", "AVX2", 32, 2),
        ("x86_64", "knl", "AVX2", 32, 2),
        ("x86_64", "alderlake", "AVX-VNNI", 32, 4),
        ("x86_64", "skylake-avx512", "AVX-512", 64, 2),
        ("x86_64", "cannonlake", "AVX-512 VBMI", 64, 2),
        ("x86_64", "cascadelake", "AVX-512 VNNI", 64, 4),
        ("x86_64", "sapphirerapids", "AVX-512 VBMI VNNI", 64, 4),
        ("aarch64", "", "NEON", 16, 1),
        ("aarch64", "cortex-a72", "NEON", 16, 1),
        ("aarch64", "cortex-a55", "NEON with dot products", 16, 4),
        ("aarch64", "cortex-a710", "NEON with matrix products", 16, 4),
    ],
)
def test_a_named_processor_gets_its_row(host, cpu, name, vector_bytes, products_per_lane):
    isa = find_processor(host, cpu).isa
    assert (isa.name, isa.vector_bytes, isa.int8.depth) == (name, vector_bytes, products_per_lane)


def test_only_the_widest_registers_are_checked_for_with_the_operating_system():
    checks = Processor("x86_64-linux-gnu", "any", ("avx", "avx512f")).runtime_checks
    assert [check for check in checks if "saves" in check] == ["saves_registers(0xE6)"]


@pytest.mark.parametrize("host", get_args(Host))
def test_every_target_has_a_row_that_requires_nothing(host):
    for system in ("linux",) if host == "armv7" else set(get_args(System)) - {"web", "none"}:
        assert Processor(Target(host, system).triple, "any").isa.architecture.name == host


@pytest.mark.parametrize("host", ["mips64", "aarch64_be", "i686"])
def test_an_unknown_architecture_is_an_error(host):
    for ask in (architecture_of, lambda triple: Processor(triple, "any").isa, lambda _: find_processor(host, "")):
        with pytest.raises(StudioError, match=host):
            ask(f"{host}-unknown-linux-gnu")
