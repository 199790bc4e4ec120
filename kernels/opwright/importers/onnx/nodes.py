"""One NodeProto, checked against its schema and its translator."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import onnx.defs
from onnx import AttributeProto, GraphProto, NodeProto, SparseTensorProto, TensorProto

from opwright.core.schema import quote
from opwright.graph.builder import Builder
from opwright.graph.form import GraphNode, Tensor
from opwright.importers.onnx.context import CheckedNode, NodeContext, invalid, require, unsupported
from opwright.importers.onnx.registry import (
    NEWEST_OPSET,
    OLDEST_OPSET,
    Signature,
    Translator,
    plain_value,
    standard_signature,
    translators,
)
from opwright.importers.onnx.tensors import DTYPES, TensorReader, type_name

_TYPE_ATTRIBUTES = ("to", "output_dtype", "output_datatype", "dtype")


class Subgraph(NamedTuple):
    """Nodes that one node stands for, such as a branch of If."""

    nodes: Sequence[GraphNode]
    outputs: Sequence[str]

    def translate(self, builder: Builder, known: Mapping[str, Tensor | None]) -> list[Tensor | None]:
        tensors = dict(known)
        for node in self.nodes:
            assert node.translate
            results = node.translate(builder, [tensors[name] if name else None for name in node.inputs])
            tensors |= zip(node.outputs, [results] if isinstance(results, Tensor) else results)
        return [tensors[name] if name else None for name in self.outputs]


def text(field: str | bytes) -> str:
    """Protobuf hands over a string that is not UTF-8 as bytes."""
    return field if isinstance(field, str) else field.decode(errors="backslashreplace")


def domain_of(field: str) -> str:
    return "" if field == "ai.onnx" else text(field)


def find_translator(node: NodeProto, opsets: Mapping[str, int]) -> tuple[Translator, Signature]:
    domain, op_type = domain_of(node.domain), text(node.op_type)
    translator = translators().get((domain, op_type))
    if translator is None:
        raise unsupported(f"the operator {quote(f'{domain}.{op_type}' if domain else op_type)} is not supported")
    if translator.signature:
        return translator, translator.signature
    require(domain in opsets, "the model does not say which opset it uses")
    if not OLDEST_OPSET <= opsets[domain] <= NEWEST_OPSET and not _unchanged_since(op_type, opsets[domain]):
        raise unsupported(f"opset {opsets[domain]} is outside those supported, {OLDEST_OPSET} to {NEWEST_OPSET}")
    signature = standard_signature(op_type, opsets[domain])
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
    """With the defaults filled in, and tensors read."""
    for side, count, allowed in (
        ("inputs", len(node.input), signature.inputs),
        ("outputs", len(node.output), signature.outputs),
    ):
        most = f" to {allowed[-1]}" if 1 < len(allowed) < 2**30 else " or more" if len(allowed) > 1 else ""
        require(count in allowed, f"it has {count} {side}, but takes {allowed[0]}{most}")
    for name in signature.required:
        require(name in given, f"its attribute {name} is missing")
    values, faults = dict(signature.defaults), []
    if translator.most_outputs and any(node.output[translator.most_outputs :]):
        faults.append("the outputs that only training gives")
    for name, attribute in given.items():
        if name not in translator.handled or name not in signature.kinds:
            faults.append(f"the attribute {quote(name)}")
            continue
        kinds = [AttributeProto.AttributeType.Name(kind) for kind in (signature.kinds[name], attribute.type)]
        require(kinds[0] == kinds[1], f"its attribute {name} must be {kinds[0]}, not {kinds[1]}")
        values[name] = value = plain_value(attribute)
        if fault := _fault_in(name, value, translator):
            faults.append(fault)
        elif isinstance(value, TensorProto):
            values[name] = reader.dense(value)
        elif isinstance(value, SparseTensorProto):
            values[name] = reader.sparse(value)
    if faults:
        raise unsupported(f"{' and '.join(faults)} {'is' if len(faults) == 1 else 'are'} not supported")
    return values


def _fault_in(name: str, value: Any, translator: Translator) -> str:
    if isinstance(value, GraphProto):
        return ""
    if isinstance(value, TensorProto | SparseTensorProto):
        code = (value if isinstance(value, TensorProto) else value.values).data_type
        return "" if code in DTYPES else f"a tensor of type {type_name(code)}"
    if name in _TYPE_ATTRIBUTES and value not in DTYPES and (value or name == "to"):
        return f"the type {type_name(value)}"
    handled = translator.handled[name]
    items = value if isinstance(value, tuple) else (value,)
    return "" if handled is None or all(item in handled for item in items) else f"{name} = {quote(value)}"


def translate(
    translator: Translator, checked: CheckedNode, builder: Builder, inputs: list[Tensor | None]
) -> list[Tensor | None]:
    try:
        results = translator.translate(NodeContext(checked, builder, inputs))
    except (IndexError, OverflowError, ValueError, ZeroDivisionError) as error:
        # Translators name the usual mistakes themselves. A damaged file can hold any other.
        shapes = [tensor and list(tensor.shape) for tensor in inputs[:10]]
        raise invalid(f"its attributes and its inputs, {shapes}, do not fit together: {error}") from error
    listed = [results] if isinstance(results, Tensor) else results
    # In ONNX a tensor has neither layout nor scales: each node that reads it says what it means.
    bare = [tensor and tensor.tagged(layout=None, quantization=None) for tensor in listed]
    return bare[: len(checked.wanted)] + [None] * (len(checked.wanted) - len(bare))
