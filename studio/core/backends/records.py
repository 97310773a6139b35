"""What a model knows of itself, for a file of another format to carry and for its engine to be told."""

from collections.abc import Mapping

import onnx_ir as ir

from studio.core.data import preprocessing_of
from studio.core.data.metadata import OWN_PREFIX, apply_records, others_metadata
from studio.core.runtime import Engine
from studio.core.runtime.ort.layers import STAND_IN_KEY
from studio.core.tasks import records_for_artifact


def portable_records(model: ir.Model) -> dict[str, str]:
    own = {key: text for key, text in model.metadata_props.items() if key.startswith(OWN_PREFIX)}
    own.pop(STAND_IN_KEY, None)
    return others_metadata(model.metadata_props) | own | records_for_artifact(model)


def model_holding(records: Mapping[str, str]) -> ir.Model:
    """A model with no graph, for the functions that read and change a model's records."""
    return ir.Model(ir.Graph([], [], nodes=[]), ir_version=0, metadata_props=dict(records))


def describe(engine: Engine, records: Mapping[str, str]) -> None:
    apply_records(engine, records)
    engine.preprocessing = preprocessing_of(model_holding(records))
