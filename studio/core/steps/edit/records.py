"""A model's record of its preprocessing and its class names holds only while it keeps its ends."""

import onnx_ir as ir

from studio.core.samples import Preprocessing, set_class_names, set_preprocessing
from studio.core.samples.preprocessing import _CLASS_NAMES_KEY, _RECORD_KEY


def keep_records(model: ir.Model, preprocessing: Preprocessing | None, class_names: list[str]) -> None:
    if preprocessing:
        set_preprocessing(model, preprocessing)
    else:
        model.metadata_props.pop(_RECORD_KEY, None)
    if class_names:
        set_class_names(model, class_names)
    else:
        model.metadata_props.pop(_CLASS_NAMES_KEY, None)
