"""The other ways in which a dump's bytes can be read: as another type, in another order, or with padded rows."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from opwright.core.dtypes import EIGHT_BIT, Array, DType
from opwright.core.layouts import Layout
from opwright.core.tensor import TensorInfo, dense_strides, same_but_outer_ones
from opwright.explain.tiles import by_chunks, chunks
from opwright.ops.contract.operator import CauseKind

_HALVES = (DType.FLOAT16, DType.BFLOAT16)
_FORTRAN = "Fortran order"


class Misreading(NamedTuple):
    """How the dump differs from what the call says of it."""

    kind: CauseKind
    name: str
    description: str
    fields: Mapping[str, Any] | None = None
    """Of the output in a Call that says so, if one can."""


class Reading(NamedTuple):
    changes: tuple[Misreading, ...]
    tensor: Array


def swap_bytes(values: Array) -> Array:
    return values.view(f"u{values.itemsize}").byteswap().view(values.dtype)


def other_sign(dtype: DType) -> DType:
    return DType(dtype.removeprefix("u") if dtype.startswith("u") else f"u{dtype}")


def other_half(dtype: DType) -> DType:
    return DType.BFLOAT16 if dtype is DType.FLOAT16 else DType.FLOAT16


def _holds(values: Array, dtype: DType) -> Array | None:
    """The same numbers in another type, if it has them all."""
    for chunk in chunks(values.shape):
        wide = values[chunk].astype(np.float64)
        if not np.array_equal(wide.astype(dtype.numpy).astype(np.float64), wide, equal_nan=True):
            return None
    return by_chunks(lambda some: some.astype(np.float64).astype(dtype.numpy), values)


def element_readings(values: Array, dtype: DType, is_raw: bool) -> Iterator[Reading]:
    """In the output's type, or in a narrower float type to which the result was rounded."""
    found = DType.of(values.dtype)

    def typed(name: str, description: str, tensor: Array) -> Reading:
        return Reading((Misreading(CauseKind.DTYPE, name, description),), tensor)

    if found is dtype:
        yield Reading((), values)
        if dtype.itemsize > 1:
            phrase = "the output's bytes are swapped"
            fields = {"byte_order": "big"} if is_raw else None
            yield Reading((Misreading(CauseKind.BYTE_ORDER, phrase, phrase, fields),), swap_bytes(values))
    else:
        are_floats = found.is_float and dtype.is_float
        if not (are_floats and found.bits < dtype.bits) and (same := _holds(values, dtype)) is not None:
            yield typed("the output has another type", f"the values are stored as {found}, not {dtype}", same)
        elif are_floats:
            yield typed("the output has another type", f"the result was rounded to {found}, not {dtype}", values)
        if found.itemsize == dtype.itemsize and DType.BOOL not in (found, dtype):
            phrase = f"the output's {dtype} bits were read as {found}"
            yield typed("the output's bits were read as another type", phrase, values.view(dtype.numpy))
    if dtype in _HALVES and found is dtype:
        phrase = f"the output holds {other_half(dtype)} bits, read as {dtype}"
        yield typed("the output's bits were read as another type", phrase, values.view(other_half(dtype).numpy))
    for half in _HALVES if dtype is DType.FLOAT32 and found is dtype else ():
        if (narrow := _holds(values, half)) is not None and values.size > 1:
            yield typed("the output passed through a narrower type", f"the result was rounded to {half}", narrow)
    if dtype in EIGHT_BIT and found is other_sign(dtype):
        phrase = f"the output is {found}, with its zero point moved by 128"
        yield typed("the output has another type", phrase, (values.view(np.uint8) ^ 128).view(dtype.numpy))


def channel_axes(info: TensorInfo) -> tuple[int, ...]:
    """Where the channels are, or may be."""
    axes = [info.axes["C"]] if "C" in info.axes else dict.fromkeys([info.rank - 1, 1][: 1 + (info.rank > 2)])
    return tuple(axis for axis in axes if 0 <= axis < info.rank and info.shape[axis] > 1)


class AxisOrder(NamedTuple):
    """One in which a tensor's bytes often lie."""

    words: str
    order: tuple[int, ...]
    """As for `transpose`."""
    letters: str | None = None
    """As a file_layout."""
    is_fortran: bool = False
    swaps_height_and_width: bool = False


def other_orders(info: TensorInfo) -> Iterator[AxisOrder]:
    rank, orders = info.rank, []

    def lettered(words: str, letters: str) -> AxisOrder:
        return AxisOrder(words, tuple(info.axes[letter] for letter in letters if letter in info.axes), letters)

    if info.layout and 2 < rank <= len(info.layout):
        other = Layout.of(len(info.layout.spatial), channels_last=not info.layout.channels_last).value
        turned = info.layout.translate(str.maketrans("HW", "WH"))
        orders.append(lettered(other, other))
        orders.append(lettered(_FORTRAN, info.layout[::-1])._replace(is_fortran=True))
        orders.append(lettered(turned, turned)._replace(swaps_height_and_width=True))
    elif rank > 1:
        if rank > 2:
            orders.append(AxisOrder("channels-last order", (0, *range(2, rank), 1)))
            orders.append(AxisOrder("channels-first order", (0, rank - 1, *range(1, rank - 1))))
        orders.append(AxisOrder(_FORTRAN, tuple(range(rank))[::-1], is_fortran=True))
    seen = {tuple(axis for axis in range(rank) if info.shape[axis] > 1)}
    for found in orders:
        if (moving := tuple(axis for axis in found.order if info.shape[axis] > 1)) not in seen:
            seen.add(moving)
            yield found


def strides_for(info: TensorInfo, order: tuple[int, ...]) -> list[int]:
    """Those of a tensor whose axes lie in this order."""
    strides = dense_strides(tuple(info.shape[axis] for axis in order), info.dtype.itemsize)
    return [strides[order.index(axis)] for axis in range(info.rank)]


def arrangements(values: Array, info: TensorInfo, is_flat: bool) -> Iterator[Reading]:
    shape = info.shape
    if values.size != info.size:
        yield from _padded_rows(values, info)
        yield from _padded_rows_in_other_orders(values, info)
        return
    fits = same_but_outer_ones(values.shape, shape)
    phrase = f"the values have the shape {list(values.shape)}, not {list(shape)}"
    flat = {"strides_in_bytes": list(info.strides)} if is_flat else None
    reshaped = () if fits else (Misreading(CauseKind.LAYOUT, "the output has another shape", phrase, flat),)
    yield Reading(reshaped, values.reshape(shape))
    phrase = "the output's channels are reversed"
    reverse = Misreading(CauseKind.CHANNEL_ORDER, phrase, phrase)
    for axis in channel_axes(info):
        yield Reading((*reshaped, reverse), np.flip(values.reshape(shape), axis))
    for words, order, letters, is_fortran, _ in other_orders(info):
        in_file = tuple(shape[axis] for axis in order)
        shaped = same_but_outer_ones(values.shape, in_file)
        if not (shaped or fits or is_flat):
            continue
        fields: dict[str, Any] | None = {"strides_in_bytes": strides_for(info, order)} if is_flat else None
        fields = {"file_layout": letters} if letters and (shaped or (is_flat and fits)) else fields
        change = _lies_in(words, letters, info, fields)
        tensor = values.reshape(in_file).transpose(np.argsort(order))
        yield Reading((change,), tensor)
        yield from (Reading((change, reverse), np.flip(tensor, axis)) for axis in channel_axes(info))
        if shaped and not is_fortran:
            phrase = f"those axes are in turn stored in {_FORTRAN}"
            both = (
                change._replace(fields=None),
                Misreading(CauseKind.LAYOUT, f"the output lies in {_FORTRAN}", phrase),
            )
            yield Reading(both, values.reshape(in_file[::-1]).T.transpose(np.argsort(order)))
        if fits:
            phrase = f"the output was converted from {words}, in which it did not lie"
            undone = values.reshape(shape).transpose(order).reshape(shape)
            yield Reading((Misreading(CauseKind.LAYOUT, phrase, phrase),), undone)


def _lies_in(words: str, letters: str | None, info: TensorInfo, fields: Mapping[str, Any] | None) -> Misreading:
    name = f"the output lies in {words}"
    return Misreading(CauseKind.LAYOUT, name, name + (f", not {info.layout}" if letters else ""), fields)


def _padded_rows_in_other_orders(values: Array, info: TensorInfo) -> Iterator[Reading]:
    for words, order, letters, *_ in other_orders(info):
        in_file, back = TensorInfo(shape=tuple(info.shape[axis] for axis in order), dtype=info.dtype), np.argsort(order)
        for (padded,), tensor in _padded_rows(values, in_file):
            fields = padded.fields and {"strides_in_bytes": [padded.fields["strides_in_bytes"][axis] for axis in back]}
            # The strides say both things.
            changes = (_lies_in(words, letters, info, {}), padded._replace(fields=fields))
            yield Reading(changes, tensor.transpose(back))


def _padded_rows(values: Array, info: TensorInfo) -> Iterator[Reading]:
    """A row is the last axis, or the last two."""
    shape = info.shape
    for inner in range(1, min(info.rank, 3)):
        rows, length = math.prod(shape[:-inner]), math.prod(shape[-inner:])
        pitch, rest = divmod(values.size, rows)
        last = shape[info.rank - inner + 1 :]
        forms = (
            (values.size,),
            (rows, pitch),
            (*shape[:-inner], pitch),
            (*shape[:-inner], pitch // math.prod(last), *last),
        )
        if rest or rows == 1 or not any(same_but_outer_ones(values.shape, form) for form in forms):
            continue
        strides = dense_strides((*shape[:-inner], pitch), values.itemsize)[:-1] + info.strides[-inner:]
        phrase = f"the output's rows are padded from {length} to {pitch} values; the padding was not compared"
        fields = {"strides_in_bytes": list(strides)} if values.ndim == 1 else None
        change = Misreading(CauseKind.LAYOUT, "the output's rows are padded", phrase, fields)
        yield Reading((change,), values.reshape(rows, pitch)[:, :length].reshape(shape))
