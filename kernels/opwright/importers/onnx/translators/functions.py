"""Operators that ONNX defines as functions of others, and that run as ONNX's own function bodies."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import onnx.defs
from onnx import FunctionProto, NodeProto, TypeProto, helper

from opwright.core.dtypes import Array, DType
from opwright.importers.onnx.context import NodeContext, Subgraph, invalid
from opwright.importers.onnx.reader import NodeReader
from opwright.importers.onnx.registry import ANY, FLAG, NO_EFFECT, translates
from opwright.importers.onnx.scopes import Scope

_REDUCTIONS = ("none", "sum", "mean")
_MOST_BODIES = 256

_InputType = tuple[DType, int] | None
"""The type and the rank, or None for an input that is left out."""


def _type_proto(described: _InputType) -> TypeProto:
    if described is None:
        return TypeProto()
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(described[0].numpy), [None] * described[1])


def _serialized_function(call: NodeProto, opset: int, types: tuple[_InputType, ...]) -> bytes:
    schema: Any = onnx.defs.get_schema(call.op_type, opset)
    versions = schema.function_opset_versions or schema.context_dependent_function_opset_versions
    version = max((it for it in versions if it <= opset), default=min(versions))
    if schema.has_function:
        return bytes(schema.get_function_with_opset_version(version))
    described = [_type_proto(it).SerializeToString() for it in types]
    try:
        body = schema.get_context_dependent_function_with_opset_version(version, call.SerializeToString(), described)
    except (RuntimeError, onnx.shape_inference.InferenceError) as error:
        raise invalid(f"its attributes and inputs do not fit together: {str(error)[:300]}") from None
    if not body:
        raise invalid("its attributes and inputs do not fit together")
    return bytes(body)


@lru_cache(_MOST_BODIES)
def _body(
    op_type: str,
    opset: int,
    attributes: tuple[tuple[str, Any], ...],
    types: tuple[_InputType, ...],
    wanted: tuple[bool, ...],
) -> tuple[Subgraph, Mapping[str, Array]]:
    """The function's nodes and its constants."""
    inputs = [f"input {index}" if described else "" for index, described in enumerate(types)]
    outputs = [f"output {index}" if named else "" for index, named in enumerate(wanted)]
    call = helper.make_node(op_type, inputs, outputs, **dict(attributes))
    function, reader = FunctionProto.FromString(_serialized_function(call, opset, types)), NodeReader(lambda path: None)
    scope = Scope({"": opset}).call(function, inputs, outputs, {it.name: it for it in call.attribute}, f"{op_type}/")
    body = reader.subgraph_of(function.node, inputs, outputs, scope)
    reader.stop_if_broken()
    return body, reader.constants


@translates("AffineGrid", align_corners=FLAG)
@translates("BlackmanWindow HammingWindow HannWindow", periodic=FLAG, output_datatype=ANY, alpha=ANY, beta=ANY)
@translates("CenterCropPad", axes=ANY)
@translates("GroupedMatMul", transB=ANY)
@translates(
    "LinearAttention",
    update_rule=("linear", "gated", "delta", "gated_delta"),
    chunk_size=NO_EFFECT,
    scale=ANY,
    q_num_heads=ANY,
    kv_num_heads=ANY,
    v_num_heads=ANY,
)
@translates("LogCumSumExp", axis=ANY)
@translates("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", reduction=_REDUCTIONS, ignore_index=ANY)
@translates("Pack Unpack", axis=ANY, bits=ANY, radix=ANY, group_size=ANY, output_type=ANY)
@translates("Shrink", bias=ANY, lambd=ANY)
def expand_function(node: NodeContext) -> list[Any]:
    tensors = [node.optional(index) for index in range(len(node.inputs))]
    types = tuple(it and (it.dtype, it.rank) for it in tensors)
    body, constants = _body(node.op_type, node.opset, tuple(node.attributes.items()), types, node.wanted)
    outer = {name: node.builder.constant(constants[name]) for name in body.captured}
    return body.translate(node.builder, outer, tensors)
