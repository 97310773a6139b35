"""The jobs that users ask for: options in, result out."""

import studio.core.model  # noqa: F401 - before onnx_ir, which it imports in half the time
