"""Keeps pictures channels-last inside a graph, which is how the kernels are fast.

A channels-first convolution becomes a channels-last one between two permutes. Every operation that can then works
on the permute's input instead, so the permutes sink through the graph, meet and cancel.
"""

from collections.abc import Callable, Mapping
from typing import Any

from opwright.core.layouts import Layout
from opwright.graph.builder import Operation
from opwright.graph.passes.data_movement import merge_permutes, moves_only_ones, order_of, permuted
from opwright.graph.passes.layer_fusion import CONVOLUTIONS, DECONVOLUTIONS
from opwright.graph.passes.rewriter import Rewriter
from opwright.graph.tensor import Tensor
from opwright.ops.elementwise.base import Elementwise

Order = tuple[int, ...]
Changes = dict[str, Any] | None

_BY_LAYOUT_TAG = (
    *("pool2d", "pool3d", "batch_to_space", "space_to_batch", "depth_to_space", "space_to_depth", "channel_shuffle"),
    *("batch_norm", "instance_norm", "group_norm", "local_response_norm"),
)
_TO_LAST = {3: (1, 2, 0), 4: (0, 2, 3, 1), 5: (0, 2, 3, 4, 1)}


def _inverse(order: Order) -> Order:
    return tuple(map(order.index, range(len(order))))


def _unchanged(params: Any, order: Order) -> Changes:
    return {}


def _one_axis(params: Any, order: Order) -> Changes:
    return {"axis": order.index(params.axis)}


def _several_axes(params: Any, order: Order) -> Changes:
    axes = range(len(order)) if params.axes is None else params.axes
    return {"axes": [order.index(axis % len(order)) for axis in axes]}


def _scaling(params: Any, order: Order) -> Changes:
    return None if params.block_size else {}


# How the parameters change when every input is permuted alike.
_FOLLOWERS: dict[str, Callable[[Any, Order], Changes]] = {
    **dict.fromkeys(("concat", "split", "softmax", "log_softmax", "cumsum", "argmax", "argmin"), _one_axis),
    **dict.fromkeys(("reduce", "pad", "reverse", "slice", "resize"), _several_axes),
    **dict.fromkeys(("quantize", "dequantize"), _scaling),
    "activation": _unchanged,
    "select": lambda params, order: None if params.vector_picks_rows else {},
}


def _was_channels_last(rewriter: Rewriter, tensor: Tensor) -> bool:
    return tensor.rank in _TO_LAST and order_of(rewriter.producer(tensor)) == _inverse(_TO_LAST[tensor.rank])


def _back(rewriter: Rewriter, operation: Operation, results: Mapping[str, Tensor], order: Order) -> dict[str, Tensor]:
    """Permutes each output back. An operation that removes axes leaves the others in the new order."""
    params = operation.params
    if getattr(params, "keep_dims", True) is False:
        removed = params.axes if operation.name == "reduce" else (params.axis,)
        order = tuple(axis for axis in order if axis not in removed)
    back = tuple(map(order.index, sorted(order)))
    return {port: rewriter.builder.permute(tensor, back) for port, tensor in results.items()}


def _by_layout_tag(rewriter: Rewriter, operation: Operation) -> dict[str, Tensor] | None:
    image = operation.inputs["input"]
    layout, params = image.info.layout, operation.params
    if not layout or layout.channels_last or image.rank != len(layout) or len(operation.outputs) > 1:
        return None
    # A vector that runs along an axis of its own choosing says nothing of the layout.
    if getattr(params, "axis", None) not in (None, 1):
        return None
    order = _TO_LAST[image.rank]
    moved = permuted(rewriter, image, order).tagged(layout=Layout.of(image.rank - 2, channels_last=True))
    changes = {"axis": None} if hasattr(params, "axis") else {}
    return _back(rewriter, operation, rewriter.rebuild_all(operation, changes, input=moved), order)


def _follow(rewriter: Rewriter, operation: Operation) -> dict[str, Tensor] | None:
    rank = max(tensor.rank for tensor in operation.inputs.values())
    if not any(tensor.rank == rank and _was_channels_last(rewriter, tensor) for tensor in operation.inputs.values()):
        return None
    order = _TO_LAST[rank]
    changes = _FOLLOWERS.get(operation.name, _unchanged)(operation.params, order)
    infos = (*operation.node.inputs.values(), *operation.node.outputs.values())
    if changes is None or any(info.quantization and info.quantization.per_channel for info in infos):
        return None
    moving = {port: tensor for port, tensor in operation.inputs.items() if tensor.info.size != 1 or tensor.rank > 1}
    if operation.name in ("quantize", "dequantize") and list(moving) != ["input"]:
        return None
    shapes = {port: (1,) * (rank - tensor.rank) + tensor.shape for port, tensor in moving.items()}
    for port, tensor in moving.items():
        arrived = tensor.rank == rank and _was_channels_last(rewriter, tensor)
        if not (arrived or tensor.is_constant or moves_only_ones(shapes[port], order)):
            return None
    moved = {port: permuted(rewriter, rewriter.builder.reshape(it, shapes[port]), order) for port, it in moving.items()}
    return _back(rewriter, operation, rewriter.rebuild_all(operation, changes, **moved), order)


def keep_channels_last(rewriter: Rewriter, operation: Operation) -> Tensor | Mapping[str, Tensor] | None:
    name = operation.name
    if name in (*CONVOLUTIONS, *DECONVOLUTIONS):
        return _by_layout_tag(rewriter, operation)
    if name in _BY_LAYOUT_TAG:
        return _by_layout_tag(rewriter, operation) if _was_channels_last(rewriter, operation.inputs["input"]) else None
    if name in _FOLLOWERS or isinstance(operation.node.operator, Elementwise):
        return _follow(rewriter, operation)
    return merge_permutes(rewriter, operation)
