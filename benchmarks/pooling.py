"""Pooling beside ONNX Runtime, OpenVINO and PyTorch: `python -m benchmarks.pooling`.

Every engine allocates or reuses its output as its own Python interface does. A peer that lacks a case, or gives
another answer, is left out of it. No peer, and so not Opwright either, has L2 pooling of 8-bit tensors.
"""

import contextlib
import itertools
import re
import warnings
from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

import opwright
from benchmarks import measuring
from benchmarks.measuring import Call, print_row

# Window, stride, padding.
WINDOWS = {
    "2x2/2": ([2, 2], 2, [0, 0]),
    "3x3/2": ([3, 3], 2, [1, 1]),
    "3x3/1": ([3, 3], 1, [1, 1]),
    "5x9/2": ([5, 9], 2, [2, 4]),
}
# For float32, as batch, channels, side. Narrower types get as many bytes through a larger batch.
SIZES = {"100KB": (1, 32, 28), "1.6MB": (1, 128, 56), "25MB": (8, 64, 112)}
TOLERANCE = {"float32": 1e-4, "float16": 2e-2, "uint8": 1}


def onnx_model(kind: str, window: str, x: Any, layout: str) -> bytes:
    attributes: dict[str, Any] = {"p": 2} if kind == "l2" else {}
    operator = {"max": "MaxPool", "avg": "AveragePool", "l2": "LpPool"}[kind]
    size, stride, padding = WINDOWS.get(window, (x.shape[1:3] if layout == "NHWC" else x.shape[2:], 1, [0, 0]))
    if window == "global" and not (kind == "max" and x.dtype == np.uint8):
        operator = f"Global{operator}"
    else:
        attributes |= {"kernel_shape": size, "strides": [stride] * 2, "pads": padding * 2}
    constants = [numpy_helper.from_array(np.float32(1), "scale"), numpy_helper.from_array(np.uint8(0), "zero")]
    if kind == "avg" and x.dtype == np.uint8:
        operands, attributes["channels_last"] = ["x", *["scale", "zero"] * 2], int(layout == "NHWC")
        nodes = [helper.make_node(f"QLinear{operator}", operands, ["y"], domain="com.microsoft", **attributes)]
    elif layout == "NCHW":
        nodes = [helper.make_node(operator, ["x"], ["y"], **attributes)]
    else:
        nodes = [
            helper.make_node("Transpose", ["x"], ["first"], perm=[0, 3, 1, 2]),
            helper.make_node(operator, ["first"], ["pooled"], **attributes),
            helper.make_node("Transpose", ["pooled"], ["y"], perm=[0, 2, 3, 1]),
        ]
    element = helper.np_dtype_to_tensor_dtype(x.dtype)
    ends = [helper.make_tensor_value_info("x", element, x.shape)], [helper.make_tensor_value_info("y", element, None)]
    opsets = [helper.make_opsetid("", 19), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "pool", *ends, constants)
    return helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString()


def pytorch(kind: str, window: str, x: Any, layout: str) -> tuple[Call, Any]:
    import torch
    from torch.nn import functional

    tensor = torch.from_numpy(x)
    if x.dtype == np.uint8:
        tensor = torch._make_per_tensor_quantized_tensor(tensor, 1.0, 0)
    tensor = tensor.permute(0, 3, 1, 2) if layout == "NHWC" else tensor
    size, stride, padding = WINDOWS.get(window, (tensor.shape[2:], 1, [0, 0]))
    call = {
        "max": partial(functional.max_pool2d, tensor, size, stride, padding),
        "avg": partial(functional.avg_pool2d, tensor, size, stride, padding, count_include_pad=False),
        "l2": lambda: functional.avg_pool2d(tensor * tensor, size, stride, padding, divisor_override=1).sqrt_(),
    }[kind]
    if window == "global" and kind == "avg":
        call = partial(functional.adaptive_avg_pool2d, tensor, 1)
    result = call().int_repr() if x.dtype == np.uint8 else call()
    return call, (result.permute(0, 2, 3, 1) if layout == "NHWC" else result).numpy()


def compare(kind: str, window: str, x: Any, layout: str, threads: int) -> dict[str, float]:
    params: dict[str, Any] = {"kind": kind, "window": "global"}
    if window in WINDOWS:
        params |= dict(zip(("window", "strides", "padding"), WINDOWS[window]))
    call = {"convention": "onnx", "params": params, "inputs": {"input": {"layout": layout}}}
    run = opwright.prepare("pool2d", call)
    ours = run(input=x)
    # The reference is slow, so it checks a few channels of the last item; the peers check the rest.
    part = np.s_[-1:, :, :, -3:] if layout == "NHWC" else np.s_[-1:, -3:]
    expected = opwright.compute("pool2d", {**call, "backend": "reference"}, input=x[part])
    np.testing.assert_allclose(ours[part], expected, rtol=1e-3 if x.dtype == np.float16 else 1e-5, atol=1e-5)

    def agrees(theirs: Any) -> bool:
        tolerance, pair = TOLERANCE[x.dtype.name], [np.float32(it.reshape(-1)[::7]) for it in (theirs, ours)]
        return theirs.shape == ours.shape and np.allclose(*pair, tolerance * (x.dtype != np.uint8), tolerance)

    calls, model = {"Opwright": lambda: run(input=x)}, onnx_model(kind, window, x, layout)
    for name, engine in {"ONNX Runtime": measuring.onnx_runtime, "OpenVINO": measuring.openvino}.items():
        with contextlib.suppress(Exception):
            if agrees((peer := engine(model, threads, {"x": x}))()):
                calls[name] = peer
    with contextlib.suppress(RuntimeError):
        peer, result = pytorch(kind, window, x, layout)
        if agrees(result):
            calls["PyTorch"] = peer
    return measuring.median_seconds(calls, 0.006, rounds=6)


def measure(threads: int, only: str) -> None:
    warnings.simplefilter("ignore")
    ratios, rng = defaultdict(dict), np.random.default_rng(0)
    print_row(["case", "Opwright, ms", "fastest peer", "its ms", "ratio"], header=True)
    for dtype, size, layout in itertools.product(TOLERANCE, SIZES, ("NCHW", "NHWC")):
        batch, channels, side = SIZES[size]
        batch *= 4 // np.dtype(dtype).itemsize
        shape, x = (batch, side, side, channels) if layout == "NHWC" else (batch, channels, side, side), None
        for kind, window in itertools.product(("max", "avg", "l2"), (*WINDOWS, "global")):
            name = f"{dtype} {size} {layout} {kind} {window}"
            if (kind, dtype) == ("l2", "uint8") or not re.search(only, name):
                continue
            if x is None:
                x = (
                    rng.integers(0, 256, shape, dtype)
                    if dtype == "uint8"
                    else rng.standard_normal(shape, "f").astype(dtype)
                )
            times = compare(kind, window, x, layout, threads)
            ours, best = times.pop("Opwright"), min(times, key=times.__getitem__)
            ratios[dtype][name] = times[best] / ours
            print_row([name, ours * 1e3, best, times[best] * 1e3, ratios[dtype][name]])
    print()
    print_row(["type", "cases", "geometric mean", "worst", "its case"], header=True)
    for dtype, found in ratios.items():
        worst = min(found, key=found.__getitem__)
        print_row([dtype, len(found), measuring.geometric_mean(found.values()), found[worst], worst])


if __name__ == "__main__":
    measuring.for_each_thread_count("benchmarks.pooling", measure)
