"""An open model with its history, recipes and recovery files."""

import studio.core.model  # noqa: F401 - before onnx_ir, which it imports in half the time
