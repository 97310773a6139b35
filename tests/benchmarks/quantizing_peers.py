"""Quantizes with NNCF or with ONNX Runtime's own quantizer, for `bench_quantize`: PEER MODEL SAMPLES OUT."""

import logging
import sys
from pathlib import Path

import numpy as np
import onnx

peer, source, folder, out = sys.argv[1:]
feeds = [dict(np.load(path)) for path in sorted(Path(folder).glob("*.npz"))]
logging.disable(logging.WARNING)

if peer == "nncf":
    import nncf

    nncf.disable_logging()
    model = onnx.load(source)
    is_transformer = {"MatMul", "Softmax"} <= {node.op_type for node in model.graph.node}
    kind = nncf.ModelType.TRANSFORMER if is_transformer else None
    preset = nncf.QuantizationPreset.MIXED
    onnx.save(nncf.quantize(model, nncf.Dataset(feeds), preset=preset, subset_size=len(feeds), model_type=kind), out)
else:
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        remaining = iter(feeds)

        def get_next(self):
            return next(self.remaining, None)

    quantization.quantize_static(source, out, Reader(), per_channel=True, activation_type=quantization.QuantType.QUInt8)
