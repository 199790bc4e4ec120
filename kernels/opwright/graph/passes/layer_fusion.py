"""Passes that move the work of a layer's neighbours into the layer."""

import math
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from opwright.backends.cpu.backend import kernels_for
from opwright.core.dtypes import EIGHT_BIT, FLOATS, Array, DType
from opwright.core.tensor import TensorInfo
from opwright.graph.builder import Builder, Operation
from opwright.graph.passes.rewriter import Rewriter, is_plain
from opwright.graph.tensor import Tensor
from opwright.numerics.activations import NO_ACTIVATION, Activation, ActivationFunction
from opwright.numerics.conversion import every_stored_value
from opwright.numerics.rounding import round_to_float
from opwright.ops.contract.operator import Node
from opwright.ops.elementwise.activation import activation_table
from opwright.ops.normalization.batch_norm import batch_norm_terms
from opwright.ops.normalization.channels import channel_axis

CONVOLUTIONS = ("conv2d", "depthwise_conv2d", "conv3d")
DECONVOLUTIONS = ("conv_transpose2d", "conv_transpose3d")
_WEIGHTED = (*CONVOLUTIONS, *DECONVOLUTIONS, "fully_connected", "matmul")


def _channel_axes(layer: Operation) -> tuple[str, int | None, int]:
    """The port of the weights, their axis of output channels, and that of the output."""
    params, last = layer.params, layer.output.rank - 1
    if layer.name == "matmul":
        rank = layer.inputs["b"].rank
        return "b", rank - 1 - params.transpose_b if rank > 1 else None, last
    if layer.name == "fully_connected":
        return "weights", 0 if params.transpose_weights else 1, last
    letters = params.weights_layout
    return "weights", letters.index("O") if "O" in letters else None, layer.node.output.axes["C"]


def _along(rewriter: Rewriter, constant: Tensor, output: Tensor, axis: int) -> Array | None:
    """A constant as one float64 for each index of an axis, if it varies along no other."""
    shape = (1,) * (output.rank - constant.rank) + constant.shape
    if not constant.is_constant or constant.rank > output.rank or constant.info.size != shape[axis]:
        return None
    return rewriter.builder.value(constant).astype(np.float64).reshape(-1)


def _factor_and_offset(rewriter: Rewriter, operation: Operation, port: str, axis: int) -> tuple[Any, Any] | None:
    """With which the operation is x * factor + offset along an axis, for the x at `port`."""
    if operation.name == "batch_norm":
        statistics = {name: tensor for name, tensor in operation.inputs.items() if name != "input"}
        if channel_axis(operation.node) != axis or not all(it.is_constant for it in statistics.values()):
            return None
        values = {name: rewriter.builder.value(tensor) for name, tensor in statistics.items()}
        mean, factor, offset = batch_norm_terms(values, operation.params.epsilon)
        return factor, offset - mean * factor
    other = _along(rewriter, operation.inputs["b" if port == "a" else "a"], operation.inputs[port], axis)
    if other is None:
        return None
    if operation.name == "div":
        return (1 / other, 0) if port == "a" else None
    if operation.name == "sub":
        return (1, -other) if port == "a" else (-1, other)
    return (1, other) if operation.name == "add" else (other * operation.params.scale, 0)


def _scaled(axis: int, weights: Array, factor: Array) -> Array:
    spread = factor.reshape([-1 if index == axis else 1 for index in range(weights.ndim)])
    return round_to_float(weights * spread, DType.of(weights.dtype))


def _scales_safely(builder: Builder, weights: Tensor, axis: int, factor: Array) -> bool:
    """Whether each channel's largest weight stays finite, and does not sink among the subnormals and lose digits."""
    if weights.dtype not in FLOATS or weights.info.quantization:
        return False
    others = tuple(other for other in range(weights.rank) if other != axis)
    before = np.abs(builder.value(weights)).max(others, initial=0).astype(np.float64)
    limits = ml_dtypes.finfo(weights.dtype.numpy)  # type: ignore[no-untyped-call]
    with np.errstate(all="ignore"):
        after = before * np.abs(factor)
    keeps_digits = (after >= float(limits.tiny)) | (after >= before) | (factor == 0) | (before < float(limits.tiny))
    return bool((keeps_digits & (after <= float(limits.max))).all())


def fold_scale_and_shift(rewriter: Rewriter, operation: Operation) -> Tensor | None:
    """Batch norm, or arithmetic with one constant for each channel, goes into the weights and bias before it."""
    if operation.name not in ("batch_norm", "add", "sub", "mul", "div") or not operation.output.dtype.is_float:
        return None
    port = "input" if operation.name == "batch_norm" else "b" if operation.inputs["a"].is_constant else "a"
    layer = rewriter.sole_producer(operation.inputs[port], *_WEIGHTED)
    if not layer or not is_plain(layer) or layer.output.shape != operation.output.shape:
        return None
    weights_port, weights_axis, axis = _channel_axes(layer)
    weights, bias = layer.inputs[weights_port], layer.inputs.get("bias")
    if weights_axis is None or (bias and not bias.is_constant):
        return None
    with np.errstate(all="ignore"):
        terms = _factor_and_offset(rewriter, operation, port, axis)
    if terms is None or not all(np.isfinite(term).all() for term in terms) or not weights.is_constant:
        return None
    factor, offset = (np.broadcast_to(np.asarray(term, np.float64), layer.output.shape[axis]) for term in terms)
    builder, changed = rewriter.builder, {}
    if (factor != 1).any():
        if weights.shape[weights_axis] != len(factor) or not _scales_safely(builder, weights, weights_axis, factor):
            return None
        scale = partial(_scaled, weights_axis)
        label = f"scaled {weights_axis}"
        changed[weights_port] = builder.derived(label, weights.info, scale, weights, builder.constant(factor))
    wide = DType.FLOAT64 if layer.output.dtype is DType.FLOAT64 else DType.FLOAT32
    with np.errstate(all="ignore"):
        total = offset + (builder.value(bias).astype(np.float64).reshape(-1) * factor if bias else 0)
        rounded = round_to_float(total, wide)
    if not np.isfinite(rounded).all():
        return None
    changed["bias"] = builder.constant(rounded)
    rewriter.absorb(layer)
    return rewriter.rebuild(layer, {"activation": getattr(operation.params, "activation", NO_ACTIVATION)}, **changed)


def _as_activation(operation: Operation) -> Activation | None:
    params = operation.params
    if operation.name == "activation":
        return Activation(function=params.function, a=params.a, b=params.b)
    if operation.name != "clip" or not operation.output.dtype.is_float:
        return None
    low, high = -math.inf if params.min is None else params.min, math.inf if params.max is None else params.max
    return Activation(function=ActivationFunction.LU_BOUNDED_RELU, a=high, b=low)


def _narrows_clamp(operation: Operation, activation: Activation, info: TensorInfo) -> bool:
    """Whether a quantised activation is, bit for bit, the clamp that a layer would apply."""
    if info.dtype not in EIGHT_BIT or not info.quantization or not activation.clamp():
        return False
    table = activation_table(activation, info, operation.node.output, operation.params.arithmetic)
    clamped = np.clip(every_stored_value(info.dtype), *activation.stored_bounds(info))
    return info.quantization == operation.node.output.quantization and np.array_equal(table, clamped)


def _has_kernel(node: Node[Any]) -> bool:
    return any(kernel.supports(node) for kernel in kernels_for(node.operator.name))


def fuse_activation(rewriter: Rewriter, operation: Operation) -> Tensor | None:
    """An activation or a clip becomes the `activation` parameter of the operation before it."""
    activation = _as_activation(operation)
    producer = activation and rewriter.producer(operation.inputs["input"])
    layer = producer and rewriter.sole_producer(operation.inputs["input"], producer.name)
    if not (activation and layer and hasattr(layer.params, "activation") and layer.params.activation.is_identity):
        return None
    if not layer.output.dtype.is_float and not _narrows_clamp(operation, activation, layer.node.output):
        return None
    rewriter.absorb(layer)
    fused = rewriter.rebuild(layer, {"activation": activation})
    # Two kernels are far faster than one reference.
    result = rewriter.producer(fused)
    return fused if result and (_has_kernel(result.node) or not _has_kernel(layer.node)) else None


def merge_padding(rewriter: Rewriter, operation: Operation) -> Tensor | None:
    """A border of real zeros round a picture becomes the `padding` of the convolution that reads it."""
    if operation.name not in CONVOLUTIONS or "input_zero_point" in operation.inputs:
        return None
    image = operation.inputs["input"]
    pad = rewriter.producer(image)
    if not pad or pad.name != "pad" or pad.params.mode != "constant" or pad.params.value != image.info.zero_point:
        return None
    assert image.info.layout
    spatial = [image.info.axes[letter] for letter in image.info.layout.spatial]
    pairs = pad.params.padding
    if any(min(pair) < 0 or (any(pair) and axis not in spatial) for axis, pair in enumerate(pairs)):
        return None
    padding = [
        (ours[0] + pairs[axis][0], ours[1] + pairs[axis][1]) for axis, ours in zip(spatial, operation.params.padding)
    ]
    source = pad.inputs["input"].tagged(layout=image.info.layout, quantization=image.info.quantization)
    rewriter.absorb(operation, pad)
    return rewriter.rebuild(operation, {"padding": padding}, input=source)


def gemm_as_matmul(rewriter: Rewriter, operation: Operation) -> Tensor | None:
    """A gemm that scales nothing and adds at most a bias is a matmul, into which other passes can fold."""
    if operation.name != "gemm" or operation.params.alpha != 1:
        return None
    params, bias = operation.params, operation.inputs.get("c")
    if bias and (params.beta != 1 or not bias.shape[-1:] == (bias.info.size,) == operation.output.shape[-1:]):
        return None
    kept = {name: getattr(params, name) for name in ("transpose_a", "transpose_b", "activation")}
    return rewriter.builder.op("matmul", kept, a=operation.inputs["a"], b=operation.inputs["b"], bias=bias)
