"""WebAssembly. It has no C library, and imports only a clock and what it needs of JavaScript's Math."""

from pathlib import Path

from studio.core.backends.library.linking.base import C_FLAGS, Linker, Shared, SharedSource, UnlinkedCode
from studio.core.backends.library.linking.zig import zig_program
from studio.core.jobs import RESOURCES
from studio.core.jobs.subprocesses import Command

_STACK_BYTES = 1 << 20


class WasmLinker(Linker):
    title = "ziglang"

    def compiler(self) -> Command:
        return [zig_program(), "cc", "-target", "wasm32-freestanding", "-mcpu=generic+simd128"]

    def library(self, code: UnlinkedCode, out: Path) -> list[Path]:
        shared = self.shared_objects([*code.shared, SharedSource(RESOURCES / "runtime" / "wasm.c", ("-fno-builtin",))])
        inputs: Command = ["-I", code.folder, *code.sources, *code.objects, *shared]
        flags = [f"-Wl,--export={name}" for name in (*code.exports, "malloc", "free")]
        flags += [
            "-Wl,--no-entry",
            "-Wl,--import-symbols",
            f"-Wl,-z,stack-size={_STACK_BYTES}",
            "-s",
            *C_FLAGS,
            "-fno-PIC",
        ]
        self.link([*self.compiler(), *inputs, *flags], out, code.folder)
        return [out]

    def program(
        self, source: Path, library: Path, out: Path, code: UnlinkedCode | None = None, shared: Shared = ()
    ) -> bool:
        return False
