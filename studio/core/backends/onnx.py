"""Writes a model as an ONNX file."""

from collections.abc import Callable
from pathlib import Path

from studio.core.backends.base import ConvertBackend
from studio.core.formats import all_formats
from studio.core.jobs import StudioError
from studio.core.model import open_model, save_model
from studio.core.runtime import Engine, OnnxEngine


def check_onnx_name(out: Path | None) -> Path | None:
    """Under another format's suffix, an ONNX file would pass for a conversion that was never made."""
    for known in all_formats():
        if out and not known.is_native and known.has_suffix(out):
            raise StudioError(
                f"{out.name} is a name for {known.title}, but what is written is ONNX.", "End the name in .onnx."
            )
    return out


class OnnxBackend(ConvertBackend):
    """With no `out`, it checks the model and writes nothing."""

    title, suffix, patterns, is_native = "ONNX", ".onnx", "*.onnx", True

    @classmethod
    def files_for(cls, out: Path) -> list[Path]:
        check_onnx_name(out)
        return [out]

    def emit(self, folder: Path) -> list[Path]:
        return save_model(self.model, folder / self.targets[0].name)

    def engine(self) -> Engine:
        model = open_model(self.files[0]) if self.files and self.files[0].exists() else self.model
        return OnnxEngine(model, self.targets[0].name if self.targets else "the result")

    def write(self, verify: Callable[[], None]) -> None:
        """Saves in place, since the name of the external data depends on the files that are there."""

        def verify_saved(partial: Path) -> None:
            self.files = [partial]
            verify()

        if self.targets:
            self.files = save_model(self.model, self.targets[0], verify_saved)
        else:
            verify()
