"""Each layer's rate beside the machine's limit, on one thread: `python -m benchmarks.layers --only ResNet-18`.

The limit is the longer of two times: the layer's products at the measured peak of the instruction that does them, and
its bytes at the rate of a copy as large. Winograd's layers can pass it, since they skip 5 products of 9. Limits and
layers take turns, and the best time of each counts.
"""

import re
import timeit
from collections import defaultdict
from ctypes import CFUNCTYPE, c_int64
from functools import cache, partial
from typing import Any

import numpy as np

from benchmarks import measuring, models
from benchmarks.measuring import Call, print_row
from opwright.backends.cpu import vector as vec
from opwright.backends.cpu.compiler import Variant
from opwright.backends.cpu.kernels.gemm.arguments import Word
from opwright.backends.cpu.kernels.gemm.microkernel import MULTIPLY_ADD
from opwright.backends.cpu.planners.gemm.steps import INTEGER_WORD
from opwright.backends.cpu.target import LANES
from opwright.backends.cpu.vector.system import pointer_at
from opwright.core.memory import address_of, aligned_bytes

PRODUCTS = ("conv2d", "depthwise_conv2d", "fully_connected", "matmul")
ROWS, VECTORS, STEPS, ROUNDS = 6, 2, 20_000, 100
COPIES = range(18, 25)
"""Powers of two of the bytes that are read and written."""


@cache
def peak_loop(word: Word) -> Call:
    """It has nothing to wait for but its products."""

    @vec.inline
    def loop(address: int, steps: int) -> None:
        def step(index: Any, totals: Any) -> Any:
            at = memory + (index & 1) * 256
            weights = [vec.load(at + vector * LANES, LANES) for vector in range(VECTORS)]
            pairs = ((vec.splat(at[128 + row], LANES), weight) for row in range(ROWS) for weight in weights)
            return tuple(MULTIPLY_ADD[word](total, *pair) for total, pair in zip(totals, pairs))

        memory = pointer_at(address, word.sum)
        for index, total in enumerate(vec.fold(steps, (vec.load(memory, LANES),) * (ROWS * VECTORS), step)):
            vec.store(memory + index * LANES, total)

    def kernel(address: int, _: int, steps: int) -> None:
        loop(address, steps)

    memory = aligned_bytes(4096)
    memory[:] = 0
    run = CFUNCTYPE(None, *[c_int64] * 3)(Variant(f"peak({word})", lambda: kernel).address)
    return lambda: run(address_of(memory), 0, STEPS)


@cache
def copy(power: int) -> Call:
    return partial(np.copyto, *(np.ones(1 << power >> 1, np.uint8) for _ in range(2)))


def limits() -> dict[Word | int, float]:
    """Products a second for each kind of word, and bytes a second for each size of copy."""

    def seconds(call: Call) -> float:
        return min(timeit.repeat(call, number=1, repeat=2))

    products = STEPS * ROWS * VECTORS * LANES
    peaks = {word: products * word.elements / seconds(peak_loop(word)) for word in (Word.FLOAT, INTEGER_WORD)}
    return peaks | {power: (1 << power) / seconds(copy(power)) for power in COPIES}


def limit_seconds(node: Any, rates: dict[Word | int, float]) -> tuple[float, str]:
    moved = sum(info.nbytes for info in (*node.inputs.values(), *node.outputs.values()))
    moved = 2 * node.output.nbytes if node.operator.name == "gather" else moved
    bounds = [(moved / rates[min(max(moved.bit_length(), COPIES[0]), COPIES[-1])], "copy")]
    if node.operator.name in PRODUCTS:
        in_floats = next(iter(node.inputs.values())).dtype.is_float or node.operator.name == "depthwise_conv2d"
        bounds.append((node.operator.work(node) / rates[Word.FLOAT if in_floats else INTEGER_WORD], "products"))
    return max(bounds)


def report(name: str, model: Any, inputs: Any) -> None:
    profiles, samples = [], []
    for _ in range(ROUNDS):
        samples.append(limits())
        profiles += [model.compute(inputs, profile=True).profile for _ in range(2)]
    rates = {key: max(sample[key] for sample in samples) for key in samples[0]}
    seconds = np.min([[row.seconds for row in profile] for profile in profiles], axis=0)
    # Layers that are alike share a row. Each entry is the count, the time and the limit.
    rows: dict[tuple[str, ...], Any] = defaultdict(lambda: np.zeros(3))
    for index, operation in {it.sources[0]: it for it in model.operations() if not it.node.operator.is_view}.items():
        if seconds[index]:
            limit, bound = limit_seconds(operation.node, rates)
            shapes = ", ".join("x".join(map(str, it.shape)) for it in list(operation.inputs.values())[:2])
            rows[operation.name, shapes, profiles[0][index].kernel, bound] += (1, seconds[index], limit)
    print(f"\n{name}. Peak: {2e-9 * rates[Word.FLOAT]:.0f} GFLOP/s, {2e-9 * rates[INTEGER_WORD]:.0f} 8-bit GOP/s.")
    print(f"Copy: {1e-9 * rates[19]:.0f} GB/s in 512 KB, {1e-9 * rates[22]:.0f} GB/s in 4 MB.\n")
    print_row(["layers", "operator", "inputs", "kernel", "bound by", "us", "limit, us", "of the limit"], header=True)
    for key, (count, taken, limit) in [*rows.items(), (("all", "", "", ""), sum(rows.values()))]:
        print_row([int(count), *key, round(taken * 1e6), round(limit * 1e6), f"{limit / taken:.0%}"])


def measure(threads: int, only: str) -> None:
    for name in (*models.ONNX, *models.TFLITE):
        if re.search(only, name):
            report(name, *models.load(name))


if __name__ == "__main__":
    measuring.for_each_thread_count("benchmarks.layers", measure, threads=[1])
