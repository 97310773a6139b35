"""The header, and the self-test: one folder that finishes the check on the device."""

import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from studio.core.backends.library import error_codes
from studio.core.backends.library.counts import with_padding
from studio.core.backends.library.linking import FreestandingLinker, Linker, UnlinkedCode
from studio.core.backends.library.manifest import Manifest, Tensor
from studio.core.backends.library.templates import render
from studio.core.jobs import StudioError
from studio.core.model.specs import format_shape
from studio.core.runtime import Arrays

RESULTS_SUFFIX, TIMES_FILE = ".results.npz", "times.bin"
MAX_SAMPLES, MAX_SAMPLE_BYTES = 16, 256 << 20
# Relative errors (L2) of an output: of the worst sample, and, at reduced precision, of all samples together.
# Between the two, the self-test leaves the verdict to a comparison of the answers.
_SAME_BELOW, _UNDECIDED_BELOW = 1e-3, 0.25

Case = tuple[Arrays, Arrays | None]  # inputs, and the outputs to expect


def write_header(manifest: Manifest, folder: Path) -> Path:
    errors = error_codes.header_errors(manifest.target.uses_opencl)
    return render("library.h.j2", folder / f"{manifest.model.name}.h", manifest=manifest, **errors)


def sample_count(manifest: Manifest) -> int:
    """The most samples that keep the self-test, and its results with every layer, small enough to copy."""
    each = sum(tensor.bytes for tensor in (*manifest.model.inputs, *manifest.model.outputs, *manifest.build.layers))
    return max(min(MAX_SAMPLES, MAX_SAMPLE_BYTES // max(each, 1), 60_000 // (len(manifest.build.layers) + 1)), 1)


def write_selftest(
    manifest: Manifest,
    libraries: Sequence[Path],
    linker: Linker,
    code: UnlinkedCode,
    cases: Sequence[Case],
    samples: str,
) -> Path:
    folder = libraries[0].with_name(f"{manifest.model.name}_selftest")
    folder.mkdir()
    write_samples(manifest, cases, folder)
    program = write_program(manifest, libraries, linker, folder, code, compares=cases[0][1] is not None)
    render(
        "selftest.txt.j2",
        folder / "README.txt",
        manifest=manifest,
        folder=folder.name,
        samples=samples,
        results=manifest.model.name + RESULTS_SUFFIX,
        has_program=program is not None,
        is_static=program is not None and isinstance(linker, FreestandingLinker),
    )
    return folder


def write_program(
    manifest: Manifest,
    libraries: Sequence[Path],
    linker: Linker,
    folder: Path,
    code: UnlinkedCode | None = None,
    compares: bool = False,
) -> Path | None:
    """Puts the library, its header and the self-test's source in `folder`. Gives the program, if one can be linked."""
    for library in libraries:
        _link_or_copy(library, folder / library.name)
    write_header(manifest, folder)
    source = render(
        "selftest.c.j2",
        folder / "selftest.c",
        manifest=manifest,
        errors=error_codes.MEANINGS,
        results=manifest.model.name + RESULTS_SUFFIX,
        times=TIMES_FILE,
        npy_header=_npy_header,
        compares=compares,
        same_below=_SAME_BELOW,
        undecided_below=_UNDECIDED_BELOW
        if manifest.build.quantized or manifest.build.narrowest_float != "float32"
        else 0,
    )
    program = folder / f"selftest{manifest.target.program_suffix}"
    return program if linker.program(source, folder / libraries[0].name, program, code) else None


def write_samples(manifest: Manifest, cases: Iterable[Case], folder: Path) -> Path:
    with (path := folder / "samples.bin").open("wb") as file:
        for feeds, expected in cases:
            for array in dense_arrays(manifest.model.inputs, feeds):
                array.tofile(file)
            for array in (
                dense_arrays(manifest.model.outputs, with_padding(manifest.model, expected)) if expected else ()
            ):
                array.tofile(file)
    return path


def dense_arrays(tensors: Sequence[Tensor], arrays: Arrays) -> list[np.ndarray]:
    """The arrays in the library's order and dtypes. It takes their sizes on trust, so they are checked here."""
    for tensor in tensors:
        if tensor.name not in arrays:
            raise StudioError(f"There is no value for {tensor.name!r}.", "Give one array for each input.")
        if (shape := arrays[tensor.name].shape) != tensor.shape and max(arrays[tensor.name].size, tensor.size) != 1:
            raise StudioError(
                f"The library takes {format_shape(tensor.shape)} for {tensor.name!r}, not {format_shape(shape)}.",
                "Its sizes were fixed when it was built. Build it again for other sizes.",
            )
    return [np.asarray(arrays[tensor.name], tensor.dtype, order="C") for tensor in tensors]


def _npy_header(dtype: str, shape: tuple[int, ...]) -> str:
    return f"{ {'descr': np.dtype(dtype).str, 'fortran_order': False, 'shape': shape} }\n"


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # another drive, or one that has no hard links
        shutil.copy(source, target)
