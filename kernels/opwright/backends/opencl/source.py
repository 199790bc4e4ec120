"""The text of a launch's program, and the bytes of its struct of sizes."""

import re
import struct
from functools import cache
from importlib.resources import files

import numpy as np

from opwright.backends.opencl.plan import Launch, Traits


@cache
def _text(file: str) -> str:
    """Includes are pasted in, so that a driver's cache sees an edit to one."""
    text = files("opwright.backends.opencl").joinpath("kernels", f"{file}.cl").read_text()
    return re.sub(r'#include "(\w+)\.cl"', lambda match: _text(match[1]), text)


def with_offsets(text: str) -> str:
    """Most buffers are parts of one arena, so each kernel gets a last argument that says where they begin."""

    def opening(match: re.Match[str]) -> str:
        names = re.findall(r"(\w+),", match[2].replace("STAGE_ARGUMENTS", "bias, terms"))
        moves = (f"{it} = (global void *)((global uchar *){it} + offsets.s{at});" for at, it in enumerate(names))
        return f"KERNEL {match[1]}({match[2]}Sizes given, ulong8 offsets) {{ {' '.join(moves)}"

    return re.sub(r"KERNEL (\w+)\(([^)]*)Sizes given\) \{", opening, text)


@cache
def _kernels(file: str) -> str:
    return with_offsets(_text(file))


def offsets_of(offsets: list[int]) -> bytes:
    return struct.pack("8Q", *offsets, *[0] * (8 - len(offsets)))


def _fields(launch: Launch) -> list[tuple[str, str, int | float | tuple[int, ...]]]:
    """(C type, name, value), with the widest first so that there are no holes."""
    fields = [
        ("ulong" if isinstance(value, np.float64) else "float" if isinstance(value, float) else "int", name, value)
        for name, value in launch.sizes.items()
    ]
    return sorted(fields, key=lambda field: field[0] != "ulong")


def source_of(launch: Launch, traits: Traits) -> str:
    members, values = [], []
    for kind, name, value in _fields(launch):
        is_known = kind == "int" and name not in ("count", *launch.variable)
        if isinstance(value, tuple):
            members.append(f"int {name}[{len(value)}];")
            entries = (str(int(it)) if is_known else f"given.{name}[{at}]" for at, it in enumerate(value))
            values.append("{" + ", ".join(entries) + "}")
        else:
            members.append(f"{kind} {name};")
            values.append(str(int(value)) if is_known else f"given.{name}")
    defines = {
        **launch.defines,
        f"KERNEL_{launch.name.upper()}": 1,
        "CAPABILITY": traits.capability,
        "HAS_FLOAT64": int(traits.has_float64),
        "DIVIDES_EXACTLY": int(traits.divides_exactly),
        "GROUP": launch.group,
        "SIZES": "{" + ", ".join(values) + "}" if launch.fixed else "given",
        "UNROLL_IF_FIXED": '_Pragma("unroll")' if launch.fixed else "",
    }
    lines = [f"#define {name} {value}" for name, value in defines.items()]
    return "\n".join(
        [*lines, _text("common"), f"typedef struct {{ {' '.join(members)} }} Sizes;", _kernels(launch.file)]
    )


def sizes_of(launch: Launch) -> bytes:
    fields, packed = _fields(launch), b""
    for kind, _, value in fields:
        if kind == "int":
            numbers = value if isinstance(value, tuple) else (value,)
            packed += struct.pack(f"{len(numbers)}i", *numbers)
        else:
            with np.errstate(over="ignore"):
                packed += np.array(value, np.float64 if kind == "ulong" else np.float32).tobytes()
    return packed + bytes(-len(packed) % 8 if fields[0][0] == "ulong" else 0)
