"""Android and QNX without their SDKs. The code needs no system headers, and links against empty stub libraries."""

import re
from pathlib import Path

from studio.core.backends.library.linking.base import C_FLAGS, Linker, Shared, UnlinkedCode
from studio.core.backends.library.linking.elf import read_elf
from studio.core.backends.library.linking.zig import zig_program
from studio.core.jobs import StudioError
from studio.core.jobs.subprocesses import Command

_C_FUNCTIONS = re.compile(
    r"malloc|calloc|free|posix_memalign|mem(cpy|set|move|cmp)|strlen|getenv|pthread_\w+|clock_gettime|nanosleep"
    r"|sched_\w+|sysconf|getauxval|madvise|getpid|open|read|close|signal|sigaction"
    r"|write|dup2?|alarm|_exit|__libc_init"
)
_MATH_FUNCTIONS = re.compile(
    r"(a?(sin|cos|tan)h?|atan2|sincos|exp2?|expm1|log(2|10|1p)?|pow|sqrt|cbrt|erfc?|fmod|remainder|fma|fmax|fmin"
    r"|floor|ceil|trunc|round|rint|nearbyint|ldexp|hypot)f?"
)
_LOADER_FUNCTIONS = re.compile(r"dl(open|sym|close|error)")
_HOST_FLAGS = {"aarch64": ("-mno-outline-atomics", "-ffixed-x18"), "x86_64": ()}

# QNX renumbers its C library with each release. Every program has it loaded already, so it is not named (None).
_LIBRARIES: dict[str, dict[re.Pattern[str], str | None]] = {
    "android": {_C_FUNCTIONS: "libc.so", _MATH_FUNCTIONS: "libm.so", _LOADER_FUNCTIONS: "libdl.so"},
    "qnx": {_C_FUNCTIONS: None, _MATH_FUNCTIONS: "libm.so.3", _LOADER_FUNCTIONS: None},
}


class FreestandingLinker(Linker):
    title = "ziglang, without the system's kit"

    def compiler(self) -> Command:
        system = [self.target.triple] if self.target.os == "android" else [f"{self.target.host}-none-elf", "-D__QNX__"]
        headers = ["-nostdinc", "-isystem", str(zig_program().parent / "lib" / "include")]
        bare = ["-ffreestanding", "-fno-stack-protector", *_HOST_FLAGS[self.target.host], *headers]
        return [zig_program(), "clang", "-target", *system, *bare, *C_FLAGS]

    def library(self, code: UnlinkedCode, out: Path) -> list[Path]:
        objects = [*(self._compile(source, code.folder) for source in code.sources), *code.objects]
        objects += self.shared_objects(code.shared)
        exports = f"--version-script={self.export_list(code)}"
        self._link(out, out.name, [*objects, exports])
        if stubs := self._stubs(read_elf(out).imports, code.folder):
            self._link(out, out.name, [*objects, exports, *stubs])
        return [out]

    def program(
        self, source: Path, library: Path, out: Path, code: UnlinkedCode | None = None, shared: Shared = ()
    ) -> bool:
        """Android's kernel is Linux, so it runs a static program, which holds the library's code."""
        if self.target.os != "android" or code is None or code.loads_libraries:
            return False
        compiler: Command = [zig_program(), "cc", "-target", f"{self.target.host}-linux-musl", "-mcpu=baseline"]
        objects = [*code.objects, *self.shared_objects([*code.shared, *shared], compiler)]
        inputs: Command = ["-I", code.folder, source, *code.sources, *objects]
        self.link([*compiler, "-static", "-s", *C_FLAGS, *inputs], out, source.parent)
        return True

    def _compile(self, source: Path, folder: Path) -> Path:
        compiled = folder / f"{source.stem}.{self.target.os}.o"
        self.run([*self.compiler(), "-I", folder, "-c", source, "-o", compiled], folder)
        return compiled

    def _link(self, out: Path, name: str, inputs: Command) -> None:
        flags = ["-shared", "-s", "-soname", name, "--hash-style=both", "--eh-frame-hdr", "--no-rosegment"]
        flags += ["-z", self.page_alignment, "-z", "now", "-z", "noexecstack"]
        self.link([zig_program(), "ld.lld", *flags, *inputs], out, out.parent)

    def _stubs(self, imports: set[str], folder: Path) -> list[Path]:
        stubs = []
        for pattern, library in _LIBRARIES[self.target.os].items():
            names = sorted(filter(pattern.fullmatch, imports))
            imports = imports - set(names)
            if names and library:
                source = folder / f"stub_{library.partition('.')[0]}.c"
                stub = '__attribute__((visibility("default"))) void {}(void) {{}}\n'
                source.write_text("".join(map(stub.format, names)), encoding="utf-8")
                self._link(source.with_suffix(".so"), library, [self._compile(source, folder)])
                stubs.append(source.with_suffix(".so"))
        if imports:
            raise StudioError(
                f"The library needs {', '.join(sorted(imports))}, which {self.target.title} may not have.",
                "Set the Android NDK or the QNX compiler in the build's settings, and build again.",
            )
        return stubs
