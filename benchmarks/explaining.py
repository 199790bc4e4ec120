"""How often explain names the right cause, how often it is fooled, and how long it takes.

python -m benchmarks.explaining [--cases N] [--seed S] [--no-timing]

With --cases 0 it only times.
"""

import argparse
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import opwright
from support.arithmetic_kernels import cut_to
from support.faulty_kernels import Array, Random
from support.oracles.long_sums import KERNELS
from support.oracles.right_outputs import PEERS
from support.prerequisites import DATA
from support.trials import arithmetic
from support.trials.explaining import (
    corrupted,
    faultless,
    from_peer,
    injected,
    reported,
)


def _timed(label: str, target: Any, call: Any, actual: Any, inputs: dict[str, Array], limit: int) -> str:
    began = time.perf_counter()
    diagnosis = opwright.explain(target, call, actual=actual, **inputs)
    seconds, cut = time.perf_counter() - began, ", cut short" * diagnosis.search.cut_short
    return f"| {label} | under {limit} s | {seconds:.2f} s ({diagnosis.verdict}{cut}) |"


def _layer_rows(random: Random) -> Iterator[str]:
    x, weights = (random.standard_normal(it).astype(np.float16) for it in ((1, 56, 56, 64), (64, 3, 3, 64)))
    scaled = {"quantization": {"scale": [0.05], "zero_point": [3]}}
    integers = {"input": (x * 30).astype(np.int8), "weights": (weights * 30).astype(np.int8)}
    described = {"inputs": dict.fromkeys(integers, scaled), "outputs": {"output": {"quantization": {"scale": [1.0]}}}}
    pool, padded = {"kind": "avg", "window": 3, "padding": 1}, {"padding": 1}
    floats = {"input": x.astype(np.float32), "weights": weights.astype(np.float32)}
    depthwise = integers | {"weights": integers["weights"][:1]}
    layers = (
        ("float16 pooling", "pool2d", pool, {}, {"input": x}, {"exclude_padding": False}),
        ("float16 3x3 convolution", "conv2d", padded, {}, {"input": x, "weights": weights}, {"accumulator": "float16"}),
        ("int8 3x3 convolution", "conv2d", padded, described, integers, {"requantization": "truncate"}),
        ("int8 3x3 depthwise", "depthwise_conv2d", padded, described, depthwise, {"requantization": "truncate"}),
        ("float32 3x3 convolution", "conv2d", padded, {}, floats, {"accumulator": "float16"}),
    )
    for label, operator, params, more, inputs, change in layers:
        call = {"convention": "tflite", "params": params, **more}
        wrong = opwright.compute(operator, call | {"params": params | change, "backend": "reference"}, **inputs)
        yield _timed(f"1x56x56x64 {label}, another {next(iter(change))}", operator, call, wrong, inputs, 2)
        yield _timed(f"1x56x56x64 {label}, shuffled", operator, call, random.permuted(wrong), inputs, 2)


def _large_rows(random: Random) -> Iterator[str]:
    a, b = random.standard_normal((1024, 4096), np.float32), random.standard_normal((4096, 1024), np.float32)
    tf32, right = cut_to(11, nearest=True), a @ b
    halves = np.zeros_like(right, np.float16)
    for start in range(0, 4096, 256):
        halves += a[:, start : start + 256] @ b[start : start + 256]
    products = {
        "right": right,
        "TF32 operands": tf32(a) @ tf32(b),
        "the tail of K dropped": a[:, :-8] @ b[:-8],
        "a float16 sum": halves.astype(np.float32),
        "noise": right + random.normal(0, 0.02, right.shape).astype(np.float32),
    }
    for label, actual in products.items():
        yield _timed(f"a 1024 x 4096 x 1024 product, {label}", "matmul", None, actual, {"a": a, "b": b}, 10)
    heads = {port: random.standard_normal((1, 8, 1024, 64)).astype(np.float16) for port in ("query", "key", "value")}
    call = {"convention": "pytorch", "params": {"causal": True}}

    def attention(keys: int = 1024, **params: Any) -> Array:
        some = {port: it if port == "query" else it[:, :, :keys] for port, it in heads.items()}
        return np.asarray(
            opwright.compute("attention", {"backend": "reference", "params": call["params"] | params}, **some)
        )

    answers = {
        "right": attention(),
        "the diagonal moved": attention(diagonal=1),
        "the last keys dropped": attention(1000),
    }
    for label, actual in (answers | {"shuffled": random.permuted(answers["right"])}).items():
        yield _timed(f"attention, 8 heads of 1,024 tokens, {label}", "attention", call, actual, heads, 10)


def _model_rows(random: Random) -> Iterator[str]:
    for file in ("mobilenet_v1_0.75_192_quant.tflite", "mobilenet_v1_075_160_model.zip"):
        model = opwright.load_model(DATA / "models" / file)
        inputs = {
            name: random.uniform(0, 1 if info.dtype.is_float else 255, info.shape).astype(info.dtype.numpy)
            for name, info in model.inputs.items()
        }
        layers = model.run(inputs, outputs="*")
        yield _timed(f"all {len(layers)} layers of {file}", model, None, layers, inputs, 10)
        middle = list(layers)[len(layers) // 2]
        yield _timed(
            "the same, one shuffled", model, None, layers | {middle: random.permuted(layers[middle])}, inputs, 10
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-timing", action="store_true")
    options = parser.parse_args()
    seed, count, misses = options.seed, options.cases, []
    rows = [
        ("every other answer in the public reports", "explained", reported()),
        ("one injected cause", "95%", injected(seed, count, 1)),
        ("two causes", "80%", injected(seed, count // 2, 2)),
        ("random corruption", "all unexplained", corrupted(seed, count // 2)),
        ("the same kernels without a fault", "all match", faultless(seed, count)),
        ("the kernel reports", "all named first", arithmetic.kernel_reports()),
        ("right answers recorded from a GPU", "all match", arithmetic.recorded(right=True)),
        ("wrong answers recorded from a GPU", "90% named", arithmetic.recorded(right=False)),
        (
            "planted faults of arithmetic",
            "named",
            ((how == "named", f"{how}, {what}") for how, what in arithmetic.planted(seed, count // 2)),
        ),
        ("noise as large as those faults", "all unexplained", arithmetic.same_sized_noise(seed, count // 4)),
        *(
            (f"long sums by {kernel}", "all match", arithmetic.long_sums(kernel, seed, count * 25 // 12))
            for kernel in KERNELS
        ),
        *((f"right outputs of {peer}", "all match", from_peer(peer, seed, count // 2)) for peer in PEERS),
    ]
    print("| case | target | result |\n|---|---|---|")
    for label, target, outcomes in rows if count else ():
        results = list(outcomes)
        good = sum(right for right, _ in results)
        misses += [f"{label}: {what}" for right, what in results if not right]
        print(f"| {label} | {target} | {good} of {len(results)} ({good / len(results):.1%}) |", flush=True)
    random = np.random.default_rng(seed)
    for row in () if options.no_timing else (*_large_rows(random), *_layer_rows(random), *_model_rows(random)):
        print(row, flush=True)
    print("".join(f"\nMissed, {miss}" for miss in misses))


if __name__ == "__main__":
    main()
