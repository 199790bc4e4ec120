"""What the two attention kernels share: their arguments, and the way from a product to a weight."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Address, unpacker
from opwright.backends.cpu.kernels.loops import WIDENED
from opwright.backends.cpu.plan import Code
from opwright.backends.cpu.vector import transcendental as fn
from opwright.core.dtypes import DType

F32 = DType.FLOAT32
HIDDEN = -math.inf
"""The score of a key that a query does not see."""
MASK_TYPES = (None, DType.BOOL, *WIDENED)


def takes_mask(dtype: DType, mask: DType | None) -> bool:
    return mask in (None, DType.BOOL, F32, dtype)


class Sizes(NamedTuple):
    heads: int
    group: int
    """How many heads of the query read one of the key."""
    queries: int
    keys: int
    depth: int
    value_depth: int


class Window(NamedTuple):
    """Query i stands at key first + i, and sees so many keys to either side."""

    first: int
    from_the_end: bool
    """Whether `first` counts from the end of the batch item's keys."""
    left: int
    right: int


class Mask(NamedTuple):
    """The steps are 0 along an axis that broadcasts."""

    mask: Address
    item_step: int
    head_step: int
    query_step: int
    key_step: int


class Scratch(NamedTuple):
    """All float32. Each kernel says how it lays them out."""

    queries: Address
    sums: Address
    scores: Address
    biases: Address
    keys: Address
    values: Address


class AttentionArgs(NamedTuple):
    query: Address
    key: Address
    value: Address
    target: Address
    has_log_sum_exp: bool
    log_sum_exp: Address
    has_lengths: bool
    lengths: Address
    has_sinks: bool
    sinks: Address
    sizes: Sizes
    window: Window
    mask: Mask
    scale: float
    softcap: float
    empty_row: float
    """What a query that sees no key gives, unless it is the mean of the values."""
    averages_empty_rows: bool
    heads_at_once: int
    """The heads in an item of the kernel by rows. It divides a group."""
    by_rows: Code
    scratch: Scratch


def attention_unpacker(dtype: DType, mask: DType | None) -> Callable[[int], AttentionArgs]:
    return unpacker(
        AttentionArgs,
        **dict.fromkeys(("query", "key", "value", "target"), dtype),
        **dict.fromkeys(("log_sum_exp", "sinks", *Scratch._fields), F32),
        lengths=DType.INT64,
        mask=DType.UINT8 if mask in (None, DType.BOOL) else mask or F32,
    )


class Head:
    """One head of one batch item. `number` counts heads through the batch."""

    def __init__(self, a: AttentionArgs, number: Any) -> None:
        sizes, self._window = a.sizes, a.window
        item, first_key = number // sizes.heads, number // sizes.group * sizes.keys
        head = number - item * sizes.heads
        self.first_row = number * sizes.queries
        self.key, self.value = a.key + first_key * sizes.depth, a.value + first_key * sizes.value_depth
        self.mask = a.mask.mask + (item * a.mask.item_step + head * a.mask.head_step)
        self.length = vec.choose(a.has_lengths, lambda: a.lengths[item], lambda: sizes.keys)
        self.sink = vec.choose(a.has_sinks, lambda: a.sinks[head], lambda: vec.constant(F32, HIDDEN))

    def position(self, query: Any) -> Any:
        return query + self._window.first + vec.where(self._window.from_the_end, self.length, 0)

    def visible_keys(self, first_query: Any, last_query: Any) -> tuple[Any, Any]:
        """The first key that any of these queries sees, and one past the last."""
        start, stop = self.position(first_query) - self._window.left, self.position(last_query) + self._window.right + 1
        return vec.clamp(start, 0, self.length), vec.clamp(stop, 0, self.length)


def mask_biases(a: AttentionArgs, at: vec.Pointer, lanes: int, count: Any) -> vec.Value:
    """What the mask adds to the scores of `count` keys of one query."""
    given = vec.choose(a.mask.key_step != 0, lambda: vec.load(at, lanes, count), lambda: vec.splat(at[0], lanes))
    if given.dtype.is_float:
        return vec.to_float32(given)
    biases: vec.Value = vec.where(given != 0, vec.constant(F32, 0, lanes), HIDDEN)
    return biases


def scores_of(a: AttentionArgs, products: vec.Value, biases: vec.Value | None) -> Any:
    scaled = products * a.scale
    capped = vec.choose(a.softcap == 0.0, lambda: scaled, lambda: fn.tanh(scaled / a.softcap) * a.softcap)
    # A hidden key stays hidden even if its product is NaN.
    return capped if biases is None else vec.where(biases == HIDDEN, HIDDEN, capped + biases)


def origin_of(highest: vec.Value) -> Any:
    """What scores are measured from. Until a key is seen there is no highest, and any number will do."""
    return vec.where(highest == HIDDEN, 0.0, highest)
