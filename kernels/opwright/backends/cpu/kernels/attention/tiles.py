"""Attention for many queries. An item is one head's tile of queries, which lie side by side in the lanes.

So the softmax needs no sum across lanes, and both products broadcast keys and values from where they lie: only the
queries and their results are transposed. Every scratch buffer but the keys and values has rows as wide as the tile.
"""

from collections.abc import Callable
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
from opwright.backends.cpu.kernels.gemm.arguments import TILE_COLUMNS, TILE_ROWS
from opwright.backends.cpu.kernels.loops import WIDENED, divided, for_range, for_steps, for_vectors, when
from opwright.backends.cpu.target import LANES
from opwright.backends.cpu.vector import transcendental as fn
from opwright.core.dtypes import DType

TILE_QUERIES = TILE_COLUMNS
BLOCK_KEYS = 96
"""A multiple of a register tile's rows and of the lanes, whose scores fill half of the first-level cache."""


def _row(buffer: vec.Pointer, index: Any) -> vec.Value:
    return vec.load(buffer + index * TILE_QUERIES, TILE_QUERIES)


def _transpose_into(buffer: vec.Pointer, columns: Any, load: Callable[[Any, Any], vec.Value]) -> None:
    """Fills a row of the buffer for each column, from `load(query, first column)`, up to a whole vector of them."""

    def square(column: Any, query: Any) -> None:
        for index, row in enumerate(vec.transpose_squares([load(query + lane, column) for lane in range(LANES)])):
            vec.store(buffer + ((column + index) * TILE_QUERIES + query), row)

    for_steps(0, columns, LANES, lambda column: for_steps(0, TILE_QUERIES, LANES, partial(square, column)))


def _multiply(factors: list[vec.Pointer], step: Any, buffer: vec.Pointer, count: Any) -> Any:
    """For each pointer, the sum of the buffer's rows, each times one of the numbers that lie `step` apart there."""
    starts = [vec.in_register(start) for start in factors]

    def add(index: Any, sums: Any) -> Any:
        row = _row(buffer, index)
        return tuple(vec.fma(row, start[index * step], total) for start, total in zip(starts, sums))

    return vec.fold(count, (vec.constant(F32, 0, TILE_QUERIES),) * len(starts), add)


def _in_float32(source: vec.Pointer, count: Any, buffer: vec.Pointer) -> vec.Pointer:
    if source.dtype is F32:
        return source
    for_vectors(count, 2 * LANES, lambda at, part: vec.store(buffer + at, vec.load(source + at, 2 * LANES, part), part))
    return buffer


class _Tile:
    def __init__(self, a: AttentionArgs, item: Any, has_mask: bool) -> None:
        number, tile = divided(item, (a.sizes.queries + (TILE_QUERIES - 1)) // TILE_QUERIES)
        self.a, self.head, self.has_mask = a, Head(a, number), has_mask
        self.first = tile * TILE_QUERIES
        self.count = vec.at_most(a.sizes.queries - self.first, TILE_QUERIES)

    def _query(self, lane: Any) -> Any:
        """Lanes past the last query repeat it."""
        return self.first + vec.at_most(lane, self.count - 1)

    def start(self) -> tuple[Any, Any]:
        """Gives the highest score and the sum of the exponentials, before any key."""
        a, zeros = self.a, vec.constant(F32, 0, TILE_QUERIES)

        def load(lane: Any, column: Any) -> vec.Value:
            row = a.query + (self.head.first_row + self._query(lane)) * a.sizes.depth
            return vec.load_float32(row + column, LANES, a.sizes.depth - column)

        _transpose_into(a.scratch.queries, a.sizes.depth, load)
        rows = (a.sizes.value_depth + (LANES - 1)) & -LANES
        for_range(0, rows, lambda row: vec.store(a.scratch.sums + row * TILE_QUERIES, zeros))
        highest = vec.splat(self.head.sink, TILE_QUERIES)
        return highest, fn.exp_of_negative(highest - origin_of(highest))

    def add_block(self, first_key: Any, keys: Any, state: tuple[Any, Any]) -> Any:
        def add() -> Any:
            self._multiply_keys(first_key, keys)
            highest = self._make_scores(first_key, keys, state[0])
            origin = origin_of(highest)
            rescaling = fn.exp_of_negative(state[0] - origin)
            total = vec.fma(state[1], rescaling, self._make_weights(keys, origin))
            self._add_values(first_key, keys, rescaling)
            return highest, total

        return vec.choose(self._read_mask(first_key, keys) if self.has_mask else True, add, lambda: state)

    def _read_mask(self, first_key: Any, keys: Any) -> Any:
        """Gives whether the mask leaves any of these keys to any query."""
        a, biases = self.a, self.a.scratch.biases
        corner = self.head.mask + first_key * a.mask.key_step

        def load(lane: Any, key: Any) -> vec.Value:
            at = corner + (self._query(lane) * a.mask.query_step + key * a.mask.key_step)
            return mask_biases(a, at, LANES, keys - key)

        def repeat(key: Any) -> None:
            bias = mask_biases(a, corner + key * a.mask.key_step, 1, None)
            vec.store(biases + key * TILE_QUERIES, vec.pick(bias, [0] * TILE_QUERIES))

        vec.choose(
            a.mask.query_step == 0, partial(for_range, 0, keys, repeat), partial(_transpose_into, biases, keys, load)
        )
        lowest = vec.constant(F32, HIDDEN, TILE_QUERIES)
        highest = vec.fold(keys, lowest, lambda key, sofar: vec.maximum(sofar, _row(biases, key)))
        return vec.reduce_lanes(highest, vec.maximum) != HIDDEN

    def _multiply_keys(self, first_key: Any, keys: Any) -> None:
        depth, scratch = self.a.sizes.depth, self.a.scratch
        source = _in_float32(self.head.key + first_key * depth, keys * depth, scratch.keys)

        def some_keys(first: Any) -> None:
            rows = [source + vec.at_most(first + index, keys - 1) * depth for index in range(TILE_ROWS)]
            for index, products in enumerate(_multiply(rows, 1, scratch.queries, depth)):
                vec.store(scratch.scores + (first + index) * TILE_QUERIES, products)

        for_steps(0, keys, TILE_ROWS, some_keys)

    def _make_scores(self, first_key: Any, keys: Any, highest: vec.Value) -> Any:
        """Turns the products into scores, and gives the highest so far."""
        a, lanes = self.a, vec.lane_numbers(TILE_QUERIES)
        distance = first_key - self.head.position(self.first)

        def score(key: Any, sofar: vec.Value) -> Any:
            scores = scores_of(a, _row(a.scratch.scores, key), _row(a.scratch.biases, key) if self.has_mask else None)
            first, last = distance + key - a.window.right, distance + key + a.window.left

            def in_window() -> Any:
                sees = (lanes >= vec.clamp(first, 0, TILE_QUERIES)) & (lanes <= vec.clamp(last, -1, TILE_QUERIES))
                return vec.where(sees, scores, HIDDEN)

            seen = vec.choose((first <= 0) & (last >= TILE_QUERIES), lambda: scores, in_window)
            vec.store(a.scratch.scores + key * TILE_QUERIES, seen)
            return vec.at_least(sofar, seen)

        return vec.fold(keys, highest, score)

    def _make_weights(self, keys: Any, origin: vec.Value) -> Any:
        """Turns the scores into exponentials, and gives their sum."""
        scores = self.a.scratch.scores

        def weigh(key: Any, total: vec.Value) -> Any:
            weights = fn.exp_of_negative(_row(scores, key) - origin)
            vec.store(scores + key * TILE_QUERIES, weights)
            return total + weights

        return vec.fold(keys, vec.constant(F32, 0, TILE_QUERIES), weigh)

    def _add_values(self, first_key: Any, keys: Any, rescaling: vec.Value) -> None:
        depth, scratch = self.a.sizes.value_depth, self.a.scratch
        source = _in_float32(self.head.value + first_key * depth, keys * depth, scratch.values)
        # In memory, so that it takes no registers from the products.
        factors = vec.stack_buffer(F32, TILE_QUERIES)
        vec.store(factors, rescaling)

        def some_channels(first: Any) -> None:
            channels = [vec.at_most(first + index, depth - 1) for index in range(TILE_ROWS)]
            products = _multiply([source + channel for channel in channels], depth, scratch.scores, keys)
            factor = _row(vec.in_register(factors), 0)
            sums = [vec.fma(_row(scratch.sums, channel), factor, new) for channel, new in zip(channels, products)]
            for channel, total in zip(channels, sums):
                vec.store(scratch.sums + channel * TILE_QUERIES, total)

        for_steps(0, depth, TILE_ROWS, some_channels)

    def finish(self, block: Any, highest: vec.Value, total: vec.Value) -> None:
        a, first_row = self.a, self.head.first_row + self.first
        when(a.has_log_sum_exp, lambda: vec.store(a.log_sum_exp + first_row, highest + fn.log(total), self.count))

        def divide(channel: Any, probe: vec.Value) -> Any:
            results = _row(a.scratch.sums, channel) / total
            vec.store(a.scratch.sums + channel * TILE_QUERIES, results)
            return vec.fma(results, 0.0, probe)

        probes = vec.stack_buffer(F32, TILE_QUERIES)
        vec.store(probes, vec.fold(a.sizes.value_depth, vec.constant(F32, 0, TILE_QUERIES), divide))
        for_steps(
            0, self.count, LANES, lambda lane: for_steps(0, a.sizes.value_depth, LANES, partial(self._store, lane))
        )

        # A result that is not finite may come from a query that sees no key, or from the value of a hidden key.
        def redo_if_not_finite(lane: Any) -> None:
            when(probes[lane] != 0.0, lambda: vec.call_at(a.by_rows, block, first_row + lane, first_row + lane + 1))

        for_range(0, self.count, redo_if_not_finite)

    def _store(self, lane: Any, channel: Any) -> None:
        a, depth = self.a, self.a.sizes.value_depth
        rows = [vec.load(a.scratch.sums + ((channel + index) * TILE_QUERIES + lane), LANES) for index in range(LANES)]
        # Lanes past the last query have its place, and are stored before it.
        for index, results in reversed(list(enumerate(vec.transpose_squares(rows)))):
            row = self.head.first_row + self._query(lane + index)
            vec.store(a.target + (row * depth + channel), results, depth - channel)


@family(WIDENED, MASK_TYPES, where=takes_mask)
def attention_tiles(dtype: DType, mask: DType | None) -> KernelFunction:
    unpack = attention_unpacker(dtype, mask)

    @vec.inline
    def attend(block: int, item: int) -> None:
        tile = _Tile(unpack(block), item, mask is not None)
        start, stop = tile.head.visible_keys(tile.first, tile.first + tile.count - 1)

        def add_block(index: Any, state: Any) -> Any:
            first_key = start + index * BLOCK_KEYS
            return tile.add_block(first_key, vec.at_most(stop - first_key, BLOCK_KEYS), state)

        tile.finish(block, *vec.fold((stop - start + (BLOCK_KEYS - 1)) // BLOCK_KEYS, tile.start(), add_block))

    def kernel(block: int, begin: int, end: int) -> None:
        for item in range(begin, end):
            attend(block, item)

    return kernel
