"""Terms that a sum left out. Which they are is found by regressing the error on the terms, or else by trying."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from opwright.core.dtypes import Array
from opwright.explain.detectors.mismatch import LEAST_BITS, Mismatch, Sample
from opwright.explain.diagnosis import FoundNumber
from opwright.explain.fits import Fit
from opwright.numerics.formula import KernelArithmetic, Sum, SumRows
from opwright.ops.contract.alternatives import Change, listed
from opwright.ops.contract.operator import CauseKind

_TILES = tuple(2**power for power in range(11))
_ZOOM_POINTS, _FEW_PLACES = 9, 32
_MOST_RANGE_ENDS, _MOST_SOLVED, _MOST_STRAYS, _MOST_LISTED = 1024, 512, 32, 8


@dataclass(frozen=True, eq=False)
class Dropping(KernelArithmetic):
    sums: tuple[Sum, ...]
    dropped: Array
    recounts: bool = False
    """Whether a mean is divided by the number of the terms that are left."""

    def sum(self, terms: Array, of: Sum) -> Array:
        if of not in self.sums:
            return super().sum(terms, of)
        sums = np.where(self.dropped, 0, terms).sum(-1)
        return np.asarray(sums / (1 - self.dropped.mean()) if self.recounts else sums)

    def exponentials(self, scores: Array, of: Sum) -> tuple[Array, Array]:
        return super().exponentials(np.where(self.dropped, -np.inf, scores) if of in self.sums else scores, of)


class Grouping(NamedTuple):
    """The terms of a sum, as a loop of the kernel may run through them."""

    noun: str
    size: int
    places: Array
    """Of each term, in that loop."""
    order: str = ""
    """In words, if there are several."""


class Guess(NamedTuple):
    dropped: Array
    """Over a grouping's places."""
    bits: float
    """What it takes to name it among those like it."""


def _groupings(of: Sum) -> Iterator[Grouping]:
    axes, flat = [axis for axis in of.axes if axis.size > 1], np.arange(of.size)
    for axis, places in zip(axes, np.unravel_index(flat, [axis.size for axis in axes] or [1])):
        yield Grouping(axis.noun, axis.size, places)
    if len(axes) > 1:
        yield Grouping("terms", of.size, flat, f", counted with the {axes[-1].noun} innermost,")
        turned = np.argsort(np.moveaxis(flat.reshape([axis.size for axis in axes]), -1, 0).reshape(-1))
        yield Grouping("terms", of.size, turned, f", counted with the {axes[-1].noun} outermost,")


def _between(first: int, stop: int, size: int) -> Array:
    return np.asarray((np.arange(size) >= first) & (np.arange(size) < stop))


def _last(count: int, size: int) -> Array:
    return _between(size - count, size, size)


def _usual_guesses(size: int) -> Iterator[Guess]:
    """What a loop in whole tiles leaves over, and a tile at either end."""
    tails = [size % tile for tile in _TILES] + list(_TILES)
    yield from (Guess(_last(count, size), 2) for count in dict.fromkeys(tails) if 0 < count < size)
    yield from (Guess(_between(0, count, size), 4) for count in _TILES if count < size)


def _tried_guesses(size: int, cost: Callable[[Array], float]) -> Iterator[Guess]:
    """For a formula that is not linear in its terms. The error falls as the count nears the true one."""
    for at_end in (partial(_last, size=size), partial(_between, 0, size=size)):
        counts = sorted({round(it) for it in np.geomspace(1, size - 1, 2 * _ZOOM_POINTS)})
        while True:
            best = int(np.argmin([cost(at_end(count)) for count in counts]))
            low, high = counts[max(best - 1, 0)], counts[min(best + 1, len(counts) - 1)]
            if high - low <= 2 and (high - low < 2 or low < counts[best] < high):
                break
            counts = sorted({round(it) for it in np.linspace(low, high, _ZOOM_POINTS)})
        yield Guess(at_end(counts[best]), math.log2(size))
    for tile in _TILES:
        starts = range(tile, size - tile, tile) if size <= tile * _FEW_PLACES and (tile == 1 or tile >= 8) else ()
        yield from (Guess(_between(start, start + tile, size), 7) for start in starts)


def _regressed_guesses(terms: Array, missing: Array) -> Iterator[Guess]:
    """Sets of the columns of `terms` that add up to about `missing`."""
    size = terms.shape[1]
    running = np.concatenate([np.zeros((len(terms), 1)), terms.cumsum(1)], 1)
    for sums, is_tail in ((running[:, -1:] - running, True), (running, False)):
        place = int(np.square(sums - missing[:, None]).sum(0).argmin())
        yield Guess(_between(place, size, size) if is_tail else _between(0, place, size), math.log2(size))

    step = 1 << (size // _MOST_RANGE_ENDS).bit_length() >> 1 or 1
    starts, stops = running[:, ::step] + missing[:, None], running[:, ::step]
    costs = np.square(starts).sum(0)[:, None] + np.square(stops).sum(0) - 2 * starts.T @ stops
    first, stop = np.unravel_index(costs.argmin(), costs.shape)
    yield Guess(_between(int(first) * step, int(stop) * step, size), 2 * math.log2(size))

    solvable = size <= min(len(terms), _MOST_SOLVED)
    dropped = np.linalg.lstsq(terms, missing)[0] > 0.5 if solvable else _pursued(terms, missing)
    yield Guess(dropped, math.log2(math.comb(size, int(dropped.sum()))) + 4)


def _pursued(terms: Array, missing: Array) -> Array:
    """With more terms than values: each step takes in, or gives back, the one that helps most."""
    terms, left = terms - terms.mean(0), missing - missing.mean()
    dropped, squares = np.zeros(terms.shape[1], bool), np.square(terms).sum(0)
    for _ in range(_MOST_STRAYS):
        signs = np.where(dropped, -1, 1)
        gains = 2 * signs * (left @ terms) - squares
        if gains[best := gains.argmax()] <= 0:
            break
        left = left - signs[best] * terms[:, best]
        dropped[best] ^= True
    return dropped


def _regressed(sample: Sample, grouping: Grouping) -> Iterator[Guess]:
    assert isinstance(sample.rows, SumRows)
    (sums, told), terms = sample.implied_sums, sample.rows.terms
    told = told & np.isfinite(terms).all(-1)
    if told.any():
        terms = terms[told]
        grouped = terms[:, np.argsort(grouping.places, kind="stable")].reshape(len(terms), grouping.size, -1).sum(-1)
        yield from _regressed_guesses(grouped, terms.sum(-1) - sums[told])


def _in_words(dropped: Array, noun: str) -> str:
    places, size = np.flatnonzero(dropped).tolist(), len(dropped)
    if places[-1] - places[0] >= len(places):
        shown = [str(it) for it in places[:_MOST_LISTED]] + [f"{len(places) - _MOST_LISTED} more"] * (
            len(places) > _MOST_LISTED
        )
        return f"{len(places)} of the {size} {noun} (numbers {listed(shown)})"
    if places[0] == 0 or places[-1] == size - 1:
        return f"the {'last' if places[0] else 'first'} {len(places)} of the {size} {noun}"
    numbers = f"number {places[0]}" if len(places) == 1 else f"numbers {places[0]} to {places[-1]}"
    return f"{len(places)} of the {size} {noun} ({numbers})"


def _search(
    mismatch: Mismatch, sample: Sample, sums: tuple[Sum, ...], grouping: Grouping, recounts: bool
) -> Iterator[Fit]:
    """The best guess that gives the dump, and its mirror image if that does too."""

    def arithmetic(dropped: Array) -> Dropping:
        return Dropping(sums, dropped[grouping.places], recounts)

    def cost(dropped: Array) -> float:
        return sample.cost(sample.rows.evaluate(arithmetic(dropped))) if mismatch.budget.allows() else math.inf

    def fit(dropped: Array) -> Fit | None:
        count, owners = int(dropped.sum()), listed([it.name for it in sums])
        which = _in_words(dropped, grouping.noun + grouping.order)
        phrase = f"{which} {'was' if count == 1 else 'were'} left out of {owners}"
        phrase += ", and of the divisor" * recounts
        numbers = [FoundNumber.exactly(f"dropped {grouping.noun}", count)]
        return mismatch.under(arithmetic(dropped), CauseKind.ACCUMULATOR, Change.TERMS_DROPPED, phrase, numbers)

    guesses = list(_usual_guesses(grouping.size))
    if isinstance(sample.rows, SumRows) and mismatch.large and not recounts:
        guesses += _regressed(mismatch.large, grouping)
    else:
        guesses += _tried_guesses(grouping.size, cost)
    most_bits = mismatch.bits(by_rows=True) - LEAST_BITS
    guesses = [it for it in guesses if it.bits <= most_bits and 0 < it.dropped.sum() < grouping.size]
    costs = [cost(guess.dropped) for guess in guesses]
    # Terms that are 0 in the sample leave several guesses level.
    level = [it.dropped for it, each in zip(guesses, costs) if each <= min(costs) * (1 + 1e-9)]
    for dropped in list({it.tobytes(): it for it in level}.values())[:4]:
        if found := fit(dropped):
            yield found
            if (dropped != dropped[::-1]).any() and (mirrored := fit(dropped[::-1])):
                yield mirrored
            return


def dropped_terms(mismatch: Mismatch) -> Iterator[Fit]:
    if not (sample := mismatch.small):
        return
    every = sample.formula.sums
    together = [every] if len(every) > 1 and len({it.axes for it in every}) == 1 else []
    for sums in (*together, *((it,) for it in every)):
        for recounts in (False, True)[: 1 + sums[0].averages]:
            for grouping in _groupings(sums[0]):
                if fits := list(_search(mismatch, sample, sums, grouping, recounts)):
                    yield from fits
                    return
