"""A graph's constants, and those that follow from them.

A derived constant is named after how it is made and is computed when first read. So weights that are folded and
then reordered are computed once for all input shapes, and those that a pass replaces are never computed at all.
"""

import hashlib
from collections.abc import Callable, Sequence
from typing import NamedTuple
from weakref import WeakValueDictionary

from opwright.core.dtypes import Array
from opwright.core.settings import settings
from opwright.core.status import Code, refusal
from opwright.runtime.copying import contiguous


class Recipe(NamedTuple):
    reads: Sequence[str]
    function: Callable[[list[Array]], Sequence[Array]]
    work: int = 0


class Absent(Exception):
    """A constant's values are needed, but the graph came without its weights."""


def digest(*parts: object) -> str:
    state = hashlib.blake2b(digest_size=16)
    for part in parts:
        data = part if isinstance(part, bytes) else str(part).encode(errors="surrogatepass")
        state.update(len(data).to_bytes(8, "little") + data)
    return state.hexdigest()


class Constants:
    def __init__(self, shared: "WeakValueDictionary[str, Array]", work_divisor: int = 1) -> None:
        """Folding may take the limit on work, over `work_divisor`."""
        self._shared = shared
        """The model's derived constants. Each lives as long as a plan holds it."""
        self._arrays: dict[str, Array] = {}
        self._recipes: dict[str, tuple[Sequence[str], Recipe]] = {}
        self._computed_bytes = self._work = 0
        self._work_divisor = work_divisor

    def fork(self) -> "Constants":
        other = Constants(self._shared, self._work_divisor)
        other._arrays, other._recipes = dict(self._arrays), dict(self._recipes)
        return other

    def add(self, key: str, array: Array) -> None:
        self._arrays.setdefault(key, array)

    def add_recipe(self, keys: Sequence[str], recipe: Recipe) -> None:
        self._recipes |= dict.fromkeys(keys, (keys, recipe))

    def value(self, key: str) -> Array:
        pending = [key]
        while pending:
            if self._has(pending[-1]):
                pending.pop()
                continue
            if pending[-1] not in self._recipes:
                raise Absent
            keys, recipe = self._recipes[pending[-1]]
            if missing := [read for read in recipe.reads if not self._has(read)]:
                pending += missing
            else:
                self._compute(keys, recipe)
        return self._arrays[key]

    def _has(self, key: str) -> bool:
        if key not in self._arrays and (array := self._shared.get(key)) is not None:
            self._arrays[key] = array
        return key in self._arrays

    def _compute(self, keys: Sequence[str], recipe: Recipe) -> None:
        limit = settings().max_output_bytes
        if self._computed_bytes > limit:
            message = f"the folded constants take more than the limit of {limit} bytes (OPWRIGHT_MAX_OUTPUT_BYTES)"
            raise refusal("max_output_bytes", "nodes", message, code=Code.LIMIT_EXCEEDED)
        if (work := self._work + recipe.work) > (limit := settings().max_work // self._work_divisor):
            share = "" if self._work_divisor == 1 else f" / {self._work_divisor}"
            message = f"folding constants would take {work} operations, above {limit} (OPWRIGHT_MAX_WORK{share})"
            raise refusal("max_work", "nodes", message, f"at most {limit}", work, code=Code.LIMIT_EXCEEDED)
        self._work = work
        for key, array in zip(keys, recipe.function([self._arrays[read] for read in recipe.reads])):
            self._arrays[key] = self._shared[key] = contiguous(array)
            self._computed_bytes += array.nbytes
