"""Small tensors that hold symbolic sizes, such as an input's shape and what a graph computes from it.

Their values are worked out while planning, so that the shapes which they decide are symbolic too.
"""

import math
import operator
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from opwright.backends.reference import run_reference
from opwright.core.dtypes import DType
from opwright.core.symbols import applied, is_symbol, pinned
from opwright.ops.contract.operator import Node
from opwright.runtime.signatures import signature

_MOST_VALUES = 64

Values = Mapping[str, list[Any]]
"""Each port's values, flat."""

SIZE_TYPES = (DType.INT32, DType.INT64)
_MOVES = ("concat", "stack", "split", "unstack", "slice", "strided_slice", "reverse", "permute", "expand", "tile")
_PICKING_PORT = {"gather": "indices", "select": "condition"}


def _truncated(a: int, b: int) -> int:
    return a // b if (a >= 0) == (b > 0) else -(-a // b)


_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg")},
    "div": _truncated,
    "floor_div": operator.floordiv,
    "cast": operator.pos,
    "equal": operator.eq,
}


def is_small(node: Node[Any]) -> bool:
    infos = (*node.inputs.values(), *node.outputs.values())
    return not node.operator.bounded_outputs and all(info.size <= _MOST_VALUES for info in infos)


def evaluate(node: Node[Any], inputs: Values) -> Values:
    """The node's shapes and parameters are plain. Moves and integer arithmetic keep a size the same symbol."""
    return _moved(node, inputs) or _computed(node, inputs) or _by_reference(node, inputs)


def _moved(node: Node[Any], inputs: Values) -> Values | None:
    """The reference moves each value's position, which tells where the value itself goes."""
    name, picking = node.operator.name, _PICKING_PORT.get(node.operator.name)
    moves = node.operator.is_view or name in _MOVES or picking
    if not moves or any(info.dtype not in SIZE_TYPES or info.quantization for info in node.outputs.values()):
        return None
    values, arrays = [0], {}
    for port, info in node.inputs.items():
        if port == picking:
            arrays[port] = np.array([*map(pinned, inputs[port])], info.dtype.numpy).reshape(info.shape)
        else:
            arrays[port] = np.arange(len(values), len(values) + info.size, dtype=info.dtype.numpy).reshape(info.shape)
            values += inputs[port]
    return {port: [values[at] for at in array.flat] for port, array in run_reference(node, arrays).items()}


def _computed(node: Node[Any], inputs: Values) -> Values | None:
    function, activation = _ON_INTEGERS.get(node.operator.name), getattr(node.params, "activation", None)
    is_plain = getattr(node.params, "scale", 1) == 1 and (activation is None or activation.is_identity)
    if not (
        function and is_plain and all(it.dtype in SIZE_TYPES and not it.quantization for it in node.inputs.values())
    ):
        return None
    if node.output.dtype not in ((DType.BOOL,) if function is operator.eq else SIZE_TYPES):
        return None
    if "div" in node.operator.name and 0 in inputs["b"]:
        return None
    operands = []
    for port in sorted(node.inputs):
        info = node.inputs[port]
        positions = np.broadcast_to(np.arange(info.size).reshape(info.shape), node.output.shape)
        operands.append([inputs[port][at] for at in positions.flat])
    results = [*map(function, *operands)]
    low, high = (0, 1) if function is operator.eq else node.output.dtype.limits
    return {"output": results} if all(low <= value <= high for value in results) else None


def _by_reference(node: Node[Any], inputs: Values) -> Values:
    """Each value is a new symbol, for which the reference runs again at other sizes."""
    operands = [value for port in node.inputs for value in inputs[port]]
    name, results = signature(node), {}
    for port, info in node.outputs.items():
        values = [applied(partial(_one, node, port, at), *operands, name=(name, port, at)) for at in range(info.size)]
        # A truth value picks a branch, so it is assumed rather than carried along.
        results[port] = [pinned(it) if is_symbol(it) and info.dtype is DType.BOOL else it for it in values]
    return results


def _one(node: Node[Any], port: str, index: int, *operands: Any) -> Any:
    arrays, start = {}, 0
    for name, info in node.inputs.items():
        stop = start + math.prod(info.shape)
        arrays[name], start = np.array(operands[start:stop]).astype(info.dtype.numpy).reshape(info.shape), stop
    return run_reference(node, arrays)[port].reshape(-1)[index].item()
