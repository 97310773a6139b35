"""Open, save, describe and validate ONNX. Weights stay on disk until someone needs them."""

# ruff: noqa: E402, F401 - these imports are the package's interface
from studio.core.jobs.library_internals import import_onnx_ir_without_sympy

import_onnx_ir_without_sympy()

from studio.core.model.graphs import (
    UniqueNames,
    all_graphs,
    all_nodes,
    constant_of,
    opset_of,
    real_inputs,
)
from studio.core.model.io.reading import open_model
from studio.core.model.io.saving import save_model
from studio.core.model.io.skeleton import Skeleton, copy_model, pack, unpack
from studio.core.model.io.tensors import StoredTensor, store_array, store_weights
from studio.core.model.io.weight_files import WeightFile
from studio.core.model.specs import InputShape, TensorSpec
