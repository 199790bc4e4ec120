"""Flatbuffer tables, read through the `tflite` package, whose schema may be older than the file's."""

import re
import struct
from collections.abc import Iterator
from functools import cache
from typing import Any

import tflite

# A table without fields, whose accessors give the schema's defaults.
_EMPTY_TABLE = struct.pack("<HHi", 4, 4, 4)
_VTABLE_HEADER = 4

# What LiteRT's schema has added since, so that a refusal can name it.
_NEWER_VALUES = {
    "TensorType": {19: "INT2", 20: "UINT4", 21: "FLOAT8_E4M3FN", 22: "FLOAT8_E5M2"},
    "QuantizationDetails": {2: "BlockwiseQuantization", 3: "MultiAxisQuantization"},
    "BuiltinOperator": {209: "STABLEHLO_CASE"},
}
_NEWER_FIELDS = {
    "Model": {8: "external_buffer_groups", 9: "external_buffers"},
    "Tensor": {10: "external_buffer"},
    "FullyConnectedOptions": {5: "quant_spec"},
}
_NEWER_VECTORS = ("external_buffer_groups", "external_buffers", "quant_spec")


@cache
def enum_names(enum: str) -> dict[int, str]:
    known = {value: name for name, value in vars(getattr(tflite, enum)).items() if not name.startswith("_")}
    return known | _NEWER_VALUES.get(enum, {})


def table_at(kind: str, data: bytes = _EMPTY_TABLE, position: int = 4) -> Any:
    """Without `data`, a table in which every field has its default."""
    table = getattr(tflite, kind)()
    table.Init(data, position)
    return table


@cache
def accessors(kind: str) -> dict[str, str]:
    """The method that reads each field, by the field's name in the schema."""
    helpers = re.compile(rf"Init|(_|GetRootAs|{kind}).*|.*(Length|IsNone|AsNumpy)")
    methods = [name for name in vars(getattr(tflite, kind)) if not helpers.fullmatch(name)]
    return {re.sub("(?<=.)([A-Z])", r"_\1", name).lower(): name for name in methods}


class _SlotCounter:
    """Stands in for a flatbuffer builder, since only a table's writer says how many fields it has."""

    def StartObject(self, count: int) -> None:
        self.count = count


@cache
def _slot_count(kind: str) -> int:
    getattr(tflite, f"{kind}Start")(counter := _SlotCounter())
    return counter.count


def scalar(table: Any, slot: int, form: str = "<i") -> Any:
    """A field that the package does not read, or reads wrongly, of a `flatbuffers.Table`. Its default is 0."""
    offset = table.Offset(_VTABLE_HEADER + 2 * slot)
    return struct.unpack_from(form, table.Bytes, table.Pos + offset)[0] if offset else 0


def filled_slots(table: Any, first: int) -> Iterator[int]:
    """The slots from `first` on whose bytes are not all 0. A field ends where the next one starts."""
    vtable = table.Pos - struct.unpack_from("<i", table.Bytes, table.Pos)[0]
    vtable_bytes, table_bytes = struct.unpack_from("<HH", table.Bytes, vtable)
    if (count := (vtable_bytes - _VTABLE_HEADER) // 2) <= first:
        return
    if count > first + 64:
        raise ValueError(f"a table has {count} fields")
    offsets = struct.unpack_from(f"<{count}H", table.Bytes, vtable + _VTABLE_HEADER)
    for slot in range(first, count):
        if start := offsets[slot]:
            stop = min((it for it in offsets if it > start), default=table_bytes)
            if any(table.Bytes[table.Pos + start : table.Pos + min(stop, start + 8)]):
                yield slot


def unknown_fields(table: Any) -> list[str]:
    """The names of the fields that are set, and that the package does not know."""
    kind, raw = type(table).__name__, table._tab
    names = {
        slot: _NEWER_FIELDS.get(kind, {}).get(slot, f"number {slot} of {kind}")
        for slot in filled_slots(raw, _slot_count(kind))
    }
    return [
        name
        for slot, name in names.items()
        if name not in _NEWER_VECTORS or raw.VectorLen(raw.Offset(_VTABLE_HEADER + 2 * slot))
    ]
