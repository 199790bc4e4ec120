"""Plans attention as one launch, which never stores the scores."""

import math

import numpy as np

from opwright.backends.opencl.plan import (
    MOST_ATTENTION_DEPTH,
    REALS,
    SMALL_GROUP,
    Defines,
    Kernel,
    Launch,
    Plan,
    Sizes,
    Traits,
    ceil_div,
    lanes_for,
    typed,
)
from opwright.backends.opencl.planners.tensor_cores import PANEL_WIDTH, warpgroup_product
from opwright.core.dtypes import DType
from opwright.core.tensor import dense_strides
from opwright.ops.attention.params import AttentionParams, AttentionSizes, MaskedRows, visible_keys
from opwright.ops.contract.operator import Node

_OPERANDS = ("query", "key", "value")
_MOST_TENSOR_CORE_DEPTH = 128
_PORTABLE_QUERIES = 16


def _supports(node: Node[AttentionParams], traits: Traits) -> bool:
    params, sizes = node.params, AttentionSizes.of(node)
    if params.present or params.scores or sizes.past:
        return False
    tensors = (node.inputs | node.outputs).items()
    are_real = all(info.dtype in REALS or (port == "mask" and info.dtype is DType.BOOL) for port, info in tensors)
    return are_real and max(sizes.depth, sizes.value_depth) <= MOST_ATTENTION_DEPTH


def _supports_tensor_cores(node: Node[AttentionParams], traits: Traits) -> bool:
    operands = (*(node.inputs[port] for port in _OPERANDS), node.outputs["output"])
    suit = all(
        it.dtype is DType.FLOAT16 and it.shape[3] % 8 == 0 and it.shape[3] <= _MOST_TENSOR_CORE_DEPTH for it in operands
    )
    return traits.has_tensor_cores and suit and _supports(node, traits)


def _launch(node: Node[AttentionParams], plan: Plan, name: str, queries: int, group: int, defines: Defines) -> Launch:
    """Each group takes `queries` queries."""
    params, shape, inputs = node.params, AttentionSizes.of(node), node.inputs
    assert params.scale is not None
    mask = (1, 1, 1, 1, *(inputs["mask"].shape if "mask" in inputs else ()))[-4:]
    sizes: Sizes = {
        **{field: getattr(shape, field) for field in ("heads", "queries", "keys", "depth", "value_depth")},
        "heads_per_key": shape.heads // shape.key_heads,
        "mask": tuple(stride * (size > 1) for size, stride in zip(mask, dense_strides(mask))),
        "masked": "mask" in inputs,
        "capped": bool(params.softcap),
        "plain": params.scale > 0 and not params.softcap and "mask" not in inputs,
        "scale": float(params.scale),
        "softcap": float(params.softcap),
        "without_keys": 0.0 if params.masked_rows is MaskedRows.ZERO else math.nan,
        "uniform": params.masked_rows is MaskedRows.UNIFORM,
    }
    ports = {"A": "query", "B": "value", "MASK": "mask", "SINK": "sinks"}
    dtypes = {macro: inputs.get(port, inputs["query"]).dtype for macro, port in ports.items()}
    lanes = min(lanes_for(dtypes["A"].itemsize, shape.depth), 4)
    defines = defines | typed(dtypes | {"T": node.outputs["output"].dtype}, lanes) | {"QUERIES": queries}
    defines |= {"DEPTH": _padded(shape.depth), "VALUE_DEPTH": _padded(shape.value_depth)}
    ranges = plan.table(np.stack(visible_keys(node, shape.keys), 1).astype(np.int32))
    optional = [port if port in inputs | node.outputs else None for port in ("mask", "sinks", "log_sum_exp")]
    groups = shape.batch * shape.heads * ceil_div(shape.queries, queries)
    fixed = plan.fixes(node.operator.work(node) / 256)
    buffers = (*_OPERANDS, "output", ranges, *optional)
    # Prompts of any length share a program.
    return Launch(name, name, defines, buffers, sizes, groups, group, fixed, variable=("queries", "keys", "mask"))


def _padded(depth: int) -> int:
    return ceil_div(depth, PANEL_WIDTH) * PANEL_WIDTH


def _plan(node: Node[AttentionParams], plan: Plan, only_mends: bool = False) -> None:
    defines: Defines = {"ONLY_MENDS": int(only_mends)}
    launch = _launch(node, plan, "attention", _PORTABLE_QUERIES, SMALL_GROUP, defines)
    plan.launches.append(launch._replace(fixed=False) if only_mends else launch)


def _blocks(traits: Traits, shape: AttentionSizes) -> tuple[int, int]:
    """The queries of a group, and the keys that it takes at a time."""
    if not traits.is_hopper:
        # Other cards are sure of only 48 KB of local memory.
        return 64, 32
    # At a small depth the softmax takes longest, and two small groups on a unit hide it behind each other's products.
    return 64 if max(shape.depth, shape.value_depth) <= PANEL_WIDTH or shape.queries <= 64 else 128, 128


def _plan_tensor_cores(node: Node[AttentionParams], plan: Plan) -> None:
    shape = AttentionSizes.of(node)
    queries, keys = _blocks(plan.traits, shape)
    defines: Defines = {"KEYS": keys}
    if plan.traits.is_hopper:
        defines |= warpgroup_product("KEYS_PRODUCT", keys, from_registers=True)
        defines |= warpgroup_product("VALUES_PRODUCT", _padded(shape.value_depth), from_registers=True, across=True)
    # A program that can apply every option to every score takes several times as long to compile.
    launch = _launch(node, plan, "tensor_core_attention", queries, 2 * queries, defines)
    plan.launches.append(launch._replace(fixed=True))
    start, stop = visible_keys(node, shape.keys)
    if "mask" in node.inputs or (stop - start < shape.keys).any() or node.params.masked_rows is MaskedRows.UNIFORM:
        # Tensor cores multiply a hidden key's NaN or infinity by 0, and give NaN in place of a uniform row.
        # So outputs that are not finite are made again.
        _plan(node, plan, only_mends=True)


KERNELS = [
    Kernel("opencl_attention_tensor_cores", ("attention",), _supports_tensor_cores, _plan_tensor_cores),
    Kernel("opencl_attention", ("attention",), _supports, _plan),
]
