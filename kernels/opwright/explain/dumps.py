"""Somebody's output as they gave it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from opwright.core.arrays import as_array
from opwright.core.call import TensorSpec
from opwright.core.dtypes import Array, DType
from opwright.core.status import OpwrightError
from opwright.core.tensor import TensorInfo, same_but_outer_ones
from opwright.explain.buffer_faults import dense_starts, other_packings, read_densely, repacked
from opwright.explain.readings import Misreading, Reading, arrangements, element_readings
from opwright.files import storage
from opwright.files.element_types import holds_bits, is_anonymous, payload_dtype
from opwright.ops.contract.alternatives import Change
from opwright.ops.contract.operator import CauseKind

_MEANING = ("shape", "dtype", "layout", "quantization")
_LONGEST_ROW_PADDING = 256
_MOST_VALUES_FOR_PAIRS = 2**22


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
        for first, elements in element_readings(values, info.dtype, is_raw):
            for second, tensor in arrangements(elements, info, (is_plain and values.ndim == 1) or is_raw):
                if len(first + second) <= 2:
                    yield Reading(first + second, tensor)
                # Some arrangements are copies, of which a large dump can afford few.
                if first and values.size > _MOST_VALUES_FOR_PAIRS:
                    break
