"""One output as it was called, beside its dump."""

import math
from typing import NamedTuple

import numpy as np

from opwright.core.dtypes import Array, DType
from opwright.core.status import OpwrightError
from opwright.core.tensor import TensorInfo
from opwright.explain import regions
from opwright.explain.diagnosis import Comparison, Element, Finding
from opwright.explain.dumps import Dump
from opwright.explain.expectation import Expectation, integer_distance
from opwright.explain.noise import LEAST_VALUES, spacing
from opwright.explain.tiles import chunks


class Compared(NamedTuple):
    comparison: Comparison
    findings: list[Finding]
    error: OpwrightError | None = None
    """Why the dump cannot be read as the call describes it."""
    is_blank: bool = False
    """All zeros or all NaN. Many wrong turns end there, so reproducing it shows almost nothing."""
    values: Array | None = None
    """The dump's, if it has the output's shape and type, and differs."""
    wrong: Array | None = None
    has_new_infinities: bool = False
    """Whether it has an infinity or a NaN where the right answer has a number."""

    @property
    def matches(self) -> bool:
        return not (self.comparison.differing or self.comparison.problem)


def compare(port: str, info: TensorInfo, expected: Expectation, dump: Dump) -> Compared:
    info, error = info.replace(shape=expected.values.shape), None
    try:
        found, held = dump.held(info).values, dump.as_called(info)
    except OpwrightError as refused:
        found, held, error = dump.payload, None, refused
    comparison = Comparison(
        output=port,
        expected_shape=list(info.shape),
        actual_shape=list(found.shape),
        expected_dtype=info.dtype,
        actual_dtype=found.dtype.name,
        total=info.size,
        differing=0,
    )
    if held is None:
        problem = f"{port} is {info.dtype} {list(info.shape)}, but actual is {found.dtype.name} {list(found.shape)}"
        unlike = {"differing": info.size, "problem": str(error or problem)}
        return Compared(comparison.model_copy(update=unlike), [], error, _is_blank(found))
    actual, unwritten = held
    measured, floor_factor = expected.judge(actual)
    statistics = _noise(expected, actual, floor_factor) if info.dtype.is_float else {}
    comparison = comparison.model_copy(update=statistics | {"zero_rows": _zero_rows(actual)})
    measured, wrong = (measured, measured) if unwritten is None else (measured & ~unwritten, measured | unwritten)
    if not wrong.any():
        return Compared(comparison, [])
    index = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
    first = Element(
        index=list(index),
        offset_in_bytes=_offset(dump, info, index),
        expected=_number(expected.values[index]),
        actual=_number(actual[index]) if measured[index] else None,
    )
    worst, overflowed = _worst(expected.values, actual, measured)
    update = {
        "differing": int(np.count_nonzero(wrong)),
        "unwritten": 0 if unwritten is None else int(unwritten.sum()),
        "axes": regions.spreads(wrong, info),
        "first": first,
        **worst,
    }
    findings = regions.findings(wrong, actual, unwritten, info)
    return Compared(comparison.model_copy(update=update), findings, None, _is_blank(actual), actual, wrong, overflowed)


def _is_blank(values: Array) -> bool:
    if values.size and all((values[chunk] != values[chunk]).all() for chunk in chunks(values.shape)):
        return True
    return values.size >= LEAST_VALUES and not any(values[it].astype(np.float64).any() for it in chunks(values.shape))


def _zero_rows(actual: Array) -> int:
    rows = actual == np.zeros((), actual.dtype)
    return int(np.count_nonzero(rows.all(-1))) if actual.size and actual.ndim and actual.shape[-1] > 1 else 0


def _noise(expected: Expectation, actual: Array, floor_factor: float) -> dict[str, float]:
    """Root mean squares over the values that are finite on both sides, as shares of the right answer's."""
    squares, nans, infinities = np.zeros(4), 0, 0
    for chunk in chunks(actual.shape):
        some = expected.sampled(chunk)
        arrays = np.array([some.centre, actual[chunk], some.values, some.usual_error], np.float64).reshape(4, -1)
        if not (finite := np.isfinite(arrays).all(0)).all():
            nans, infinities = nans + int(np.isnan(arrays[1]).sum()), infinities + int(np.isinf(arrays[1]).sum())
            arrays = arrays[:, finite]
        arrays[1:3] -= arrays[0]
        squares += np.einsum("ij,ij->i", arrays, arrays)
    size, error, rounding, noise = np.sqrt(squares).tolist()
    floor, counts = math.hypot(rounding, floor_factor * noise), {"nans": nans, "infinities": infinities}
    if not 0 < size < math.inf:
        return dict(counts)
    return {**counts, "error": error / size, "noise_floor": floor / size} | ({"ratio": error / floor} if floor else {})


def _number(value: Array) -> int | float:
    return float(value) if DType.of(value.dtype).is_float else int(value)


def _worst(values: Array, actual: Array, measured: Array) -> tuple[dict[str, float], bool]:
    """The largest errors, and whether a value that should be finite is not."""
    worst: dict[str, float] = {}
    is_float, overflowed = DType.of(values.dtype).is_float, False
    for chunk in (it for it in chunks(actual.shape) if measured[it].any()):
        expected, found = values[chunk][measured[chunk]], actual[chunk][measured[chunk]]
        ours, theirs = expected.astype(np.float64), found.astype(np.float64)
        errors = np.abs(theirs - ours) if is_float else integer_distance(expected, found)
        overflowed |= bool((np.isfinite(ours) & ~np.isfinite(theirs)).any())
        for name, it in (
            ("absolute", errors),
            ("relative", errors / np.abs(ours)),
            ("ulp", errors / spacing(expected)),
        ):
            largest = float(np.where(np.isnan(it), np.inf, it).max())
            worst[f"worst_{name}"] = max(largest, worst.get(f"worst_{name}", 0))
    return worst, overflowed


def _offset(dump: Dump, info: TensorInfo, index: tuple[int, ...]) -> int:
    if not dump.buffer_fields and dump.payload.flags.fnc:
        return int(np.ravel_multi_index(index, info.shape, order="F")) * info.dtype.itemsize
    return dump.stored(info).offset_of(index)
