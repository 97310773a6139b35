"""What every linker does, in the flags that gcc and clang share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from studio.core.devices.target import Target
from studio.core.jobs import StudioError, scratch_folder
from studio.core.jobs.subprocesses import Command, run_program

C_FLAGS = ("-O2", "-g0", "-std=gnu11", "-fPIC", "-fvisibility=hidden", "-DNDEBUG")
# Phones with 16 KB pages refuse a library that is aligned to less.
PAGE_ALIGNMENT = "max-page-size=16384"


@dataclass(frozen=True)
class UnlinkedCode:
    """A library before it is linked."""

    folder: Path  # on the include path
    sources: tuple[Path, ...]
    objects: tuple[Path, ...]
    exports: tuple[str, ...]
    loads_libraries: bool = False


class Linker(ABC):
    title: str  # for messages and the deploy file

    def __init__(self, target: Target) -> None:
        self.target = target

    @abstractmethod
    def compiler(self) -> Command: ...

    def library(self, code: UnlinkedCode, out: Path) -> list[Path]:
        """Links `out`. Gives it, and any file that must go with it."""
        flags = [
            f"-Wl,--version-script={self.export_list(code).name}",
            f"-Wl,-soname,{out.name}",
            f"-Wl,-z,{PAGE_ALIGNMENT}",
            "-Wl,-z,defs",
            "-Wl,-z,noexecstack",
        ]
        libraries = ["-lm", *(["-ldl"] if code.loads_libraries and self.target.os != "qnx" else [])]
        self.link_shared(code, out, [*flags, *libraries])
        return [out]

    def program(self, source: Path, library: Path, out: Path, code: UnlinkedCode | None = None) -> bool:
        """Links a program that finds `library` in its own folder. False if this linker cannot make one."""
        self.run([*self.compiler(), "-O2", "-s", source, library, "-Wl,-rpath,$ORIGIN", "-lm", "-o", out], out.parent)
        return True

    def link_shared(self, code: UnlinkedCode, out: Path, flags: Command) -> None:
        inputs: Command = ["-I", code.folder, *code.sources, *code.objects]
        self.run([*self.compiler(), "-shared", "-s", *C_FLAGS, *inputs, *flags, "-o", out], code.folder)

    def export_list(self, code: UnlinkedCode) -> Path:
        """Write a version script, without which the kernels of two libraries in one program could clash."""
        script = code.folder / "exports.map"
        script.write_text(f"{{ global: {'; '.join(code.exports)}; local: *; }};\n", encoding="utf-8")
        return script

    def run(self, command: Command, folder: Path) -> None:
        # zig would keep every object, weights and all, in its global cache. Only its C libraries belong there.
        with scratch_folder() as cache:
            finished = run_program(command, folder, {"ZIG_LOCAL_CACHE_DIR": str(cache)})
        if finished.status:
            lines = finished.output.splitlines() or [f"exit status {finished.status}"]
            cause = next((line for line in lines if "error" in line.lower()), lines[-1])
            raise StudioError(
                f"Linking for {self.target.title} with {self.title} failed: {cause.strip()[:300]}",
                "Nothing was written. The details have the linker's whole output.",
                finished.output,
            )
