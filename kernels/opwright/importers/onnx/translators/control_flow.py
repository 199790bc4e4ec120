"""If, Loop and Scan."""

from collections.abc import Sequence
from typing import Any

from opwright.graph.builder import Builder
from opwright.graph.control_flow import loop
from opwright.graph.tensor import Tensor
from opwright.importers.onnx.context import NodeContext, Subgraph, axis_of, require, require_rank, unsupported
from opwright.importers.onnx.registry import ANY, FLAG, translates

_Turn = tuple[Tensor | None, Sequence[Tensor], Sequence[Tensor]]


@translates("If", then_branch=ANY, else_branch=ANY)
def branch(node: NodeContext) -> list[Tensor]:
    body: Subgraph = node.get("then_branch" if node.number(0) else "else_branch")
    return body.translate(node.builder, node.outer)


@translates("Loop", body=ANY)
def while_loop(node: NodeContext) -> list[Tensor]:
    body: Subgraph = node.get("body")
    carried, names, given = (
        [node.value(index) for index in range(2, len(node.inputs))],
        list(node.outer),
        node.optional(1),
    )
    count, shape = len(carried), given.shape if given else ()
    require(len(body.outputs) > count, f"its body must give a condition and {count} carried values")

    def turn(builder: Builder, iteration: Tensor, state: list[Tensor], captured: list[Any]) -> _Turn:
        # The body runs only while the condition holds.
        holds = builder.reshape(builder.constant(True), shape)
        goes_on, *results = body.translate(builder, dict(zip(names, captured)), [iteration, holds, *state])
        return goes_on, results[:count], results[count:]

    limits = {"trip_count": node.optional(0), "condition": given}
    return loop(node.builder, turn, carried, [*node.outer.values()], stacked=body.declared[1 + count :], **limits)


def _listed(node: NodeContext, attribute: str, count: int) -> Sequence[int]:
    values: Sequence[int] = node.get(attribute) or [0] * count
    require(len(values) == count, f"{attribute} has {len(values)} entries for {count} tensors")
    return values


def _reversed_if(node: NodeContext, backward: int, tensor: Tensor) -> Tensor:
    return node.op("reverse", {"axes": [0]}, input=tensor) if backward else tensor


def _scan_rows(node: NodeContext, states: list[Tensor], sources: list[Tensor]) -> list[Tensor]:
    """Along the first axis of each source, and of each stacked result."""
    body: Subgraph = node.get("body")
    length, count, names = sources[0].shape[0], len(states), list(node.outer)
    require(all(it.shape[0] == length for it in sources), "its scanned inputs differ in length")
    if not length:
        # The body is translated for the sake of its shapes alone.
        rows = [node.op("fill", {"shape": it.shape[1:], "value": 0, "dtype": it.dtype}) for it in sources]
        parts = body.translate(node.builder, node.outer, states + rows)[count:]
        return states + [node.op("fill", {"shape": (0, *it.shape), "value": 0, "dtype": it.dtype}) for it in parts]

    def turn(builder: Builder, iteration: Tensor, state: list[Tensor], captured: list[Any]) -> _Turn:
        rows = [builder.op("gather", {"axis": 0}, input=it, indices=iteration) for it in captured[len(names) :]]
        results = body.translate(builder, dict(zip(names, captured)), state + rows)
        return None, results[:count], results[count:]

    captured = [*node.outer.values(), *sources]
    return loop(node.builder, turn, states, captured, trip_count=length, stacked=body.declared[count:])


def _scan_each_item(node: NodeContext, states: list[Tensor], sources: list[Tensor]) -> list[Tensor]:
    """In opset 8 every tensor has a batch axis."""
    if node.optional(0):
        raise unsupported("the input sequence_lens is not supported")
    for tensor in sources:
        require_rank(tensor, "a scanned input", 2)
    directions, items = _listed(node, "directions", len(sources)), []
    for index in range(sources[0].shape[0]):
        own = [node.reshape(node.slice(it, 0, index, index + 1), it.shape[1:]) for it in states + sources]
        rows = [_reversed_if(node, *pair) for pair in zip(directions, own[len(states) :])]
        items.append(_scan_rows(node, own[: len(states)], rows))
    return [node.stack(parts, 0) for parts in zip(*items)]


@translates(
    "Scan",
    body=ANY,
    num_scan_inputs=ANY,
    directions=FLAG,
    scan_input_axes=ANY,
    scan_input_directions=FLAG,
    scan_output_axes=ANY,
    scan_output_directions=FLAG,
)
def scan(node: NodeContext) -> list[Tensor]:
    tensors, scanned = [node[index] for index in range(node.opset < 9, len(node.inputs))], node.get("num_scan_inputs")
    require(0 < scanned <= len(tensors), f"num_scan_inputs is {scanned}, but it has {len(tensors)} inputs")
    states, sources = tensors[:-scanned], tensors[-scanned:]
    if node.opset < 9:
        return _scan_each_item(node, states, sources)
    rows = []
    for source, axis, backward in zip(
        sources, *(_listed(node, f"scan_input_{it}", scanned) for it in ("axes", "directions"))
    ):
        axis = axis_of(axis, source.rank)
        rows.append(
            _reversed_if(node, backward, node.permute(source, (axis, *range(axis), *range(axis + 1, source.rank))))
        )
    results = _scan_rows(node, states, rows)
    outputs, stacks = results[: len(states)], results[len(states) :]
    for stack, axis, backward in zip(
        stacks, *(_listed(node, f"scan_output_{it}", len(stacks)) for it in ("axes", "directions"))
    ):
        axis = axis_of(axis, stack.rank)
        outputs.append(
            node.permute(_reversed_if(node, backward, stack), (*range(1, axis + 1), 0, *range(axis + 1, stack.rank)))
        )
    return outputs
