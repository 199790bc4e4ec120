"""quantize and dequantize."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from opwright.core.dtypes import FLOATS, INTEGERS, NARROW_FLOATS, NARROW_INTEGERS, Array, DType
from opwright.core.params import by_convention
from opwright.core.rules import Rules
from opwright.core.schema import Choice
from opwright.numerics.bounds import Bands
from opwright.numerics.conversion import real_values
from opwright.numerics.fixed_point import split_multiplier
from opwright.numerics.rounding import Overflow, Rounding, round_to_float, round_to_integer, round_to_narrow, saturate
from opwright.ops.contract.alternatives import editing, setting
from opwright.ops.contract.bounds import float_bands
from opwright.ops.contract.operator import (
    INPUT,
    Alternative,
    Arrays,
    CauseKind,
    Example,
    Infos,
    Node,
    Operator,
    Part,
    Region,
    Steps,
)
from opwright.ops.contract.parts import broadcast_followers, cut_info, following
from opwright.ops.linear.requantization import Requantization, make_requantizer
from opwright.ops.quantization.scales import (
    SCALE_PORTS,
    ScaleParams,
    check_scales,
    check_zero_point,
    scales_and_zero_points,
)
from opwright.ops.registry import register

_INTEGERS = (*(dtype for dtype in INTEGERS if dtype.itemsize <= 4), *NARROW_INTEGERS)
_STORED = (*_INTEGERS, *NARROW_FLOATS)


class Scaling(Choice):
    """Whether values are divided by the scale, or multiplied by its rounded reciprocal."""

    DIVIDE = "divide"
    RECIPROCAL = "reciprocal"


class QuantizeParams(ScaleParams):
    result_rounding: Rounding = by_convention(Rounding.HALF_EVEN, tflite=Rounding.HALF_AWAY)
    """For a float input."""
    scaling: Scaling = by_convention(Scaling.DIVIDE, pytorch=Scaling.RECIPROCAL)
    """For a float input. Either is done in float32, but in float64 for float64."""
    requantization: Requantization = by_convention(Requantization.FLOAT32, tflite=Requantization.DOUBLE_ROUNDING)
    """For an input that is quantised already."""
    round_with_zero_point: bool = by_convention(True, onnx=False, pytorch=False, tflite=False)
    """For requantization float32: whether the output's zero point is added before rounding. It decides ties."""
    overflow: Overflow = Overflow.SATURATE


def _has_no_kernel(node: Node[Any], stored: DType) -> bool:
    """Only the kernels for narrow types take a tensor_scale, or one zero point beside several scales."""
    scale, points = node.inputs.get("scale"), node.inputs.get("zero_point")
    return not stored.is_narrow and bool(node.params.tensor_scale or (scale and points and scale.size != points.size))


def _require_dtype(rules: Rules, dtype: DType, allowed: tuple[DType, ...]) -> None:
    message = f"the output must be one of {', '.join(allowed)}, not {dtype}"
    rules.require(dtype in allowed, "output_dtype", "outputs.output.dtype", message, ", ".join(allowed), dtype)


def _quantize(values: Array, scales: Array, points: Array, params: QuantizeParams, dtype: DType) -> Array:
    working = np.float64 if values.dtype in (np.float64, np.int32) else np.float32
    values, scales = values.astype(working), scales.astype(working)
    steps = values / scales if params.scaling is Scaling.DIVIDE else values * (1 / scales)
    if dtype.is_float:
        # Adding a zero point of 0 would lose the sign of a zero.
        return round_to_narrow(np.where(points, steps + points, steps).astype(np.float64), dtype, params.overflow)
    steps, whole_points = np.nan_to_num(steps).astype(np.float64), np.floor(points)
    whole = round_to_integer(steps + (points - whole_points), params.result_rounding) + whole_points
    return _stored(whole, params, dtype)


def _stored(whole: Array, params: QuantizeParams, dtype: DType) -> Array:
    if params.overflow is Overflow.SATURATE:
        return saturate(whole, dtype)
    return np.asarray(np.fmod(whole, 2**32)).astype(np.int64).astype(dtype.numpy)


def _scale_faults(node: Node[Any]) -> Iterator[Alternative]:
    """For scales and zero points that come as inputs."""
    edits: list[tuple[str, str, Callable[[Array], Array]]] = [
        ("zero_point", "was ignored", np.zeros_like),
        ("zero_point", "was one too high", lambda points: points.astype(np.int64) + 1),
        ("zero_point", "was one too low", lambda points: points.astype(np.int64) - 1),
        ("zero_point", "had the wrong sign", lambda points: -points.astype(np.int64)),
        ("scale", "was ignored", np.ones_like),
        ("scale", "was doubled", lambda scales: scales + scales),
        ("scale", "was halved", lambda scales: scales / 2),
        ("scale", "was inverted", np.reciprocal),
        ("scale", "of the first channel served for all", lambda scales: np.full_like(scales, scales.flat[0])),
    ]
    for port, phrase, edit in edits:
        if port in node.inputs:
            yield editing(CauseKind.QUANTIZATION, f"the {port.replace('_', ' ')} {phrase}", port, edit)


def _scaled_part(node: Node[Any], region: Region) -> Part | None:
    """In whole blocks."""
    scale, blocks = node.inputs.get("scale"), node.params.block_size
    tables = [port for port in ("scale", "zero_point") if port in node.inputs and node.inputs[port].size > 1]
    followers = broadcast_followers(node, range(node.input.rank), ["input"])
    if not (scale and tables and blocks):
        followers.get(node.params.axis % max(node.input.rank, 1), {}).update(dict.fromkeys(tables, 0))
        return following(node, region, followers)
    some = [slice(it.start // block, -(-it.stop // block)) for it, block in zip(region, blocks)]
    cells = (
        slice(it.start * block, min(it.stop * block, size)) for it, block, size in zip(some, blocks, node.input.shape)
    )
    part = following(node, tuple(cells), followers)
    for port in tables:
        part.node.inputs[port], part.inputs[port] = cut_info(node.inputs[port], dict(enumerate(some)))
    return part


class Quantize(Operator[QuantizeParams]):
    """saturate(round(x / scale) + zero_point), by the output's quantization or by the inputs scale and zero_point.

    An input that is quantised already is requantised. NaN becomes the zero point of an integer. A narrow float is
    rounded as by cast.
    """

    name = "quantize"
    aliases = ("QuantizationLayer", "QuantizeLinear", "quantize_per_tensor", "quantize_per_channel")
    params = QuantizeParams
    inputs = (INPUT, *SCALE_PORTS)
    example = Example(
        {},
        {"input": {"shape": [2, 8], "dtype": "float32"}},
        {"output": {"dtype": "uint8", "quantization": {"scale": [0.01], "zero_point": [128]}}},
    )

    def infer(self, rules: Rules, params: QuantizeParams) -> tuple[QuantizeParams, Infos]:
        source, stated, points = rules.inputs["input"], rules.stated(), rules.inputs.get("zero_point")
        narrow = stated.dtype and stated.dtype.is_narrow
        dtype = params.dtype or (points.dtype if points and not narrow else stated.dtype) or DType.UINT8
        _require_dtype(rules, dtype, _STORED)
        if "scale" in rules.inputs:
            rules.dtype("input", (*FLOATS, DType.INT32))
            message = "with the input scale, neither input nor output has a quantization"
            rules.require(not (stated.quantization or source.quantization), "two_scales", "inputs.scale", message)
        else:
            requantized = (it for it in _INTEGERS if it is not DType.UINT32 and dtype.is_integer)
            rules.dtype("input", (*FLOATS, *requantized))
            message = "state the output's quantization, or give the input scale"
            rules.require(stated.quantization, "quantization_needed", "outputs.output.quantization", message)
            if source.dtype.is_integer:
                rules.whole_tensor_quantization(source.quantization, "inputs.input")
                rules.whole_tensor_quantization(stated.quantization, "outputs.output")
        check_zero_point(rules, dtype)
        blocks, mode = check_scales(rules, params), params.requantization.canonical
        explicit = params.replace(block_size=blocks, dtype=dtype, requantization=mode)
        return explicit, {"output": source.replace(dtype=dtype, quantization=stated.quantization)}

    def reference(self, node: Node[QuantizeParams], inputs: Arrays) -> Arrays:
        if node.input.dtype.is_integer and "scale" not in inputs:
            return {"output": requantize(node, inputs["input"])}
        scales, points = scales_and_zero_points(node, inputs, node.output)
        return {"output": _quantize(inputs["input"], scales, points, node.params, node.output.dtype)}

    def matters(self, node: Node[QuantizeParams], parameter: str) -> bool:
        if node.input.dtype.is_integer and "scale" not in node.inputs:
            odd = parameter == "round_with_zero_point" and node.output.zero_point % 2 == 1
            return node.input.scale != node.output.scale and (parameter == "requantization" or odd)
        return parameter == "scaling" or (parameter == "result_rounding" and node.output.dtype.is_integer)

    def needs_reference(self, node: Node[QuantizeParams]) -> bool:
        wraps = node.params.overflow is Overflow.WRAP and node.output.dtype.is_integer
        return wraps or _has_no_kernel(node, node.output.dtype)

    def unrounded(self, node: Node[QuantizeParams], inputs: Arrays) -> Array | None:
        scales, points = scales_and_zero_points(node, inputs, node.output)
        return np.asarray(real_values(inputs["input"], node.input) / scales + points)

    def alternatives(self, node: Node[QuantizeParams]) -> Iterator[Alternative]:
        yield setting(node, "results wrapped round instead of saturating", overflow="wrap")
        yield from _scale_faults(node)

    def can_change(self, node: Node[QuantizeParams], parameter: str) -> bool:
        requantizes = node.input.dtype.is_integer and "scale" not in node.inputs
        unused = ("result_rounding", "scaling") if requantizes else ("requantization", "round_with_zero_point")
        return parameter not in unused and (parameter != "axis" or "scale" in node.inputs)

    def part(self, node: Node[QuantizeParams], region: Region) -> Part | None:
        return _scaled_part(node, region)

    def integer_steps(self, node: Node[QuantizeParams], inputs: Arrays, index: tuple[int, ...]) -> Steps:
        pair = scales_and_zero_points(node, inputs, node.output)
        scale, point = (np.broadcast_to(array, node.output.shape)[index] for array in pair)
        value = float(real_values(inputs["input"], node.input)[index])
        unbounded = replace(node, outputs={"output": node.output.replace(dtype=DType.INT32)})
        whole = int(self.reference(unbounded, inputs)["output"][index])
        steps: Steps = [("real input", value), ("divided by the scale", float(value / np.float64(scale)))]
        return [*steps, ("rounded", whole - int(point)), ("with the zero point", whole)]


def requantize(node: Node[QuantizeParams], stored: Array) -> Array:
    """`quantize` of a quantised input. Given `every_stored_value`, it makes a lookup table."""
    source, output, mode = node.input, node.output, node.params.requantization
    ratio = np.array(source.scale / output.scale)
    requantizer = make_requantizer(mode, ratio, split_multiplier(ratio), output.zero_point, (-(2**62), 2**62))
    if mode is Requantization.FLOAT32 and node.params.round_with_zero_point:
        offset = np.float32(output.zero_point) - np.float32(source.zero_point) * requantizer.scale
        # ACL multiplies and adds in one step, so only the sum is rounded to float32.
        scaled = np.asarray(stored.astype(np.float64) * requantizer.scale + offset).astype(np.float32)
        return _stored(np.rint(scaled).astype(np.float64), node.params, output.dtype)
    centred = np.clip(stored.astype(np.int64) - source.zero_point, *DType.INT32.limits)
    return _stored(requantizer.apply(centred), node.params, output.dtype)


class Dequantize(Operator[ScaleParams]):
    """(q - zero_point) * scale, by the input's quantization or by the inputs scale and zero_point."""

    name = "dequantize"
    aliases = ("DequantizationLayer", "DequantizeLinear")
    params = ScaleParams
    inputs = (INPUT, *SCALE_PORTS)
    example = Example(
        {}, {"input": {"shape": [2, 8], "dtype": "uint8", "quantization": {"scale": [0.5], "zero_point": [10]}}}
    )

    def infer(self, rules: Rules, params: ScaleParams) -> tuple[ScaleParams, Infos]:
        source, scale = rules.inputs["input"], rules.inputs.get("scale")
        dtype = (
            params.dtype or rules.stated().dtype or (scale.dtype if scale and scale.dtype in FLOATS else DType.FLOAT32)
        )
        _require_dtype(rules, dtype, FLOATS)
        if rules.dtype("input", _STORED):
            message = "state the input's quantization or give the input scale, but not both"
            rule = "two_scales" if scale else "quantization_needed"
            rules.require(bool(source.quantization) != bool(scale), rule, "inputs.input.quantization", message)
        check_zero_point(rules, source.dtype)
        explicit = params.replace(block_size=check_scales(rules, params), dtype=dtype)
        return explicit, {"output": source.replace(dtype=dtype, quantization=None)}

    def reference(self, node: Node[ScaleParams], inputs: Arrays) -> Arrays:
        scales, points = scales_and_zero_points(node, inputs, node.input)
        real = (inputs["input"].astype(np.float64) - points) * scales.astype(np.float64)
        return {"output": round_to_float(real, node.output.dtype)}

    def needs_reference(self, node: Node[ScaleParams]) -> bool:
        return _has_no_kernel(node, node.input.dtype)

    def error_bound(self, node: Node[ScaleParams], inputs: Arrays) -> Bands:
        scales, points = scales_and_zero_points(node, inputs, node.input)
        sizes = (np.abs(inputs["input"].astype(np.float64)) + np.abs(points)) * np.abs(scales.astype(np.float64))
        return float_bands(node, inputs, lambda port, exact: sizes + np.abs(exact))

    def alternatives(self, node: Node[ScaleParams]) -> Iterator[Alternative]:
        return _scale_faults(node)

    def can_change(self, node: Node[ScaleParams], parameter: str) -> bool:
        return "scale" in node.inputs

    def part(self, node: Node[ScaleParams], region: Region) -> Part | None:
        return _scaled_part(node, region)


register("quantization", Quantize(), Dequantize())
