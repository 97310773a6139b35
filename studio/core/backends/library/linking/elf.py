"""Reads an ELF library's architecture, dependencies, symbols and size."""

import io
from dataclasses import dataclass
from pathlib import Path

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

_HOSTS = {"EM_AARCH64": "aarch64", "EM_X86_64": "x86_64", "EM_ARM": "armv7"}


@dataclass(frozen=True)
class ElfLibrary:
    host: str
    needed: list[str]
    imports: set[str]
    exports: set[str]
    alignment: int


def read_elf(path: Path) -> ElfLibrary:
    with path.open("rb") as stream:
        elf = ELFFile(stream)
        symbols = [symbol for symbol in elf.get_section_by_name(".dynsym").iter_symbols() if symbol.name]
        return ElfLibrary(
            _HOSTS.get(elf["e_machine"], elf["e_machine"]),
            [tag.needed for tag in elf.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")],
            {symbol.name for symbol in symbols if symbol["st_shndx"] == "SHN_UNDEF"},
            {symbol.name for symbol in symbols if symbol["st_shndx"] != "SHN_UNDEF"},
            min(segment["p_align"] for segment in elf.iter_segments("PT_LOAD")),
        )


def undefined_symbols(path: Path) -> set[str]:
    """Of an object file."""
    with path.open("rb") as stream:
        symbols = ELFFile(stream).get_section_by_name(".symtab").iter_symbols()
        return {symbol.name for symbol in symbols if symbol.name and symbol["st_shndx"] == "SHN_UNDEF"}


def flash_bytes(archive: Path) -> int:
    """The code and constants of a static library that holds one object."""
    content = archive.read_bytes()
    sections = ELFFile(io.BytesIO(content[content.index(b"\x7fELF") :])).iter_sections()
    return sum(section["sh_size"] for section in sections if section["sh_flags"] & SH_FLAGS.SHF_ALLOC)
