"""Attention's shape rule."""

import math
from collections.abc import Iterator

from opwright.core.call import Convention
from opwright.core.dtypes import FLOATS, INTEGERS, NARROW_FLOATS, DType
from opwright.core.rules import Rules
from opwright.core.tensor import TensorInfo
from opwright.numerics.bounds import Bands
from opwright.numerics.float_formats import FloatFormat, float_format
from opwright.numerics.formula import Formula
from opwright.numerics.rounding import Rounding
from opwright.ops.attention.bounds import attention_bound
from opwright.ops.attention.faults import attention_faults
from opwright.ops.attention.formula import attention_formula, attention_part
from opwright.ops.attention.params import Alignment, AttentionParams, AttentionSizes, ScoreStage
from opwright.ops.attention.reference import attention
from opwright.ops.contract.operator import (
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
)
from opwright.ops.registry import register

_OPERAND_TYPES = (*FLOATS, *(it for it in NARROW_FLOATS if it.bits == 8 and it is not DType.FLOAT8_E8M0FNU))
_AXES = ("batch", "heads", "tokens", "depth")
_FARTHEST = 2**31 - 1
_LARGEST_FACTOR = 2.0**64
"""Beyond this, or its reciprocal, a scale or a softcap takes the scores out of the range of float32."""


class Attention(Operator[AttentionParams]):
    """softmax(query @ key.T * scale + mask) @ value, for each head.

    Query head h reads key head h // (query heads / key heads). causal, the window, key_lengths and mask each hide
    keys, and may be combined. The output has the query's type, or float32 for 8 bits, unless it states another.
    """

    name = "attention"
    aliases = ("scaled_dot_product_attention", "sdpa", "MultiHeadAttention", "GroupQueryAttention", "flash_attention")
    params = AttentionParams
    inputs = (
        Port("query", "[batch, heads, queries, depth]."),
        Port("key", "[batch, key heads, keys, depth]."),
        Port("value", "[batch, key heads, keys, value depth]."),
        Port(
            "mask",
            "True keeps a key, and a float is added. It broadcasts to [batch, heads, queries, past and new keys].",
            Arity.OPTIONAL,
        ),
        Port("past_key", "The keys that come before key.", Arity.OPTIONAL),
        Port("past_value", "The values that come before value.", Arity.OPTIONAL),
        Port("key_lengths", "[batch]: how many of each item's keys count, past ones included.", Arity.OPTIONAL),
        Port("sinks", "[heads]: one more score in each softmax, which has no value.", Arity.OPTIONAL),
    )
    outputs = (
        Port("output", "[batch, heads, queries, value depth]."),
        Port("log_sum_exp", "[batch, heads, queries], in float32, or float64 for float64.", Arity.OPTIONAL),
        Port("present_key", "past_key and key, joined.", Arity.OPTIONAL),
        Port("present_value", "past_value and value, joined.", Arity.OPTIONAL),
        Port("scores", "[batch, heads, queries, past and new keys], at the stage that scores names.", Arity.OPTIONAL),
    )
    settled, fitted = ("log_sum_exp", "present"), ("scale", "softcap")
    multiplied = ("query", "key", "value", "past_key", "past_value")
    example = Example(
        {"causal": True},
        {
            "query": {"shape": [1, 4, 5, 8], "dtype": "float32"},
            "key": {"shape": [1, 2, 5, 8], "dtype": "float32"},
            "value": {"shape": [1, 2, 5, 8], "dtype": "float32"},
        },
    )

    def infer(self, rules: Rules, params: AttentionParams) -> tuple[AttentionParams, Infos]:
        keys = _check_operands(rules)
        query, key, value = (rules.inputs[port] for port in ("query", "key", "value"))
        _check_extras(rules, (*query.shape[:3], keys))
        params = _explicit(rules, params, query.shape[3])
        stated = rules.stated().dtype
        dtype = stated if stated in FLOATS else DType.FLOAT32 if query.dtype.is_narrow else query.dtype
        output = query.replace(shape=(*query.shape[:3], value.shape[3]), dtype=dtype, layout=None)
        outputs = {"output": output}
        if params.log_sum_exp:
            wide = DType.FLOAT64 if dtype is DType.FLOAT64 else DType.FLOAT32
            outputs["log_sum_exp"] = output.replace(shape=query.shape[:3], dtype=wide)
        if params.present:
            for port, info in (("present_key", key), ("present_value", value)):
                outputs[port] = info.replace(shape=(*info.shape[:2], keys, info.shape[3]))
        if params.scores:
            outputs["scores"] = output.replace(shape=(*query.shape[:3], keys))
        return params, outputs

    def reference(self, node: Node[AttentionParams], inputs: Arrays) -> Arrays:
        return attention(node, inputs)

    def work(self, node: Node[AttentionParams]) -> int:
        sizes = AttentionSizes.of(node)
        return (
            sizes.batch * sizes.heads * max(sizes.queries, 1) * max(sizes.keys, 1) * (sizes.depth + sizes.value_depth)
        )

    def needs_reference(self, node: Node[AttentionParams]) -> bool:
        factors = (abs(it) for it in (node.params.scale, node.params.softcap) if it)
        return not all(1 / _LARGEST_FACTOR < factor < _LARGEST_FACTOR for factor in factors)

    def error_bound(self, node: Node[AttentionParams], inputs: Arrays) -> Bands:
        return attention_bound(node, inputs, float_format(node.inputs["value"].dtype))

    def bound_with_rounded_operands(
        self, node: Node[AttentionParams], inputs: Arrays, form: FloatFormat, rounding: Rounding = Rounding.HALF_EVEN
    ) -> Bands:
        own = float_format(node.inputs["value"].dtype)
        return attention_bound(node, inputs, form, rounding) if form.bits < own.bits else self.error_bound(node, inputs)

    def alternatives(self, node: Node[AttentionParams]) -> Iterator[Alternative]:
        return attention_faults(node)

    def part(self, node: Node[AttentionParams], region: Region) -> Part | None:
        return attention_part(node, region)

    def formula(self, node: Node[AttentionParams], inputs: Arrays) -> Formula | None:
        return attention_formula(node, inputs)


def _same_sizes(rules: Rules, port: str, other: str, *axes: int) -> None:
    for axis in axes:
        size, wanted = rules.inputs[port].shape[axis], rules.inputs[other].shape[axis]
        message = f"{port} has {size} for its {_AXES[axis]} (axis {axis}), but {other} has {wanted}"
        rules.require(size == wanted, "same_shape", f"inputs.{port}.shape[{axis}]", message, wanted, size)


def _check_operands(rules: Rules) -> int:
    """Gives the number of keys, with the past ones."""
    inputs = rules.inputs
    for port in filter(inputs.__contains__, ("query", "key", "value", "past_key", "past_value")):
        rules.rank(port, 4)
    for port, info in inputs.items():
        message = f"{port} must not be quantised; fold the scales of query and key into params.scale"
        rules.require(not info.quantization, "not_quantized", f"inputs.{port}.quantization", message)
    for port, other in (("past_key", "past_value"), ("past_value", "past_key")):
        rules.require(port in inputs or other not in inputs, "missing_input", f"inputs.{port}", f"{other} needs {port}")
    rules.dtype("query", _OPERAND_TYPES)
    rules.same_dtype("key", "query")
    rules.dtype("value", _OPERAND_TYPES)
    rules.stop_if_broken()
    _same_sizes(rules, "key", "query", 0, 3)
    _same_sizes(rules, "value", "key", 0, 1, 2)
    heads, key_heads = inputs["query"].shape[1], inputs["key"].shape[1]
    message = f"the {heads} heads of query are no multiple of the {key_heads} of key (axis 1 holds the heads)"
    rules.require(key_heads and heads % key_heads == 0, "heads_divide", "inputs.key.shape[1]", message)
    message = "query and key must have a depth of at least 1"
    rules.require(inputs["query"].shape[3], "at_least", "inputs.query.shape[3]", message, "at least 1", 0)
    if "past_key" in inputs:
        for port in ("key", "value"):
            rules.same_dtype(f"past_{port}", port)
            _same_sizes(rules, f"past_{port}", port, 0, 1, 3)
        _same_sizes(rules, "past_value", "past_key", 2)
    rules.stop_if_broken()
    return sum(inputs[port].shape[2] for port in ("key", "past_key") if port in inputs)


def _check_extras(rules: Rules, scores: tuple[int, ...]) -> None:
    if mask := rules.inputs.get("mask"):
        rules.dtype("mask", (DType.BOOL, *FLOATS))
        message = f"mask, {list(mask.shape)}, does not broadcast to [batch, heads, queries, keys], {list(scores)}"
        rules.require(
            _broadcasts(mask, scores), "broadcast", "inputs.mask.shape", message, list(scores), list(mask.shape)
        )
    for port, dtypes, axis in (("key_lengths", INTEGERS, 0), ("sinks", FLOATS, 1)):
        if info := rules.inputs.get(port):
            rules.dtype(port, dtypes)
            wanted, shape = [scores[axis]], list(info.shape)
            message = f"{port} must have shape {wanted}, as query's {_AXES[axis]}, not {shape}"
            rules.require(shape == wanted, "same_shape", f"inputs.{port}.shape", message, wanted, shape)


def _broadcasts(info: TensorInfo, shape: tuple[int, ...]) -> bool:
    return info.rank <= len(shape) and all(size in (1, full) for size, full in zip(info.shape[::-1], shape[::-1]))


def _explicit(rules: Rules, params: AttentionParams, depth: int) -> AttentionParams:
    for name, least in (("window_left", 0), ("window_right", 0), ("diagonal", -_FARTHEST)):
        if (count := getattr(params, name)) is not None:
            message = f"{name} must be from {least} to {_FARTHEST}, or be left out, not {count}"
            rules.require(least <= count <= _FARTHEST, "in_range", f"params.{name}", message, actual=count)
    scale = 1 / math.sqrt(depth) if params.scale is None else params.scale
    for name, number in (("scale", scale), ("softcap", params.softcap)):
        rules.require(math.isfinite(number), "finite", f"params.{name}", f"{name} must be finite, not {number}")
    rules.at_least("softcap", params.softcap, 0)
    from_the_end = rules.convention is Convention.ONNX and "key_lengths" in rules.inputs
    stated = rules.stated_outputs
    return params.replace(
        scale=scale,
        alignment=params.alignment or (Alignment.BOTTOM_RIGHT if from_the_end else Alignment.TOP_LEFT),
        log_sum_exp=params.log_sum_exp or "log_sum_exp" in stated,
        present=params.present or "present_key" in stated or "present_value" in stated,
        scores=params.scores or (ScoreStage.SCALED if "scores" in stated else None),
    )


register("attention", Attention())
