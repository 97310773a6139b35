"""The CPU compiler: an ONNX model of fixed shapes in; object code, weights and a C driver out.

It imports TVM, and so runs in a worker. Start at `entry`.
"""

from studio.core.jobs.library_internals import import_tvm_without_torch

import_tvm_without_torch()
