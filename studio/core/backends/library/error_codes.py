"""The error codes of built libraries."""

LACKS_INSTRUCTIONS, INDEX_OUT_OF_RANGE, NO_OPENCL, NOT_ALIGNED = 3, 5, 6, 12

MEANINGS = {
    1: "An argument is null.",
    2: "There is not enough memory.",
    LACKS_INSTRUCTIONS: "This processor lacks instructions that the library was built for.",
    4: "The threads could not be started.",
    INDEX_OUT_OF_RANGE: "An index in the input, such as a token number, is out of range.",
    NO_OPENCL: "No OpenCL driver with a device was found.",
    7: "The OpenCL driver could not compile the kernels.",
    8: "The OpenCL device could not run a kernel.",
    9: "The image's width, height, stride or format is not valid.",
    10: "The last image had no box of that number.",
    11: "The library has no such size, or none that is large enough.",
    NOT_ALIGNED: "The arena does not start at a multiple of 16 bytes.",
}


def header_errors(uses_opencl: bool) -> dict[str, dict[int, str]]:
    """The codes that opening, running and the picture functions can return."""
    opening, running = ((1, 2, 6, 7), (1, 5, 8)) if uses_opencl else ((1, 2, 3, 4), (1, 5))
    codes = {"open_errors": opening, "run_errors": running, "picture_errors": sorted((*running, 2, 9, 10))}
    return {kind: {code: MEANINGS[code] for code in listed} for kind, listed in codes.items()}
