"""The ways in which kernels add up terms, each as an arithmetic that a formula can run under."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

import numpy as np

from opwright.core.dtypes import Array
from opwright.numerics.float_formats import FLOAT32, FloatFormat
from opwright.numerics.formula import KernelArithmetic, Sum
from opwright.numerics.rounding import Rounding

_NUMPY_TYPES = ("float64", "float32", "float16", "bfloat16")
_FLOAT64_BITS = 53


class TermOrder(Enum):
    FORWARD = "forward"
    BACKWARD = "backward"
    CHANNELS_OUTER = "channels outer"

    def arrange(self, terms: Array, of: Sum) -> Array:
        if self is TermOrder.CHANNELS_OUTER:
            return terms.reshape(*terms.shape[:-1], -1, of.axes[-1].size).swapaxes(-1, -2).reshape(terms.shape)
        return terms[..., ::-1] if self is TermOrder.BACKWARD else terms


def in_groups(terms: Array, size: int) -> Array:
    """With the last axis cut into groups of this size, of which the last is filled up with zeros."""
    if spare := -terms.shape[-1] % size:
        terms = np.concatenate([terms, np.zeros((*terms.shape[:-1], spare))], -1)
    return terms.reshape(*terms.shape[:-1], -1, size)


def _rounder(form: FloatFormat, rounding: Rounding, terms: Array) -> Callable[[Array], Array]:
    """Sums that stay well within the format's range are rounded on their bits, which is many times faster."""
    sizes = np.abs(terms).sum(-1)
    if not (sizes.max() < form.largest and sizes.mean() > 2.0 ** (form.least_exponent + form.bits)):
        return lambda values: form.round(values, rounding)
    spare = _FLOAT64_BITS - form.bits
    mask, splitter = np.int64(-1 << spare), 2.0**spare + 1

    def nearest(values: Array) -> Array:
        # Veltkamp's split.
        lifted = values * splitter
        return np.asarray(lifted - (lifted - values))

    return nearest if rounding is Rounding.HALF_EVEN else lambda values: (values.view(np.int64) & mask).view(np.float64)


@dataclass(frozen=True)
class Summation(KernelArithmetic):
    """Sums in a float format."""

    form: FloatFormat = FLOAT32
    only: str | None = None
    """The name of the one sum that is taken so. The others are exact."""
    divides_last: bool = False

    def sum(self, terms: Array, of: Sum) -> Array:
        return self.total(terms, of) if self.only in (None, of.name) else super().sum(terms, of)

    def total(self, terms: Array, of: Sum) -> Array:
        raise NotImplementedError


@dataclass(frozen=True)
class RunningSum(Summation):
    block: int = 1
    """How many terms are added exactly in one step."""
    lanes: int = 1
    """How many partial sums take turns, as the lanes of a vector do."""
    run: int | None = None
    """After how many terms a new partial sum starts."""
    rounding: Rounding = Rounding.HALF_EVEN
    fused: bool = False
    """Whether each step's addend stays exact, rather than being rounded too."""
    wide_total: bool = False
    """Whether the partial sums are added exactly."""
    order: TermOrder = TermOrder.FORWARD
    divides_first: bool = False
    """Whether a mean divides each term, rather than their sum."""

    def total(self, terms: Array, of: Sum) -> Array:
        count = of.size if self.divides_first and of.averages else 1
        terms = self.order.arrange(terms / count if count > 1 else terms, of)
        addends = in_groups(in_groups(terms, min(self.run or of.size, of.size)), self.block).sum(-1)
        partial = self._in_turn(in_groups(addends, self.lanes).swapaxes(-1, -2)).reshape(*terms.shape[:-1], -1)
        return (partial.sum(-1) if self.wide_total else self._in_turn(partial)) * count

    def _in_turn(self, addends: Array) -> Array:
        if self.form.name in _NUMPY_TYPES and self.rounding is Rounding.HALF_EVEN and not self.fused:
            narrow = addends.astype(self.form.name)
            return np.cumsum(narrow, -1, narrow.dtype)[..., -1].astype(np.float64)
        rounded, sums = _rounder(self.form, self.rounding, addends), np.zeros(addends.shape[:-1])
        steps = np.ascontiguousarray(np.moveaxis(addends, -1, 0))
        for addend in steps if self.fused else rounded(steps):
            sums = rounded(sums + addend)
        return sums


@dataclass(frozen=True)
class PairwiseSum(Summation):
    by_halves: bool = False
    """Whether each step adds the second half to the first, as a GPU's warp does, rather than neighbours."""

    def total(self, terms: Array, of: Sum) -> Array:
        rounded = _rounder(self.form, Rounding.HALF_EVEN, terms)
        sums = rounded(in_groups(terms, 1 << (of.size - 1).bit_length())[..., 0, :])
        while (half := sums.shape[-1] // 2) > 0:
            sums = rounded(sums[..., :half] + sums[..., half:] if self.by_halves else in_groups(sums, 2).sum(-1))
        return sums[..., 0]


@dataclass(frozen=True)
class AlignedSum(Summation):
    """As 8-bit tensor cores do: each step cuts its terms and the sum so far at the last place of the largest."""

    block: int = 32
    run: int | None = None
    """After how many terms the sum is moved to a float32 one, and starts again."""

    def total(self, terms: Array, of: Sum) -> Array:
        blocks = in_groups(in_groups(terms, min(self.run or of.size, of.size)), self.block)
        sums = np.zeros(blocks.shape[:-2])
        for block in np.moveaxis(blocks, -2, 0):
            place = self.form.spacing(np.maximum(np.abs(block).max(-1), np.abs(sums)))
            whole = np.trunc(block / place[..., None]).sum(-1) + np.trunc(sums / place)
            sums = self.form.round(whole * place, Rounding.TRUNCATE)
        return np.asarray(sums.sum(-1))
