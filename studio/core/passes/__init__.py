"""Graph transformations that steps, readers and backends share."""

import studio.core.model  # noqa: F401 - before onnx_ir, which it imports in half the time
