"""Joins concurrent runs of one model into a batch, so that they share a device's launches."""

import threading
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

import numpy as np

from opwright.graph.builder import Operation
from opwright.ops.contract.operator import Arrays
from opwright.ops.elementwise.base import Elementwise
from opwright.runtime.device_times import record_times, times_since

BATCHES = (2, 4, 8, 16, 32)
_ON_IMAGES = ("conv2d", "depthwise_conv2d", "conv3d", "pool2d", "pool3d", "convert_layout", "batch_norm")

R = TypeVar("R")


def _keeps_items_apart(operation: Operation, batch: int) -> bool:
    node, name, params = operation.node, operation.node.operator.name, operation.node.params
    varying = {port: tensor for port, tensor in operation.inputs.items() if not tensor.is_constant}
    if any(it.shape[:1] != (batch,) for it in (*varying.values(), *operation.outputs.values())):
        return False
    if isinstance(node.operator, Elementwise):
        return all(tensor.rank == node.output.rank for tensor in varying.values())
    if name == "concat":
        return bool(params.axis)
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


def is_batch_of(together: Sequence[Operation], batch: int, alone: Sequence[Operation]) -> bool:
    """Whether the operations for a batch are sure to give each item what it would get alone."""

    def meaning(operation: Operation) -> tuple[Any, ...]:
        constants = {port: tensor.key for port, tensor in operation.inputs.items() if tensor.is_constant}
        shapes = [tensor.shape[1:] for tensor in operation.outputs.values()]
        node = operation.node
        return node.operator, node.operator.is_view or node.params, constants, shapes

    same = [*map(meaning, together)] == [*map(meaning, alone)]
    return same and all(_keeps_items_apart(operation, batch) for operation in together)


class Batcher(Generic[R]):
    """The first caller waits for the window and for the batch before it, and then runs for all who have joined."""

    def __init__(self, window_seconds: float) -> None:
        self._window = window_seconds
        self._open: dict[Hashable, list[tuple[Arrays, Future[Any]]]] = {}
        self._joining, self._running = threading.Lock(), threading.Lock()

    def submit(self, arrays: Arrays, run: Callable[[Arrays], Callable[[int], R]]) -> R:
        """`arrays` is a batch of one. `run` takes a larger batch, and gives a function from an index to its result."""
        key, own = tuple((name, it.shape, it.dtype) for name, it in arrays.items()), Future[Any]()
        with self._joining:
            members = self._open.setdefault(key, [])
            index = len(members)
            members.append((arrays, own))
            if len(members) == BATCHES[-1]:
                del self._open[key]
        if index == 0:
            self._lead(key, members, run)
        result_of, times = own.result()
        if index and times:
            record_times(times)
        result: R = result_of(index)
        return result

    def _lead(
        self, key: Hashable, members: list[tuple[Arrays, Future[Any]]], run: Callable[[Arrays], Callable[[int], R]]
    ) -> None:
        time.sleep(self._window)
        with self._running:
            with self._joining:
                if self._open.get(key) is members:
                    del self._open[key]
            # Only powers of two are planned.
            items = [arrays for arrays, _ in members]
            items += items[:1] * ((1 << (len(items) - 1).bit_length()) - len(items))
            try:
                started = time.perf_counter()
                result_of = run({name: np.concatenate([it[name] for it in items]) for name in items[0]})
            except BaseException as error:
                for _, future in members:
                    future.set_exception(error)
            else:
                for _, future in members:
                    future.set_result((result_of, times_since(started)))
