"""An operator's formula, written so that it can be worked out in another kernel's arithmetic.

An output is cut into rows that do not depend on each other: one value of a matrix product, or one line of a softmax.
explain gathers the operands of a few rows once, and evaluates them under many an `KernelArithmetic`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from opwright.core.dtypes import Array

Index = tuple[Array, ...]
TextbookForm = Callable[[Callable[[Array], Array]], Array]
"""It takes the function that rounds each of its steps."""


class TermAxis(NamedTuple):
    noun: str
    """What runs along it, in the plural."""
    size: int


class Sum(NamedTuple):
    """One of a formula's sums. Its terms lie along one array axis, which is `axes` flattened."""

    name: str
    axes: tuple[TermAxis, ...]
    averages: bool = False
    """Whether it is divided by the number of its terms."""

    @property
    def size(self) -> int:
        return math.prod(axis.size for axis in self.axes)


def flat_sum(name: str, size: int, noun: str = "terms", *, averages: bool = False) -> Sum:
    return Sum(name, (TermAxis(noun, size),), averages)


class KernelArithmetic:
    """The steps that kernels take differently, here exactly. Arrays are float64, with terms along the last axis."""

    divides_last = False
    """Whether attention divides the weighted sum by the denominator, rather than each weight."""

    def sum(self, terms: Array, of: Sum) -> Array:
        return np.asarray(terms.sum(-1))

    def dot(self, first: Array, second: Array, of: Sum) -> Array:
        return self.sum(first * second, of)

    def squares(self, values: Array) -> Array:
        return values * values

    def variance(self, values: Array, mean: Array, of: Sum) -> Array:
        return self.sum(self.squares(values - mean[..., None]), of) / of.size

    def statistic(self, values: Array, *, divisor: bool = False) -> Array:
        """A number that serves a whole row, such as its mean, as it is kept between two passes."""
        return values

    def exponentials(self, scores: Array, of: Sum) -> tuple[Array, Array]:
        """exp(scores - shift), and the shift of each row."""
        peak = scores.max(-1, keepdims=True)
        shift = np.where(np.isfinite(peak), peak, 0)
        return np.exp(scores - shift), shift

    def choose(self, stable: Callable[[], Array], *textbook: TextbookForm) -> Array:
        """One of some forms that are equal on paper."""
        return stable()


EXACT = KernelArithmetic()


class Rows:
    """Some rows of an output, with their operands at hand."""

    def evaluate(self, arithmetic: KernelArithmetic) -> Array:
        """[rows, width] in float64: floats before their last rounding, and integers as they are stored."""
        raise NotImplementedError


@dataclass(frozen=True)
class Formula:
    shape: tuple[int, ...]
    """The output's, perhaps with an axis split in two."""
    row_axes: tuple[int, ...]
    """Those that lie within a row. Without any, each value is a row."""
    sums: tuple[Sum, ...]
    gather: Callable[[Index], Rows]
    """From the rows' indices along the other axes."""
    multiplies: bool = False
    """Whether each value has a sum of products of its own, such as tensor cores take."""

    @property
    def width(self) -> int:
        return math.prod(self.shape[axis] for axis in self.row_axes)

    @property
    def work(self) -> int:
        """About how many terms one row takes."""
        longest = max((it.size for it in self.sums), default=1)
        return 2 * longest * self.width if self.multiplies else max(longest, self.width)

    @property
    def _outer_axes(self) -> list[int]:
        return [axis for axis in range(len(self.shape)) if axis not in self.row_axes]

    @property
    def _outer_shape(self) -> list[int]:
        return [self.shape[axis] for axis in self._outer_axes]

    @property
    def count(self) -> int:
        return math.prod(self._outer_shape)

    def index(self, rows: Array) -> Index:
        return np.unravel_index(rows, self._outer_shape or [1])

    def rows_of(self, places: Array) -> Array:
        """The rows that hold the values at these flat indices of the output."""
        if not self._outer_axes:
            return np.zeros_like(places)
        index = np.unravel_index(places, self.shape)
        return np.asarray(np.ravel_multi_index([index[axis] for axis in self._outer_axes], self._outer_shape))

    def assemble(self, rows: Array) -> Array:
        """From all rows to `shape`."""
        axes = [*self._outer_axes, *self.row_axes]
        return rows.reshape([self.shape[axis] for axis in axes]).transpose(np.argsort(axes))

    def take(self, array: Array, rows: Array) -> Array:
        """Some rows of an array that is shaped like the output."""
        return take_rows(array.reshape(self.shape), self.row_axes, self.index(rows))


def take_rows(array: Array, row_axes: tuple[int, ...], index: Index) -> Array:
    """[rows, the values along `row_axes`], for indices along the other axes."""
    moved = np.moveaxis(array, row_axes, range(array.ndim - len(row_axes), array.ndim))
    return np.asarray((moved[None] if len(row_axes) == array.ndim else moved)[index].reshape(len(index[0]), -1))


@dataclass(frozen=True)
class SumRows(Rows):
    """Values that are each one sum, and then a function of it."""

    of: Sum
    first: Array
    second: Array | None
    """The other factor of each term, if the terms are products."""
    finish: Callable[[Array], Array]
    squared: bool = False
    zero_point: int = 0
    """What was taken from the stored values to give `first`."""

    def evaluate(self, arithmetic: KernelArithmetic) -> Array:
        if self.second is not None:
            return self.finish(arithmetic.dot(self.first, self.second, self.of))[:, None]
        terms = arithmetic.squares(self.first) if self.squared else self.first
        return self.finish(arithmetic.sum(terms, self.of))[:, None]

    @property
    def terms(self) -> Array:
        return self.first * (self.second if self.second is not None else self.first if self.squared else 1)


@dataclass(frozen=True)
class NormRows(Rows):
    """(values - mean) / deviation(variance) * gamma + beta. Without `mean_sum`, the mean is 0."""

    mean_sum: Sum | None
    square_sum: Sum
    values: Array
    deviation: Callable[[Array], Array]
    gamma: Array | float = 1.0
    beta: Array | float = 0.0

    def moments(self, arithmetic: KernelArithmetic) -> tuple[Array, Array]:
        count = self.square_sum.size
        if self.mean_sum is None:
            return np.zeros(len(self.values)), arithmetic.sum(arithmetic.squares(self.values), self.square_sum) / count
        mean = arithmetic.sum(self.values, self.mean_sum) / count
        return mean, arithmetic.variance(self.values, mean, self.square_sum)

    def normalized(self, mean: Array, deviation: Array) -> Array:
        return np.asarray((self.values - mean[:, None]) / deviation[:, None] * self.gamma + self.beta)

    def evaluate(self, arithmetic: KernelArithmetic) -> Array:
        mean, variance = self.moments(arithmetic)
        return self.normalized(arithmetic.statistic(mean), arithmetic.statistic(self.deviation(variance), divisor=True))


@dataclass(frozen=True)
class FunctionRows(Rows):
    """Any other formula."""

    function: Callable[[KernelArithmetic], Array]

    def evaluate(self, arithmetic: KernelArithmetic) -> Array:
        return self.function(arithmetic)
