"""How often explain names the right cause, how often it is fooled, and how long it takes.

python -m benchmarks.explaining [--cases N] [--seed S] [--no-timing]
"""

import argparse
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import opwright
from support.faulty_kernels import Array, Random
from support.oracles.right_outputs import PEERS
from support.prerequisites import DATA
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
        *((f"right outputs of {peer}", "all match", from_peer(peer, seed, count // 2)) for peer in PEERS),
    ]
    print("| case | target | result |\n|---|---|---|")
    for label, target, outcomes in rows:
        results = list(outcomes)
        good = sum(right for right, _ in results)
        misses += [f"{label}: {what}" for right, what in results if not right]
        print(f"| {label} | {target} | {good} of {len(results)} ({good / len(results):.1%}) |", flush=True)
    random = np.random.default_rng(seed)
    for row in () if options.no_timing else (*_layer_rows(random), *_model_rows(random)):
        print(row, flush=True)
    print("".join(f"\nMissed, {miss}" for miss in misses))


if __name__ == "__main__":
    main()
