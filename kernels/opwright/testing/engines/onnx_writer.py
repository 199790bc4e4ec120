"""Writes a case as an ONNX model of one node, with a second for a fused activation."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import checker, helper, numpy_helper, shape_inference

from opwright.core.dtypes import Array, DType
from opwright.ops.contract.operator import Arrays, variadic
from opwright.testing.case_data import CaseData
from opwright.testing.engines.one_node import OneNodeModel, image_order, relu_bounds, reordered

Params = dict[str, Any]
_OPSET, _IR_VERSION = 21, 10
_NEWER_OPSETS = dict.fromkeys(("Attention", "RotaryEmbedding", "RMSNormalization"), 23)
# Engines take other paths for these when they are constants, as they are in real models.
_CONSTANT_PORTS = ("weights", "bias", "gamma", "beta", "mean", "variance", "scale", "zero_point")


class _Writer:
    def __init__(self, case: CaseData) -> None:
        self.case, self.tensors = case, case.tensors
        if "indices" in self.tensors:
            self.tensors["indices"] = self.tensors["indices"].astype(np.int64)
        self.nodes: list[Any] = []
        self.constants: Arrays = {}
        self.inputs: Arrays = {}
        self.output_order: tuple[int, ...] | None = None

    def port(self, port: str) -> str:
        """An absent input's name is empty."""
        if port not in self.tensors:
            return ""
        (self.constants if port in _CONSTANT_PORTS else self.inputs)[port] = self.tensors[port]
        return port

    def ports(self, *ports: str) -> list[str]:
        return list(map(self.port, ports or self.tensors))

    def image(self) -> str:
        letters, wanted = image_order(self.case, channels_last=False)
        self.tensors["input"] = reordered(self.tensors["input"], letters, wanted)
        self.output_order = tuple(map(wanted.index, letters))
        return self.port("input")

    def constant(self, values: Any, dtype: Any = np.int64) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants[name] = np.asarray(values, dtype)
        return name

    def like_input(self, value: Any) -> str:
        return "" if value is None else self.constant(value, next(iter(self.tensors.values())).dtype)

    def quantization(self, port: str) -> list[str]:
        info = self.case.info(port)
        if not info.quantization:
            raise NotImplementedError(f"{port} has no scale")
        shape = (-1,) * info.quantization.per_channel
        scales, points = info.quantization.scales.reshape(shape), info.quantization.zero_points.reshape(shape)
        return [self.constant(scales, np.float32), self.constant(points, info.dtype.numpy)]

    def node(self, op_type: str, *inputs: str, **attributes: Any) -> list[str]:
        names = [f"{op_type}_{len(self.nodes)}_{index}" for index in range(len(self.case.outputs))]
        last = max((index for index, name in enumerate(inputs) if name), default=-1)
        self.nodes.append(helper.make_node(op_type, inputs[: last + 1], names, **attributes))
        return names

    def activated(self, results: list[str], params: Params) -> list[str]:
        given, bounds = params.get("activation", params), relu_bounds(params)
        if bounds == (-np.inf, np.inf) or (bounds and self.case.info("output").quantization):
            return results
        if bounds:
            return (
                self.node("Clip", *results, *map(self.like_input, bounds))
                if bounds[1] < np.inf or bounds[0]
                else self.node("Relu", *results)
            )
        if given["function"] not in _ACTIVATIONS:
            raise NotImplementedError(f"ONNX has no activation {given['function']}")
        op_type, *names = _ACTIVATIONS[given["function"]].split()
        attributes = {"approximate": "tanh"} if given["function"] == "gelu_tanh" else {}
        return self.node(op_type, *results, **dict(zip(names, (given["a"], given["b"]))), **attributes)


_ACTIVATIONS = {
    "leaky_relu": "LeakyRelu alpha",
    "elu": "Elu alpha",
    "celu": "Celu alpha",
    "selu": "Selu alpha gamma",
    "hard_sigmoid": "HardSigmoid alpha beta",
    "thresholded_relu": "ThresholdedRelu alpha",
    "soft_relu": "Softplus",
    "logistic": "Sigmoid",
    "gelu_tanh": "Gelu",
    **{name.lower(): name for name in ("Tanh", "Abs", "Sqrt", "Gelu", "Mish", "Softsign")},
    "hard_swish": "HardSwish",
}
_SAME_NAME = """Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Div Equal Erf Exp Floor Greater Less Log Mul Neg
    Pow PRelu Reciprocal Round Sign Sin Sinh Sqrt Sub Tan Tanh"""
_WITHOUT_ATTRIBUTES = {name.lower(): name for name in _SAME_NAME.split()} | {
    "maximum": "Max",
    "minimum": "Min",
    "greater_equal": "GreaterOrEqual",
    "less_equal": "LessOrEqual",
    "is_nan": "IsNaN",
    "select": "Where",
    "copy": "Identity",
    "gather_nd": "GatherND",
    **{f"logical_{name.lower()}": name for name in ("And", "Or", "Xor", "Not")},
    **{f"bitwise_{name.lower()}": f"Bitwise{name}" for name in ("And", "Or", "Xor", "Not")},
}


def _pads(params: Params) -> list[int]:
    return [pair[side] for side in (0, 1) for pair in params["padding"]]


def _window(params: Params) -> Params:
    dilations = {"dilations": params["dilations"]} if max(params["dilations"]) > 1 else {}
    return {"strides": params["strides"], "pads": _pads(params), **dilations}


def _pool(writer: _Writer, params: Params) -> list[str]:
    attributes = _window(params) | {"kernel_shape": params["window"], "ceil_mode": params["rounding"] == "ceil"}
    if params["kind"] == "avg":
        attributes["count_include_pad"] = not params["exclude_padding"]
    op_type = {"max": "MaxPool", "avg": "AveragePool", "l2": "LpPool"}[params["kind"]]
    return writer.node(op_type, writer.image(), **attributes)


def _convolution(writer: _Writer, params: Params) -> list[str]:
    operator, image = writer.case.operator, writer.image()
    spatial, channels = "DHW"[5 - writer.tensors["input"].ndim :], writer.tensors["input"].shape[1]
    order = ("IO" if "transpose" in operator else "OI") + spatial
    writer.tensors["weights"] = reordered(writer.tensors["weights"], params["weights_layout"], order)
    attributes = _window(params) | {"group": params.get("groups", channels)}
    if "transpose" in operator:
        attributes["output_padding"] = params["output_padding"]
        return writer.node("ConvTranspose", image, *writer.ports("weights", "bias"), **attributes)
    if not writer.case.info("input").quantization:
        return writer.node("Conv", image, *writer.ports("weights", "bias"), **attributes)
    operands = [image, *writer.quantization("input"), writer.port("weights"), *writer.quantization("weights")]
    return writer.node("QLinearConv", *operands, *writer.quantization("output"), writer.port("bias"), **attributes)


def _matmul(writer: _Writer, params: Params) -> list[str]:
    first, second = list(writer.tensors)[:2]
    for port in (first, second):
        if params.get(f"transpose_{port}") and writer.tensors[port].ndim > 1:
            writer.tensors[port] = np.ascontiguousarray(writer.tensors[port].swapaxes(-1, -2))
    if writer.case.info(first).quantization:
        operands = [name for port in (first, second) for name in (writer.port(port), *writer.quantization(port))]
        return writer.node("QLinearMatMul", *operands, *writer.quantization("output"))
    product = writer.node("MatMul", *writer.ports(first, second))
    return writer.node("Add", *product, writer.port("bias")) if "bias" in writer.tensors else product


def _gemm(writer: _Writer, params: Params) -> list[str]:
    factors = {"alpha": float(params["alpha"]), "beta": float(params["beta"])}
    turned = {"transA": params["transpose_a"], "transB": params["transpose_b"]}
    return writer.node("Gemm", *writer.ports("a", "b", "c"), **factors, **turned)


def _reduce(writer: _Writer, params: Params) -> list[str]:
    op_type = "Reduce" + params["kind"].title().replace("_", "")
    return writer.node(op_type, writer.port("input"), writer.constant(params["axes"]), keepdims=params["keep_dims"])


def _extreme(writer: _Writer, params: Params) -> list[str]:
    attributes = {"axis": params["axis"], "keepdims": params["keep_dims"], "select_last_index": params["last_index"]}
    return writer.node("ArgMax" if writer.case.operator == "argmax" else "ArgMin", *writer.ports(), **attributes)


def _norm(op_type: str) -> Callable[[_Writer, Params], list[str]]:
    def write(writer: _Writer, params: Params) -> list[str]:
        source, axis = writer.tensors["input"], params["axes"][0]
        writer.tensors.setdefault("gamma", np.ones(source.shape[axis:], source.dtype))
        return writer.node(op_type, *writer.ports("input", "gamma", "beta"), axis=axis, epsilon=params["epsilon"])

    return write


def _channel_norm(op_type: str, *statistics: str) -> Callable[[_Writer, Params], list[str]]:
    def write(writer: _Writer, params: Params) -> list[str]:
        source = writer.image() if writer.case.info("input").layout else writer.port("input")
        tensor = writer.tensors["input"]
        for port, neutral in (("gamma", 1), ("beta", 0)):
            writer.tensors.setdefault(port, np.full(tensor.shape[1:2], params.get(port, neutral), tensor.dtype))
        operands = writer.ports("gamma", "beta", *statistics)
        return writer.node(op_type, source, *operands, epsilon=params["epsilon"], num_groups=params.get("groups"))

    return write


def _resize(writer: _Writer, params: Params) -> list[str]:
    image, output = writer.image(), writer.case.info("output")
    if output.dtype.is_integer and params["mode"] != "nearest":
        raise NotImplementedError("ONNX does not say how interpolated integers are rounded")
    sizes = writer.constant([output.extent(letter) for letter in image_order(writer.case, channels_last=False)[1]])
    attributes = {"coordinate_transformation_mode": params["coordinates"], "nearest_mode": params["nearest_rounding"]}
    return writer.node("Resize", image, "", "", sizes, mode=params["mode"], **attributes)


def _quantization(op_type: str, quantized: str) -> Callable[[_Writer, Params], list[str]]:
    def write(writer: _Writer, params: Params) -> list[str]:
        if "scale" in writer.tensors:
            attributes = {"axis": params.get("axis"), "block_size": params.get("block_size")}
            if op_type == "QuantizeLinear":
                attributes["output_dtype"] = _element_type(writer.case.info("output").dtype)
            return writer.node(op_type, *writer.ports("input", "scale", "zero_point"), **attributes)
        scales = writer.case.info(quantized).quantization
        return writer.node(op_type, writer.port("input"), *writer.quantization(quantized), axis=scales and scales.axis)

    return write


def _attention(writer: _Writer, params: Params) -> list[str]:
    attributes = {"is_causal": params["causal"], "scale": params["scale"], "softcap": float(params["softcap"])}
    return writer.node("Attention", *writer.ports("query", "key", "value", "mask"), **attributes)


def _rotary_embedding(writer: _Writer, params: Params) -> list[str]:
    batch, _, tokens, _ = writer.tensors["input"].shape
    positions = writer.tensors.get("position_ids", np.arange(tokens))
    writer.tensors["position_ids"] = np.broadcast_to(positions, (batch, positions.shape[-1])).astype(np.int64)
    ports = writer.ports("input", "cos", "sin", *["position_ids"] * (writer.tensors["cos"].ndim == 2))
    return writer.node(
        "RotaryEmbedding", *ports, interleaved=params["interleaved"], rotary_embedding_dim=params["rotary_depth"]
    )


def _element_type(dtype: DType) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype.numpy)


def _shaped(op_type: str) -> Callable[[_Writer, Params], list[str]]:
    return lambda w, _: w.node(op_type, *w.ports(), w.constant(w.case.info("output").shape))


_WRITERS: dict[str, Callable[[_Writer, Params], list[str]]] = {
    **dict.fromkeys(("pool2d", "pool3d"), _pool),
    **dict.fromkeys(("conv2d", "conv3d", "depthwise_conv2d", "conv_transpose2d", "conv_transpose3d"), _convolution),
    **dict.fromkeys(("matmul", "fully_connected"), _matmul),
    **dict.fromkeys(("argmax", "argmin"), _extreme),
    **dict.fromkeys(("reshape", "flatten", "squeeze", "unsqueeze"), _shaped("Reshape")),
    "expand": _shaped("Expand"),
    "gemm": _gemm,
    "reduce": _reduce,
    "resize": _resize,
    "attention": _attention,
    "rotary_embedding": _rotary_embedding,
    "layer_norm": _norm("LayerNormalization"),
    "rms_norm": _norm("RMSNormalization"),
    "batch_norm": _channel_norm("BatchNormalization", "mean", "variance"),
    "instance_norm": _channel_norm("InstanceNormalization"),
    "group_norm": _channel_norm("GroupNormalization"),
    "quantize": _quantization("QuantizeLinear", "output"),
    "dequantize": _quantization("DequantizeLinear", "input"),
    "activation": lambda w, p: w.activated(w.ports(), p),
    "softmax": lambda w, p: w.node("Softmax", *w.ports(), axis=p["axis"]),
    "log_softmax": lambda w, p: w.node("LogSoftmax", *w.ports(), axis=p["axis"]),
    "l2_normalize": lambda w, p: w.node("LpNormalization", *w.ports(), axis=p["axis"], p=int(p["p"])),
    "cast": lambda w, p: w.node("Cast", *w.ports(), to=_element_type(DType(p["dtype"]))),
    "clip": lambda w, p: w.node("Clip", *w.ports(), w.like_input(p.get("min")), w.like_input(p.get("max"))),
    "mod": lambda w, p: w.node("Mod", *w.ports(), fmod=p["fmod"]),
    "permute": lambda w, p: w.node("Transpose", *w.ports(), perm=p["order"]),
    "concat": lambda w, p: w.node("Concat", *w.ports(*variadic({it: it for it in w.tensors})), axis=p["axis"]),
    "split": lambda w, p: w.node("Split", *w.ports(), w.constant(p["sizes"]), axis=p["axis"]),
    "tile": lambda w, p: w.node("Tile", *w.ports(), w.constant(p["multiples"])),
    "pad": lambda w, p: w.node("Pad", *w.ports(), w.constant(_pads(p)), w.like_input(p["value"]), mode=p["mode"]),
    "slice": lambda w, p: w.node(
        "Slice", *w.ports(), *map(w.constant, (p["starts"], p["ends"])), "", w.constant(p["steps"])
    ),
    "gather": lambda w, p: w.node("Gather", *w.ports(), axis=p["axis"]),
    "gather_elements": lambda w, p: w.node("GatherElements", *w.ports(), axis=p["axis"]),
    "cumsum": lambda w, p: w.node(
        "CumSum", *w.ports(), w.constant(p["axis"]), exclusive=p["exclusive"], reverse=p["reverse"]
    ),
    "top_k": lambda w, p: w.node("TopK", *w.ports(), w.constant([p["k"]]), axis=p["axis"], largest=p["largest"]),
    "triangular": lambda w, p: w.node("Trilu", *w.ports(), w.constant(p["diagonal"]), upper=p["upper"]),
    "depth_to_space": lambda w, p: w.node("DepthToSpace", w.image(), blocksize=p["block_size"], mode=p["mode"]),
    "space_to_depth": lambda w, p: w.node("SpaceToDepth", w.image(), blocksize=p["block_size"]),
}


def _described(name: str, tensor: Array) -> Any:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(tensor.dtype), tensor.shape)


def onnx_model(case: CaseData) -> OneNodeModel:
    """Raises NotImplementedError if ONNX has no such operator."""
    writer = _Writer(case)
    if case.operator in _WITHOUT_ATTRIBUTES:
        results = writer.node(_WITHOUT_ATTRIBUTES[case.operator], *writer.ports())
    elif case.operator in _WRITERS:
        results = _WRITERS[case.operator](writer, case.params)
    else:
        raise NotImplementedError(f"{case.operator} has no ONNX form here")
    if "activation" in case.params:
        results = writer.activated(results, case.params)
    outputs = []
    for name, port in zip(results, case.outputs):
        info = case.info(port)
        shape = np.take(info.shape, np.argsort(writer.output_order)).tolist() if writer.output_order else info.shape
        outputs.append(helper.make_tensor_value_info(name, _element_type(info.dtype), shape))
    inputs = [_described(name, tensor) for name, tensor in writer.inputs.items()]
    constants = [numpy_helper.from_array(tensor, name) for name, tensor in writer.constants.items()]
    graph = helper.make_graph(writer.nodes, case.operator, inputs, outputs, constants)
    opset = max((_NEWER_OPSETS.get(node.op_type, _OPSET) for node in writer.nodes), default=_OPSET)
    model = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=_IR_VERSION + (opset > _OPSET)
    )
    try:
        checker.check_model(model, full_check=True)
    except (checker.ValidationError, shape_inference.InferenceError):
        raise NotImplementedError(f"ONNX has no {case.operator} of these types and parameters") from None
    return OneNodeModel(model.SerializeToString(), writer.inputs, writer.output_order)


def onnx_test_files(case: CaseData) -> dict[str, bytes]:
    """The layout of ONNX's own node tests. It is empty if ONNX cannot state the case."""
    try:
        model = onnx_model(case)
        outputs = model.own_outputs(case)
    except NotImplementedError:
        return {}
    return {"model.onnx": model.content} | {
        f"test_data_set_0/{side}_{index}.pb": numpy_helper.from_array(tensor, name).SerializeToString()
        for side, tensors in (("input", model.inputs), ("output", outputs))
        for index, (name, tensor) in enumerate(tensors.items())
    }
