"""Which operators treat each index of axis 0 on its own."""

from collections.abc import Collection
from typing import Any

from opwright.ops.contract.operator import Node
from opwright.ops.elementwise.base import Elementwise

_ON_IMAGES = ("conv2d", "depthwise_conv2d", "conv3d", "pool2d", "pool3d", "convert_layout", "batch_norm")


def node_keeps_items_apart(node: Node[Any], varying: Collection[str], batch: int) -> bool:
    """`varying` names the inputs that are not constants."""
    name, params, infos = node.operator.name, node.params, [node.inputs[port] for port in varying]
    if any(it.shape[:1] != (batch,) for it in (*infos, *node.outputs.values())):
        return False
    if isinstance(node.operator, Elementwise):
        return all(info.rank == node.output.rank for info in infos)
    if name == "concat":
        return bool(params.axis)
    if name == "matmul":
        return list(varying) == ["a"] and not params.transpose_a and node.inputs["b"].rank == 2 <= infos[0].rank
    if list(varying) != ["input"] or len(node.outputs) > 1:
        return False
    if name in _ON_IMAGES:
        return node.input.axes.get("N") == 0 or bool(getattr(params, "axis", 0))
    if name in ("softmax", "log_softmax"):
        return bool(params.axis)
    if name == "permute":
        return not params.order[0]
    if name == "reduce":
        return 0 not in params.axes
    if name == "fully_connected":
        return bool(params.flattened_axes < node.input.rank)
    return node.operator.is_view or name in ("activation", "quantize", "dequantize")
