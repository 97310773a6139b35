"""The error codes of built libraries: the compiler's, and those that OpenCL adds."""

from studio.core.build.compiler.result import OPEN_ERRORS, RUN_ERRORS

LACKS_INSTRUCTIONS, NO_OPENCL = 3, 6

_OPENCL_OPEN_ERRORS = {
    1: OPEN_ERRORS[1],
    2: OPEN_ERRORS[2],
    NO_OPENCL: "No OpenCL driver with a device was found.",
    7: "The OpenCL driver could not compile the kernels.",
}
_OPENCL_RUN_ERRORS = {**RUN_ERRORS, 8: "The OpenCL device could not run a kernel."}

ALL_ERRORS = {**OPEN_ERRORS, **_OPENCL_OPEN_ERRORS, **_OPENCL_RUN_ERRORS}


def open_errors(accelerator: str) -> dict[int, str]:
    return _OPENCL_OPEN_ERRORS if accelerator == "gpu" else OPEN_ERRORS


def run_errors(accelerator: str) -> dict[int, str]:
    return _OPENCL_RUN_ERRORS if accelerator == "gpu" else RUN_ERRORS
