"""Setting a node's attributes."""

from typing import Any

import onnx_ir as ir
from onnx.defs import OpSchema
from pydantic import Field, ValidationError

from studio.core.jobs.errors import StudioError, error_prefix
from studio.core.model.formatting import attribute_text
from studio.core.model.operators import attribute_kind, schema_for
from studio.core.model.subgraphs import node_label
from studio.core.steps.edit.addresses import NodeRef
from studio.core.steps.edit.literals import Constant, parse_int, parse_number, tokens
from studio.core.steps.edit.value_types import data_type
from studio.core.steps.edit.workspace import Edit, Workspace

Kind = ir.AttributeType
TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "stash_type")
EDITABLE_KINDS = (Kind.INT, Kind.FLOAT, Kind.STRING, Kind.INTS, Kind.FLOATS, Kind.STRINGS, Kind.TENSOR)

# ONNX lists these only in its prose.
_CHOICES = {
    "auto_pad": "NOTSET SAME_UPPER SAME_LOWER VALID",
    "coordinate_transformation_mode": "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric "
    "tf_half_pixel_for_nn tf_crop_and_resize",
    "nearest_mode": "round_prefer_floor round_prefer_ceil floor ceil",
    "keep_aspect_ratio_policy": "stretch not_larger not_smaller",
    "padding_mode": "zeros border reflection",
    "approximate": "none tanh",
    "Resize.mode": "nearest linear cubic",
    "Upsample.mode": "nearest linear",
    "Pad.mode": "constant reflect edge wrap",
    "DepthToSpace.mode": "DCR CRD",
    "RoiAlign.mode": "avg max",
    "RoiAlign.coordinate_transformation_mode": "half_pixel output_half_pixel",
    "GridSample.mode": "linear nearest cubic bilinear bicubic",
    "BitShift.direction": "LEFT RIGHT",
    "direction": "forward reverse bidirectional",
    "ScatterND.reduction": "none add mul max min",
    "ScatterElements.reduction": "none add mul max min",
}
BOOL_ATTRIBUTES = frozenset(
    [
        "keepdims",
        "transA",
        "transB",
        "ceil_mode",
        "count_include_pad",
        "allowzero",
        "noop_with_empty_axes",
        "largest",
        "sorted",
        "fmod",
        "exclusive",
        "reverse",
        "select_last_index",
        "align_corners",
        "antialias",
        "exclude_outside",
        "training_mode",
        "upper",
        "saturate",
        "new_axis",
        "linear_before_reset",
        "input_forget",
        "center_point_box",
        "detect_negative",
        "detect_positive",
    ]
)


def string_choices(op_type: str, name: str) -> list[str]:
    return _CHOICES.get(f"{op_type}.{name}", _CHOICES.get(name, "")).split()


class SetAttribute(Edit):
    """Sets one attribute of a node, or returns it to its default."""

    id = "set-attribute"
    title = "Set an attribute"

    node: NodeRef = Field(title="Node", description="The node to change.")
    name: str = Field(min_length=1, title="Attribute", description="The attribute's name, such as strides.")
    value: Any = Field(title="Value", description="A number, a word or a list. null removes the attribute.")

    def edit(self, work: Workspace) -> str:
        node = work.node(self.node)
        work.changed(node)
        existing = node.attributes.get(self.name)
        if self.value is None:
            if existing is None:
                raise StudioError(f"{node_label(node)} has no attribute “{self.name}” to remove.", "Check the name.")
            if existing.type in (Kind.GRAPH, Kind.GRAPHS):
                raise StudioError(f"“{self.name}” is a body, and cannot be removed.", "Delete the node instead.")
            del node.attributes[self.name]
            return f"Removed {self.name} from {node_label(node)}"
        schema = schema_for(node.domain, node.op_type, work.opset(node.graph, node.domain))
        attribute = make_attribute(self.name, self.value, schema, existing)
        if schema is not None and node.op_type == "Constant":  # it holds its value in just one of its attributes
            node.attributes.clear()
        node.attributes[self.name] = attribute
        return f"Set {self.name} of {node_label(node)} to {attribute_text(attribute, 8)}"


def make_attribute(name: str, raw: Any, schema: OpSchema | None, existing: ir.Attr | None = None) -> ir.Attr:
    if schema is not None and name not in schema.attributes:
        advice = f"Its attributes are: {', '.join(sorted(schema.attributes))}." if schema.attributes else "It has none."
        if name in [parameter.name for parameter in schema.inputs]:
            advice = f"In this opset, {name} is one of its inputs: connect a constant to it."
        raise StudioError(f"{schema.name} has no attribute “{name}”.", advice)
    attr_type = attribute_kind(schema.attributes[name]) if schema else existing.type if existing else _infer_type(raw)
    if attr_type not in EDITABLE_KINDS:
        raise StudioError(f"“{name}” holds a {attr_type.name.lower()}, which cannot be typed.", "Open it to edit it.")
    with error_prefix(f"{name}: "):
        return ir.Attr(name, attr_type, _parse_value(name, raw, attr_type, schema.name if schema else "", existing))


def _infer_type(raw: Any) -> ir.AttributeType:
    if isinstance(raw, dict | Constant):
        return Kind.TENSOR
    entries = raw if isinstance(raw, list | tuple) else [raw]
    types = {type(entry) for entry in entries}
    single = "STRING" if str in types else "FLOAT" if float in types else "INT"
    return Kind.__members__[single + ("S" if entries is raw else "")]


def _parse_value(name: str, raw: Any, attr_type: ir.AttributeType, op_type: str, existing: ir.Attr | None) -> Any:
    if attr_type == Kind.TENSOR:
        return _parse_tensor(raw, existing.value if existing is not None and existing.type == attr_type else None)
    if attr_type == Kind.STRINGS:
        return [str(word).strip() for word in (raw.split(",") if isinstance(raw, str) else tokens(raw))]
    if attr_type == Kind.STRING:
        if isinstance(raw, list | dict):
            raise StudioError("It takes one word, not a list.", "Give one word.")
        return next((word for word in string_choices(op_type, name) if word.lower() == str(raw).lower()), str(raw))
    if attr_type == Kind.INT and name in TYPE_ATTRIBUTES and isinstance(raw, str) and not raw.strip().isdigit():
        return int(data_type(raw))
    is_int = attr_type in (Kind.INT, Kind.INTS)
    numbers = [parse_int(word) if is_int else float(parse_number(word)) for word in tokens(raw)]
    if attr_type in (Kind.INTS, Kind.FLOATS):
        return numbers
    if len(numbers) != 1:
        raise StudioError(f"It takes one number, and {len(numbers)} were given.", "Write decimals with a point: 0.5.")
    return numbers[0]


def _parse_tensor(raw: Any, existing: ir.TensorProtocol | None) -> ir.TensorProtocol:
    try:
        constant = Constant.model_validate(raw) if isinstance(raw, dict | Constant) else Constant(values=raw)
    except ValidationError:
        raise StudioError("It takes a tensor.", 'Write it as {"values": [1, 2], "dtype": "int64"}.') from None
    return constant.tensor(existing.dtype if existing is not None else None)
