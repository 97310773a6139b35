"""The user's own Android NDK or QNX compiler."""

import shutil
from pathlib import Path

from studio.core.backends.library.linking.base import Linker
from studio.core.devices.target import ANDROID_API, Target
from studio.core.jobs import StudioError
from studio.core.jobs.subprocesses import Command


class NdkLinker(Linker):
    title = "the Android NDK"

    def __init__(self, target: Target, ndk: Path) -> None:
        super().__init__(target)
        found = (shutil.which("clang", path=folder) for folder in ndk.absolute().glob("toolchains/llvm/prebuilt/*/bin"))
        if not (clang := next(filter(None, found), None)):
            raise StudioError(
                f"{ndk} is not an Android NDK: it has no clang under toolchains/llvm/prebuilt.",
                "Choose the NDK's top folder, or clear that setting (and ANDROID_NDK_HOME): none is needed.",
            )
        self._clang = clang

    def compiler(self) -> Command:
        return [self._clang, f"--target={self.target.host}-linux-android{ANDROID_API}"]


class QnxLinker(Linker):
    title = "the QNX compiler"

    def __init__(self, target: Target, compiler: Path) -> None:
        super().__init__(target)
        if not (found := shutil.which(compiler)):
            raise StudioError(
                f"There is no QNX compiler at {compiler}.",
                "Choose qcc in the QNX tools, or clear that setting (and QNX_HOST): none is needed.",
            )
        self._compiler = Path(found).absolute()

    def compiler(self) -> Command:
        if self._compiler.stem.lower() not in ("qcc", "q++"):  # a gcc for one target, such as ntoaarch64-gcc
            return [self._compiler]
        return [self._compiler, {"aarch64": "-Vgcc_ntoaarch64le", "x86_64": "-Vgcc_ntox86_64"}[self.target.host]]
