"""Attention for a few queries, as in decoding. The lanes run along the depth.

An item is one query in some heads of a group, which take turns at each block of keys while it is in the cache. In the
scratch, each of them has its query, and its weighted sum followed by its highest score and its sum of exponentials.
"""

import operator
from functools import partial
from typing import Any

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import KernelFunction
from opwright.backends.cpu.families import family
from opwright.backends.cpu.kernels.attention.arguments import (
    F32,
    HIDDEN,
    MASK_TYPES,
    AttentionArgs,
    Head,
    attention_unpacker,
    mask_biases,
    origin_of,
    scores_of,
    takes_mask,
)
from opwright.backends.cpu.kernels.loops import (
    WIDENED,
    divided,
    fold_vectors,
    for_range,
    for_steps,
    for_vectors,
    inline_kernel,
    when,
)
from opwright.backends.cpu.target import LANES
from opwright.backends.cpu.vector import transcendental as fn
from opwright.backends.cpu.vector.registers import sum_each
from opwright.core.dtypes import DType

_BLOCK_KEYS = 4 * LANES
_KEYS_AT_ONCE = min(LANES, 8)
_CHANNELS_AT_ONCE = 4 * LANES
STATISTICS = 2
"""The numbers that follow a weighted sum."""


class _Row:
    """One query of one head."""

    def __init__(self, a: AttentionArgs, number: Any, member: Any, query: Any, has_mask: bool) -> None:
        self.a, self.head, self.has_mask = a, Head(a, number + member), has_mask
        self.index = self.head.first_row + query
        self.mask = self.head.mask + query * a.mask.query_step
        self.query = a.scratch.queries + member * a.sizes.depth
        self.sums = a.scratch.sums + member * (a.sizes.value_depth + STATISTICS)
        self.highest, self.total = self.sums + a.sizes.value_depth, self.sums + (a.sizes.value_depth + 1)

    def start(self) -> None:
        sizes, source = self.a.sizes, self.a.query + self.index * self.a.sizes.depth
        zeros = vec.constant(F32, 0, LANES)
        for_vectors(sizes.depth, LANES, lambda at, n: vec.store(self.query + at, vec.load(source + at, LANES, n), n))
        for_vectors(sizes.value_depth, LANES, lambda at, part: vec.store(self.sums + at, zeros, part))
        self.highest[0], self.total[0] = self.head.sink, vec.where(self.head.sink == HIDDEN, 0.0, 1.0)

    def add_block(self, first_key: Any, keys: Any) -> None:
        a, buffer = self.a, vec.stack_buffer(F32, _BLOCK_KEYS)
        vec.store(buffer, vec.constant(F32, 0, _BLOCK_KEYS))
        for_steps(0, keys, _KEYS_AT_ONCE, lambda at: vec.store(buffer + at, self._products(first_key + at, keys - at)))
        biases = mask_biases(a, self.mask + first_key * a.mask.key_step, _BLOCK_KEYS, keys) if self.has_mask else None
        scores = scores_of(a, vec.load(buffer, _BLOCK_KEYS), biases)
        scores = vec.where(vec.lane_numbers(_BLOCK_KEYS) < keys, scores, HIDDEN)
        earlier = vec.load(self.highest, 1)
        highest = vec.at_least(earlier, vec.reduce_lanes(scores, vec.at_least))
        origin = origin_of(highest)
        weights = fn.exp_of_negative(scores - vec.pick(origin, [0] * _BLOCK_KEYS))
        rescaling = vec.reduce_lanes(fn.exp_of_negative(earlier - origin), operator.add)
        vec.store(self.highest, highest)
        self.total[0] = self.total[0] * rescaling + vec.reduce_lanes(weights, operator.add)
        vec.store(buffer, vec.where(scores == HIDDEN, -1.0, weights))
        self._add_values(first_key, keys, lambda key: buffer[key], rescaling)

    def _products(self, first_key: Any, keys: Any) -> vec.Value:
        depth = self.a.sizes.depth
        rows = [self.head.key + (first_key + vec.at_most(keys - 1, index)) * depth for index in range(_KEYS_AT_ONCE)]

        def add(at: Any, part: Any, sums: Any) -> Any:
            query = vec.load(self.query + at, LANES, part)
            return tuple(vec.fma(vec.load_float32(row + at, LANES, part), query, it) for row, it in zip(rows, sums))

        return sum_each(fold_vectors(depth, LANES, (vec.constant(F32, 0, LANES),) * _KEYS_AT_ONCE, add))

    def _add_values(self, first_key: Any, keys: Any, weight_of: Any, rescaling: Any) -> None:
        """A negative weight marks a hidden key, whose value may be anything."""
        depth, lanes = self.a.sizes.value_depth, _CHANNELS_AT_ONCE

        def some_channels(at: Any, part: Any) -> None:
            def add(key: Any, sums: vec.Value) -> Any:
                weight, row = weight_of(key), self.head.value + ((first_key + key) * depth + at)
                return vec.choose(
                    weight < 0.0, lambda: sums, lambda: vec.fma(vec.load_float32(row, lanes, part), weight, sums)
                )

            added = vec.fold(keys, vec.constant(F32, 0, lanes), add)
            vec.store(self.sums + at, vec.fma(vec.load(self.sums + at, lanes, part), rescaling, added), part)

        for_vectors(depth, lanes, some_channels)

    def finish(self) -> None:
        a, total, one = self.a, vec.load(self.total, 1), vec.constant(F32, 1)
        is_empty, target = self.total[0] == 0.0, a.target + self.index * a.sizes.value_depth
        when(
            a.has_log_sum_exp, lambda: vec.store(a.log_sum_exp + self.index, vec.load(self.highest, 1) + fn.log(total))
        )
        averages = is_empty & a.averages_empty_rows
        when(averages, lambda: self._add_values(0, self.head.length, lambda _: one, one))
        divisor = vec.where(averages, vec.to_float32(vec.at_least(self.head.length, 1)), self.total[0])

        def store(at: Any, part: Any) -> None:
            results = vec.load(self.sums + at, LANES, part) / divisor
            vec.store(target + at, vec.where(divisor == 0.0, vec.splat(a.empty_row, LANES), results), part)

        for_vectors(a.sizes.value_depth, LANES, store)


@family(WIDENED, MASK_TYPES, where=takes_mask)
def attention_rows(dtype: DType, mask: DType | None) -> KernelFunction:
    def attend(a: AttentionArgs, item: Any) -> None:
        heads, query = divided(item, a.sizes.queries)
        number = heads * a.heads_at_once
        start, stop = Head(a, number).visible_keys(query, query)

        def each_row(action: Any) -> None:
            for_range(0, a.heads_at_once, lambda member: action(_Row(a, number, member, query, mask is not None)))

        def add_block(first_key: Any) -> None:
            each_row(lambda row: row.add_block(first_key, vec.at_most(stop - first_key, _BLOCK_KEYS)))

        each_row(_Row.start)
        for_steps(start, stop, _BLOCK_KEYS, add_block)
        each_row(_Row.finish)

    return inline_kernel(
        attention_unpacker(dtype, mask), lambda a, begin, end: for_range(begin, end, partial(attend, a))
    )
