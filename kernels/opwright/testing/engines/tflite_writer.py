"""Writes a case as a TFLite model of one operator, with the schema that comes with LiteRT."""

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import flatbuffers
import numpy as np

from opwright.core.dtypes import Array, DType
from opwright.core.tensor import Quantization
from opwright.testing.case_data import CaseData
from opwright.testing.engines.one_node import OneNodeModel, image_order, relu_bounds, reordered

Params = dict[str, Any]
_SAME, _VALID = 0, 1
_FUSED_ACTIVATIONS = {(-np.inf, np.inf): 0, (0, np.inf): 1, (-1, 1): 2, (0, 6): 3}
_LAST_OLD_CODE = 127


class _Tensor(NamedTuple):
    values: Array
    quantization: Quantization | None = None
    is_constant: bool = True


class _Builtin(NamedTuple):
    name: str
    inputs: list[_Tensor]
    options: str = ""
    fields: Params = {}


def _input(case: CaseData, port: str = "input") -> _Tensor:
    return _Tensor(case.tensors[port], case.info(port).quantization, is_constant=False)


def _inputs(case: CaseData) -> list[_Tensor]:
    return [_input(case, port) for port in case.inputs]


def _image(case: CaseData) -> _Tensor:
    source = _input(case)
    return source._replace(values=reordered(source.values, *image_order(case, channels_last=True)))


def _integers(values: Any) -> _Tensor:
    return _Tensor(np.asarray(values, np.int32))


def _fused(params: Params) -> Params:
    if (bounds := relu_bounds(params)) not in _FUSED_ACTIVATIONS:
        raise NotImplementedError("TFLite cannot fuse this activation")
    return {"fusedActivationFunction": _FUSED_ACTIVATIONS[bounds]}


def _window(params: Params) -> Params:
    is_valid = params["rounding"] == "floor" and not any(map(any, params["padding"]))
    return dict(zip(("strideH", "strideW"), params["strides"]), padding=_VALID if is_valid else _SAME) | _fused(params)


def _pool(case: CaseData, params: Params) -> _Builtin:
    name = {"max": "MAX_POOL_2D", "avg": "AVERAGE_POOL_2D", "l2": "L2_POOL_2D"}[params["kind"]]
    window = dict(zip(("filterHeight", "filterWidth"), params["window"]))
    return _Builtin(name, [_image(case)], "Pool2DOptions", _window(params) | window)


def _weights_and_bias(case: CaseData, letters: str, order: str) -> list[_Tensor]:
    tensors, source, scales = case.tensors, case.info("input"), case.info("weights").quantization
    weights = reordered(tensors["weights"], letters, order)
    zeros = np.zeros(weights.shape[order.index("O")], np.int32 if scales else np.float32)
    bias_scales = scales and Quantization(scale=(scales.scales * np.float32(source.scale)).tolist(), axis=0)
    scales = scales and scales.replace(axis=order.index("O"))
    return [_Tensor(weights, scales), _Tensor(tensors.get("bias", zeros), bias_scales)]


def _convolution(case: CaseData, params: Params) -> _Builtin:
    image, fields = (
        _image(case),
        _window(params) | dict(zip(("dilationHFactor", "dilationWFactor"), params["dilations"])),
    )
    if case.operator == "conv2d":
        return _Builtin(
            "CONV_2D", [image, *_weights_and_bias(case, params["weights_layout"], "OHWI")], "Conv2DOptions", fields
        )
    letters = params["weights_layout"]
    inputs, fields["depthMultiplier"] = [image, *_weights_and_bias(case, letters, "IHWO")], params["depth_multiplier"]
    return _Builtin("DEPTHWISE_CONV_2D", inputs, "DepthwiseConv2DOptions", fields)


def _fully_connected(case: CaseData, params: Params) -> _Builtin:
    inputs = [_input(case), *_weights_and_bias(case, "OI" if params["transpose_weights"] else "IO", "OI")]
    return _Builtin(
        "FULLY_CONNECTED", inputs, "FullyConnectedOptions", _fused(params) | {"keepNumDims": params["keep_dims"]}
    )


def _resize(case: CaseData, params: Params) -> _Builtin:
    sizes = _integers([case.info("output").extent(letter) for letter in "HW"])
    fields = {
        "alignCorners": params["coordinates"] == "align_corners",
        "halfPixelCenters": "half" in params["coordinates"],
    }
    if params["mode"] == "nearest":
        return _Builtin("RESIZE_NEAREST_NEIGHBOR", [_image(case), sizes], "ResizeNearestNeighborOptions", fields)
    return _Builtin("RESIZE_BILINEAR", [_image(case), sizes], "ResizeBilinearOptions", fields)


def _reduce(case: CaseData, params: Params) -> _Builtin:
    name = params["kind"].upper() if params["kind"] in ("mean", "sum") else f"REDUCE_{params['kind'].upper()}"
    return _Builtin(
        name, [_input(case), _integers(params["axes"])], "ReducerOptions", {"keepDims": params["keep_dims"]}
    )


def _activation(case: CaseData, params: Params) -> _Builtin:
    relus: dict[object, str] = {(0, np.inf): "RELU", (0, 6): "RELU6", (-1, 1): "RELU_N1_TO_1", (0, 1): "RELU_0_TO_1"}
    if params["function"] == "leaky_relu":
        return _Builtin("LEAKY_RELU", _inputs(case), "LeakyReluOptions", {"alpha": params["a"]})
    if params["function"].startswith("gelu"):
        return _Builtin("GELU", _inputs(case), "GeluOptions", {"approximate": params["function"] == "gelu_tanh"})
    return _Builtin(relus.get(relu_bounds(params), params["function"].upper()), _inputs(case))


def _arithmetic(case: CaseData, params: Params) -> _Builtin:
    return _Builtin(case.operator.upper(), _inputs(case), f"{case.operator.title()}Options", _fused(params))


def _batch_blocks(case: CaseData, params: Params) -> _Builtin:
    block, margins = list(params["block_shape"].values()), params.get("crops") or params["padding"]
    return _Builtin(f"{case.operator.upper()}_ND", [_image(case), _integers(block), _integers(margins)])


def _depth_blocks(case: CaseData, params: Params) -> _Builtin:
    options = f"{case.operator.title().replace('_', '')}Options"
    return _Builtin(case.operator.upper(), [_image(case)], options, {"blockSize": params["block_size"]})


def _with_integers(name: str, parameter: str) -> Callable[[CaseData, Params], _Builtin]:
    return lambda case, params: _Builtin(name, [_input(case), _integers(params[parameter])])


_SAME_NAME = """abs ceil cos dequantize equal exp floor floor_div greater greater_equal less less_equal log log_softmax
    logical_and logical_not logical_or maximum minimum neg not_equal pow prelu quantize round rsqrt sign sin sqrt square
    squared_difference tanh cast gather_nd"""
_WRITERS: dict[str, Callable[[CaseData, Params], _Builtin]] = {
    **dict.fromkeys(_SAME_NAME.split(), lambda case, _: _Builtin(case.operator.upper(), _inputs(case))),
    **dict.fromkeys(("add", "sub", "mul", "div"), _arithmetic),
    **dict.fromkeys(("conv2d", "depthwise_conv2d"), _convolution),
    **dict.fromkeys(("batch_to_space", "space_to_batch"), _batch_blocks),
    **dict.fromkeys(("depth_to_space", "space_to_depth"), _depth_blocks),
    "pool2d": _pool,
    "fully_connected": _fully_connected,
    "resize": _resize,
    "reduce": _reduce,
    "activation": _activation,
    "permute": _with_integers("TRANSPOSE", "order"),
    "reshape": _with_integers("RESHAPE", "shape"),
    "tile": _with_integers("TILE", "multiples"),
    "pad": _with_integers("PAD", "padding"),
    "reverse": _with_integers("REVERSE_V2", "axes"),
    "select": lambda case, _: _Builtin("SELECT_V2", _inputs(case)),
    "softmax": lambda case, p: _Builtin("SOFTMAX", _inputs(case), "SoftmaxOptions", {"beta": p["beta"]}),
    "concat": lambda case, p: _Builtin("CONCATENATION", _inputs(case), "ConcatenationOptions", {"axis": p["axis"]}),
    "gather": lambda case, p: _Builtin("GATHER", _inputs(case), "GatherOptions", {"axis": p["axis"]}),
    "matmul": lambda case, p: _Builtin(
        "BATCH_MATMUL", _inputs(case)[:2], "BatchMatMulOptions", {"adjX": p["transpose_a"], "adjY": p["transpose_b"]}
    ),
}
_ON_IMAGES = (_pool, _convolution, _resize, _batch_blocks, _depth_blocks)


def tflite_model(case: CaseData) -> OneNodeModel:
    """Raises NotImplementedError if TFLite has no such operator or type."""
    schema = importlib.import_module("ai_edge_litert.schema_py_generated")
    if (write := _WRITERS.get(case.operator)) is None:
        raise NotImplementedError(f"{case.operator} has no TFLite form here")
    if not all(np.isfinite(it.astype(np.float64)).all() for it in case.outputs.values()):
        raise NotImplementedError("TFLite clamps results to the finite range")
    builtin, output = write(case, case.params), case.info("output")
    if not hasattr(schema.BuiltinOperator, builtin.name):
        raise NotImplementedError(f"TFLite has no {builtin.name}")
    result, order = _Tensor(np.empty(output.shape, output.dtype.numpy), output.quantization, is_constant=False), None
    if write in _ON_IMAGES:
        letters, wanted = image_order(case, channels_last=True)
        result, order = (
            result._replace(values=reordered(result.values, letters, wanted)),
            tuple(map(wanted.index, letters)),
        )
    inputs = {f"tensor_{index}": it.values for index, it in enumerate(builtin.inputs) if not it.is_constant}
    return OneNodeModel(_file(schema, builtin, result), inputs, order)


def _file(schema: Any, builtin: _Builtin, result: _Tensor) -> bytes:
    count, buffers = len(builtin.inputs), [schema.BufferT()]
    operator, code = schema.OperatorT(), schema.OperatorCodeT()
    operator.inputs, operator.outputs = list(range(count)), [count]
    if builtin.options:
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, builtin.options)
        operator.builtinOptions = getattr(schema, f"{builtin.options}T")()
        vars(operator.builtinOptions).update(builtin.fields)
    code.builtinCode = getattr(schema.BuiltinOperator, builtin.name)
    code.deprecatedBuiltinCode = min(code.builtinCode, _LAST_OLD_CODE)
    graph, model = schema.SubGraphT(), schema.ModelT()
    graph.tensors = [_described(schema, index, it, buffers) for index, it in enumerate([*builtin.inputs, result])]
    graph.inputs = [index for index, it in enumerate(builtin.inputs) if not it.is_constant]
    graph.outputs, graph.operators = [count], [operator]
    model.version, model.buffers, model.operatorCodes, model.subgraphs = 3, buffers, [code], [graph]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def _described(schema: Any, index: int, tensor: _Tensor, buffers: list[Any]) -> Any:
    described, dtype = schema.TensorT(), DType.of(tensor.values.dtype)
    if (dtype.is_float and dtype is not DType.FLOAT32) or not hasattr(schema.TensorType, dtype.upper()):
        raise NotImplementedError(f"LiteRT does not compute in {dtype}")
    described.name, described.shape = f"tensor_{index}", list(tensor.values.shape)
    described.type = getattr(schema.TensorType, dtype.upper())
    if tensor.is_constant:
        described.buffer = len(buffers)
        buffers.append(schema.BufferT())
        buffers[-1].data = np.frombuffer(tensor.values.tobytes(), np.uint8)
    if scales := tensor.quantization:
        described.quantization = written = schema.QuantizationParametersT()
        written.scale, written.zeroPoint = list(scales.scale), scales.zero_points.tolist()
        written.quantizedDimension = (scales.axis or 0) * scales.per_channel
    return described
