"""The tables of microcontrollers: their cores, the machines of qemu that stand in for them, and boards."""

from dataclasses import dataclass
from typing import Literal

Kernels = Literal["portable", "dsp", "helium"]
EMULATED_BYTES = 15 << 20  # of a library and its arena together


@dataclass(frozen=True)
class Machine:
    program: str
    arguments: str
    boot_address: int
    ram_address: int
    tick: float  # instructions for each count of its timer
    code_address: int | None = None  # if code cannot run from RAM


@dataclass(frozen=True)
class Core:
    title: str
    triple: str
    flags: str  # clang's. Floats are passed as integers, so that one library suits every project's settings.
    zig_cpu: str
    kernels: Kernels
    machine: Machine
    arduino_chips: tuple[str, ...]  # the folders in which Arduino's boards look for a compiled library

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith("thumb")


def _arm(machine: str, boot_address: int, ram_address: int, megahertz: int, code_address: int | None = None) -> Machine:
    return Machine("qemu-system-arm", f"-M {machine}", boot_address, ram_address, 1000 / megahertz, code_address)


_LARGE_MICROBIT = "microbit -global nrf51-soc.flash-size=0x1000000 -global nrf51-soc.sram-size=0x1000000"
CORES = {
    "cortex-m0plus": Core(
        "Cortex-M0+",
        "thumbv6m-none-eabi",
        "-mcpu=cortex-m0plus",
        "cortex_m0plus",
        "portable",
        _arm(_LARGE_MICROBIT, 0, 0x20000000, 16, code_address=0x100),
        ("cortex-m0plus", "cortex-m0"),
    ),
    "cortex-m4": Core(
        "Cortex-M4",
        "thumbv7em-none-eabi",
        "-mcpu=cortex-m4 -mfloat-abi=softfp -mfpu=fpv4-sp-d16",
        "cortex_m4",
        "dsp",
        _arm("mps2-an386", 0, 0x21000000, 25),
        ("cortex-m4",),
    ),
    "cortex-m7": Core(
        "Cortex-M7",
        "thumbv7em-none-eabi",
        "-mcpu=cortex-m7 -mfloat-abi=softfp -mfpu=fpv5-sp-d16",
        "cortex_m4",
        "dsp",
        _arm("mps2-an500", 0, 0x60000000, 25),
        ("cortex-m7", "imxrt1062"),
    ),
    "cortex-m33": Core(
        "Cortex-M33",
        "thumbv8m.main-none-eabi",
        "-mcpu=cortex-m33 -mfloat-abi=softfp -mfpu=fpv5-sp-d16",
        "cortex_m4",
        "dsp",
        _arm("mps2-an505", 0x10000000, 0x80000000, 20),
        ("cortex-m33",),
    ),
    "cortex-m55": Core(
        "Cortex-M55",
        "thumbv8.1m.main-none-eabi",
        "-mcpu=cortex-m55 -mfloat-abi=softfp",
        "cortex_m4",
        "helium",
        _arm("mps3-an547", 0, 0x60000000, 32),
        ("cortex-m55",),
    ),
    "rv32imc": Core(
        "RISC-V (RV32IMC)",
        "riscv32-unknown-elf",
        "-march=rv32imc_zicsr -mabi=ilp32 -mno-relax",
        "generic_rv32+m+c",
        "portable",
        Machine("qemu-system-riscv32", "-M virt -bios none", 0x80000000, 0x80001000, 1),
        ("esp32c3", "esp32c6", "esp32h2"),
    ),
}


@dataclass(frozen=True)
class Board:
    title: str
    cpu: str
    flash_bytes: int
    ram_bytes: int  # in one piece
    megahertz: int


def _board(title: str, cpu: str, flash_kib: int, ram_kib: int, megahertz: int) -> Board:
    return Board(title, cpu, flash_kib << 10, ram_kib << 10, megahertz)


BOARDS = {
    "nano-33-ble": _board("Arduino Nano 33 BLE", "cortex-m4", 1024, 256, 64),
    "uno-r4": _board("Arduino Uno R4", "cortex-m4", 256, 32, 48),
    "portenta-h7": _board("Arduino Portenta H7", "cortex-m7", 2048, 512, 480),
    "pico": _board("Raspberry Pi Pico", "cortex-m0plus", 2048, 264, 133),
    "pico-2": _board("Raspberry Pi Pico 2", "cortex-m33", 4096, 520, 150),
    "nucleo-l4r5zi": _board("NUCLEO-L4R5ZI", "cortex-m4", 2048, 640, 120),
    "nucleo-f746zg": _board("NUCLEO-F746ZG", "cortex-m7", 1024, 320, 216),
    "nucleo-u575zi": _board("NUCLEO-U575ZI-Q", "cortex-m33", 2048, 768, 160),
    "nucleo-n657x0": _board("NUCLEO-N657X0-Q", "cortex-m55", 65536, 2048, 800),
    "teensy-4.1": _board("Teensy 4.1", "cortex-m7", 7936, 512, 600),
    "esp32-c3": _board("ESP32-C3", "rv32imc", 4096, 384, 160),
}
