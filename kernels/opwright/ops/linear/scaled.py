"""Matrix products whose operands are scaled to real values: FP8, MXFP4, NVFP4 and grouped integer weights."""

import math
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from opwright.core.dtypes import EIGHT_BIT, FLOATS, INTEGERS, NARROW_FLOATS, NARROW_INTEGERS, Array, DType
from opwright.core.rules import Rules
from opwright.core.schema import Int, Real
from opwright.core.tensor import TensorInfo
from opwright.numerics.accumulation import check_accumulator
from opwright.numerics.block_scales import SCALE_TYPES, spread_blocks
from opwright.numerics.bounds import Bands
from opwright.numerics.conversion import real_values
from opwright.ops.contract.operator import Arity, Arrays, Node, Port
from opwright.ops.linear.requantization import WeightedParams
from opwright.ops.linear.sums import product_bound
from opwright.ops.linear.weighted import WeightedOperator, check_bias

_OPERAND_TYPES = (*FLOATS, *EIGHT_BIT, *NARROW_FLOATS, *NARROW_INTEGERS)
_ZERO_POINT_TYPES = (*FLOATS, *INTEGERS, *NARROW_FLOATS, *NARROW_INTEGERS)
_SCALING_ROUNDINGS = 6
"""Two scales, two zero points and alpha. Each costs no more than two further terms of the sum."""


class ScaledParams(WeightedParams):
    block_size: Int | None = None
    """How many neighbours along K share a scale, and along another axis whose blocks are as long. Only needed where
    the last block is short."""
    alpha: Real | None = None
    """Multiplies the sums before the bias, as NVFP4's two tensor scales do. It is 1 in a scaled product."""


S = TypeVar("S", bound=ScaledParams)


def scale_ports(*operands: str) -> tuple[Port, ...]:
    description = "Multiplies {0}: one value, a list with one for each run of K, or of {0}'s rank with one a block."
    return tuple(Port(f"{operand}_scale", description.format(operand), Arity.OPTIONAL) for operand in operands)


def is_scaled(node: Node[Any]) -> bool:
    """Whether the operands stand for real values that are not simply those stored, and the output is a float."""
    return isinstance(node.params, ScaledParams) and node.params.alpha is not None


class MatrixOperator(WeightedOperator[S]):
    """A product of two matrices, either of which may be narrow and have scales."""

    def depth_axes(self, params: S) -> tuple[int, int]:
        """For each operand of rank 2 or more, the axis of K: -1 or -2."""
        raise NotImplementedError

    def multiply(self, node: Node[S], inputs: Arrays) -> Array:
        """The output of a node that is not scaled."""
        raise NotImplementedError

    def check_types(self, rules: Rules, params: S) -> None:
        if not self._asks_for_scaling(rules, params):
            super().check_types(rules, params)
            return
        for port in self.operands:
            rules.dtype(port, _OPERAND_TYPES)
        if "bias" in rules.inputs:
            rules.dtype("bias", FLOATS)

    def _asks_for_scaling(self, rules: Rules, params: S) -> bool:
        if params.alpha is not None or any(f"{port}_scale" in rules.inputs for port in self.operands):
            return True
        (source, weights), stated = (rules.inputs[port] for port in self.operands), rules.stated().dtype
        if source.dtype in NARROW_FLOATS or weights.dtype in NARROW_FLOATS:
            return True
        if source.dtype.is_float:
            return weights.dtype.is_narrow or (weights.dtype in EIGHT_BIT and weights.quantization is not None)
        quantized = bool(source.quantization or weights.quantization)
        if source.dtype.is_narrow:
            return stated in FLOATS or (quantized and stated is None)
        return source.dtype in EIGHT_BIT and quantized and stated in FLOATS

    def output_stage(
        self, rules: Rules, params: S, shaped: TensorInfo, channels: int, channel_axis: int | None
    ) -> tuple[S, TensorInfo]:
        if not self._asks_for_scaling(rules, params):
            message = "block_size needs a scale for one of the operands"
            rules.require(params.block_size is None, "scale_needed", "params.block_size", message)
            return super().output_stage(rules, params, shaped, channels, channel_axis)
        check_bias(rules, channels)
        if params.block_size is not None and not rules.at_least("block_size", params.block_size, 1):
            rules.stop_if_broken()
        for port, axis in zip(self.operands, self.depth_axes(params)):
            _check_scales(rules, port, axis, params.block_size)
        message = "multiplier and shift are for 8- and 16-bit outputs, but a scaled product gives floats"
        rules.require(params.multiplier is params.shift is None, "multiplier_unused", "params.multiplier", message)
        alpha = 1.0 if params.alpha is None else params.alpha
        rules.require(math.isfinite(alpha), "finite", "params.alpha", f"alpha must be finite, not {alpha}")
        dtype = next(it for it in (rules.stated().dtype, shaped.dtype, DType.FLOAT32) if it in FLOATS)
        check_accumulator(rules, params.accumulator, DType.FLOAT32)
        explicit = params.replace(alpha=alpha, activation=params.activation.resolved(rules))
        return explicit, shaped.replace(dtype=dtype, quantization=None)

    def unscaled(self, node: Node[S], inputs: Arrays) -> tuple[Node[S], Arrays]:
        """The same product of plain float64 operands."""
        arrays = {
            port: _real_operand(node, inputs, port, axis)
            for port, axis in zip(self.operands, self.depth_axes(node.params))
        }
        arrays[self.operands[0]] *= node.params.alpha
        if "bias" in inputs:
            arrays["bias"] = inputs["bias"].astype(np.float64)
        infos = {port: node.inputs[port].replace(dtype=DType.FLOAT64, quantization=None) for port in arrays}
        return replace(node, params=node.params.replace(alpha=None, block_size=None), inputs=infos), arrays

    def with_scales(self, node: Node[S], followers: dict[int, dict[str, int]]) -> dict[int, dict[str, int]]:
        """The axes of a part, with the scales and zero points that run along them. Those cut into blocks stay whole."""
        if not is_scaled(node):
            return followers
        for port, depth_axis in zip(self.operands, self.depth_axes(node.params)):
            operand = node.inputs[port]
            for name in node.inputs.keys() & {f"{port}_scale", f"{port}_zero_point"}:
                table = node.inputs[name]
                counts = _full_rank(table.shape, operand, depth_axis)
                for axis, ports in list(followers.items()):
                    ports.pop(name, None)
                    if port in ports and (count := counts[ports[port]]) > 1:
                        ports[name] = -1 if table.rank == 1 else ports[port] % operand.rank - operand.rank
                        followers = {
                            key: it
                            for key, it in followers.items()
                            if key != axis or count == operand.shape[ports[port]]
                        }
        return followers

    def reference(self, node: Node[S], inputs: Arrays) -> Arrays:
        return {
            "output": self.multiply(*self.unscaled(node, inputs)) if is_scaled(node) else self.multiply(node, inputs)
        }

    def needs_reference(self, node: Node[S]) -> bool:
        return is_scaled(node) or super().needs_reference(node)

    def error_bound(self, node: Node[S], inputs: Arrays) -> Bands:
        if not is_scaled(node):
            return super().error_bound(node, inputs)
        return product_bound(*self.unscaled(node, inputs), self.terms(node) + 2 * _SCALING_ROUNDINGS)


def _full_rank(shape: tuple[int, ...], operand: TensorInfo, depth_axis: int) -> tuple[int, ...]:
    """The shape of a scale or a zero point, with an axis for each of the operand's."""
    if math.prod(shape) == 1:
        return (1,) * operand.rank
    if len(shape) == 1 < operand.rank and depth_axis == -1:
        shape = (*shape, 1)
    return (1,) * (operand.rank - len(shape)) + shape


def _blocks(counts: tuple[int, ...], operand: TensorInfo, depth_axis: int, size: int | None) -> tuple[int, ...] | None:
    """How many values along each axis share one of `counts` scales; None if they do not fit."""
    if len(counts) != operand.rank:
        return None
    blocks = []
    for axis, (extent, count) in enumerate(zip(operand.shape, counts)):
        is_depth = axis == max(operand.rank + depth_axis, 0)
        if size and count == -(-extent // size):
            blocks.append(size)
        elif (
            count == 1
            or (0 < count <= extent and extent % count == 0 and not (size and is_depth))
            or count == extent == 0
        ):
            blocks.append(extent // max(count, 1))
        else:
            return None
    return tuple(blocks)


def _check_scales(rules: Rules, port: str, depth_axis: int, block_size: int | None) -> None:
    operand = rules.inputs[port]
    for name, dtypes in ((f"{port}_scale", SCALE_TYPES), (f"{port}_zero_point", _ZERO_POINT_TYPES)):
        if info := rules.inputs.get(name):
            rules.dtype(name, dtypes)
            message = f"with the input {name}, neither it nor {port} has a quantization"
            rules.require(not (operand.quantization or info.quantization), "two_scales", f"inputs.{name}", message)
            fits = _blocks(_full_rank(info.shape, operand, depth_axis), operand, depth_axis, block_size) is not None
            how = f"in blocks of {block_size}" if block_size else "evenly; state block_size if the last block is short"
            message = f"{name}, {list(info.shape)}, does not divide {port}, {list(operand.shape)}, {how}"
            rules.require(fits, "scale_count", f"inputs.{name}.shape", message, actual=list(info.shape))


def _real_operand(node: Node[S], inputs: Arrays, port: str, depth_axis: int) -> Array:
    operand = node.inputs[port]
    values = real_values(inputs[port], operand)
    for name, combine in ((f"{port}_zero_point", np.subtract), (f"{port}_scale", np.multiply)):
        if name in inputs:
            counts = _full_rank(inputs[name].shape, operand, depth_axis)
            blocks = _blocks(counts, operand, depth_axis, node.params.block_size) or ()
            combine(
                values, spread_blocks(inputs[name].astype(np.float64).reshape(counts), operand.shape, blocks), values
            )
    return values
