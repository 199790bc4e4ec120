"""A case as a C header, for targets without files."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from opwright.core.dtypes import Array, DType
from opwright.core.tensor import TensorInfo

_C_TYPES = {DType.FLOAT32: "float", DType.FLOAT64: "double", DType.BOOL: "uint8_t"}
_NOT_FINITE = {"nan": "NAN", "inf": "INFINITY", "-inf": "-INFINITY"}
_NOT_FINITE_IN_JSON = {"NaN": "NAN", "Infinity": "INFINITY", "-Infinity": "-INFINITY"}


def _literal(value: Any) -> str:
    if isinstance(value, str):
        return (
            _NOT_FINITE_IN_JSON.get(value) or '"' + "".join(filter(lambda it: it.isalnum() or it == "_", value)) + '"'
        )
    if isinstance(value, float):
        return _NOT_FINITE.get(repr(value), repr(value))
    if isinstance(value, list | tuple):
        return "{" + ", ".join(map(_literal, value or [0])) + "}"
    return "INT64_MIN" if value == -(2**63) else f"{int(value)}{'u' * (value >= 2**63)}"


def _macros(prefix: str, fields: Mapping[str, Any]) -> Iterator[str]:
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _macros(f"{prefix}_{name}", value)
        elif value is not None and not (isinstance(value, list) and any(isinstance(it, dict) for it in value)):
            yield f"#define {prefix.upper()}_{name.upper()} {_literal(value)}"
        elif value:
            yield from _macros(f"{prefix}_{name}", {str(index): item for index, item in enumerate(value)})


def _array(name: str, buffer: Array, dtype: DType) -> Iterable[str]:
    if dtype.is_narrow or dtype in (DType.FLOAT16, DType.BFLOAT16):
        buffer = buffer.view(f"u{buffer.itemsize}")
    c_type = _C_TYPES.get(DType.of(buffer.dtype), f"{buffer.dtype}_t")
    values = buffer.ravel().tolist() or [0]
    words = [_literal(value) + "," for value in values]
    lines = (" ".join(words[start : start + 8]) for start in range(0, len(words), 8))
    return [f"static const {c_type} {name}[] = {{", textwrap.indent("\n".join(lines), "    "), "};"]


def c_header(
    operator: str,
    params: Mapping[str, Any],
    fixed_point: Mapping[str, Any],
    buffers: Mapping[str, tuple[Array, TensorInfo]],
) -> str:
    """Lists are initialisers. Values of a type that C lacks are their bits, and packed ones their words."""
    lines = ["#pragma once", "#include <math.h>", "#include <stdint.h>", "", f'#define CASE_OPERATOR "{operator}"']
    lines += [*_macros("case", params), *_macros("case_fixed_point", fixed_point)]
    for file, (buffer, info) in buffers.items():
        name = f"case_{file.replace('.', '_')}"
        fields = info.model_dump(mode="json", include={"shape", "dtype", "layout", "quantization", "file_layout"})
        fields |= {"rank": info.rank, "count": buffer.size, "strides_in_bytes": info.strides}
        lines += ["", *_macros(name, fields | {"offset_in_bytes": info.offset}), *_array(name, buffer, info.dtype)]
    return "\n".join(lines) + "\n"
