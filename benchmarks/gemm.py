"""float32 matrix products beside NumPy's OpenBLAS, in GFLOP/s: `python -m benchmarks.gemm`.

OpenBLAS packs both operands in every call. Opwright is shown doing the same, and with `b` a constant, as weights are.
"""

import re
from functools import partial

import numpy as np

import opwright
from benchmarks import measuring
from benchmarks.measuring import print_row
from opwright.core.memory import aligned_copy

# The pointwise layers of MobileNet v1 0.75/160 and 1.0/224, then squares.
SHAPES = [(6400, 24, 48), (1600, 96, 96), (400, 192, 192), (100, 384, 384), (25, 768, 768)]
SHAPES += [(12544, 32, 64), (3136, 128, 128), (784, 256, 256), (196, 512, 512), (49, 1024, 1024)]
SHAPES += [(256, 256, 256), (512, 512, 512), (1024, 1024, 1024)]


def measure(threads: int, only: str) -> None:
    rng = np.random.default_rng(0)
    print_row(["rows x K x columns", "b constant", "b packed each call", "OpenBLAS", "ratios"], header=True)
    for rows, depth, columns in SHAPES:
        if not re.search(only, name := f"{rows} x {depth} x {columns}"):
            continue
        a, b = (aligned_copy(rng.standard_normal(shape, np.float32)) for shape in ((rows, depth), (depth, columns)))
        out = aligned_copy(a @ b)
        calls = {
            "constant": partial(opwright.prepare("matmul", constants={"b": b}), a=a, out=out),
            "packed": partial(opwright.prepare("matmul"), a=a, b=b, out=out),
            "blas": partial(np.matmul, a, b, out=out),
        }
        for call in calls.values():
            out[...] = 0
            np.testing.assert_allclose(call(), np.float64(a) @ np.float64(b), atol=1e-3)
        # OpenBLAS spins for over a tenth of a second after a call.
        times = measuring.median_seconds(calls, 0.02, rounds=7, settle=0.16)
        rates = [2e-9 * rows * depth * columns / seconds for seconds in times.values()]
        print_row([name, *rates, f"{rates[0] / rates[2]:.2f}, {rates[1] / rates[2]:.2f}"])


if __name__ == "__main__":
    measuring.for_each_thread_count("benchmarks.gemm", measure)
