"""The memory and the time that explain takes on large tensors that it cannot explain, beside its own estimate.

python -m benchmarks.explain_memory [--megabytes 40] [--only REGEX] [--budget SECONDS]
"""

import argparse
import re
import time
import tracemalloc
from collections.abc import Iterator
from typing import Any

import numpy as np

import opwright
from opwright.explain.memory import working_bytes

Layer = tuple[str, dict[str, Any], dict[str, tuple[int, ...]]]
_MOST_TIMES = 15
_QUANTIZATION = {"quantization": {"scale": [0.05], "zero_point": [3]}}


def _layers(values: int) -> Iterator[Layer]:
    """Each has a first input of about this many values."""
    side, rows = round((values / 32) ** 0.5), values // 1024
    image, matrix = (1, side, side, 32), (rows, 1024)
    yield "pool2d", {"kind": "avg", "window": 3, "padding": 1}, {"input": image}
    yield "conv2d", {"padding": 1}, {"input": image, "weights": (8, 3, 3, 32)}
    yield "fully_connected", {}, {"weights": matrix, "input": (2, 1024)}
    yield "add", {}, {"a": matrix, "b": (1024,)}
    yield "activation", {"function": "gelu_tanh"}, {"input": matrix}
    yield "softmax", {}, {"input": matrix}
    yield "reduce", {"kind": "mean", "axes": [0]}, {"input": matrix}
    yield "reduce", {"kind": "sum"}, {"input": matrix}
    yield "resize", {"mode": "linear", "sizes": [side + 7, side - 9]}, {"input": (4, side // 2, side // 2, 32)}
    yield "permute", {"order": [1, 0]}, {"input": matrix}
    yield "layer_norm", {}, {"input": matrix}
    yield "group_norm", {"groups": 4}, {"input": image}
    yield "fft", {}, {"input": (rows // 2, 1024, 2)}
    yield "argmax", {}, {"input": matrix}
    yield "top_k", {"k": 5}, {"input": matrix}


def _row(layer: Layer, dtype: str, budget: float) -> str | None:
    (operator, params, shapes), random = layer, np.random.default_rng(0)
    inputs = {port: (random.random(shape, np.float32) * 20 - 10).astype(dtype) for port, shape in shapes.items()}
    call = {
        "convention": "tflite",
        "params": params,
        "inputs": dict.fromkeys(inputs, _QUANTIZATION) if dtype == "int8" else {},
    }
    described = {
        port: {"shape": it.shape, "dtype": dtype, **call["inputs"].get(port, {})} for port, it in inputs.items()
    }
    if not (status := opwright.validate(operator, call | {"inputs": described})).ok:
        return None
    info = next(iter(status.outputs.values()))
    actual = (random.random(info.shape, np.float32) * 20).astype(info.dtype.numpy)
    size = actual.nbytes + sum(it.nbytes for it in inputs.values())
    tracemalloc.start()
    began = time.perf_counter()
    opwright.explain(operator, call, actual=actual, budget=budget, **inputs)
    seconds, peak = time.perf_counter() - began, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    estimate, missed = working_bytes(operator, call, inputs, actual.nbytes), ", missed" * (peak > _MOST_TIMES * size)
    cells = (operator, dtype, size >> 20, peak >> 20, f"{peak / size:.1f}{missed}", estimate >> 20, f"{seconds:.1f}")
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=40)
    parser.add_argument("--only", default="", help="matched against 'operator dtype'")
    parser.add_argument("--budget", type=float, default=5)
    options = parser.parse_args()
    print(
        f"| operator | type | tensors, MB | peak, MB | times (under {_MOST_TIMES}) | estimate, MB | s |\n|{'---|' * 7}"
    )
    for dtype in ("float32", "float16", "int8"):
        for layer in _layers(options.megabytes * 10**6 // np.dtype(dtype).itemsize):
            if re.search(options.only, f"{layer[0]} {dtype}") and (row := _row(layer, dtype, options.budget)):
                print(row, flush=True)


if __name__ == "__main__":
    main()
