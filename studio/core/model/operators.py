"""Operator schemas, and the plain descriptions that the window shows."""

import re
import tomllib
from functools import cache
from typing import Any, cast

import onnx
import onnx_ir as ir
from onnx.defs import OpSchema

from studio.core.jobs import RESOURCES

COMMON_OPSETS = [11, 13, 15, 17, 18, 20]  # what forms offer; any other may be typed


@cache
def schema_for(domain: str, op_type: str, opset: int | None = None) -> OpSchema | None:
    """Return the operator's schema at an opset (by default the newest), or None."""
    try:
        if opset is None:
            return onnx.defs.get_schema(op_type, domain)
        return onnx.defs.get_schema(op_type, min(opset, 2**31 - 1), domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def operator_summary(domain: str, op_type: str) -> str:
    schema = schema_for(domain, op_type)
    if schema is None:
        if domain:
            return f"A custom operator from “{domain}”. It runs only where that extension is installed."
        return "ONNX has no operator of this name."
    return _summaries().get(op_type) or re.split(r"(?<=\.)\s", " ".join((schema.doc or "").split()))[0]


@cache
def _summaries() -> dict[str, str]:
    return tomllib.loads((RESOURCES / "operators.toml").read_text(encoding="utf-8"))


def attribute_kind(definition: OpSchema.Attribute) -> ir.AttributeType:
    return ir.AttributeType(int(cast(int, definition.type)))


def attribute_default(attribute: OpSchema.Attribute) -> Any:
    if attribute.default_value.type == onnx.AttributeProto.UNDEFINED:
        return None
    return ir.serde.deserialize_attribute(attribute.default_value).value


def input_name(node: ir.Node, index: int, opset: int | None = None) -> str:
    return _parameter_name(node.domain, node.op_type, opset, index, is_input=True)


def output_name(node: ir.Node, index: int, opset: int | None = None) -> str:
    return _parameter_name(node.domain, node.op_type, opset, index, is_input=False)


@cache
def _parameter_name(domain: str, op_type: str, opset: int | None, index: int, is_input: bool) -> str:
    schema = schema_for(domain, op_type, opset)
    parameters = [] if schema is None else schema.inputs if is_input else schema.outputs
    if parameters and parameters[-1].option == OpSchema.FormalParameterOption.Variadic and index >= len(parameters) - 1:
        return f"{parameters[-1].name}[{index - len(parameters) + 1}]"
    return parameters[index].name if index < len(parameters) else f"{'input' if is_input else 'output'} {index}"
