"""What every sum of products shares, convolution or matrix product: types, bias, zero points and the output stage."""

from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np

from opwright.core.dtypes import EIGHT_BIT, FLOATS, HALVES, NARROW_INTEGERS, Array, DType
from opwright.core.rules import Rules
from opwright.core.status import Code
from opwright.core.tensor import TensorInfo
from opwright.numerics.accumulation import Accumulation, Factors, SumOrder, check_accumulator, is_half, running_sum
from opwright.numerics.bounds import Bands
from opwright.numerics.fixed_point import HIGHEST, LEAST_SHIFT, MOST_SHIFT, split_multiplier
from opwright.numerics.rounding import Overflow, round_to_float
from opwright.ops.contract.operator import Alternative, Arity, Arrays, Node, Operator, Port, Steps
from opwright.ops.elementwise.activation import activation_table, look_up
from opwright.ops.linear.faults import product_faults
from opwright.ops.linear.requantization import (
    MultiplierPrecision,
    Requantization,
    WeightedParams,
    has_wide_sums,
    operands_of,
    real_multipliers,
    requantizer_of,
    requantizes,
)
from opwright.ops.linear.steps import product_steps, unrounded_steps
from opwright.ops.linear.sums import product_bound

W = TypeVar("W", bound=WeightedParams)
BIAS = Port(
    "bias",
    "One for each output channel; int32 for 8-bit inputs and int32 or int64 for int16, at the scale of the sums.",
    Arity.OPTIONAL,
)
QUANTIZED = (*EIGHT_BIT, DType.INT16, *NARROW_INTEGERS)


def zero_point_ports(source: str, weights: str) -> tuple[Port, Port]:
    """For zero points that only a run can tell, as after dynamic_quantize."""
    return (
        Port(
            f"{source}_zero_point",
            f"For an int32 output or beside a scale: the zero point of an unquantised {source}.",
            Arity.OPTIONAL,
        ),
        Port(
            f"{weights}_zero_point",
            f"The same for {weights}: one, one for each output channel, or shaped like its scale.",
            Arity.OPTIONAL,
        ),
    )


class WeightedOperator(Operator[W]):
    """Its first two inputs are the operands."""

    dtypes: tuple[DType, ...] = FLOATS + QUANTIZED
    derived = ("multiplier", "shift")
    multiplied: tuple[str, ...] = ("input", "weights")

    @property
    def operands(self) -> tuple[str, str]:
        return self.inputs[0].name, self.inputs[1].name

    def check_types(self, rules: Rules, params: W) -> None:
        first, second = self.operands
        source = rules.inputs[first]
        if not rules.dtype(first, self.dtypes):
            return
        if source.dtype in QUANTIZED:
            wide = source.dtype is DType.INT16
            rules.whole_tensor_quantization(source.quantization, f"inputs.{first}")
            if rules.inputs[second].dtype not in NARROW_INTEGERS:
                _require_dtype(rules, second, (DType.INT8, DType.INT16) if wide else EIGHT_BIT, source.dtype)
            _require_dtype(rules, "bias", (DType.INT32, DType.INT64)[: 1 + wide], source.dtype)
            return
        rules.same_dtype(second, first)
        _require_dtype(rules, "bias", (source.dtype, *[DType.FLOAT32] * (source.dtype in HALVES)), source.dtype)
        for port in self.operands:
            message = f"only 8-bit and int16 operands may be quantised, but {port} is {rules.inputs[port].dtype}"
            plain = not rules.inputs[port].quantization
            rules.require(plain, "quantized_dtype", f"inputs.{port}.quantization", message, code=Code.UNSUPPORTED)

    def output_stage(
        self, rules: Rules, params: W, shaped: TensorInfo, channels: int, channel_axis: int | None
    ) -> tuple[W, TensorInfo]:
        """Checks what runs along the output channels, which are `channel_axis` of the weights, and types the output."""
        source, weights = (rules.inputs[port] for port in self.operands)
        check_bias(rules, channels)
        if weights.quantization and weights.quantization.per_channel:
            axis, port = (weights.quantization.axis or 0) % weights.rank, self.operands[1]
            message = f"the scales of {port} must run along its output channels, axis {channel_axis}, not axis {axis}"
            field = f"inputs.{port}.quantization.axis"
            fits = axis == channel_axis and weights.shape[axis] == channels
            rules.require(fits, "per_channel_axis", field, message, channel_axis, axis)
        output = _typed_output(rules, source, shaped, params.other_output_type)
        for port, counts in zip(self.operands, ((1,), (1, channels))):
            _check_zero_point(rules, port, counts, output)
        activation = params.activation.resolved(rules)
        message = f"an output of {output.dtype} is the raw sums, which take no activation"
        fits = activation.is_identity or output.dtype.is_float or requantizes(output.dtype)
        rules.require(fits, "raw_sums_activation", "params.activation", message)
        _check_integer_scaling(rules, params, output, channels)
        check_accumulator(rules, params.accumulator, source.dtype)
        if has_wide_sums(source, rules.inputs.get("bias")):
            message = (
                f"64-bit sums take double_rounding, float32 or float64; {params.requantization} needs an int32 bias"
            )
            fits = params.requantization is Requantization.DOUBLE_ROUNDING or not params.requantization.is_fixed_point
            rules.require(fits, "wide_sums", "params.requantization", message, code=Code.UNSUPPORTED)
        rules.stop_if_broken()

        mode, precision = params.requantization.canonical, params.multiplier_precision
        params = params.replace(activation=activation, requantization=mode)
        if requantizes(output.dtype) and mode.is_fixed_point and params.multiplier is None:
            multiplier, shift = split_multiplier(real_multipliers(source, weights, output, precision))
            params = params.replace(multiplier=tuple(multiplier.tolist()), shift=tuple(shift.tolist()))
        return params, output

    def centred(self, node: Node[W], inputs: Arrays, port: str, channel_axis: int | None = None) -> Array:
        """An operand less its zero point, in float64, where sums of quantised products are exact."""
        info, stored = node.inputs[port], inputs[port]
        if info.dtype.is_integer and info.dtype not in QUANTIZED:
            return stored
        if (points := inputs.get(f"{port}_zero_point")) is not None:
            points = points.reshape([-1 if axis == channel_axis else 1 for axis in range(info.rank)])
        elif info.quantization:
            points = info.quantization.along(info.rank)[1]
        return stored.astype(np.float64) if points is None else stored.astype(np.float64) - points

    def finish_narrow(self, node: Node[W], shape: tuple[int, ...], factors: Iterator[Factors], inputs: Arrays) -> Array:
        """Sums in a float16 or bfloat16 accumulator, then `finish`."""
        params = node.params
        assert params.accumulator
        sums = running_sum(
            shape, factors, inputs.get("bias"), params.accumulator, params.accumulation or Accumulation()
        )
        return self.finish(node, sums, {})

    def finish(self, node: Node[W], sums: Array, inputs: Arrays) -> Array:
        """Bias, activation and rounding, for sums whose last axis is the output channels."""
        output, activation = node.output, node.params.activation
        if operands_of(node)[0].dtype in QUANTIZED:
            sums = sums.astype(np.int64)
        if "bias" in inputs:
            sums = sums + inputs["bias"].reshape(-1).astype(sums.dtype)
        if output.dtype.is_float:
            return round_to_float(activation.apply(sums), output.dtype)
        if (requantizer := requantizer_of(node)) is None:
            return sums.astype(output.dtype.numpy)
        wrapped = sums if requantizer.wide_sums else sums.astype(np.int32).astype(np.int64)
        stored = requantizer.apply(wrapped).astype(output.dtype.numpy)
        return stored if activation.clamp() else look_up(activation_table(activation, output, output), stored)

    def matters(self, node: Node[W], parameter: str) -> bool:
        requantizer = requantizer_of(node)
        if requantizer is None or parameter != "multiplier_precision":
            return requantizer is not None and parameter == "requantization"
        # Multipliers that the caller gave owe nothing to the precision.
        narrow, wide = (
            split_multiplier(real_multipliers(*operands_of(node), node.output, precision))[0]
            for precision in (MultiplierPrecision.FLOAT32, MultiplierPrecision.FLOAT64)
        )
        return np.array_equal(narrow, requantizer.multiplier) and not np.array_equal(narrow, wide)

    def terms(self, node: Node[W]) -> int:
        """The most products that one output sums."""
        return self.work(node) // max(node.output.size, 1)

    def needs_reference(self, node: Node[W]) -> bool:
        narrow_operand = any(info.dtype.is_narrow for info in operands_of(node))
        return narrow_operand or is_half(node.params.accumulator) or node.params.overflow is Overflow.WRAP

    def error_bound(self, node: Node[W], inputs: Arrays) -> Bands:
        return product_bound(node, inputs, self.terms(node))

    def unrounded(self, node: Node[W], inputs: Arrays) -> Array | None:
        return unrounded_steps(node, inputs, self.channel_axis(node))

    def channel_axis(self, node: Node[W]) -> int:
        """Of the output."""
        return node.output.axes.get("C", -1) if hasattr(node.params, "weights_layout") else -1

    def alternatives(self, node: Node[W]) -> Iterator[Alternative]:
        return product_faults(node, (SumOrder.CHANNELS_INNER,))

    def can_change(self, node: Node[W], parameter: str) -> bool:
        return requantizes(node.output.dtype) or parameter not in ("requantization", "multiplier_precision", "overflow")

    def integer_steps(self, node: Node[W], inputs: Arrays, index: tuple[int, ...]) -> Steps:
        is_vector = operands_of(node)[1].rank == 1
        return product_steps(node, inputs, index, 0 if is_vector else index[self.channel_axis(node)])


def check_bias(rules: Rules, channels: int) -> None:
    if bias := rules.inputs.get("bias"):
        message = f"bias must have shape [{channels}], one for each output channel, not {list(bias.shape)}"
        fits = bias.size == channels and bias.shape[-1:] == (channels,)
        rules.require(fits, "bias_shape", "inputs.bias.shape", message, [channels], list(bias.shape))


def _require_dtype(rules: Rules, port: str, allowed: tuple[DType, ...], beside: DType) -> None:
    if info := rules.inputs.get(port):
        wanted = " or ".join(allowed)
        message = f"{port} is {info.dtype}, but must be {wanted} for an input of {beside}"
        rules.require(info.dtype in allowed, "operand_dtype", f"inputs.{port}.dtype", message, wanted, info.dtype)


def _typed_output(rules: Rules, source: TensorInfo, shaped: TensorInfo, may_differ: bool) -> TensorInfo:
    """A stated type that cannot be is not adopted, and so is reported with the other checks on outputs."""
    stated = rules.stated()
    if source.dtype not in QUANTIZED:
        widened = source.dtype in (HALVES if may_differ else (DType.BFLOAT16,)) and stated.dtype is DType.FLOAT32
        message = "ACL gives float16 for float16; for float32, state other_output_type or another convention"
        fits = widened or (source.dtype, stated.dtype) != (DType.FLOAT16, DType.FLOAT32)
        rules.require(fits, "output_dtype", "outputs.output.dtype", message, source.dtype, stated.dtype)
        return shaped.replace(dtype=DType.FLOAT32 if widened else source.dtype, quantization=None)
    if stated.dtype is DType.INT32 or source.dtype.is_narrow:
        return shaped.replace(dtype=DType.INT32, quantization=None)
    rules.whole_tensor_quantization(stated.quantization, "outputs.output")
    changes = may_differ and stated.quantization and source.dtype in EIGHT_BIT
    dtype = stated.dtype if changes and stated.dtype in EIGHT_BIT else source.dtype
    return shaped.replace(dtype=dtype, quantization=stated.quantization or source.quantization)


def _check_zero_point(rules: Rules, operand: str, counts: tuple[int, ...], output: TensorInfo) -> None:
    port, owner = f"{operand}_zero_point", rules.inputs[operand]
    if not (points := rules.inputs.get(port)):
        return
    message = f"{port} is for an 8-bit {operand} without quantization, and an output stated as int32"
    fits = owner.dtype in EIGHT_BIT and not owner.quantization and output.dtype is DType.INT32
    rules.require(fits, "zero_point_input", f"inputs.{port}", message)
    rules.same_dtype(port, operand)
    message = (
        f"{port} must be a list of {' or '.join(dict.fromkeys(map(str, counts)))}, not of shape {list(points.shape)}"
    )
    rules.require(points.size in counts and points.rank <= 1, "zero_point_count", f"inputs.{port}.shape", message)


def _check_integer_scaling(rules: Rules, params: WeightedParams, output: TensorInfo, channels: int) -> None:
    if params.multiplier is None and params.shift is None:
        return
    message = f"multiplier and shift are for 8- and 16-bit outputs, not {output.dtype}"
    rules.require(requantizes(output.dtype), "multiplier_unused", "params.multiplier", message)
    limits: dict[str, Any] = {"multiplier": (0, HIGHEST), "shift": (LEAST_SHIFT, MOST_SHIFT)}
    for name, (low, high) in limits.items():
        values, field = getattr(params, name), f"params.{name}"
        if not rules.require(values, "multiplier_and_shift", field, f"multiplier and shift go together: give {name}"):
            continue
        message = f"{name} has {len(values)} entries, but needs one, or one for each of {channels} output channels"
        rules.require(len(values) in (1, channels), "multiplier_count", field, message, channels, len(values))
        outside = next((value for value in values if not low <= value <= high), None)
        message = f"{name} must be from {low} to {high}, not {outside}"
        rules.require(outside is None, f"{name}_range", field, message, f"{low} to {high}", outside)
