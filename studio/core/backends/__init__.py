"""Backends write an artifact from a model, and run what they wrote."""

import studio.core.model  # noqa: F401 - before onnx_ir, which it imports in half the time
