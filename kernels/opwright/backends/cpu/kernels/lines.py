"""Walks along the middle axis of a tensor [outer, length, inner], so that one algorithm serves any axis.

If `inner` is 1, a line is contiguous and its statistics stay in registers. Otherwise the lanes hold neighbouring
lines, and the statistics of a whole tile of them stay in buffers, so that memory is still read in long runs.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.kernels.loops import divided, fold_vectors, for_range, for_vectors, widened
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import DType

WIDEST_TILE = 1024
# In elements: far enough to hide the latency of memory, and near enough to stay in the second-level cache.
_LEAST_AHEAD, _MOST_AHEAD = 1 << 10, 1 << 15
Statistics = tuple[Any, ...]


class Geometry(NamedTuple):
    """An item is one tile of the inner axis, at one outer index."""

    length: int
    inner: int
    tile: int
    tiles: int


class Cursor(NamedTuple):
    """One vector of the tensor."""

    offset: Any
    part: Any
    lanes: int
    position: Any
    """Along the line."""
    column: Any = None
    ahead: Any = None
    """How far away the same place is in what will be worked on next, so that it can be fetched meanwhile."""

    def _fetch(self, tensor: vec.Pointer) -> None:
        for lane in range(0, self.lanes, 64 // tensor.dtype.itemsize) if self.ahead is not None else ():
            vec.prefetch(tensor + self.offset + self.ahead + lane, 2)

    def load(self, tensor: vec.Pointer) -> vec.Value:
        self._fetch(tensor)
        return widened(vec.load(tensor + self.offset, self.lanes, self.part))

    def store(self, tensor: vec.Pointer, value: vec.Value) -> None:
        self._fetch(tensor)
        vec.store(tensor + self.offset, value, self.part)

    def along(self, vector: vec.Pointer) -> vec.Value:
        """From a vector with one value for each position."""
        if self.column is None:
            return vec.load(vector + self.position, self.lanes, self.part)
        return vec.splat(vector[self.position], self.lanes)

    def positions(self) -> vec.Value:
        start = vec.splat(self.position, self.lanes)
        return start + vec.lane_numbers(self.lanes, DType.INT64) if self.column is None else start

    def read(self, statistic: Any) -> vec.Value:
        if self.column is None:
            return vec.splat(statistic, self.lanes)
        return vec.load(statistic + self.column, self.lanes)


class Row:
    lanes = 2 * LANES

    def __init__(self, geometry: Geometry, item: Any) -> None:
        self._length, self._item = geometry.length, item

    def _at(self, index: Any, part: Any) -> Cursor:
        ahead = vec.at_most(vec.at_least(self._length, _LEAST_AHEAD), _MOST_AHEAD)
        return Cursor(self._item * self._length + index, part, self.lanes, index, ahead=ahead)

    def first(self, tensor: vec.Pointer) -> Any:
        return widened(tensor[self._item * self._length])

    def fold(self, dtype: DType, identity: float, combine: Callable[..., Any], *terms: Callable[[Cursor], Any]) -> Any:
        """For each term, its values combined along the line."""

        def step(index: Any, part: Any, totals: Statistics) -> Statistics:
            found = [term(self._at(index, part)) for term in terms]
            if part is not None:
                found = [vec.where(vec.lane_numbers(self.lanes) < part, value, identity) for value in found]
            return tuple(map(combine, totals, found))

        totals = fold_vectors(self._length, self.lanes, (vec.constant(dtype, identity, self.lanes),) * len(terms), step)
        return tuple(vec.reduce_lanes(total, combine) for total in totals)

    def derive(self, formula: Callable[..., Any], *statistics: Any) -> Any:
        # One lane of a vector, since the formulas of the vector layer expect vectors.
        return vec.reduce_lanes(formula(*(vec.splat(it, 1) for it in statistics)), vec.at_least)

    def each(self, action: Callable[[Cursor], None]) -> None:
        for_vectors(self._length, self.lanes, lambda index, part: action(self._at(index, part)))

    def emit(self, results: vec.Pointer, statistic: Any) -> None:
        """Into a tensor [outer, inner]."""
        results[self._item] = vec.convert(statistic, results.dtype)


class Tile:
    """The same methods as Row's."""

    lanes = LANES

    def __init__(self, geometry: Geometry, item: Any) -> None:
        outer, tile = divided(item, geometry.tiles)
        self._geometry, column = geometry, tile * geometry.tile
        self._start, self._result = outer * geometry.length * geometry.inner + column, outer * geometry.inner + column
        self._width = vec.at_most(geometry.inner - column, geometry.tile)

    def _across(self, action: Callable[[Any], None]) -> None:
        for_range(0, (self._width + (LANES - 1)) / LANES, lambda index: action(index * LANES))

    def first(self, tensor: vec.Pointer) -> Any:
        found, line = vec.stack_buffer(DType.FLOAT32, WIDEST_TILE), tensor + self._start
        self._across(lambda at: vec.store(found + at, vec.load(line + at, LANES, self._width - at)))
        return found

    def fold(self, dtype: DType, identity: float, combine: Callable[..., Any], *terms: Callable[[Cursor], Any]) -> Any:
        totals = tuple(vec.stack_buffer(dtype, WIDEST_TILE) for _ in terms)

        def clear(column: Any) -> None:
            for total in totals:
                vec.store(total + column, vec.constant(dtype, identity, LANES))

        def step(at: Cursor) -> None:
            for total, found in zip(totals, [term(at) for term in terms]):
                vec.store(total + at.column, combine(at.read(total), found))

        self._across(clear)
        self.each(step)
        return totals

    def derive(self, formula: Callable[..., Any], *statistics: Any) -> Any:
        dtype = formula(*(vec.constant(it.dtype, 0, LANES) for it in statistics)).dtype
        found = vec.stack_buffer(dtype, WIDEST_TILE)
        self._across(lambda at: vec.store(found + at, formula(*(vec.load(it + at, LANES) for it in statistics))))
        return found

    def each(self, action: Callable[[Cursor], None]) -> None:
        def cross(position: Any) -> None:
            start = self._start + position * self._geometry.inner
            ahead = vec.at_least(self._geometry.inner, _LEAST_AHEAD)
            for_vectors(
                self._width, LANES, lambda at, part: action(Cursor(start + at, part, LANES, position, at, ahead))
            )

        for_range(0, self._geometry.length, cross)

    def emit(self, results: vec.Pointer, statistic: Any) -> None:
        line = results + self._result
        self._across(lambda at: vec.store(line + at, vec.load(statistic + at, LANES), self._width - at))


def over_lines(contiguous: bool, algorithm: Callable[[Any, Row | Tile], None]) -> Callable[[Any, Any, Any], None]:
    """The body of a kernel whose arguments have a `geometry`."""
    walk = Row if contiguous else Tile
    return lambda args, begin, end: for_range(begin, end, lambda item: algorithm(args, walk(args.geometry, item)))
