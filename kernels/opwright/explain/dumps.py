"""Somebody's output as they gave it, and the other ways in which its bytes can be read."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from opwright.core.arrays import as_array
from opwright.core.call import TensorSpec
from opwright.core.dtypes import EIGHT_BIT, Array, DType
from opwright.core.layouts import Layout
from opwright.core.status import OpwrightError
from opwright.core.tensor import TensorInfo, dense_strides, same_but_outer_ones
from opwright.explain.buffer_faults import dense_starts, other_packings, read_densely, repacked
from opwright.explain.tiles import by_chunks, chunks
from opwright.files import storage
from opwright.files.element_types import holds_bits, is_anonymous, payload_dtype
from opwright.ops.contract.alternatives import Change
from opwright.ops.contract.operator import CauseKind

_MEANING = ("shape", "dtype", "layout", "quantization")
_HALVES = (DType.FLOAT16, DType.BFLOAT16)
_LONGEST_ROW_PADDING = 256
_MOST_VALUES_FOR_PAIRS = 2**22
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


class Held(NamedTuple):
    values: Array
    unwritten: Array | None


@dataclass
class Dump:
    payload: Array
    spec: TensorSpec
    channels_last: bool
    name: str = "actual"
    mask: Array | None = None
    """Over the payload: what was never written."""
    _readings: dict[Any, list[Reading]] = field(default_factory=dict)
    _held: dict[Any, Held] = field(default_factory=dict)

    @classmethod
    def of(cls, given: Any, spec: TensorSpec | None, channels_last: bool, name: str = "actual") -> "Dump":
        spec = spec or TensorSpec.model_construct()
        if isinstance(given, bytes | bytearray | memoryview):
            return cls(np.frombuffer(given, np.uint8), spec, channels_last, name)
        mask = np.ma.getmaskarray(given) if np.ma.is_masked(given) else None
        payload = as_array(given, name)
        if is_anonymous(payload.dtype) and payload.itemsize == 1:
            payload = payload.view(np.uint8)
        if not payload.dtype.isnative:
            payload = payload.astype(payload.dtype.newbyteorder("="))
        return cls(payload.view(payload_dtype(payload.dtype, None, name).numpy), spec, channels_last, name, mask)

    @property
    def buffer_fields(self) -> dict[str, Any]:
        stated = {name: value for name, value in self.spec.stated().items() if name not in _MEANING}
        return {name: value for name, value in stated.items() if (name, value) != ("encoding", "npy")}

    def stored(self, info: TensorInfo) -> TensorInfo:
        """This tensor in the buffer or file that the call describes."""
        layout = {"layout": self.spec.layout} if self.spec.layout and not info.layout else {}
        return storage.complete(info.stated() | layout | self.buffer_fields, self.channels_last, self.name)

    def held(self, info: TensorInfo) -> Held:
        """Taken out of its buffer, which raises if that cannot hold `info`. A plain array keeps its shape and type."""
        key = (info.shape, info.dtype, info.layout)
        if key not in self._held:
            self._held[key] = self._read(info)
        return self._held[key]

    def _read(self, info: TensorInfo) -> Held:
        if not self.buffer_fields:
            if not holds_bits(self.payload.dtype, info.dtype):
                return Held(self.payload, self.mask)
            typed = TensorInfo(shape=self.payload.shape, dtype=info.dtype)
            return Held(storage.tensor_in(self.payload, typed, self.name), self.mask)
        stored = self.stored(info)
        values, unwritten = storage.read_dump(self.payload, stored, self.name)
        if self.mask is not None:
            bits = self.mask.astype(f"u{self.payload.itemsize}").view(self.payload.dtype)
            unwritten = storage.tensor_in(bits, stored, self.name).view(f"u{values.itemsize}") != 0
        return Held(values, unwritten if unwritten is not None and unwritten.any() else None)

    def as_called(self, info: TensorInfo) -> Held | None:
        """None if its shape or type is another."""
        values, unwritten = self.held(info)
        if values.dtype != info.dtype.numpy or not same_but_outer_ones(values.shape, info.shape):
            return None
        if values.shape == info.shape:
            return Held(values, unwritten)
        return Held(values.reshape(info.shape), None if unwritten is None else unwritten.reshape(info.shape))

    def readings(self, info: TensorInfo) -> list[Reading]:
        """Every way to take the dump for a tensor like this, simplest first."""
        key = (info.shape, info.dtype, info.layout)
        if key not in self._readings:
            self._readings[key] = sorted(self._all_readings(info), key=lambda reading: len(reading.changes))
        return self._readings[key]

    def _buffer_readings(self, info: TensorInfo) -> Iterator[Reading]:
        """For a kernel that ignored the strides or the packing that the call states."""
        stored = self.stored(info)
        if stored.is_strided and not (stored.packing or stored.file_layout or stored.encoding == "hex"):
            for start, words in dense_starts(stored):
                if (dense := read_densely(self.payload, stored, start)) is not None:
                    phrase = f"the output's strides were ignored, and its buffer written as if it were dense{words}"
                    yield Reading((Misreading(CauseKind.LAYOUT, Change.STRIDES_IGNORED, phrase),), dense)
        if stored.packing and not stored.packing.word_dtype and not stored.is_bytes and self.payload.dtype.kind in "iu":
            stored = stored.replace(packing=stored.packing.replace(word_dtype=DType.of(self.payload.dtype)))
        for ours, other, words in other_packings(stored):
            fields, phrase = (
                {"packing": other} if stored.packing else None,
                f"each word of the output was packed {words}",
            )
            change = Misreading(CauseKind.LAYOUT, Change.PACKING_ORDER, phrase, fields)
            if stored.packing and self.payload.dtype != info.dtype.numpy:
                # In a last word that is not full, values may lie in the fields that the stated order leaves spare.
                yield Reading((change,), storage.read_dump(self.payload, stored.replace(packing=other), self.name)[0])
            elif held := self.as_called(info):
                yield Reading((change,), repacked(ours, other, info, held.values))

    def _all_readings(self, info: TensorInfo) -> Iterator[Reading]:
        with suppress(OpwrightError):
            yield from self._buffer_readings(info) if self.spec.is_strided or info.dtype.bits < 8 else ()
        try:
            values, is_plain = self.held(info).values, not self.buffer_fields
        except OpwrightError:
            if self.buffer_fields != {"encoding": "raw"} or self.payload.nbytes % info.dtype.itemsize:
                return
            values, is_plain = np.ascontiguousarray(self.payload).reshape(-1).view(info.dtype.numpy), True
        if not info.size or not info.size <= values.size <= info.size * (1 + _LONGEST_ROW_PADDING):
            return
        is_raw = self.buffer_fields == {"encoding": "raw"}
        for first, elements in _elements(values, info.dtype, is_raw):
            for second, tensor in _arrangements(elements, info, (is_plain and values.ndim == 1) or is_raw):
                if len(first + second) <= 2:
                    yield Reading(first + second, tensor)
                # Some arrangements are copies, of which a large dump can afford few.
                if first and values.size > _MOST_VALUES_FOR_PAIRS:
                    break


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


def _elements(values: Array, dtype: DType, is_raw: bool) -> Iterator[Reading]:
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


def other_orders(info: TensorInfo) -> Iterator[tuple[str, tuple[int, ...], str | None]]:
    """Orders in which a tensor's bytes often lie: in words, as a `transpose` order, and as a file_layout."""
    rank, orders = info.rank, []
    if info.layout and 2 < rank <= len(info.layout):
        ours, other = info.layout, Layout.of(len(info.layout.spatial), channels_last=not info.layout.channels_last)
        turned = ours.translate(str.maketrans("HW", "WH"))
        for words, letters in ((other.value, other.value), (_FORTRAN, ours[::-1]), (turned, turned)):
            orders.append((words, tuple(info.axes[letter] for letter in letters if letter in info.axes), letters))
    elif rank > 1:
        if rank > 2:
            orders.append(("channels-last order", (0, *range(2, rank), 1), ""))
            orders.append(("channels-first order", (0, rank - 1, *range(1, rank - 1)), ""))
        orders.append((_FORTRAN, tuple(range(rank))[::-1], ""))
    seen = {tuple(axis for axis in range(rank) if info.shape[axis] > 1)}
    for words, order, letters in orders:
        if (moving := tuple(axis for axis in order if info.shape[axis] > 1)) not in seen:
            seen.add(moving)
            yield words, order, letters or None


def strides_for(info: TensorInfo, order: tuple[int, ...]) -> list[int]:
    """Those of a tensor whose axes lie in this order."""
    strides = dense_strides(tuple(info.shape[axis] for axis in order), info.dtype.itemsize)
    return [strides[order.index(axis)] for axis in range(info.rank)]


def _arrangements(values: Array, info: TensorInfo, is_flat: bool) -> Iterator[Reading]:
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
    for words, order, letters in other_orders(info):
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
        if shaped and words != _FORTRAN:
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
    for words, order, letters in other_orders(info):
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
