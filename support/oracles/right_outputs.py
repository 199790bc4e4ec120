"""Random calls with the output that a framework gives for them, for explain to accept."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from support.oracles.onnx_node import onnx_model, run_onnx
from support.oracles.tflite_node import Tensor, run_tflite
from support.prerequisites import oracle

Random = np.random.Generator
Case = tuple[str, dict[str, Any], dict[str, Any], Any]
"""The operator, its call, its inputs and the framework's output."""


def _floats(random: Random, *shape: int) -> Any:
    return (random.standard_normal(shape) + random.choice([0, 2])).astype(np.float32)


def _nchw_calls(random: Random) -> list[tuple[str, dict[str, Any], dict[str, Any]]]:
    channels, outputs = 4 * int(random.integers(1, 17)), int(random.integers(1, 33))
    x = _floats(random, 2, channels, *random.integers(6, 15, 2))
    window, strides = random.integers(2, 4, 2).tolist(), random.integers(1, 3, 2).tolist()
    sliding = {"strides": strides, "padding": int(random.integers(2))}
    rows, bias = x.reshape(2, -1), _floats(random, outputs)
    return [
        ("pool2d", {"kind": "avg", "window": window, **sliding}, {"input": x}),
        ("conv2d", sliding, {"input": x, "weights": _floats(random, outputs, channels, *window), "bias": bias}),
        ("fully_connected", {}, {"input": rows, "weights": _floats(random, outputs, rows.shape[1]), "bias": bias}),
        ("softmax", {"axis": int(random.integers(1, 4))}, {"input": 5 * x}),
        ("resize", {"mode": "linear", "sizes": random.integers(3, 40, 2).tolist()}, {"input": x}),
        ("depth_to_space", {"block_size": 2}, {"input": x}),
        ("quantize", {"dtype": "int8"}, {"input": x, "scale": np.float32(1 / 32), "zero_point": np.int8(outputs)}),
    ]


def _as_onnx(run: Callable[..., Any], random: Random, index: int) -> Case:
    calls = _nchw_calls(random)
    operator, params, inputs = calls[index % len(calls)]
    arrays = [np.asarray(array) for array in inputs.values()]
    sliding = {"strides": params.get("strides"), "pads": [params.get("padding")] * 4}
    name, attributes = {
        "pool2d": ("AveragePool", sliding | {"kernel_shape": params.get("window")}),
        "conv2d": ("Conv", sliding),
        "fully_connected": ("Gemm", {"transB": 1}),
        "softmax": ("Softmax", params),
        "resize": ("Resize", {"mode": "linear"}),
        "depth_to_space": ("DepthToSpace", {"blocksize": 2}),
        "quantize": ("QuantizeLinear", {}),
    }[operator]
    if operator == "resize":
        arrays += [None, None, np.array([*arrays[0].shape[:2], *params["sizes"]])]
    return operator, {"convention": "onnx", "params": params}, inputs, run(name, arrays, opset=13, **attributes)


def run_openvino(name: str, arrays: list[Any], **attributes: Any) -> Any:
    core, model = oracle("openvino").Core(), onnx_model(name, arrays, **attributes)
    del model.graph.input[1:]
    to_constant = oracle("onnx.numpy_helper").from_array
    model.graph.initializer.extend(to_constant(it, f"input_{i}") for i, it in enumerate(arrays) if i and it is not None)
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    return core.compile_model(core.read_model(model.SerializeToString()), "CPU", settings)([arrays[0]])[0]


def _pytorch(random: Random, index: int) -> Case:
    torch, calls = oracle("torch"), _nchw_calls(random)
    operator, params, inputs = calls[index % len(calls)]
    functions, (x, *rest) = torch.nn.functional, (torch.from_numpy(np.asarray(it)) for it in inputs.values())
    output = {
        "pool2d": lambda: functions.avg_pool2d(x, params["window"], params["strides"], params["padding"]),
        "conv2d": lambda: functions.conv2d(x, *rest, params["strides"], params["padding"]),
        "fully_connected": lambda: functions.linear(x, *rest),
        "softmax": lambda: functions.softmax(x, params["axis"]),
        "resize": lambda: functions.interpolate(x, params["sizes"], mode="bilinear"),
        "depth_to_space": lambda: functions.pixel_shuffle(x, 2),
        "quantize": lambda: torch.quantize_per_tensor(x, *(it.item() for it in rest), torch.qint8).int_repr(),
    }[operator]()
    return operator, {"convention": "pytorch", "params": params}, inputs, output.numpy()


_LITERT_CASES = list(itertools.product(("pool2d", "conv2d", "fully_connected", "softmax", "resize"), (False, True)))


def _litert(random: Random, index: int) -> Case:
    operator, quantized = _LITERT_CASES[index % len(_LITERT_CASES)]

    def tensor(
        shape: list[int], scale: float, zero_point: int = 0, dtype: str = "int8", constant: bool = True
    ) -> Tensor:
        if not quantized:
            return Tensor(_floats(random, *shape), None, constant)
        values = random.integers(-127, 128, shape).astype(dtype)
        return Tensor(values, {"scale": [scale], "zero_point": [zero_point]}, constant)

    size, channels, outputs, stride, height, width = random.integers(
        (6, 1, 1, 1, 3, 3), (15, 33, 17, 3, 30, 30)
    ).tolist()
    scale = float(np.float32(random.uniform(0.02, 0.1)))
    x = tensor([2, size, size, channels], scale, int(random.integers(-20, 20)), constant=False)
    inputs, output, more = {"input": x}, Tensor(x.array.ravel()[:1], x.quantization), []
    sliding, fields = {"strides": stride, "padding": "same_upper"}, {"strideH": stride, "strideW": stride}
    if operator in ("conv2d", "fully_connected"):
        shape = [outputs, 3, 3, channels] if operator == "conv2d" else [outputs, size * size * channels]
        inputs |= {"weights": tensor(shape, 1 / 128), "bias": tensor([outputs], scale / 128, dtype="int32")}
        output = tensor([1], 1.3, 5, constant=False)
    elif operator == "softmax":
        output = tensor([1], 1 / 256, -128, constant=False)
    elif operator == "resize":
        more = [Tensor(np.array([height, width], np.int32), constant=True)]
    pooled = fields | {"filterHeight": 3, "filterWidth": 2}
    builtin, table, options, params = {
        "pool2d": ("AVERAGE_POOL_2D", "Pool2DOptions", pooled, sliding | {"kind": "avg", "window": [3, 2]}),
        "conv2d": ("CONV_2D", "Conv2DOptions", fields, sliding),
        "fully_connected": ("FULLY_CONNECTED", "FullyConnectedOptions", {}, {}),
        "softmax": ("SOFTMAX", "SoftmaxOptions", {"beta": 1.0}, {}),
        "resize": ("RESIZE_BILINEAR", "ResizeBilinearOptions", {}, {"sizes": [height, width]}),
    }[operator]
    call = {
        "convention": "tflite",
        "params": params,
        "inputs": {name: {"quantization": it.quantization} for name, it in inputs.items() if name != "bias"},
        "outputs": {"output": {"quantization": output.quantization}},
    }
    result = run_tflite(builtin, [*inputs.values(), *more], [output], table, **options)
    return operator, call, {name: it.array for name, it in inputs.items()}, result


PEERS: dict[str, Callable[[Random, int], Case]] = {
    "ONNX Runtime": lambda random, index: _as_onnx(run_onnx, random, index),
    "OpenVINO": lambda random, index: _as_onnx(run_openvino, random, index),
    "PyTorch": _pytorch,
    "LiteRT's reference kernels": _litert,
}
