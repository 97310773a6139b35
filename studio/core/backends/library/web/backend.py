"""Builds a library for the browser."""

from pathlib import Path

from studio.core.backends.library.backend import LibraryBackend
from studio.core.backends.library.web.files import write_module, write_page
from studio.core.runtime.timing import measure

_TIMING_SECONDS = 0.3


class WebBackend(LibraryBackend):
    def emit_after_check(self, folder: Path) -> list[Path]:
        manifest = self._manifest
        if self.comparison and self.comparison.outputs:
            with self.engine() as engine:
                manifest.check.timing = measure(engine, self._samples[0].feeds, _TIMING_SECONDS)[0]
        written = [*write_module(manifest, folder), write_page(manifest, folder), manifest.write(folder)]
        return written + self._copy_listing(folder)
