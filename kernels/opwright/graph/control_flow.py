"""Subgraphs and loops, for the translators of every format.

A branch or a function is translated in place. A loop is one operation, whose body is a graph with plans of its own.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from opwright.core.call import Backend
from opwright.core.deadline import check_deadline
from opwright.core.dtypes import Array, DType
from opwright.core.status import OpwrightError, refusal
from opwright.core.tensor import TensorInfo
from opwright.graph.builder import Builder
from opwright.graph.constants import digest
from opwright.graph.executor import Executor
from opwright.graph.form import Constant, Graph, GraphInput, GraphNode
from opwright.graph.lowering import within_limit
from opwright.graph.partition import ControlFlow
from opwright.graph.sequences import TensorSequence
from opwright.graph.state import ModelState
from opwright.graph.tensor import Tensor
from opwright.graph.trace import at_node, input_key, translated
from opwright.ops.contract.operator import Arrays, Node

Body = Callable[[Builder, Tensor, list[Tensor], list[Any]], tuple[Tensor | None, Sequence[Tensor], Sequence[Tensor]]]
"""From the iteration, the carried and the captured tensors to a condition, the next carried ones and those to stack.

Another builder translates it later, so it may read no tensor but those that it is given.
"""

_ITERATION, _CONDITION, _TRIP_COUNT = "iteration", "condition", "trip_count"
# What NumPy and Python take for an array besides its values.
_ARRAY_BYTES = 160


def inline(
    builder: Builder, nodes: Sequence[GraphNode], known: Mapping[str, Tensor | None], outputs: Sequence[str]
) -> list[Tensor | None]:
    """Translates nodes in place of the one that holds them. `known` has the tensors that they read from outside."""
    tensors = dict(known)
    for index, node in enumerate(nodes):
        try:
            tensors |= translated(node, builder, tensors)
        except OpwrightError as error:
            raise at_node(error, index, node.name, node.operator) from None
    return [tensors[name] if name else None for name in outputs]


def loop(
    builder: Builder,
    body: Body,
    carried: Sequence[Tensor],
    captured: Sequence[Tensor | None] = (),
    *,
    trip_count: Tensor | int | None = None,
    condition: Tensor | None = None,
    stacked: Sequence[TensorInfo] = (),
) -> list[Tensor]:
    """The last carried tensors, and then the stacked ones, which have a new axis 0 for the iterations.

    The loop ends after `trip_count` iterations, or once the condition is false. `stacked` describes what one
    iteration gives of each, which is needed only when there is no iteration.
    """
    if isinstance(trip_count, int):
        trip_count = builder.constant(trip_count, DType.INT64)
    limits = {name: it for name, it in ((_TRIP_COUNT, trip_count), (_CONDITION, condition)) if it is not None}
    for name, tensor in limits.items():
        _check_single(name, tensor)
    initial = {f"carried_{at}": it for at, it in enumerate(_flattened(builder, carried))}
    # The name of a constant stands for its values in all of the model's plans, so it follows from its key.
    outer = [(digest(it.key, it.info.layout, it.info.quantization), it) for it in _flattened(builder, captured)]
    variables = {name: tensor for name, tensor in outer if not tensor.is_constant}
    constants = {name: Constant(it.info, builder.value(it)) for name, it in outer if it.is_constant}
    outputs = [*(f"next_{name}" for name in initial), *(f"stacked_{at}" for at in range(len(stacked)))]
    overrides = builder.overrides

    def translate(inner: Builder, inputs: list[Any]) -> list[Tensor]:
        inner.overrides, given = overrides, iter(inputs[1:])
        goes_on, following, parts = body(inner, inputs[0], _restored(carried, given), _restored(captured, given))
        goes_on = goes_on or inner.constant(True)
        _check_single(_CONDITION, goes_on)
        if [*map(_kind, following)] != [*map(_kind, carried)] or len(parts) != len(stacked):
            raise refusal("loop_types", "outputs", "what the body gives does not match the loop's inputs and outputs")
        return [goes_on, *_flattened(inner, following), *parts]

    inputs = {name: GraphInput(it.info, any_rank=True) for name, it in (initial | variables).items()}
    inputs[_ITERATION] = GraphInput(TensorInfo(shape=(), dtype=DType.INT64))
    reads = [_ITERATION, *initial, *(name for name, _ in outer)]
    node = GraphNode("body", "loop body", reads, [_CONDITION, *outputs], translate)
    operator = _Loop(Graph("loop body", inputs, constants, [node], node.outputs), list(initial), stacked)
    results = iter(builder.emit_control_flow(operator, limits | initial | variables, outputs))
    finals = [it.tagged(quantization=first.info.quantization) for first, it in zip(initial.values(), results)]
    return [*_restored(carried, iter(finals)), *results]


def _check_single(name: str, tensor: Tensor) -> None:
    if tensor.info.size != 1:
        raise refusal("loop_scalar", "inputs", f"the loop's {name} must be one value, not {list(tensor.shape)}")


def _kind(tensor: Tensor) -> tuple[type, DType]:
    return type(tensor), tensor.dtype


def _flattened(builder: Builder, values: Sequence[Tensor | None]) -> list[Tensor]:
    parts = (it.pack(builder) if isinstance(it, TensorSequence) else [it] for it in values if it is not None)
    return [tensor for part in parts for tensor in part]


def _restored(like: Sequence[Tensor | None], flat: Iterator[Tensor]) -> list[Any]:
    """Undoes `_flattened`."""
    return [
        TensorSequence.unpacking(next(flat), next(flat)) if isinstance(it, TensorSequence) else it and next(flat)
        for it in like
    ]


class _Loop(ControlFlow):
    name = "loop"

    def __init__(self, body: Graph, carried: Sequence[str], stacked: Sequence[TensorInfo]) -> None:
        self._body, self._carried = body, carried
        self._stacked = [(info.dtype, info.shape) for info in stacked]
        self._executor: Executor | None = None

    def reference(self, node: Node[Any], inputs: Arrays) -> Arrays:
        return self._iterate(Executor(self._body, ModelState(Backend.REFERENCE, ())), inputs)

    def run(self, inputs: Arrays, state: ModelState) -> Arrays:
        self._executor = self._executor or Executor(self._body, state)
        return self._iterate(self._executor, inputs)

    def _iterate(self, executor: Executor, inputs: Arrays) -> Arrays:
        arrays = {name: array for name, array in inputs.items() if name in self._body.inputs}
        trip_count = inputs[_TRIP_COUNT].item() if _TRIP_COUNT in inputs else math.inf
        goes_on = _CONDITION not in inputs or inputs[_CONDITION].item()
        stacks: dict[str, list[Array]] = {f"stacked_{at}": [] for at in range(len(self._stacked))}
        held_bytes = 0
        for iteration in itertools.count():
            if not goes_on or iteration >= trip_count:
                break
            check_deadline()
            arrays[_ITERATION] = np.array(iteration, np.int64)
            results = executor.for_arrays(arrays).run({input_key(name): it for name, it in arrays.items()})
            goes_on = results[_CONDITION].item()
            for name in self._carried:
                arrays[name] = results[f"next_{name}"]
            for name, stack in stacks.items():
                stack.append(results[name])
                held_bytes += results[name].nbytes + _ARRAY_BYTES
                within_limit(held_bytes, "max_output_bytes", "the loop's outputs would take at least {} bytes")
        finals = {f"next_{name}": arrays[name] for name in self._carried}
        return finals | {name: _stack(stack, *it) for (name, stack), it in zip(stacks.items(), self._stacked)}


def _stack(parts: Sequence[Array], dtype: DType, shape: Sequence[int]) -> Array:
    if not parts:
        return np.empty((0, *shape), dtype.numpy)
    if other := next((part.shape for part in parts if part.shape != parts[0].shape), None):
        message = f"a stacked output changes its shape from {list(parts[0].shape)} to {list(other)}"
        raise refusal("loop_shapes", "outputs", message)
    return np.stack(parts)
