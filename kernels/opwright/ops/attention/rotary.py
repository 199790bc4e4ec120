"""Rotary position embedding."""

from collections.abc import Callable, Iterator

import numpy as np

from opwright.core.dtypes import FLOATS, INTEGERS, Array
from opwright.core.params import Params
from opwright.core.rules import Rules
from opwright.core.schema import Int
from opwright.core.status import refusal
from opwright.numerics.bounds import Bands
from opwright.numerics.rounding import round_to_float
from opwright.ops.contract.alternatives import editing, setting
from opwright.ops.contract.bounds import sum_band
from opwright.ops.contract.operator import (
    Alternative,
    Arity,
    Arrays,
    CauseKind,
    Example,
    Infos,
    Node,
    Operator,
    Part,
    Port,
    Region,
)
from opwright.ops.contract.parts import following
from opwright.ops.registry import register

_TABLE = {"shape": [3, 4], "dtype": "float32"}


class RotaryParams(Params):
    interleaved: bool = False
    """Whether a pair is two neighbours, rather than two channels that lie half the rotary depth apart."""
    rotary_depth: Int | None = None
    """How many of the first channels turn; the others are copied. Left out, twice the columns of cos. Columns beyond
    half of it are not read."""
    token_axis: Int = 2
    """2 for an input of [batch, heads, tokens, depth], and 1 for [batch, tokens, heads, depth]."""


class RotaryEmbedding(Operator[RotaryParams]):
    """Turns each pair of channels (x, y) into (x * cos - y * sin, x * sin + y * cos), by its token's angles."""

    name = "rotary_embedding"
    aliases = ("rope", "apply_rotary_pos_emb")
    params = RotaryParams
    inputs = (
        Port("input", "Queries or keys, as [batch, heads, tokens, depth]."),
        Port("cos", "[tokens, depth / 2] or [batch, tokens, depth / 2]; with position_ids, [positions, depth / 2]."),
        Port("sin", "Shaped like cos."),
        Port("position_ids", "[tokens] or [batch, tokens]: each token's row of cos and sin.", Arity.OPTIONAL),
    )
    example = Example({}, {"input": {"shape": [1, 2, 3, 8], "dtype": "float32"}, "cos": _TABLE, "sin": _TABLE})

    def infer(self, rules: Rules, params: RotaryParams) -> tuple[RotaryParams, Infos]:
        source, cos, ids = rules.inputs["input"], rules.inputs["cos"], rules.inputs.get("position_ids")
        rules.dtype("input", FLOATS)
        rules.dtype("cos", FLOATS)
        rules.same_dtype("sin", "cos")
        rules.rank("input", 4)
        rules.rank("cos", 2, 2 if ids else 3)
        shape = rules.inputs["sin"].shape
        message = f"sin is {list(shape)}, but cos is {list(cos.shape)}"
        rules.require(shape == cos.shape, "same_shape", "inputs.sin.shape", message, list(cos.shape), list(shape))
        message = f"token_axis must be 1 or 2, not {params.token_axis}"
        rules.require(params.token_axis in (1, 2, -3, -2), "token_axis", "params.token_axis", message)
        rules.stop_if_broken()

        axis = params.token_axis % 4
        batch, tokens, depth = source.shape[0], source.shape[axis], source.shape[3]
        port, rows = ("position_ids", ids.shape) if ids else ("cos", cos.shape[:-1])
        message = f"{port} must cover {tokens} tokens, or [{batch}, {tokens}] with the batch, not {list(rows)}"
        fits = rows in ((tokens,), (1, tokens), (batch, tokens))
        rules.require(fits, "token_count", f"inputs.{port}.shape", message, [tokens], list(rows))
        if ids:
            rules.dtype("position_ids", INTEGERS)
        turned = 2 * cos.shape[-1] if params.rotary_depth is None else params.rotary_depth
        if params.rotary_depth is None:
            message = f"cos has {turned // 2} columns, one for each pair, but input has only {depth} channels"
            hint = f"; if cos holds its columns twice over, state rotary_depth={depth}" * (turned == 2 * depth)
            rules.require(turned <= depth, "rotary_depth", "inputs.cos.shape", message + hint, depth // 2, turned // 2)
        else:
            most = min(depth, 2 * cos.shape[-1])
            message = f"rotary_depth must be even and from 2 to {most}, which input and cos allow, not {turned}"
            rules.require(2 <= turned <= most and turned % 2 == 0, "rotary_depth", "params.rotary_depth", message)
        rules.require(cos.shape[-1], "at_least", "inputs.cos.shape", "cos must have at least 1 column")
        return params.replace(rotary_depth=turned, token_axis=axis), {"output": source}

    def reference(self, node: Node[RotaryParams], inputs: Arrays) -> Arrays:
        return {"output": round_to_float(_rotated(node, inputs, np.positive), node.output.dtype)}

    def error_bound(self, node: Node[RotaryParams], inputs: Arrays) -> Bands:
        with np.errstate(all="ignore"):
            band = sum_band(node, _rotated(node, inputs, np.positive), _rotated(node, inputs, np.abs), 2)
        band.slack[..., node.params.rotary_depth :] = 0
        return {"output": band._replace(noise=None)}

    def alternatives(self, node: Node[RotaryParams]) -> Iterator[Alternative]:
        kind, pairs = CauseKind.PARAMETER, "the two halves" if node.params.interleaved else "neighbouring channels"
        yield setting(node, f"{pairs} were paired", interleaved=not node.params.interleaved)
        yield editing(kind, "the pairs were turned the other way", "sin", np.negative)
        if "position_ids" in node.inputs:
            phrase = "position_ids was ignored, and the tokens counted from 0"
            yield editing(kind, phrase, "position_ids", lambda ids: np.indices(ids.shape, ids.dtype)[-1])

    def part(self, node: Node[RotaryParams], region: Region) -> Part | None:
        tables = {"position_ids": -1} if "position_ids" in node.inputs else {"cos": -2, "sin": -2}
        batched = {port: 0 for port, axis in tables.items() if node.inputs[port].rank > -axis}
        tokens, heads = node.params.token_axis, 3 - node.params.token_axis
        return following(
            node, region, {0: {"input": 0, **batched}, heads: {"input": heads}, tokens: {"input": tokens, **tables}}
        )


def checked_positions(ids: Array, rows: int) -> Array:
    if (outside := ids[(ids < 0) | (ids >= rows)]).size:
        message = f"rotary_embedding: position_ids holds {outside[0]}, but cos and sin have {rows} rows"
        raise refusal("index_in_range", "inputs.position_ids", message, f"0 to {rows - 1}", int(outside[0]))
    return ids


def _angles(node: Node[RotaryParams], inputs: Arrays, port: str) -> Array:
    """cos or sin, shaped to broadcast against the first channels of the pairs."""
    table = inputs[port][..., : (node.params.rotary_depth or 0) // 2]
    if (ids := inputs.get("position_ids")) is not None:
        table = table[checked_positions(ids, len(table))]
    return np.expand_dims(table if table.ndim == 3 else table[None], 3 - node.params.token_axis).astype(np.float64)


def _rotated(node: Node[RotaryParams], inputs: Arrays, term: Callable[[Array], Array]) -> Array:
    """In float64, with `term` applied to each product before it is added."""
    turned, values = node.params.rotary_depth or 0, inputs["input"].astype(np.float64)
    first, second = slice(0, turned // 2), slice(turned // 2, turned)
    if node.params.interleaved:
        first, second = slice(0, turned, 2), slice(1, turned, 2)
    cos, sin, x, y = _angles(node, inputs, "cos"), _angles(node, inputs, "sin"), values[..., first], values[..., second]
    values[..., first], values[..., second] = term(x * cos) + term(-y * sin), term(x * sin) + term(y * cos)
    return values


register("attention", RotaryEmbedding())
