"""Steps on the way that overflowed or saturated in a narrow type."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from opwright.core.dtypes import Array, DType
from opwright.explain.detectors.instability import is_drastic, room_of
from opwright.explain.detectors.mismatch import Mismatch, Sample
from opwright.explain.fits import Fit
from opwright.explain.summation import TermOrder, in_groups
from opwright.numerics.float_formats import FLOAT16, FLOAT32, FloatFormat
from opwright.numerics.formula import KernelArithmetic, Sum, SumRows
from opwright.ops.contract.alternatives import Change
from opwright.ops.contract.operator import CauseKind

Candidates = Iterator[tuple[str, float, list[KernelArithmetic]]]
"""Each in words, with the room for its roundings and the forms that it may take."""


class Step(StrEnum):
    SQUARES = "the squares"
    PRODUCTS = "the products"
    PAIRS = "the sums of neighbouring products"
    TOTALS = "the finished sums"
    RUNNING = "the running sums"


@dataclass(frozen=True)
class FloatOverflow(KernelArithmetic):
    form: FloatFormat
    step: Step
    saturates: bool

    def _limited(self, values: Array, step: Step) -> Array:
        if step is not self.step:
            return values
        beyond = np.copysign(self.form.largest if self.saturates else np.inf, values)
        return np.where(np.isinf(self.form.round(values)), beyond, values)

    def squares(self, values: Array) -> Array:
        return self._limited(values * values, Step.SQUARES)

    def dot(self, first: Array, second: Array, of: Sum) -> Array:
        return self.sum(self._limited(first * second, Step.PRODUCTS), of)

    def sum(self, terms: Array, of: Sum) -> Array:
        if self.step is not Step.RUNNING:
            return self._limited(terms.sum(-1), Step.TOTALS)
        running = self._limited(terms.cumsum(-1), Step.RUNNING)
        first = np.take_along_axis(running, np.isinf(running).argmax(-1)[..., None], -1)[..., 0]
        return np.where(np.isinf(first), first, running[..., -1])


@dataclass(frozen=True)
class IntegerOverflow(KernelArithmetic):
    dtype: DType
    step: Step
    saturates: bool
    shift: int
    """What the kernel's first operand holds for a real zero. It corrects for that afterwards."""
    order: TermOrder = TermOrder.FORWARD

    def _limited(self, values: Array) -> Array:
        low, high = self.dtype.limits
        return np.asarray(values.clip(low, high) if self.saturates else (values - low) % (high - low + 1) + low)

    def dot(self, first: Array, second: Array, of: Sum) -> Array:
        terms = self.order.arrange((first + self.shift) * second, of)
        if self.step is Step.RUNNING and self.saturates:
            sums = np.zeros(terms.shape[:-1])
            for term in np.moveaxis(terms, -1, 0):
                sums = self._limited(sums + term)
        else:
            size = {Step.PRODUCTS: 1, Step.PAIRS: 2}.get(self.step, of.size)
            sums = self._limited(in_groups(terms, size).sum(-1)).sum(-1)
        return np.asarray(sums - self.shift * second.sum(-1))

    def sum(self, terms: Array, of: Sum) -> Array:
        return self.dot(terms, np.ones_like(terms), of)


def _float_candidates(sample: Sample) -> Candidates:
    longest = max(it.size for it in sample.formula.sums)
    steps = (Step.SQUARES, Step.PRODUCTS, Step.TOTALS, Step.RUNNING)
    for form, step, saturates in itertools.product((FLOAT16, FLOAT32), steps, (False, True)):
        if not (saturates and step is Step.RUNNING):
            # The other values may have been summed in that type too.
            room = room_of(form) * (1 + longest**0.5 / 8)
            how = "saturated at the largest value of" if saturates else "overflowed"
            yield f"{step} {how} {form.name}", room, [FloatOverflow(form, step, saturates)]


def _integer_candidates(rows: SumRows, source: DType) -> Candidates:
    shifts = dict.fromkeys((rows.zero_point, 0, *[rows.zero_point + 128] * (source is DType.INT8)))
    orders = [TermOrder.FORWARD, *[TermOrder.CHANNELS_OUTER] * (len(rows.of.axes) > 1)]
    if rows.second is None:
        places = [(dtype, Step.RUNNING) for dtype in (DType.INT16, DType.UINT16, DType.INT8, DType.UINT8)]
    else:
        places = [(DType.INT16, step) for step in (Step.PAIRS, Step.PRODUCTS, Step.RUNNING, Step.TOTALS)]
    for (dtype, step), saturates in itertools.product(places, (True, False)):
        if saturates or step is not Step.TOTALS:
            how = "saturated" if saturates else "wrapped round"
            example = ", as with vpmaddubsw" * (step is Step.PAIRS and saturates)
            ways: list[KernelArithmetic] = [
                IntegerOverflow(dtype, step, saturates, *it) for it in itertools.product(shifts, orders)
            ]
            yield f"{step} {how} in {dtype}{example}", 0, ways


def intermediate_overflows(mismatch: Mismatch) -> Iterator[Fit]:
    if not ((sample := mismatch.small) and sample.formula.sums):
        return
    source = next(iter(mismatch.node.inputs.values())).dtype
    if source.is_float:
        candidates = _float_candidates(sample)
    elif isinstance(sample.rows, SumRows):
        candidates = _integer_candidates(sample.rows, source)
    else:
        return
    for phrase, room, ways in candidates:
        for way in ways:
            name = Change.INTERMEDIATE_OVERFLOW
            if is_drastic(sample, way, min(room, room_of(FLOAT16))) and (
                fit := mismatch.under(way, CauseKind.OVERFLOW, name, phrase, room=room)
            ):
                yield fit
                return
