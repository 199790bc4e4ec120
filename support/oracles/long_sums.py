"""Sums of 1 to 65,536 terms of many kinds, as right kernels work them out in float32."""

import ctypes
import subprocess
import tempfile
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from support.oracles.onnx_node import run_onnx
from support.oracles.right_outputs import Case, Random, run_openvino
from support.oracles.tflite_node import Tensor, run_tflite
from support.prerequisites import oracle, program

Draw = Callable[[Random, tuple[int, int]], Any]
_VALUES: dict[str, Draw] = {
    "normal": lambda random, shape: random.standard_normal(shape),
    "positive": lambda random, shape: random.random(shape),
    "all alike": lambda random, shape: np.full(shape, random.choice([0.1, 1, 1 / 3, random.uniform(0.01, 9)])),
    "alike along each row": lambda random, shape: np.broadcast_to(random.normal(0, 2, (shape[0], 1)), shape),
    "one row alike": lambda random, shape: np.where(np.arange(shape[0])[:, None], random.standard_normal(shape), 0.7),
    "mostly zeros": lambda random, shape: np.maximum(random.standard_normal(shape) - 1, 0),
    "a few values": lambda random, shape: random.choice([0.1, 0.3, -0.2], shape),
    "a ramp": lambda random, shape: np.sort(random.standard_normal(shape)),
    "of many sizes": lambda random, shape: random.lognormal(0, 2, shape) * random.choice([-1, 1], shape),
}
_PARAMS: dict[str, dict[str, Any]] = {
    "fully_connected": {},
    "reduce": {"kind": "mean", "axes": [1], "keep_dims": True},
    "softmax": {"axis": -1},
    "conv2d": {},
    "layer_norm": {"epsilon": 1e-5},
    "pool2d": {"kind": "avg", "window": "global"},
}
_MOST_TERMS = 2**18
_C_SOURCE = """
void dots(const float *a, const float *b, float *out, long rows, long columns, long depth) {
    for (long i = 0; i < rows * columns; i++) {
        float sum = 0;
        for (long k = 0; k < depth; k++) sum += a[i / columns * depth + k] * b[i % columns * depth + k];
        out[i] = sum;
    }
}
"""


def _drawn(random: Random, operator: str) -> dict[str, Any]:
    depth = 65536 if random.random() < 0.03 else round(2 ** random.uniform(0, 16))
    rows, columns = random.integers(1, max(min((_MOST_TERMS / depth) ** 0.5, 24), 2) + 1, 2).tolist()
    kinds = random.choice(list(_VALUES), 2)
    first, second = (
        np.ascontiguousarray(_VALUES[kind](random, (count, depth)), np.float32)
        for kind, count in zip(kinds if random.random() < 0.5 else kinds[[0, 0]], (rows, columns))
    )
    if operator == "conv2d":
        window = 2 - depth % 2
        return {"input": first.reshape(rows, -1, 1, window), "weights": second.reshape(columns, -1, 1, window)}
    if operator == "pool2d":
        return {"input": first.reshape(1, rows, 2 - depth % 2, -1)}
    return {"input": first} | ({"weights": second} if operator == "fully_connected" else {})


def _by_dots(dots: Callable[[Any, Any], Any], operator: str, inputs: dict[str, Any]) -> Any:
    """`dots` gives the product of one matrix with another's transpose."""
    x = inputs["input"]
    if "weights" in inputs:
        products = dots(x.reshape(len(x), -1), inputs["weights"].reshape(len(inputs["weights"]), -1))
        return products.reshape(*products.shape, *[1] * (x.ndim - 2))
    rows = x.reshape(x.shape[1], -1) if operator == "pool2d" else x
    total, count = partial(lambda ones, it: dots(it, ones), np.ones_like(rows[:1])), np.float32(rows.shape[1])
    if operator == "softmax":
        powers = np.exp(x - x.max(1, keepdims=True))
        return powers / total(powers)
    if operator == "layer_norm":
        centred = x - total(x) / count
        return centred / np.sqrt(total(centred * centred) / count + np.float32(1e-5))
    return (total(rows) / count).reshape((1, -1, 1, 1) if operator == "pool2d" else (-1, 1))


@cache
def _c_library() -> Any:
    with tempfile.TemporaryDirectory() as folder:
        command = [program("cc"), "-O2", "-shared", "-fPIC", "-x", "c", "-", "-o", f"{folder}/dots.so"]
        subprocess.run(command, input=_C_SOURCE, text=True, check=True)
        return ctypes.CDLL(f"{folder}/dots.so")


def _c_dots(first: Any, second: Any) -> Any:
    result = np.empty((len(first), len(second)), np.float32)
    _c_library().dots(
        *(it.ctypes for it in (first, second, result)), *map(ctypes.c_long, (*result.shape, first.shape[1]))
    )
    return result


def _pytorch(operator: str, inputs: dict[str, Any]) -> Any:
    torch = oracle("torch")
    functions, (x, *weights) = torch.nn.functional, map(torch.from_numpy, inputs.values())
    return {
        "fully_connected": lambda: functions.linear(x, *weights),
        "reduce": lambda: x.mean(1, keepdim=True),
        "softmax": lambda: x.softmax(-1),
        "conv2d": lambda: functions.conv2d(x, *weights),
        "layer_norm": lambda: functions.layer_norm(x, x.shape[1:]),
        "pool2d": lambda: functions.avg_pool2d(x, x.shape[2:]),
    }[operator]().numpy()


def _as_onnx(run: Callable[..., Any], operator: str, inputs: dict[str, Any]) -> Any:
    name, attributes = {
        "fully_connected": ("Gemm", {"transB": 1}),
        "reduce": ("ReduceMean", {"axes": [1]}),
        "softmax": ("Softmax", {}),
        "conv2d": ("Conv", {}),
        "layer_norm": ("LayerNormalization", {}),
        "pool2d": ("GlobalAveragePool", {}),
    }[operator]
    gamma = [np.ones_like(inputs["input"][0])] * (operator == "layer_norm")
    return run(name, [*inputs.values(), *gamma], opset=17, **attributes)


def _litert(operator: str, inputs: dict[str, Any]) -> Any:
    x, output = Tensor(inputs["input"]), [Tensor(np.zeros(1, np.float32))]
    if operator == "softmax":
        return run_tflite("SOFTMAX", [x], output, "SoftmaxOptions", beta=1.0)
    if operator == "reduce":
        return run_tflite("MEAN", [x, Tensor(np.int32([1]), constant=True)], output, "ReducerOptions", keepDims=True)
    return run_tflite(
        "FULLY_CONNECTED", [x, Tensor(inputs["weights"], constant=True), None], output, "FullyConnectedOptions"
    )


def _case(kernel: Callable[[str, dict[str, Any]], Any], operators: int, random: Random, index: int) -> Case:
    operator = list(_PARAMS)[index % operators]
    inputs = _drawn(random, operator)
    return operator, {"convention": "pytorch", "params": _PARAMS[operator]}, inputs, kernel(operator, inputs)


KERNELS: dict[str, Callable[[Random, int], Case]] = {
    "NumPy": partial(_case, partial(_by_dots, lambda first, second: first @ second.T), 6),
    "a plain loop in C": partial(_case, partial(_by_dots, _c_dots), 6),
    "PyTorch": partial(_case, _pytorch, 6),
    "ONNX Runtime": partial(_case, partial(_as_onnx, run_onnx), 6),
    "OpenVINO": partial(_case, partial(_as_onnx, run_openvino), 6),
    "LiteRT": partial(_case, _litert, 3),
}
