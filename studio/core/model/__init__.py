"""Open, save, describe and validate ONNX. Weights stay on disk until someone needs them."""

from studio.core.model import lazy_sympy  # noqa: F401 - must come before onnx_ir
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

__all__ = [
    "InputShape",
    "Skeleton",
    "StoredTensor",
    "TensorSpec",
    "UniqueNames",
    "WeightFile",
    "all_graphs",
    "all_nodes",
    "constant_of",
    "copy_model",
    "open_model",
    "opset_of",
    "pack",
    "real_inputs",
    "save_model",
    "store_array",
    "store_weights",
    "unpack",
]
