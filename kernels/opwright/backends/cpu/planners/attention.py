"""Plans attention, its cache, and rotary embedding."""

from functools import partial

import numpy as np

from opwright.backends.cpu.kernels.attention.arguments import AttentionArgs, Mask, Scratch, Sizes, Window, takes_mask
from opwright.backends.cpu.kernels.attention.cache import CacheArgs, cache_rows
from opwright.backends.cpu.kernels.attention.rows import STATISTICS, attention_rows
from opwright.backends.cpu.kernels.attention.tiles import BLOCK_KEYS, TILE_QUERIES, attention_tiles
from opwright.backends.cpu.kernels.elementwise import map_cast
from opwright.backends.cpu.kernels.indices import IndexRule
from opwright.backends.cpu.kernels.loops import WIDENED
from opwright.backends.cpu.kernels.quantization import map_table
from opwright.backends.cpu.kernels.rotary import RotaryArgs, rotate_pairs
from opwright.backends.cpu.plan import INPUT, NOWHERE, OUTPUT, SCRATCH, Buffer, Kernel, Plan, Step, always
from opwright.backends.cpu.planners.broadcasting import Source, add_map
from opwright.backends.cpu.planners.gemm.problem import ceil_div
from opwright.backends.cpu.planners.indices import checked_indices
from opwright.backends.cpu.planners.strided import View, add_copy
from opwright.backends.cpu.target import LANES
from opwright.core.dtypes import DType
from opwright.core.memory import aligned_size
from opwright.core.settings import settings
from opwright.core.tensor import TensorInfo, dense_strides
from opwright.ops.attention.cache import UpdateCacheParams
from opwright.ops.attention.params import Alignment, AttentionParams, AttentionSizes, MaskedRows
from opwright.ops.attention.reference import checked_key_lengths
from opwright.ops.attention.rotary import RotaryParams, checked_positions
from opwright.ops.contract.operator import Node

F32 = DType.FLOAT32
Attention = Node[AttentionParams]
# A tile takes as long for one query as for all, and about as long as this many queries take one by one.
_LEAST_TILED_QUERIES = TILE_QUERIES // 4
_UNBOUNDED = 2**60


def _supports(node: Attention) -> bool:
    """The output `scores` is the very square that the kernels exist to avoid."""
    in_float64 = any(info.dtype is DType.FLOAT64 for info in (*node.inputs.values(), node.output))
    return not (in_float64 or node.params.scores)


def _lengths(node: Attention, plan: Plan) -> Buffer:
    if "key_lengths" not in node.inputs:
        return NOWHERE
    axes: dict[str, int] = {port: 2 for port in ("past_key", "key") if port in node.inputs}
    return checked_indices(node, plan, "key_lengths", axes, checked_key_lengths, IndexRule(), are_counts=True)


def _positions(node: Node[RotaryParams], plan: Plan) -> Buffer:
    if "position_ids" not in node.inputs:
        return NOWHERE
    return checked_indices(node, plan, "position_ids", {"cos": 0}, checked_positions, IndexRule())


def _converted(plan: Plan, source: Buffer, info: TensorInfo, dtype: DType) -> Buffer:
    """The source itself, or a copy in float32."""
    if info.dtype is dtype:
        return source
    target = plan.temporary(f"<{source.name} in float32>", info.replace(dtype=F32))
    if info.dtype in WIDENED:
        add_map(plan, map_cast(info.dtype, F32, False), info.shape, [Source(source, info.shape)], target=target)
    else:
        table = np.arange(256, dtype=np.uint8).view(info.dtype.numpy).astype(np.float32)
        code = map_table(DType.UINT8, DType.UINT32)
        add_map(plan, code, info.shape, [Source(source, info.shape)], table=table, target=target)
    return target


def _with_past(node: Attention, plan: Plan, port: str, dtype: DType) -> Buffer:
    sizes, new = AttentionSizes.of(node), node.inputs[port]
    info, joined = new.replace(shape=(*new.shape[:2], sizes.keys, new.shape[3])), Buffer(port)
    if node.params.present or sizes.past:
        joined = Buffer(f"present_{port}") if node.params.present else plan.temporary(f"<all {port}s>", info)
        for name, start, count in ((f"past_{port}", 0, sizes.past), (port, sizes.past, new.shape[2])):
            place = View.of(joined, info).narrow(2, start, count)
            add_copy(plan, View.of(Buffer(name), info, place.shape), place, info.dtype.itemsize)
    return _converted(plan, joined, info, dtype)


def _window(node: Attention) -> Window:
    params, sizes = node.params, AttentionSizes.of(node)
    from_the_end = params.alignment is Alignment.BOTTOM_RIGHT
    left, right = (_UNBOUNDED if it is None else it for it in (params.window_left, params.window_right))
    first = (-sizes.queries if from_the_end else sizes.past) + params.diagonal
    return Window(first, from_the_end, left, 0 if params.causal else right)


def _mask(node: Attention, plan: Plan, dtype: DType) -> tuple[Mask, DType | None]:
    if (info := node.inputs.get("mask")) is None:
        return Mask(NOWHERE, 0, 0, 0, 0), None
    shape, read_as = (1,) * (4 - info.rank) + info.shape, info.dtype if takes_mask(dtype, info.dtype) else F32
    steps = (step if size > 1 else 0 for size, step in zip(shape, dense_strides(shape)))
    return Mask(_converted(plan, Buffer("mask"), info, read_as), *steps), read_as


def _scratch(*counts: int) -> tuple[Scratch, int]:
    """From the count of values in each buffer, to the buffers and all their bytes."""
    buffers, offset = [], 0
    for count in counts:
        buffers.append(Buffer(SCRATCH.name, offset))
        offset += aligned_size(4 * count)
    return Scratch(*buffers), offset


def _tile_scratch(sizes: AttentionSizes, dtype: DType) -> tuple[Scratch, int]:
    rows = [ceil_div(depth, LANES) * LANES for depth in (sizes.depth, sizes.value_depth)] + [BLOCK_KEYS] * 2
    converted = [0 if dtype is F32 else BLOCK_KEYS * depth for depth in (sizes.depth, sizes.value_depth)]
    return _scratch(*(count * TILE_QUERIES for count in rows), *converted)


def _add_attention(node: Attention, plan: Plan, dtype: DType, target: Buffer, in_tiles: bool) -> None:
    params, sizes, sinks = node.params, AttentionSizes.of(node), node.inputs.get("sinks")
    group, (mask, mask_dtype) = sizes.heads // sizes.key_heads, _mask(node, plan, dtype)
    has_work_for_all = sizes.batch * sizes.key_heads * sizes.queries >= 2 * settings().threads - 1
    heads_at_once = group if has_work_for_all and not in_tiles else 1
    row_scratch = _scratch(heads_at_once * sizes.depth, heads_at_once * (sizes.value_depth + STATISTICS), 0, 0, 0, 0)
    scratch, scratch_bytes = _tile_scratch(sizes, dtype) if in_tiles else row_scratch
    arguments = AttentionArgs(
        query=_converted(plan, Buffer("query"), node.inputs["query"], dtype),
        key=_with_past(node, plan, "key", dtype),
        value=_with_past(node, plan, "value", dtype),
        target=target,
        has_log_sum_exp=params.log_sum_exp,
        log_sum_exp=Buffer("log_sum_exp") if params.log_sum_exp else NOWHERE,
        has_lengths="key_lengths" in node.inputs,
        lengths=_lengths(node, plan),
        has_sinks=sinks is not None,
        sinks=_converted(plan, Buffer("sinks"), sinks, F32) if sinks else NOWHERE,
        sizes=Sizes(sizes.heads, group, sizes.queries, sizes.keys, sizes.depth, sizes.value_depth),
        window=_window(node),
        mask=mask,
        scale=params.scale or 0.0,
        softcap=params.softcap,
        empty_row=np.nan if params.masked_rows is MaskedRows.NAN else 0.0,
        averages_empty_rows=params.masked_rows is MaskedRows.UNIFORM,
        heads_at_once=heads_at_once,
        by_rows=attention_rows(dtype, mask_dtype),
        scratch=scratch,
    )
    code = attention_tiles(dtype, mask_dtype) if in_tiles else arguments.by_rows
    items = sizes.batch * sizes.heads // heads_at_once * ceil_div(sizes.queries, TILE_QUERIES if in_tiles else 1)
    plan.steps.append(Step(code, arguments, items, node.operator.work(node) // LANES, scratch_bytes))


def _plan_attention(in_tiles: bool, node: Attention, plan: Plan) -> None:
    """Tensors of different types are all worked on in float32."""
    output = node.output
    dtype = output.dtype if node.inputs["query"].dtype is node.inputs["value"].dtype is output.dtype else F32
    target = OUTPUT if dtype is output.dtype else plan.temporary("<results>", output.replace(dtype=F32))
    _add_attention(node, plan, dtype, target, in_tiles)
    if target != OUTPUT:
        add_map(plan, map_cast(F32, output.dtype, False), output.shape, [Source(target, output.shape)])


def _plan_rotary(node: Node[RotaryParams], plan: Plan) -> None:
    shape, axis, cos = node.input.shape, node.params.token_axis, node.inputs["cos"]
    rows = node.inputs["position_ids"].shape if "position_ids" in node.inputs else cos.shape[:-1]
    arguments = RotaryArgs(
        source=INPUT,
        target=OUTPUT,
        cos=Buffer("cos"),
        sin=Buffer("sin"),
        has_positions="position_ids" in node.inputs,
        positions=_positions(node, plan),
        outer_heads=shape[1] if axis == 2 else 1,
        tokens=shape[axis],
        inner_heads=1 if axis == 2 else shape[2],
        depth=shape[3],
        pairs=(node.params.rotary_depth or 0) // 2,
        item_step=shape[axis] if len(rows) == 2 and rows[0] > 1 else 0,
        table_row=cos.shape[-1],
    )
    code = rotate_pairs(node.input.dtype, cos.dtype, node.params.interleaved)
    plan.steps.append(Step(code, arguments, shape[0] * shape[1] * shape[2], 6 * node.input.size // LANES))


def _plan_cache(node: Node[UpdateCacheParams], plan: Plan) -> None:
    batch, heads, length, depth = node.output.shape
    cached, tokens = (node.inputs[port].shape[2] for port in ("cache", "update"))
    # An empty tensor may share its address with the output, which the kernel would take for a wish to work in place.
    buffers = (Buffer("cache") if cached else NOWHERE, Buffer("update"), OUTPUT, Buffer("starts"))
    arguments = CacheArgs(*buffers, heads, cached, tokens, length, depth * node.output.dtype.itemsize)
    plan.steps.append(Step(cache_rows(node.inputs["starts"].dtype), arguments, batch * heads, node.output.nbytes // 32))


_PAST = ("past_key", "past_value")
KERNELS = [
    Kernel(
        "attention_tiles",
        ("attention",),
        lambda node: _supports(node) and node.inputs["query"].shape[2] >= _LEAST_TILED_QUERIES,
        partial(_plan_attention, True),
        may_be_empty=_PAST,
    ),
    Kernel("attention_rows", ("attention",), _supports, partial(_plan_attention, False), may_be_empty=_PAST),
    Kernel(
        "rotate_pairs",
        ("rotary_embedding",),
        lambda node: node.input.dtype in WIDENED and node.inputs["cos"].dtype in WIDENED,
        _plan_rotary,
    ),
    Kernel("cache_rows", ("update_cache",), always, _plan_cache, may_be_empty=("cache",)),
]
