"""Pooling's shape rule."""

import math
from collections.abc import Iterator

from opwright.core.dtypes import ACL_LAYER_TYPES, EIGHT_BIT, FLOATS, Array, DType
from opwright.core.layouts import Layout
from opwright.core.rules import Rules
from opwright.core.status import Code
from opwright.core.tensor import TensorInfo
from opwright.numerics.bounds import Bands
from opwright.numerics.formula import Formula
from opwright.numerics.windows import AutoPadding, SizeRounding, explicit_geometry, slide_windows
from opwright.ops.contract.bounds import real_steps
from opwright.ops.contract.operator import (
    OUTPUT,
    Alternative,
    Arity,
    Arrays,
    Example,
    Infos,
    Node,
    Operator,
    Part,
    Port,
    Region,
    Steps,
)
from opwright.ops.contract.parts import narrowed_part, some_windows
from opwright.ops.pooling.faults import pool_faults
from opwright.ops.pooling.params import GlobalWindow, IndexScope, PoolKind, PoolParams, WindowStrides, slides_of
from opwright.ops.pooling.reference import pool
from opwright.ops.pooling.sums import pool_bound, pool_formula, pool_steps
from opwright.ops.registry import register

_QUANTIZED = (*EIGHT_BIT, DType.INT16)
_INDEX_DTYPES = (DType.UINT32, DType.INT32, DType.UINT64, DType.INT64)


class _Pool(Operator[PoolParams]):
    params = PoolParams
    outputs = (OUTPUT, Port("indices", "Where each maximum came from, if params.indices is set.", Arity.OPTIONAL))
    settled = ("indices",)
    spatial_rank: int

    def infer(self, rules: Rules, params: PoolParams) -> tuple[PoolParams, Infos]:
        _check_types(rules, params)
        image = rules.image("input", self.spatial_rank)
        assert image.layout
        letters = image.layout.spatial
        whole = tuple(image.extent(letter) for letter in letters)
        window = whole if isinstance(params.window, GlobalWindow) else params.window
        window = rules.per_axis("window", window, self.spatial_rank, least=1)
        strides = (
            tuple(max(size, 1) for size in window) if isinstance(params.strides, WindowStrides) else params.strides
        )
        slides = slide_windows(
            rules,
            image,
            window,
            strides,
            params.dilations,
            params.padding,
            params.rounding,
            keep_last_window=params.keep_last_window,
        )
        if isinstance(params.window, GlobalWindow):
            message = "a global window takes no padding"
            padded = any(slide.before or slide.after for slide in slides)
            rules.require(not padded, "global_unpadded", "params.padding", message, 0, params.padding)

        output = image.resized(**{letter: slide.windows for letter, slide in zip(letters, slides)})
        if image.dtype in _QUANTIZED and (stated := rules.stated().quantization):
            output = output.replace(quantization=stated)
        explicit = params.replace(
            window=window,
            **explicit_geometry(slides),
            rounding=SizeRounding.FLOOR if isinstance(params.padding, AutoPadding) else params.rounding,
            accumulator=params.accumulator or _default_accumulator(image.dtype),
            indices=params.indices or "indices" in rules.stated_outputs,
            index_dtype=rules.stated("indices").dtype or params.index_dtype,
        )
        if not explicit.indices:
            return explicit, {"output": output}
        _check_indices(rules, explicit, image, math.prod(window))
        return explicit, {"output": output, "indices": output.replace(dtype=explicit.index_dtype, quantization=None)}

    def reference(self, node: Node[PoolParams], inputs: Arrays) -> Arrays:
        return pool(node, inputs["input"])

    def matters(self, node: Node[PoolParams], parameter: str) -> bool:
        params, slides = node.params, slides_of(node)
        divides = params.kind is PoolKind.AVG or (params.kind is PoolKind.L2 and params.l2_mean)
        several_cells = any(slide.window > 1 for slide in slides)
        rounds = node.input.dtype in _QUANTIZED and (
            (divides and several_cells) or node.input.scale != node.output.scale
        )
        return {
            "strides": any(slide.windows > 1 for slide in slides),
            "keep_last_window": False,
            "exclude_padding": divides and any(s.before or (s.after and s.reach > s.size) for s in slides),
            "l2_mean": params.kind is PoolKind.L2 and several_cells,
            "result_rounding": rounds,
            "round_with_zero_point": rounds and node.output.zero_point % 2 == 1,
        }.get(parameter, params.indices)

    def work(self, node: Node[PoolParams]) -> int:
        return node.output.size * math.prod(min(slide.window, max(slide.size, 1)) for slide in slides_of(node))

    def unrounded(self, node: Node[PoolParams], inputs: Arrays) -> Array | None:
        return None if node.params.pad_with_stored_zero else real_steps(node, inputs)

    def error_bound(self, node: Node[PoolParams], inputs: Arrays) -> Bands:
        return pool_bound(node, inputs)

    def alternatives(self, node: Node[PoolParams]) -> Iterator[Alternative]:
        return pool_faults(node)

    def can_change(self, node: Node[PoolParams], parameter: str) -> bool:
        params, is_integer = node.params, node.input.dtype.is_integer
        if parameter in ("result_rounding", "round_with_zero_point", "pad_with_stored_zero"):
            return is_integer
        return {
            "keep_last_window": params.rounding is SizeRounding.CEIL,
            "exclude_padding": params.kind is not PoolKind.MAX,
            "count_overhang": params.kind is not PoolKind.MAX and params.rounding is SizeRounding.CEIL,
            "l2_mean": params.kind is PoolKind.L2,
            "use_inf_as_limit": params.kind is PoolKind.MAX and not is_integer,
        }.get(parameter, params.indices or not parameter.startswith("index"))

    def part(self, node: Node[PoolParams], region: Region) -> Part | None:
        if not (part := some_windows(node, region, slides_of(node))):
            return None
        # Each channel is pooled by itself.
        channels = node.input.axes.get("C")
        return part if channels is None else narrowed_part(part, channels, region[channels])

    def formula(self, node: Node[PoolParams], inputs: Arrays) -> Formula | None:
        return pool_formula(node, inputs["input"])

    def integer_steps(self, node: Node[PoolParams], inputs: Arrays, index: tuple[int, ...]) -> Steps:
        return pool_steps(node, inputs, index)


def _has_window_in_padding(node: Node[PoolParams]) -> bool:
    return any(max(slide.before, slide.after) >= slide.window for slide in slides_of(node))


def _default_accumulator(dtype: DType) -> DType:
    return DType.INT32 if dtype in _QUANTIZED else DType.FLOAT64 if dtype is DType.FLOAT64 else DType.FLOAT32


def _check_types(rules: Rules, params: PoolParams) -> None:
    source = rules.inputs["input"]
    if not rules.dtype("input", FLOATS + _QUANTIZED):
        return
    rules.whole_tensor_quantization(source.quantization, "inputs.input")
    rules.whole_tensor_quantization(rules.stated().quantization, "outputs.output")
    message = f"no framework defines L2 pooling of {source.dtype}; dequantise it first"
    fits = params.kind is not PoolKind.L2 or source.dtype.is_float
    rules.require(fits, "l2_float", "params.kind", message, "a float input", source.dtype, code=Code.UNSUPPORTED)
    allowed = FLOATS if source.dtype.is_float else (DType.INT32,)
    message = f"the accumulator for {source.dtype} must be one of {', '.join(allowed)}, not {params.accumulator}"
    fits = params.accumulator in (None, *allowed)
    rules.require(fits, "accumulator", "params.accumulator", message, ", ".join(allowed), params.accumulator)


def _check_indices(rules: Rules, params: PoolParams, image: TensorInfo, window_cells: int) -> None:
    message = f"only max pooling has indices, not {params.kind}"
    rules.require(params.kind is PoolKind.MAX, "indices_max", "params.indices", message, "max", params.kind)
    message = f"indices must be one of {', '.join(_INDEX_DTYPES)}, not {params.index_dtype}"
    if rules.require(params.index_dtype in _INDEX_DTYPES, "indices_dtype", "params.index_dtype", message):
        scopes = {IndexScope.WINDOW: window_cells, IndexScope.TENSOR: image.size}
        count = scopes.get(params.index_scope, image.size // max(image.extent("N"), 1))
        message = f"{params.index_dtype} cannot count {count} cells"
        rules.require(count <= min(params.index_dtype.limits[1], 2**62), "indices_range", "params.index_dtype", message)


class Pool2d(_Pool):
    """The maximum, average or L2 norm of each window over height and width. A maximum propagates NaN."""

    name = "pool2d"
    acl_dtypes = ACL_LAYER_TYPES
    aliases = (
        *("PoolingLayer", "MaxPool", "AveragePool", "LpPool", "GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool"),
        *("max_pool2d", "avg_pool2d", "lp_pool2d", "AVERAGE_POOL_2D", "L2_POOL_2D"),
    )
    spatial_rank = 2
    example = Example(
        {"kind": "max", "window": [3, 3], "strides": [2, 2]},
        {"input": {"shape": [1, 8, 8, 4], "dtype": "float32", "layout": "NHWC"}},
    )

    def acl_refusals(self, node: Node[PoolParams]) -> Iterator[str]:
        yield from super().acl_refusals(node)
        params, channels_last = node.params, node.input.layout is Layout.NHWC
        quantized = node.input.dtype.is_integer and not params.exclude_padding
        if max(params.dilations) > 1:
            yield "dilated pooling"
        if quantized and _has_window_in_padding(node):
            yield "quantised pooling with a padding as wide as the window, unless exclude_padding is set"
        # Its assembly kernel for int8 is asked first, and does not make this check.
        unchecked = node.input.dtype is DType.INT8 and node.input.quantization == node.output.quantization
        if (
            quantized
            and channels_last
            and params.kind is PoolKind.AVG
            and any(map(any, params.padding))
            and not unchecked
        ):
            yield "a quantised NHWC average that counts its padding"
        served = channels_last if params.index_scope is IndexScope.WINDOW else params.window == (2, 2)
        if params.indices and not (served and node.input.dtype.is_float):
            yield "indices, except of floats with a 2 x 2 window or, within the window, in NHWC"


class Pool3d(_Pool):
    """The maximum, average or L2 norm of each window over depth, height and width. A maximum propagates NaN."""

    name = "pool3d"
    acl_dtypes = ACL_LAYER_TYPES
    aliases = ("Pooling3dLayer", "MaxPool", "AveragePool", "LpPool", "max_pool3d", "avg_pool3d")
    spatial_rank = 3
    example = Example(
        {"kind": "avg", "window": [2, 2, 2], "strides": [2, 2, 2]},
        {"input": {"shape": [1, 4, 4, 4, 2], "dtype": "float32", "layout": "NDHWC"}},
    )

    def acl_refusals(self, node: Node[PoolParams]) -> Iterator[str]:
        yield from super().acl_refusals(node)
        params = node.params
        if node.input.layout is not Layout.NDHWC:
            yield "3-D pooling in any layout but NDHWC"
        if max(params.dilations) > 1 or params.indices:
            yield "3-D pooling with dilations or indices"
        if _has_window_in_padding(node):
            yield "3-D pooling with a padding as wide as the window"
        if node.input.dtype.is_integer and params.kind is PoolKind.AVG and not params.exclude_padding:
            yield "a quantised 3-D average without exclude_padding"


register("pooling", Pool2d(), Pool3d())
