"""Passes over operations that only move elements or repeat others."""

from collections.abc import Sequence

from opwright.core.symbols import always_equal
from opwright.graph.builder import Operation
from opwright.graph.passes.rewriter import Rewriter
from opwright.graph.tensor import Tensor
from opwright.ops.movement.reshaping import layout_order


def order_of(operation: Operation | None) -> tuple[int, ...] | None:
    """The `transpose` order, if the operation is one."""
    if operation is None or operation.name not in ("permute", "convert_layout"):
        return None
    node = operation.node
    return tuple(node.params.order) if operation.name == "permute" else layout_order(node.input, node.params.layout)


def moves_only_ones(shape: Sequence[int], order: Sequence[int]) -> bool:
    kept = [axis for axis in order if shape[axis] != 1]
    return kept == sorted(kept)


def permuted(rewriter: Rewriter, tensor: Tensor, order: Sequence[int]) -> Tensor:
    """In one step from whatever the tensor was itself permuted from, and only once for all its readers. Untagged."""
    quantization, producer = tensor.info.quantization, rewriter.producer(tensor)
    if quantization and quantization.per_channel:
        return rewriter.builder.permute(tensor, order).tagged(layout=None)
    if producer and (earlier := order_of(producer)) is not None:
        tensor, order = producer.inputs["input"], [earlier[axis] for axis in order]
    key = (tensor.key, tuple(order))
    if key not in rewriter.memo:
        rewriter.memo[key] = rewriter.builder.permute(tensor.tagged(quantization=None), order)
    return rewriter.memo[key].tagged(layout=None, quantization=quantization)


def drop_copies(rewriter: Rewriter, operation: Operation) -> Tensor | None:
    """Removes views, copies and casts that change nothing, so that they hide no pattern from the other passes."""
    if not (operation.node.operator.is_view or operation.name in ("copy", "cast", "expand")):
        return None
    source, output = operation.inputs["input"], operation.output
    same = (source.dtype, source.info.quantization) == (output.dtype, output.info.quantization)
    # Saturating takes a narrow float's infinities to its largest values.
    clamps = operation.name == "cast" and source.dtype.is_float and source.dtype.itemsize == 1
    return source if same and always_equal(source.shape, output.shape) and not clamps else None


def merge_duplicates(rewriter: Rewriter, operation: Operation) -> dict[str, Tensor]:
    """An operation that repeats an earlier one on the same tensors, as each layer's mask does, is dropped."""
    # The builder gives equal calls one node.
    key = (id(operation.node), *(tensor.key for tensor in operation.inputs.values()))
    first = {port: rewriter.memo.setdefault((key, port), tensor) for port, tensor in operation.outputs.items()}
    return {} if all(first[port] is tensor for port, tensor in operation.outputs.items()) else first


def merge_permutes(rewriter: Rewriter, operation: Operation) -> Tensor | None:
    """Two permutes in a row become one, or none."""
    order = order_of(operation)
    if order is None or order_of(rewriter.producer(operation.inputs["input"])) is None:
        return None
    return permuted(rewriter, operation.inputs["input"], order)


def permute_as_view(rewriter: Rewriter, operation: Operation) -> Tensor | None:
    """A permute that moves only axes of size 1 leaves the bytes as they are."""
    order = order_of(operation)
    if order is None or not moves_only_ones(operation.node.input.shape, order):
        return None
    return rewriter.builder.reshape(operation.inputs["input"].tagged(quantization=None), operation.output.shape)
