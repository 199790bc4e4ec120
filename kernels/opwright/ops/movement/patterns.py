"""Operators that rearrange or mask elements by a fixed pattern: channel_shuffle, triangular and col2im."""

import math
from collections.abc import Iterator

import numpy as np

from opwright.core.dtypes import NUMERIC
from opwright.core.params import Params
from opwright.core.rules import Rules
from opwright.core.schema import Int, Ints, OneInt, Pairs
from opwright.core.tensor import MAX_RANK
from opwright.numerics.bounds import Bands
from opwright.numerics.conversion import constant, real_values, stored_values
from opwright.numerics.quantized import check_real
from opwright.ops.contract.bounds import estimated
from opwright.ops.contract.operator import INPUT, Arrays, Example, Infos, Node, Operator, value_port
from opwright.ops.movement.base import check_sizes, movable
from opwright.ops.registry import register


class ChannelShuffleParams(Params):
    groups: Int


class TriangularParams(Params):
    upper: bool = True
    """Whether to keep the diagonal and what lies above it, rather than below."""
    diagonal: OneInt = 0
    """0 is the main diagonal; positive ones lie above it."""


class Col2ImParams(Params):
    image_shape: Ints
    """The output's spatial sizes."""
    block_shape: Ints
    """Taps of a block along each spatial axis."""
    strides: Ints = (1,)
    dilations: Ints = (1,)
    padding: Pairs = ((0, 0),)
    """(before, after) for each spatial axis. What falls there is dropped."""


class ChannelShuffle(Operator[ChannelShuffleParams]):
    """Interleaves groups of channels: output channel k * groups + g is channel k of group g."""

    name = "channel_shuffle"
    aliases = ("ChannelShuffleLayer",)
    params = ChannelShuffleParams
    example = Example({"groups": 2}, {"input": {"shape": [1, 2, 2, 6], "dtype": "float32", "layout": "NHWC"}})

    def infer(self, rules: Rules, params: ChannelShuffleParams) -> tuple[ChannelShuffleParams, Infos]:
        image = rules.image("input", 3 if movable(rules).rank == 5 else 2)
        channels = image.extent("C")
        if rules.at_least("groups", params.groups, 1):
            message = f"groups={params.groups} does not divide the {channels} channels of input"
            rules.require(channels % params.groups == 0, "groups_divide", "params.groups", message)
        return params, {"output": image}

    def reference(self, node: Node[ChannelShuffleParams], inputs: Arrays) -> Arrays:
        order = np.arange(node.input.extent("C")).reshape(node.params.groups, -1).T.ravel()
        return {"output": inputs["input"].take(order, node.input.axes["C"])}

    def acl_refusals(self, node: Node[ChannelShuffleParams]) -> Iterator[str]:
        yield from super().acl_refusals(node)
        if not 2 <= node.params.groups < node.input.extent("C"):
            yield "a channel shuffle with one group, or with one channel in each"


class Triangular(Operator[TriangularParams]):
    """Keeps one triangle of the last two axes, and sets the rest to a real 0."""

    name = "triangular"
    aliases = ("Trilu", "triu", "tril")
    params = TriangularParams
    inputs = (INPUT, value_port("diagonal"))
    example = Example({"upper": False}, {"input": {"shape": [3, 4], "dtype": "float32"}})

    def infer(self, rules: Rules, params: TriangularParams) -> tuple[TriangularParams, Infos]:
        rules.rank("input", 2, MAX_RANK)
        return params, {"output": movable(rules)}

    def reference(self, node: Node[TriangularParams], inputs: Arrays) -> Arrays:
        values, params = inputs["input"], node.params
        diagonals = np.arange(values.shape[-1]) - np.arange(values.shape[-2])[:, None]
        kept = diagonals >= params.diagonal if params.upper else diagonals <= params.diagonal
        return {"output": np.where(kept, values, constant(node.input.zero_point, node.input.dtype))}


def _block_counts(params: Col2ImParams) -> list[int]:
    axes = zip(params.image_shape, params.block_shape, params.strides, params.dilations, params.padding)
    return [(size + sum(pad) - dilation * (taps - 1) - 1) // stride + 1 for size, taps, stride, dilation, pad in axes]


class Col2Im(Operator[Col2ImParams]):
    """Sums sliding blocks back into an image: from [N, C * taps, blocks] to [N, C, *image_shape]."""

    name = "col2im"
    aliases = ("fold",)
    params = Col2ImParams
    inputs = (INPUT, value_port("image_shape"), value_port("block_shape"))
    example = Example(
        {"image_shape": [3, 4], "block_shape": [2, 2]}, {"input": {"shape": [1, 8, 6], "dtype": "float32"}}
    )

    def infer(self, rules: Rules, params: Col2ImParams) -> tuple[Col2ImParams, Infos]:
        source, rank = rules.inputs["input"], len(params.image_shape)
        check_real(rules, "input", NUMERIC)
        rules.rank("input", 3)
        message = f"image_shape must have 1 to {MAX_RANK - 2} sizes, not {rank}"
        rules.require(1 <= rank <= MAX_RANK - 2, "rank", "params.image_shape", message)
        check_sizes(rules, "image_shape", params.image_shape)
        params = params.replace(
            **{
                name: rules.per_axis(name, getattr(params, name), rank, least=int(name != "padding"))
                for name in ("block_shape", "strides", "dilations", "padding")
            }
        )
        rules.stop_if_broken()
        padded = [size + sum(pad) for size, pad in zip(params.image_shape, params.padding)]
        counts, taps, (batch, rows, blocks) = _block_counts(params), math.prod(params.block_shape), source.shape
        rules.require(max(padded) < 2**62, "size_overflow", "params.padding", f"the padded image {padded} is too large")
        message = f"block {list(params.block_shape)}, dilated, does not fit the padded image {padded}"
        if rules.require(min(counts) >= 1, "window_fits", "params.block_shape", message):
            message = f"input has {blocks} blocks, but the image holds {' x '.join(map(str, counts))}"
            wanted = math.prod(counts)
            rules.require(blocks == wanted, "block_count", "inputs.input.shape[2]", message, wanted, blocks)
        message = f"the {rows} rows of input are no multiple of the {taps} taps of a block"
        rules.require(rows % taps == 0, "taps_divide", "inputs.input.shape[1]", message)
        return params, {"output": source.replace(shape=(batch, rows // taps, *params.image_shape), layout=None)}

    def reference(self, node: Node[Col2ImParams], inputs: Arrays) -> Arrays:
        params, output, rank = node.params, node.output, len(node.params.image_shape)
        grid = np.indices((*params.block_shape, *_block_counts(params)), sparse=True)
        cells, inside = np.array(0), np.array(True)
        for axis, size in enumerate(params.image_shape):
            at = (
                grid[axis] * params.dilations[axis] + grid[rank + axis] * params.strides[axis] - params.padding[axis][0]
            )
            cells, inside = cells * size + at, inside & (at >= 0) & (at < size)
        plain = output.dtype.is_integer and not output.quantization
        columns = (inputs["input"] if plain else real_values(inputs["input"], node.input)).reshape(-1, cells.size)
        image = np.zeros((math.prod(params.image_shape), len(columns)), columns.dtype)
        np.add.at(image, cells[inside], columns.T[inside.ravel()])
        return {"output": stored_values(image.T, output).reshape(output.shape)}

    def error_bound(self, node: Node[Col2ImParams], inputs: Arrays) -> Bands:
        return estimated(node, inputs, 16)


register("movement", ChannelShuffle(), Triangular(), Col2Im())
