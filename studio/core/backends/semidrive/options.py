"""The options that only SlimAI and SemiDrive's sdnn_build have."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from studio.core.backends.library.options import LibraryOptions
from studio.core.backends.registry import BACKENDS
from studio.core.devices.target import SYSTEM_TITLES
from studio.core.jobs import StudioError
from studio.core.jobs.options import Advanced, FilePicker, Flag, Options, RunsCode

SECTION = "SlimAI and sdnn_build"
SYSTEMS = ("linux", "android", "qnx")
NOTICE = "Only libraries that sdnn_build makes load in SemiDrive's runtime or in sdnn_test. Model Studio's own do not."


class SemiDriveOptions(LibraryOptions):
    section: ClassVar[str] = SECTION

    cfg: Annotated[Path | None, Advanced(), FilePicker("open", "Quantization file (*.cfg *.ini);;All files (*)")] = (
        Field(
            None,
            title="Quantization file",
            description="sdnn_build's .cfg file: preprocessing, calibration pictures and accuracy level.",
        )
    )
    emu: Annotated[bool, Flag("-e"), Advanced()] = Field(
        False, title="Emulate SlimAI", description="Evaluate the quantized model on this computer, layer by layer."
    )
    elf_mode: Annotated[Literal["merge", "separate"] | None, Flag("-m"), Advanced()] = Field(
        None, title="SlimAI program", description="Merge the DSP program into the library, or keep it separate."
    )
    elf_build_off: Annotated[bool, Flag("-b"), Advanced()] = Field(
        False, title="Skip the SlimAI program", description="Do not build the DSP program."
    )
    hand_off: Annotated[bool, Advanced()] = Field(
        False,
        title="Build with sdnn_build",
        description="Let your own sdnn_build make the cpu or gpu library, so that it loads in SemiDrive's runtime.",
    )

    @property
    def for_slimai(self) -> bool:
        return self.accelerator == "slimai"

    @property
    def backend_name(self) -> str:
        """A hand-off goes to SlimAI's backend, whatever the accelerator."""
        system = self.target.os
        return "slimai" if self.hand_off else system if system in BACKENDS["build"] else self.accelerator

    @property
    def vendor_folder(self) -> Path:
        """Where the files that sdnn_build reads are written."""
        return self.folder / "sdnn"

    def refuse_contradictions(self) -> None:
        if self.further_shapes and self.hand_off:
            raise StudioError("sdnn_build takes one size.", "Leave out the further sizes (--also), or the hand-off.")
        if self.quant_bit == "half" and self.hand_off:
            raise StudioError("sdnn_build has no precision half.", "Choose another, or leave out the hand-off.")
        if self.emu and not self.for_slimai:
            raise StudioError("Emulation is for SlimAI only.", "Choose the accelerator slimai, or leave out --emu.")
        if self.for_slimai and self.host == "x86_64" and not self.emu:
            raise StudioError(
                "No x86_64 device has a SlimAI.", "Choose the host aarch64, or add --emu to evaluate it here."
            )
        if (self.for_slimai or self.hand_off) and self.target.os not in SYSTEMS:
            raise StudioError(
                f"sdnn_build has no target for {SYSTEM_TITLES[self.target.os]}.", "Choose linux, android or qnx."
            )
        super().refuse_contradictions()


class SemiDriveTools(Options):
    section: ClassVar[str] = SECTION

    sdnn_build: Annotated[Path | None, Advanced(), RunsCode(), FilePicker("open")] = Field(
        None, title="sdnn_build", description="SemiDrive's compiler, for SlimAI. SDNN_BUILD is used if set."
    )
