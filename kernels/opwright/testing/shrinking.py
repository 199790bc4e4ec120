"""Makes a failing case smaller while it still fails: sizes, then parameters, then values."""

import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from opwright.core.dtypes import Array
from opwright.core.tensor import Padding
from opwright.testing.case import Case
from opwright.testing.editing import Axis, EditableCase, Entry, Size

# Most faults begin at 1, or just past a vector's or a tile's width.
_LIKELY_SIZES = (1, 2, 3, 5, 9, 17, 33, 65, 129, 257)
_MOST_TIED_SIZES, _MOST_TIES_TRIED = 5, 200
_PIECES_TO_ZERO = 8
# Left out, these would give the same tensors another meaning.
_KEPT_PARAMS = ("weights_layout", "dtype")
# These are drawn for some cases only, so a kernel cannot count on them.
_OPTIONAL_EXTRAS = {"bias", "c", "mask", "zero_point"}
# Their sizes only follow other sizes. Alone they would shrink to one value that broadcasts, which was never drawn.
_TABLES = ("bias", "gamma", "beta", "mean", "variance", "scale", "zero_point")
_NEVER_ZERO = ("scale", "variance", "std")


class _OutOfTime(Exception):
    pass


class Shrinker:
    """`steps` are the cases that failed, each simpler than the one before."""

    def __init__(self, case: Case, fails: Callable[[Case], bool], deadline: float) -> None:
        self.steps = [case]
        self._best, self._fails, self._deadline = EditableCase.of(case), fails, deadline
        self._ties: dict[Size, list[tuple[Size, ...]]] = {}

    def run(self) -> bool:
        """Whether it came to an end before the deadline."""
        try:
            while True:
                before = len(self.steps)
                self._shrink_sizes(Axis)
                self._shrink_sizes(Entry)
                self._leave_things_out()
                self._lower_indices()
                if len(self.steps) == before:
                    break
            self._simplify_values()
        except _OutOfTime:
            return False
        return True

    def _accept(self, candidate: EditableCase) -> bool:
        if time.monotonic() > self._deadline:
            raise _OutOfTime
        case, best = candidate.case(), self.steps[-1]
        # A new NaN or infinity, as from a division by zero, would be another fault.
        if case is None or (_is_finite(best) and not _is_finite(case)) or not self._fails(case):
            return False
        self._best = candidate
        self.steps.append(case)
        return True

    def _shrink_sizes(self, kind: type[Size]) -> None:
        for which in self._best.sizes():
            leads = isinstance(which, kind) and not (isinstance(which, Axis) and which.port.endswith(_TABLES))
            while leads and any(map(self._accept, self._smaller(which))):
                pass

    def _smaller(self, which: Size) -> Iterator[EditableCase]:
        sizes = self._best.sizes()
        size = sizes.get(which, 0)
        steps = [size >> halvings for halvings in range(1, size.bit_length())]
        divisors = [size // factor for factor in (2, 3, 4) if size % factor == 0]
        multiple = self._best.origin.limits.channel_multiple
        targets = {*_LIKELY_SIZES, *divisors, multiple, size - multiple, *(size - step for step in steps)}
        targets |= {16, 32, 64, 128} | ({0} if isinstance(which, Entry) else set())
        for target in sorted(it for it in targets if isinstance(which, Axis) <= it < size):
            for changes in self._valid_changes(which, target, sizes):
                yield self._best.resized(changes)
                if any(isinstance(it, Axis) for it in changes):
                    yield self._best.resized(changes, from_end=True)

    def _valid_changes(self, which: Size, target: int, sizes: dict[Size, int]) -> Iterator[dict[Size, int]]:
        """The size with the fewest others that must follow it, as the weights' depth follows the input's channels."""
        following = _following(which, target, sizes, int(np.max(self._best.source.params.get("block_size", 0))))

        def scaled(tie: tuple[Size, ...]) -> dict[Size, int] | None:
            changes = {which: target} | {it: following[it] for it in tie if it in following}
            allowed = all(self._keeps_multiple(it, sizes[it], size) for it, size in changes.items())
            return changes if allowed and self._best.resized(changes).resolution() else None

        known = self._ties.setdefault(which, [])
        found = list({tuple(changes): changes for tie in known if (changes := scaled(tie))}.values())
        if not found and target:
            for tie in itertools.islice(_subsets(list(following)), _MOST_TIES_TRIED):
                if found and len(tie) > len(known[-1]):
                    break
                if tie not in known and (changes := scaled(tie)):
                    known.append(tie)
                    found.append(changes)
        yield from found or filter(None, [scaled(())])

    def _keeps_multiple(self, which: Size, size: int, target: int) -> bool:
        if isinstance(which, Entry):
            return True
        multiple, axes = self._best.origin.limits.channel_multiple, self._best.infos[which.port].axes
        may_hold_channels = size % multiple == 0 and axes.get("C", which.axis) == which.axis
        return target > 0 and not (may_hold_channels and target % multiple)

    def _leave_things_out(self) -> None:
        for port, margins in self._best.margins.items():
            simplest = Padding(right=1)
            if not self._accept(replace(self._best, margins={})) and margins != simplest:
                self._accept(replace(self._best, margins={port: simplest}))
        for port in sorted(_OPTIONAL_EXTRAS.intersection(self._best.infos).difference(self._best.origin.stated_inputs)):
            self._accept(self._best.without_input(port))
        for name in [name for name in self._best.params if name not in _KEPT_PARAMS]:
            candidate = replace(self._best, params={key: it for key, it in self._best.params.items() if key != name})
            resolution, current = candidate.resolution(), self._best.resolution()
            # A default that is the drawn value, or has larger numbers, is no simpler.
            if resolution and current and _is_simpler(resolution.node.params, current.node.params, name):
                self._accept(candidate)

    def _lower_indices(self) -> None:
        """A large index or length keeps its axis long."""
        for port in self._free_values():
            tensor = self._best.tensors[port]
            if tensor.dtype.kind in "iu" and tensor.itemsize >= 4 and port != "bias":
                while (np.abs(tensor) > 1).any() and self._try_values(port, tensor - np.fix(tensor / 2)):
                    tensor = self._best.tensors[port]

    def _simplify_values(self) -> None:
        for port in self._free_values():
            info = self._best.infos[port]
            zero = 1 if port.endswith(_NEVER_ZERO) else info.zero_point
            values = self._best.tensors[port].astype(np.float64)
            if self._try_values(port, np.full_like(values, zero)):
                continue
            if not self._try_values(port, np.full_like(values, zero + 1)) and info.dtype.is_float and not zero:
                any(self._try_values(port, np.round(values * steps) / steps) for steps in (1, 4, 64))
            for piece in np.array_split(np.arange(values.size), min(values.size, _PIECES_TO_ZERO)):
                values = self._best.tensors[port].copy()
                values.flat[piece] = zero
                self._try_values(port, values)

    def _free_values(self) -> list[str]:
        best = self._best
        return [port for port, it in best.tensors.items() if it.size and not best.origin.fixes(port, "data", "npy")]

    def _try_values(self, port: str, values: Array) -> bool:
        best = self._best
        low, high = best.origin.limits.range_of(port) or best.infos[port].dtype.limits
        exact = np.asarray(values, np.float64)
        if (np.isfinite(exact) & ((exact < low) | (exact > high))).any():
            return False
        tensor = np.asarray(values).astype(best.tensors[port].dtype)
        changed = tensor.tobytes() != best.tensors[port].tobytes()
        return changed and self._accept(replace(best, tensors=best.tensors | {port: tensor}))


def _following(which: Size, target: int, sizes: dict[Size, int], block: int) -> dict[Size, int]:
    """What other sizes would become in proportion, or as a count of blocks. The most alike come first."""
    size, following = sizes[which], {}
    for it in sorted(sizes.keys() - {which}, key=lambda it: (max(sizes[it], size) // min(sizes[it], size), str(it))):
        other = sizes[it]
        if block and other == -(-size // block) != size:
            following[it] = -(-target // block)
        elif other * target % size == 0 and (other % size == 0 or size % other == 0):
            following[it] = other * target // size
    return {it: new for it, new in following.items() if new != sizes[it]}


def _subsets(sizes: list[Size]) -> Iterator[tuple[Size, ...]]:
    for count in range(min(len(sizes), _MOST_TIED_SIZES) + 1):
        yield from itertools.combinations(sizes, count)


def _is_simpler(default: object, drawn: object, name: str) -> bool:
    new, old = getattr(default, name), getattr(drawn, name)
    return bool(new != old) and not isinstance(old, tuple) and type(old) is not int


def _is_finite(case: Case) -> bool:
    return all(np.isfinite(array.astype(np.float64)).all() for array in case.outputs.values())
