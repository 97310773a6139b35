"""An open model with its history, its project of variants, recipes and recovery files."""

import studio.core.model  # noqa: F401 - before onnx_ir, which it imports in half the time

PROJECT_SUFFIX = ".project.json"
