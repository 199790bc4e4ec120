"""Runs a decoder without copying its caches of keys and values at each token.

Each cache lies in a buffer with room to spare, and the caller gets a read-only view of the filled part. When the views
come back as the next step's past, the new tokens go behind them. Earlier views never change, so a caller may go back
to one; that step copies. The layers see only the buffers' length, so they are not planned again for each token either.
"""

import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from opwright.core.dtypes import Array, DType
from opwright.core.memory import aligned_empty
from opwright.core.status import OpwrightError, refusal
from opwright.core.tensor import TensorInfo
from opwright.graph.builder import Builder
from opwright.graph.executor import Executor
from opwright.graph.form import Graph, GraphInput, GraphNode, Tensor
from opwright.graph.inputs import match_inputs
from opwright.graph.state import ModelState
from opwright.graph.trace import input_key, needed_nodes
from opwright.ops.contract.operator import Arrays

_TOKEN_AXIS = 2
_LEAST_CAPACITY = 128
# The NUL keeps these apart from the file's own names.
_LAST, _NEW = "\0last positions", "\0new positions"
_POSITIONS = GraphInput(TensorInfo(shape=(1,), dtype=DType.INT64), {0: "positions"})


class _Handed(NamedTuple):
    """The caches that one run gave to its caller."""

    views: Mapping[str, Callable[[], Array | None]]
    """Weak references, by the input as which each comes back."""
    buffers: Arrays
    """Empty if the caches have no room to spare."""


class _Subgraph:
    """The part of a graph that some tensors need."""

    def __init__(self, graph: Graph, outputs: Sequence[str], state: ModelState) -> None:
        nodes = [graph.nodes[index] for index in reversed(needed_nodes(graph, outputs))]
        read = {*outputs, *(name for node in nodes for name in node.inputs)}
        self.keys = {name: input_key(name) for name in graph.inputs if name in read}
        self._executor = Executor(replace(graph, nodes=nodes, outputs=outputs), state)

    def run(self, arrays: Arrays, overwritten: Sequence[str] = ()) -> Arrays:
        execution = self._executor.for_arrays({name: arrays[name] for name in self.keys})
        return execution.run({key: arrays[name] for name, key in self.keys.items()}, overwritten=overwritten)


class Decoder:
    def __init__(self, graph: Graph, state: ModelState) -> None:
        assert graph.kv_cache
        self._graph, self._cache = graph, graph.kv_cache
        self._pasts = self._cache.pasts
        self._first_past = next(iter(self._pasts.values()))
        others = {name: it for name, it in graph.inputs.items() if name not in self._pasts.values()}
        self._without_caches = replace(graph, inputs=others)
        self._lengths = _Subgraph(graph, [self._cache.last_positions, self._cache.total_length], state)
        self._step = _Subgraph(_with_spare_room(graph), graph.outputs, state)
        self._handed: dict[int, _Handed] = {}
        """By the id of the first view, for as long as that lives and has not come back."""

    def run(self, arrays: Arrays, run_with_copies: Callable[[Arrays], Arrays]) -> Arrays:
        # Taking the entry out makes this run the only one that writes behind these views.
        handed = self._handed.pop(id(arrays.get(self._first_past)), None)
        if handed and all(name in arrays and arrays[name] is view() for name, view in handed.views.items()):
            with suppress(OpwrightError):  # The plain run gives the refusal in the caller's own terms.
                if results := self._append(arrays, handed.buffers):
                    return results
        return self._hand_out(run_with_copies(arrays), {})

    def _append(self, arrays: Arrays, buffers: Arrays) -> Arrays | None:
        """None unless the new tokens of every batch item go just behind the cache."""
        pasts = {name: arrays[name] for name in self._pasts.values()}
        matched = match_inputs(self._without_caches, {name: it for name, it in arrays.items() if name not in pasts})
        inputs = {it.name: it.convert(arrays[name]) for name, it in matched.items()}
        lengths = self._lengths.run(inputs)
        last, totals = lengths[self._cache.last_positions], lengths[self._cache.total_length]
        cached = pasts[self._first_past].shape[_TOKEN_AXIS]
        total = int(totals.item()) if totals.size == 1 else 0
        # The upper limit keeps a wrong total from deciding how much is allocated.
        if not 0 < cached < total <= 2 * cached + _LEAST_CAPACITY or (last != total - 1).any():
            return None
        if not buffers or buffers[self._first_past].shape[_TOKEN_AXIS] < total:
            if not all(self._fits(name, it, cached) for name, it in pasts.items()):
                return None
            buffers = {name: _with_capacity(it, max(2 * total, _LEAST_CAPACITY)) for name, it in pasts.items()}
        positions = {_LAST: last.astype(np.int64).ravel(), _NEW: np.arange(cached, total)}
        results = self._step.run(inputs | buffers | positions, list(self._pasts))
        buffers = {past: results[present] for present, past in self._pasts.items()}
        for present in self._pasts:
            results[present] = view = results[present][:, :, :total]
            view.flags.writeable = False
        return self._hand_out(results, buffers)

    def _fits(self, name: str, past: Array, cached: int) -> bool:
        [matched] = match_inputs(replace(self._graph, inputs={name: self._graph.inputs[name]}), {name: past}).values()
        return matched.info == TensorInfo.of(past) and past.shape[_TOKEN_AXIS] == cached

    def _hand_out(self, results: Arrays, buffers: Arrays) -> Arrays:
        first = results[next(iter(self._pasts))]
        handed, key = self._handed, id(first)
        views = {past: weakref.ref(results[present]) for present, past in self._pasts.items()}
        views[self._first_past] = weakref.ref(first, lambda _: handed.pop(key, None))
        handed[key] = _Handed(views, buffers)
        return results


def _with_capacity(cache: Array, capacity: int) -> Array:
    batch, heads, cached, depth = cache.shape
    buffer = aligned_empty((batch, heads, capacity, depth), cache.dtype)
    buffer[:, :, :cached] = cache
    return buffer


def _capacity(builder: Builder, inputs: list[Any]) -> Tensor:
    query, buffer, new = inputs
    if query.shape[1:2] != new.shape:
        raise refusal("new_tokens", "inputs", "the new tokens would not go just behind the cache")
    return builder.constant(buffer.shape[_TOKEN_AXIS], DType.INT64)


def _with_spare_room(graph: Graph) -> Graph:
    """Attention is told that the text fills its buffers, and takes each item's real length from an input."""
    assert graph.kv_cache
    cache, nodes = graph.kv_cache, []
    for node in graph.nodes:
        if past := next((cache.pasts[name] for name in node.outputs if name in cache.pasts), None):
            renamed = {cache.last_positions: _LAST, cache.total_length: (capacity := f"\0capacity of {past}")}
            nodes.append(GraphNode(node.name, node.operator, [node.inputs[0], past, _NEW], [capacity], _capacity))
            node = replace(node, inputs=[renamed.get(name, name) for name in node.inputs])
        nodes.append(node)
    return replace(
        graph, inputs={**graph.inputs, _LAST: _POSITIONS, _NEW: replace(_POSITIONS, free={0: "new"})}, nodes=nodes
    )
