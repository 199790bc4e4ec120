"""Operators that only move 25 MB, beside NumPy's copy of as many bytes: `python -m benchmarks.moving`."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import opwright
from benchmarks import measuring
from benchmarks.measuring import print_row
from opwright.core.memory import aligned_copy


def cases(dtype: str) -> Iterator[tuple[str, str, dict[str, Any], dict[str, Any], tuple[int, ...]]]:
    """Name, operator, parameters, the input's description, and the payload's shape."""
    more = 4 // np.dtype(dtype).itemsize
    for channels, side, batch in [(64, 112, 8 * more), (3, 224, 42 * more), (512, 14, 64 * more)]:
        shapes = {"NCHW": (batch, channels, side, side), "NHWC": (batch, side, side, channels)}
        for layout, other in (("NCHW", "NHWC"), ("NHWC", "NCHW")):
            name = f"{layout} to {other}, {channels} channels"
            yield name, "convert_layout", {"layout": other}, {"layout": layout}, shapes[layout]
    for layout, shape in {"NCHW": (12 * more, 64, 90, 90), "NHWC": (12 * more, 90, 90, 64)}.items():
        for block, crops in (([2, 2], 0), ([2, 3], [[1, 0], [1, 1]])):
            name, params = f"batch_to_space {layout} {block[0]}x{block[1]}", {"block_shape": block, "crops": crops}
            yield name, "batch_to_space", params, {"layout": layout}, shape
    padding = {"top": 1, "right": 3, "bottom": 1, "left": 1}
    info = {"shape": [8 * more, 64, 112, 112], "dtype": dtype, "padding": padding}
    yield "reshape with holes", "reshape", {"shape": [8, -1]}, info, (8 * more * 64 * 114 * 116,)


def measure(threads: int, only: str) -> None:
    rng = np.random.default_rng(0)
    print_row(["case", "ms", "copy, ms", "ratio"], header=True)
    for dtype in ("float32", "float16", "uint8"):
        for name, operator, params, info, shape in cases(dtype):
            if not re.search(only, name := f"{dtype} {name}"):
                continue
            x = aligned_copy(
                rng.integers(0, 256, (*shape[:-1], shape[-1] * np.dtype(dtype).itemsize), np.uint8).view(dtype)
            )
            call = {"params": params, "inputs": {"input": info}}
            run = opwright.prepare(operator, call)
            out = run(input=x)
            assert out.tobytes() == opwright.compute(operator, {**call, "backend": "reference"}, input=x).tobytes()
            copy = partial(np.copyto, out.reshape(-1), x.reshape(-1)[: out.size])
            times = measuring.median_seconds({"ours": partial(run, input=x, out=out), "copy": copy})
            print_row([name, times["ours"] * 1e3, times["copy"] * 1e3, times["ours"] / times["copy"]])


if __name__ == "__main__":
    measuring.for_each_thread_count("benchmarks.moving", measure)
