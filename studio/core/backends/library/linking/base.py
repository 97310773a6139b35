"""What every linker does, in the flags that gcc and clang share."""

import hashlib
import shutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from studio.core.devices.target import Target
from studio.core.jobs import RESOURCES, StudioError, atomic_write, scratch_folder, user_folder
from studio.core.jobs.errors import full_disk_error
from studio.core.jobs.subprocesses import Command, run_program

C_FLAGS = ("-O2", "-g0", "-std=gnu11", "-fPIC", "-fvisibility=hidden", "-DNDEBUG")


@dataclass(frozen=True)
class SharedSource:
    """A C file of the runtime that is the same for every model, and so is compiled once for each target."""

    path: Path
    flags: tuple[str, ...] = ()
    headers: tuple[Path, ...] = ()  # those outside the runtime


Shared = Sequence[SharedSource]


@dataclass(frozen=True)
class UnlinkedCode:
    """A library before it is linked."""

    folder: Path  # on the include path
    sources: tuple[Path, ...]
    objects: tuple[Path, ...]
    exports: tuple[str, ...]
    loads_libraries: bool = False
    shared: tuple[SharedSource, ...] = ()


class Linker(ABC):
    title: str  # for messages and the deploy file

    def __init__(self, target: Target) -> None:
        self.target = target

    @abstractmethod
    def compiler(self) -> Command: ...

    @property
    def page_alignment(self) -> str:
        """A system refuses a library aligned to less than its pages: 16 kB on phones, 64 on some Arm servers."""
        return f"max-page-size={65536 if (self.target.host, self.target.os) == ('aarch64', 'linux') else 16384}"

    def library(self, code: UnlinkedCode, out: Path) -> list[Path]:
        """Links `out`. Gives it, and any file that must go with it."""
        flags = [
            f"-Wl,--version-script={self.export_list(code).name}",
            f"-Wl,-soname,{out.name}",
            f"-Wl,-z,{self.page_alignment}",
            "-Wl,-z,defs",
            "-Wl,-z,noexecstack",
        ]
        libraries = ["-lm", *(["-ldl"] if code.loads_libraries and self.target.os != "qnx" else [])]
        self.link_shared(code, out, [*flags, *libraries])
        return [out]

    def program(
        self, source: Path, library: Path, out: Path, code: UnlinkedCode | None = None, shared: Shared = ()
    ) -> bool:
        """Links a program that finds `library` in its own folder. False if this linker cannot make one."""
        inputs: Command = [source, *self.shared_objects(shared), *self.library_flags(library)]
        self.link([*self.compiler(), "-O2", "-s", *inputs], out, library.parent)
        return True

    def library_flags(self, library: Path) -> Command:
        return [library, "-Wl,-rpath,$ORIGIN", "-lm"]

    def shared_objects(self, sources: Shared, compiler: Command = ()) -> list[Path]:
        """Compile each source, unless the user's cache has its object."""
        objects = []
        for source in sources:
            command: Command = [*(compiler or self.compiler()), *C_FLAGS, *source.flags, "-c", source.path]
            digest = hashlib.sha256(repr(command).encode())
            for file in (*sorted((RESOURCES / "runtime").rglob("*.[ch]")), *source.headers):
                digest.update(file.read_bytes())
            objects.append(user_folder("cache") / "objects" / f"{source.path.stem}-{digest.hexdigest()[:24]}.o")
            if not objects[-1].is_file():
                with atomic_write(objects[-1]) as partial:
                    self.run([*command, "-o", partial], partial.parent)
        return objects

    def link_shared(self, code: UnlinkedCode, out: Path, flags: Command) -> None:
        inputs: Command = ["-I", code.folder, *code.sources, *code.objects, *self.shared_objects(code.shared)]
        self.link([*self.compiler(), "-shared", "-s", *C_FLAGS, *inputs, *flags], out, code.folder)

    def export_list(self, code: UnlinkedCode) -> Path:
        """Write a version script, without which the kernels of two libraries in one program could clash."""
        script = code.folder / "exports.map"
        script.write_text(f"{{ global: {'; '.join(code.exports)}; local: *; }};\n", encoding="utf-8")
        return script

    def link(self, command: Command, out: Path, folder: Path) -> None:
        """The linker writes elsewhere, since LLVM takes each % in an output's path for a random letter.

        The sources in `folder` go by their bare names, since zig misreads some paths in its list of dependencies.
        """
        sources: dict[object, str] = {source: source.name for source in folder.glob("*.c")}
        command = [sources.get(each, each) for each in command]
        with scratch_folder() as scratch:
            self.run([*command, "-o", scratch / out.name], folder)
            shutil.move(scratch / out.name, out)

    def run(self, command: Command, folder: Path) -> None:
        # zig would keep every object, weights and all, in its global cache. Only its C libraries belong there.
        with scratch_folder() as cache:
            finished = run_program(command, folder, {"ZIG_LOCAL_CACHE_DIR": str(cache)})
        if finished.status:
            lines = finished.output.splitlines() or [f"exit status {finished.status}"]
            cause = next((line for line in lines if "error" in line.lower()), lines[-1])
            raise full_disk_error(finished.output) or StudioError(
                f"Linking for {self.target.title} with {self.title} failed: {cause.strip()[:300]}",
                "Nothing was written. The details have the linker's whole output.",
                finished.output,
            )
