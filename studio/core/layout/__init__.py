"""Turns a graph into boxes, groups and routes. Nothing here draws."""

import studio.core.model  # noqa: F401 - before onnx_ir, which it imports in half the time
