"""One output as it was called, beside its dump."""

from typing import NamedTuple

import numpy as np

from opwright.core.call import Tolerance
from opwright.core.dtypes import Array, DType
from opwright.core.status import OpwrightError
from opwright.core.tensor import TensorInfo
from opwright.explain import regions
from opwright.explain.diagnosis import Comparison, Element, Finding
from opwright.explain.dumps import Dump
from opwright.explain.expectation import Expectation, integer_distance, ulp

LEAST_EVIDENCE = 8
"""With fewer values than this, some candidate fits by chance now and then."""


class Compared(NamedTuple):
    comparison: Comparison
    findings: list[Finding]
    error: OpwrightError | None = None
    """Why the dump cannot be read as the call describes it."""
    is_blank: bool = False
    """All zeros or all NaN. Many wrong turns end there, so reproducing it would show nothing."""

    @property
    def matches(self) -> bool:
        return not (self.comparison.differing or self.comparison.problem)


def compare(port: str, info: TensorInfo, expected: Expectation, dump: Dump, tolerance: Tolerance | None) -> Compared:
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
    wrong = expected.differs(actual, tolerance)
    measured = wrong if unwritten is None else wrong & ~unwritten
    wrong = wrong if unwritten is None else wrong | unwritten
    if not wrong.any():
        return Compared(comparison, [])
    index = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
    first = Element(
        index=list(index),
        offset_in_bytes=_offset(dump, info, index),
        expected=_number(expected.values[index]),
        actual=_number(actual[index]) if measured[index] else None,
    )
    update = {
        "differing": int(wrong.sum()),
        "unwritten": 0 if unwritten is None else int(unwritten.sum()),
        "axes": regions.spreads(wrong, info),
        "first": first,
        **_worst(expected.values[measured], actual[measured]),
    }
    findings = regions.findings(wrong, actual, unwritten, info)
    return Compared(comparison.model_copy(update=update), findings, None, _is_blank(actual))


def _is_blank(values: Array) -> bool:
    wide = values.astype(np.float64)
    return wide.size >= LEAST_EVIDENCE and bool(not wide.any() or np.isnan(wide).all())


def _number(value: Array) -> int | float:
    return float(value) if DType.of(value.dtype).is_float else int(value)


def _worst(expected: Array, actual: Array) -> dict[str, float]:
    if not expected.size:
        return {}
    ours = expected.astype(np.float64)
    is_float = DType.of(expected.dtype).is_float
    errors = np.abs(actual.astype(np.float64) - ours) if is_float else integer_distance(expected, actual)
    measures = {"absolute": errors, "relative": errors / np.abs(ours), "ulp": errors / ulp(expected)}
    return {f"worst_{name}": float(np.where(np.isnan(it), np.inf, it).max()) for name, it in measures.items()}


def _offset(dump: Dump, info: TensorInfo, index: tuple[int, ...]) -> int:
    if not dump.buffer_fields and dump.payload.flags.fnc:
        return int(np.ravel_multi_index(index, info.shape, order="F")) * info.dtype.itemsize
    return dump.stored(info).offset_of(index)
