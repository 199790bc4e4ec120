"""One NodeProto, checked against its schema and its translator."""

from collections.abc import Mapping
from typing import Any

import onnx.defs
from onnx import AttributeProto, GraphProto, NodeProto, SparseTensorProto, TensorProto

from opwright.core.schema import quote
from opwright.importers.onnx.context import invalid, require, unsupported
from opwright.importers.onnx.protos import domain_of, text, unknown_fields
from opwright.importers.onnx.registry import (
    NEWEST_OPSET,
    OLDEST_OPSET,
    Signature,
    Translator,
    Unrestricted,
    plain_value,
    standard_signature,
    translators,
)
from opwright.importers.onnx.tensors import DTYPES, TensorReader, type_name

_TYPE_ATTRIBUTES = ("to", "output_dtype", "output_datatype", "dtype")
_HINTS = {
    "com.microsoft.nchwc": "; ONNX Runtime laid this model out for one processor, so save it at ORT_ENABLE_EXTENDED"
}


def find_translator(node: NodeProto, opsets: Mapping[str, int]) -> tuple[Translator, Signature]:
    domain, op_type = domain_of(node.domain), text(node.op_type)
    translator = translators().get((domain, op_type))
    if translator is None:
        name = f"{domain}.{op_type}" if domain else op_type
        raise unsupported(f"the operator {quote(name)} is not supported{_HINTS.get(domain, '')}")
    if domain and translator.signature:
        return translator, translator.signature
    require(domain in opsets, "the model does not say which opset it uses")
    if not OLDEST_OPSET <= opsets[domain] <= NEWEST_OPSET and not _unchanged_since(op_type, opsets[domain]):
        raise unsupported(f"opset {opsets[domain]} is outside those supported, {OLDEST_OPSET} to {NEWEST_OPSET}")
    signature = standard_signature(op_type, opsets[domain]) or translator.signature
    if signature is None:
        raise invalid(f"opset {opsets[domain]} has no such operator")
    return translator, signature


def _unchanged_since(op_type: str, opset: int) -> bool:
    try:
        return 0 < onnx.defs.get_schema(op_type, OLDEST_OPSET).since_version <= opset < OLDEST_OPSET
    except onnx.defs.SchemaError:
        return False


def checked_attributes(
    node: NodeProto,
    given: Mapping[str, AttributeProto],
    translator: Translator,
    signature: Signature,
    reader: TensorReader,
) -> dict[str, Any]:
    """With the defaults filled in, and tensors read. Whatever the translator would overlook is refused by name."""
    faults = [
        *_checked_ports("input", list(node.input), signature.inputs, translator.refused_inputs),
        *_checked_ports("output", list(node.output), signature.outputs, translator.refused_outputs),
        *unknown_fields(node),
    ]
    for index in signature.required_inputs:
        # Exporters leave out Resize's roi and scales even in opset 11, which requires them.
        require(node.op_type == "Resize" or node.input[index], f"its input {index} is missing")
    for name in signature.required:
        require(name in given, f"its attribute {name} is missing")
    values = dict(signature.defaults)
    for name, attribute in given.items():
        if name not in signature.kinds:
            faults.append(f"the attribute {quote(name)}")
            continue
        kinds = [AttributeProto.AttributeType.Name(kind) for kind in (signature.kinds[name], attribute.type)]
        require(kinds[0] == kinds[1], f"its attribute {name} must be {kinds[0]}, not {kinds[1]}")
        value = plain_value(attribute)
        if name in signature.defaults and value == signature.defaults[name]:
            continue
        if fault := _fault_in(name, value, translator):
            faults.append(fault)
        elif isinstance(value, TensorProto):
            value = reader.dense(value)
        elif isinstance(value, SparseTensorProto):
            value = reader.sparse(value)
        values[name] = value
    if faults:
        raise unsupported(f"{' and '.join(faults)} {'is' if len(faults) == 1 else 'are'} not supported")
    return values


def _checked_ports(side: str, names: list[str], allowed: range, refused: Mapping[int, str]) -> list[str]:
    """Checks how many there are, and gives those that are not supported."""
    most = f" to {allowed[-1]}" if 1 < len(allowed) < 2**30 else " or more" if len(allowed) > 1 else ""
    require(len(names) in allowed, f"it has {len(names)} {side}s, but takes {allowed[0]}{most}")
    return [f"the {side} {refused[index]}" for index, name in enumerate(names) if name and index in refused]


def _fault_in(name: str, value: Any, translator: Translator) -> str:
    if name not in translator.handled:
        return f"the attribute {quote(name)}"
    if isinstance(value, GraphProto):
        return ""
    if isinstance(value, TensorProto | SparseTensorProto):
        code = (value if isinstance(value, TensorProto) else value.values).data_type
        return "" if code in DTYPES else f"a tensor of type {type_name(code)}"
    if name in _TYPE_ATTRIBUTES and value not in DTYPES and (value or name == "to"):
        return f"the type {type_name(value)} for {name}"
    handled = translator.handled[name]
    items = value if isinstance(value, tuple) else (value,)
    return "" if isinstance(handled, Unrestricted) or all(it in handled for it in items) else f"{name} = {quote(value)}"
