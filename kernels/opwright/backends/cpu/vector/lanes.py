"""Operations across the lanes of a vector."""

from collections.abc import Callable, Sequence

from opwright.backends.cpu.vector.values import I32, Value, builder, shuffled


def pick(x: Value, indices: Sequence[int]) -> Value:
    return shuffled(x, x, indices)


def split(x: Value, lanes: int) -> list[Value]:
    assert x.lanes
    return [pick(x, range(start, start + lanes)) for start in range(0, x.lanes, lanes)]


def join(parts: Sequence[Value]) -> Value:
    """Vectors of one type, end to end."""
    whole = parts[0]
    for part in parts[1:]:
        assert whole.lanes and part.lanes
        padded = pick(part, [lane % part.lanes for lane in range(whole.lanes)])
        whole = shuffled(whole, padded, range(whole.lanes + part.lanes))
    return whole


def reduce_lanes(x: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """A scalar, by halving; the lane count is a power of two."""
    while x.lanes and x.lanes > 1:
        x = combine(*split(x, x.lanes // 2))
    return Value(x.dtype, None, builder().extract_element(x.ir, I32(0)))


def transpose_squares(rows: Sequence[Value]) -> list[Value]:
    """Transposes each square of len(rows) lanes on its own. Squares of 16 bytes need only the cheapest shuffles."""
    side, lanes = len(rows), rows[0].lanes
    assert lanes

    def zipped(a: Value, b: Value, half: int) -> Value:
        starts = range(half * side // 2, lanes, side)
        return shuffled(a, b, [start + lane // 2 + lanes * (lane % 2) for start in starts for lane in range(side)])

    for _ in range(side.bit_length() - 1):
        rows = [zipped(rows[row // 2], rows[row // 2 + side // 2], row % 2) for row in range(side)]
    return list(rows)
