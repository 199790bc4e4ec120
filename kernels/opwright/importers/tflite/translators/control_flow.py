"""Builtins that call subgraphs or use variables. Linking has already turned the variables into tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

from opwright.core.status import refusal
from opwright.graph.builder import Builder
from opwright.graph.control_flow import inline, loop
from opwright.graph.form import Tensor
from opwright.importers.tflite.context import Callee, NodeContext
from opwright.importers.tflite.registry import builtin


def _call(builder: Builder, callee: Callee, arguments: Sequence[Any], constants: Mapping[str, Any]) -> list[Tensor]:
    if len(arguments) != len(callee.inputs):
        message = f"it gives {len(arguments)} tensors to a subgraph that takes {len(callee.inputs)}"
        raise refusal("input_count", "inputs", message)
    known = {**constants, **dict(zip(callee.inputs, arguments))}
    return [tensor for tensor in inline(builder, callee.nodes, known, callee.outputs) if tensor]


def _callees(node: NodeContext) -> Sequence[Callee]:
    if not node.callees:
        raise refusal("required", "options", "it has no options that name its subgraph")
    return node.callees


@builtin("CALL_ONCE", "CallOnceOptions", "init_subgraph_index")
@builtin(
    "STABLEHLO_COMPOSITE",
    "StableHLOCompositeOptions",
    "name decomposition_subgraph_index composite_attributes version",
)
def _subgraph(node: NodeContext) -> list[Tensor]:
    return _call(node.builder, _callees(node)[0], node.inputs, node.callee_constants)


@builtin("IF", "IfOptions", "then_subgraph_index else_subgraph_index")
def _if(node: NodeContext) -> list[Tensor]:
    return _call(node.builder, _callees(node)[0 if node.number(0) else 1], node.inputs[1:], node.callee_constants)


@builtin("WHILE", "WhileOptions", "cond_subgraph_index body_subgraph_index")
def _while(node: NodeContext) -> list[Tensor]:
    (condition, body), names = _callees(node), list(node.callee_constants)

    def goes_on(builder: Builder, carried: Sequence[Tensor], constants: Mapping[str, Any]) -> Tensor:
        if len(results := _call(builder, condition, carried, constants)) != 1:
            raise refusal("output_count", "outputs", f"its condition gives {len(results)} tensors, not one")
        return results[0]

    def iterate(builder: Builder, _: Tensor, carried: list[Tensor], captured: list[Any]) -> Any:
        constants = dict(zip(names, captured))
        following = _call(builder, body, carried, constants)
        return goes_on(builder, following, constants), following, ()

    initial = [node[index] for index in range(len(node.inputs))]
    first = goes_on(node.builder, initial, node.callee_constants)
    return loop(node.builder, iterate, initial, list(node.callee_constants.values()), condition=first)


@builtin("VAR_HANDLE", "VarHandleOptions", "container shared_name")
def _var_handle(node: NodeContext) -> list[Tensor]:
    return []


@builtin("READ_VARIABLE")
@builtin("ASSIGN_VARIABLE")
def _copy(node: NodeContext) -> Tensor:
    return node[0]
