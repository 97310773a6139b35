"""The OpenCL compiler: TVM writes the kernels, and a small C driver runs them. Runs in a worker; start at `entry`."""

from studio.core.jobs.library_internals import import_tvm_without_torch

import_tvm_without_torch()
