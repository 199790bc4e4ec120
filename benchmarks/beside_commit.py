"""Kernels, models and a prepared call beside another checkout: `python -m benchmarks.beside_commit PATH`.

Make the checkout with `git worktree add PATH COMMIT`. Each side runs in a process of its own, through the public
functions alone. They take short turns, so that drift hits both alike, and their results are compared first.
"""

import argparse
import contextlib
import multiprocessing
import os
import re
import statistics
import sys
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measuring import geometric_mean, print_row, sample_seconds
from support.prerequisites import DATA, ROOT

TURNS, TURN_SECONDS = 9, 0.03
Shapes = dict[str, tuple[int, ...]]
NHWC = {"inputs": {"input": {"layout": "NHWC"}}}
PADDED = {**NHWC, "params": {"padding": 1}}
POOL = {"params": {"kind": "max", "window": 3, "strides": 2}}
# The operator, its call, and the shapes of its inputs and of its constants.
KERNELS: dict[str, tuple[str, dict[str, Any], Shapes, Shapes]] = {
    "prepared call on 4 KB": ("activation", {"params": {"function": "relu"}}, {"input": (1, 16, 8, 8)}, {}),
    "max pool, channels last": ("pool2d", POOL | NHWC, {"input": (8, 112, 112, 64)}, {}),
    "max pool, channels first": ("pool2d", POOL, {"input": (8, 64, 112, 112)}, {}),
    "matmul 198x512x512": ("matmul", {}, {"a": (198, 512)}, {"b": (512, 512)}),
    "matmul 2048 cubed": ("matmul", {}, {"a": (2048, 2048), "b": (2048, 2048)}, {}),
    "convolution 3x3": ("conv2d", PADDED, {"input": (1, 56, 56, 64)}, {"weights": (64, 3, 3, 64)}),
    "depthwise 3x3": ("depthwise_conv2d", PADDED, {"input": (1, 112, 112, 32)}, {"weights": (3, 3, 32)}),
    "softmax": ("softmax", {}, {"input": (512, 1000)}, {}),
    "layer norm": ("layer_norm", {}, {"input": (512, 768)}, {}),
    "add": ("add", {}, {"a": (256, 1024), "b": (256, 1024)}, {}),
    "permute": ("permute", {"params": {"order": [0, 2, 3, 1]}}, {"input": (1, 64, 112, 112)}, {}),
}


def model_paths() -> dict[str, Callable[[], Path]]:
    from support import onnx_models

    quantized = ("mobilenet_v1_0.75_192_quant", "vww_96_int8")
    return {
        "MobileNet v1 0.75/160": partial(onnx_models.mobilenet_v1, 0.75, 160),
        "MobileNet v2": onnx_models.mobilenet_v2,
        "ResNet-18": onnx_models.resnet18,
        **{name: partial(DATA.joinpath, "models", f"{name}.tflite") for name in quantized},
    }


def _call_of(case: str | Path) -> Callable[[], Any]:
    import opwright

    random = np.random.default_rng(0)
    if isinstance(case, Path):
        model = opwright.load_model(case)
        inputs = {name: random.uniform(0, 9, it.shape).astype(it.dtype.numpy) for name, it in model.inputs.items()}
        return lambda: next(iter(model.run(inputs).values()))
    operator, call, *shapes = KERNELS[case]
    inputs, constants = ({port: random.random(it, np.float32) for port, it in part.items()} for part in shapes)
    return partial(opwright.prepare(operator, call, constants), **inputs)


def _serve(checkout: Path, pipe: Connection) -> None:
    """Answers a case with its result, and None with the times of one turn."""
    assert "opwright" not in sys.modules
    sys.path.insert(0, str(checkout / "kernels"))
    with contextlib.suppress(EOFError):
        case = pipe.recv()
        while True:
            call = _call_of(case)
            pipe.send(call())
            while (case := pipe.recv()) is None:
                pipe.send(sample_seconds(call, TURN_SECONDS, 2)[1:])


def _start(checkout: Path) -> Callable[[str | Path | None], Any]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    context.Process(target=_serve, args=(checkout, theirs), daemon=True).start()
    return lambda message: (ours.send(message), ours.recv())[1]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.beside_commit")
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--only", default="", help="a regular expression that picks cases by name")
    options = parser.parse_args()
    if not (options.checkout / "kernels" / "opwright").is_dir():
        parser.error(f"{options.checkout} is no checkout of Opwright")
    os.environ["OPWRIGHT_THREADS"] = str(options.threads)
    # Both sides get the same cores, which need not be equally fast.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])
    sides, models, ratios = [_start(ROOT), _start(options.checkout.resolve())], model_paths(), []
    print_row(["case", "this checkout, us", "the other, us", "ratio"], header=True)
    for name in filter(re.compile(options.only).search, [*KERNELS, *models]):
        ours, theirs = (ask(models[name]() if name in models else name) for ask in sides)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 * np.abs(theirs.astype(float)).max(), err_msg=name)
        turns = [[statistics.median(ask(None)) for ask in sides] for _ in range(TURNS)]
        ratios.append(statistics.median(first / second for first, second in turns))
        print_row([name, *(round(1e6 * statistics.median(side), 1) for side in zip(*turns)), ratios[-1]])
    print(f"\nGeometric mean: {geometric_mean(ratios):.3f}. Largest: {max(ratios):.3f}.")


if __name__ == "__main__":
    main()
