"""Element-wise, reduction and normalisation kernels on 25 MB, beside a copy: `python -m benchmarks.streaming`."""

import math
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import opwright
from benchmarks import measuring
from benchmarks.measuring import print_row
from opwright.core.memory import aligned_copy


def cases(side: int) -> Iterator[tuple[str, str, dict[str, Any], dict[str, tuple[int, ...]]]]:
    """Name, operator, parameters, and the shape of each float32 input."""
    first, last, rows = (8, 64, side, side), (8, side, side, 64), (side * side, 512)
    for function in ("relu", "logistic", "gelu"):
        yield function, "activation", {"function": function}, {"input": first}
    yield "exp", "exp", {}, {"input": first}
    yield "cast to float16", "cast", {"dtype": "float16"}, {"input": first}
    yield "quantize", "quantize", {}, {"input": first, "scale": ()}
    yield "add", "add", {}, {"a": first, "b": first}
    yield "mul by channel, NCHW", "mul", {}, {"a": first, "b": (64, 1, 1)}
    yield "mul by channel, NHWC", "mul", {}, {"a": last, "b": (64,)}
    yield "mul by channel, 3 channels", "mul", {}, {"a": (math.prod(first) // 3, 3), "b": (3,)}
    for place, shape, axes in (("inner", rows, [1]), ("outer", rows, [0]), ("middle", last, [1, 2])):
        for kind in ("mean", "max"):
            yield f"{kind}, {place} axis", "reduce", {"kind": kind, "axes": axes}, {"input": shape}
    yield "softmax, inner axis", "softmax", {"axis": 1}, {"input": rows}
    yield "softmax, middle axis", "softmax", {"axis": 1}, {"input": first}
    yield "layer_norm", "layer_norm", {}, {"input": rows, "gamma": (512,), "beta": (512,)}
    yield "rms_norm", "rms_norm", {}, {"input": rows, "gamma": (512,)}
    for layout, shape, axis in (("NCHW", first, 1), ("NHWC", last, 3)):
        yield f"batch_norm {layout}", "batch_norm", {"axis": axis}, {"input": shape, "mean": (64,), "variance": (64,)}
        yield f"group_norm {layout}", "group_norm", {"axis": axis, "groups": 8}, {"input": shape}


def measure(threads: int, only: str, side: int = 112) -> None:
    rng = np.random.default_rng(0)
    print_row(["case", "ms", "copy, ms", "ratio"], header=True)
    for name, operator, params, shapes in cases(side):
        if not re.search(only, name):
            continue
        call = {"params": params, "convention": "onnx"}
        inputs = {port: aligned_copy(np.asarray(rng.random(shape, np.float32) + 0.1)) for port, shape in shapes.items()}
        prepared = opwright.prepare(operator, call | {"backend": "cpu"})
        out = prepared(**inputs)
        wanted = opwright.compute(operator, call | {"backend": "reference"}, **inputs)
        np.testing.assert_allclose(out, wanted, rtol=1e-5, atol=1e-6, err_msg=name)
        # A copy touches each of its bytes twice.
        source = aligned_copy(np.ones(sum(array.nbytes for array in (out, *inputs.values())) // 2, np.uint8))
        calls: dict[str, measuring.Call] = {
            "ours": partial(prepared, out=out, **inputs),
            "copy": partial(np.copyto, aligned_copy(source), source),
        }
        seconds = measuring.median_seconds(calls)
        print_row([name, seconds["ours"] * 1e3, seconds["copy"] * 1e3, seconds["ours"] / seconds["copy"]])


def main() -> None:
    measuring.for_each_thread_count("benchmarks.streaming", measure)


if __name__ == "__main__":
    main()
