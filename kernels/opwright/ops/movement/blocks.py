"""Operators that move square or oblong blocks between the spatial axes and the batch or the channels."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator

from opwright.core.call import Convention
from opwright.core.dtypes import Array
from opwright.core.params import Params, by_convention
from opwright.core.rules import Rules
from opwright.core.schema import Choice, Int, Pairs, Schema, broken
from opwright.core.status import Code
from opwright.core.tensor import TensorInfo
from opwright.numerics.conversion import constant
from opwright.ops.contract.alternatives import moved_edges, setting, swapped_axes
from opwright.ops.contract.operator import (
    INPUT,
    Alternative,
    Arrays,
    CauseKind,
    Example,
    Infos,
    Node,
    Operator,
    value_port,
)
from opwright.ops.contract.parts import filled_padding
from opwright.ops.registry import register

_SPATIAL = (("H", "height"), ("W", "width"))


class BlockShape(Schema):
    """An integer, or a list [height, width], is accepted too."""

    height: Int
    width: Int

    @property
    def area(self) -> int:
        return self.height * self.width


def _block_fields(given: Any) -> Any:
    if isinstance(given, dict | BlockShape):
        return given
    sizes = given if isinstance(given, list | tuple) else [given]
    if len(sizes) not in (1, 2):
        raise broken("block_rank", f"a block has a height and a width, not {len(sizes)} sizes", actual=len(sizes))
    return {"height": sizes[0], "width": sizes[-1]}


Block = Annotated[BlockShape, BeforeValidator(_block_fields)]


class BatchToSpaceParams(Params):
    block_shape: Block
    crops: Pairs = ((0, 0),)
    """(before, after) for height and width: what is cut off the result."""


class SpaceToBatchParams(Params):
    block_shape: Block
    padding: Pairs = ((0, 0),)
    """(before, after) for height and width: real zeros added round the input."""


class DepthMode(Choice):
    """How a channel index splits: block row, block column, channel (DCR), or channel, row, column (CRD)."""

    DCR = "DCR"
    CRD = "CRD"


class DepthParams(Params):
    block_size: Int
    mode: DepthMode = by_convention(DepthMode.DCR, pytorch=DepthMode.CRD)
    """CRD is PyTorch's pixel_shuffle."""


def _image(rules: Rules, moved: str) -> TensorInfo:
    """The input, whose scales, if it has several, must run along an axis that is not `moved`."""
    image = rules.image()
    if not (image.quantization and image.quantization.per_channel):
        return image
    assert image.layout and image.quantization.axis is not None
    letter = image.layout.dimensions(image.rank)[image.quantization.axis]
    message = f"the scales of input run along {letter}, which this operator rearranges"
    field = "inputs.input.quantization.axis"
    rules.require(letter not in moved, "scales_moved", field, message, code=Code.UNSUPPORTED)
    rules.require(image.rank == 4, "rank", "inputs.input.shape", "an input with several scales must have rank 4")
    return image


def _check_block(rules: Rules, block: BlockShape) -> None:
    rules.at_least("block_shape.height", block.height, 1)
    rules.at_least("block_shape.width", block.width, 1)
    if "block_shape" in rules.bound and block.height != block.width and rules.convention is Convention.ACL:
        rules.warnings.append("block_shape was read as [height, width]; ACL's own C++ tensor holds (x, y).")


def _shape_field(image: TensorInfo, letter: str) -> str:
    return f"inputs.input.shape[{image.axes[letter]}]" if letter in image.axes else "inputs.input.shape"


def _as_nhwc(array: Array, info: TensorInfo) -> Array:
    assert info.layout
    full = array.reshape([info.extent(letter) for letter in info.layout])
    return full if info.layout.channels_last else full.transpose(0, 2, 3, 1)


def _from_nhwc(array: Array, info: TensorInfo) -> Arrays:
    assert info.layout
    full = array.reshape([info.extent(letter) for letter in "NHWC"])
    return {"output": (full if info.layout.channels_last else full.transpose(0, 3, 1, 2)).reshape(info.shape)}


def _block_faults(node: Node[Any], edges: str, noun: str) -> Iterator[Alternative]:
    block, pairs = node.params.block_shape, getattr(node.params, edges)
    phrase, turned = "height and width were swapped", {"height": block.width, "width": block.height}
    yield setting(node, phrase, block_shape=turned)
    yield setting(node, phrase, None, block_shape=turned, **{edges: pairs[::-1]})
    yield from swapped_axes(node, edges)
    yield from moved_edges(node, edges, noun)
    # The tensor whose batch holds the blocks: [block row, block column, item].
    count = max(node.input.extent("N"), node.output.extent("N"))
    dealt = np.arange(count).reshape(block.height, block.width, count // block.area)
    for order, phrase in (
        ((2, 0, 1), "the batch was split item first, not block first"),
        ((1, 0, 2), "the block's cells were counted column by column"),
    ):
        if not np.array_equal(other := dealt.transpose(order).reshape(-1), dealt.reshape(-1)):
            yield Alternative(CauseKind.PARAMETER, phrase, phrase, reference=partial(_with_batch_order, other))


def _with_batch_order(order: Array, node: Node[Any], inputs: Arrays) -> Arrays:
    if node.input.extent("N") > node.output.extent("N"):
        return node.operator.reference(node, {"input": inputs["input"][np.argsort(order)]})
    return {"output": node.operator.reference(node, inputs)["output"][order]}


class BatchToSpace(Operator[BatchToSpaceParams]):
    """Interleaves groups of batch items into larger pictures, then crops them."""

    name = "batch_to_space"
    aliases = ("BatchToSpaceLayer", "BATCH_TO_SPACE_ND")
    params = BatchToSpaceParams
    inputs = (INPUT, value_port("block_shape"))
    example = Example(
        {"block_shape": {"height": 2, "width": 3}},
        {"input": {"shape": [6, 2, 2, 1], "dtype": "float32", "layout": "NHWC"}},
    )

    def infer(self, rules: Rules, params: BatchToSpaceParams) -> tuple[BatchToSpaceParams, Infos]:
        block = params.block_shape
        _check_block(rules, block)
        crops = rules.per_axis("crops", params.crops, 2, least=0)
        image = _image(rules, "NHW")
        rules.stop_if_broken()
        batch = image.extent("N")
        rules.require(
            batch % block.area == 0,
            "batch_divisible",
            _shape_field(image, "N"),
            f"the batch of input ({batch}) is not a multiple of the block area "
            f"({block.height} x {block.width} = {block.area})",
            f"a multiple of {block.area}",
            batch,
        )
        extents = {"N": batch // block.area}
        for index, ((letter, word), (before, after)) in enumerate(zip(_SPATIAL, crops)):
            full = image.extent(letter) * getattr(block, word)
            extents[letter] = full - before - after
            message = f"crops of {before} and {after} leave nothing of the {word} ({full})"
            fits = extents[letter] > 0 or before + after == 0
            rules.require(fits, "crops_fit", f"params.crops[{index}]", message, f"less than {full}", before + after)
        return params.replace(crops=crops), {"output": image.resized(**extents)}

    def reference(self, node: Node[BatchToSpaceParams], inputs: Arrays) -> Arrays:
        block, ((top, _), (left, _)) = node.params.block_shape, node.params.crops
        x = _as_nhwc(inputs["input"], node.input)
        _, height, width, channels = x.shape
        items = node.output.extent("N")
        x = x.reshape(block.height, block.width, items, height, width, channels).transpose(2, 3, 0, 4, 1, 5)
        x = x.reshape(items, height * block.height, width * block.width, channels)
        return _from_nhwc(x[:, top : top + node.output.extent("H"), left : left + node.output.extent("W")], node.output)

    def alternatives(self, node: Node[BatchToSpaceParams]) -> Iterator[Alternative]:
        return _block_faults(node, "crops", "the cropping")


class SpaceToBatch(Operator[SpaceToBatchParams]):
    """Pads pictures with real zeros, then deals their cells out to a larger batch. The inverse of batch_to_space."""

    name = "space_to_batch"
    aliases = ("SpaceToBatchLayer", "SPACE_TO_BATCH_ND")
    params = SpaceToBatchParams
    inputs = (INPUT, value_port("block_shape"))
    example = Example(
        {"block_shape": {"height": 2, "width": 3}, "padding": [[0, 0], [1, 1]]},
        {"input": {"shape": [1, 4, 4, 1], "dtype": "float32", "layout": "NHWC"}},
    )

    def infer(self, rules: Rules, params: SpaceToBatchParams) -> tuple[SpaceToBatchParams, Infos]:
        block = params.block_shape
        _check_block(rules, block)
        padding = rules.per_axis("padding", params.padding, 2, least=0)
        image = _image(rules, "NHW")
        rules.stop_if_broken()
        if image.quantization and any(map(any, padding)):
            message = "padding needs one zero point for the whole tensor"
            shared, field = len(set(image.quantization.zero_point)) == 1, "inputs.input.quantization.zero_point"
            rules.require(shared, "one_zero_point", field, message, code=Code.UNSUPPORTED)
        extents = {"N": image.extent("N") * block.area}
        for (letter, word), (before, after) in zip(_SPATIAL, padding):
            size, step = image.extent(letter), getattr(block, word)
            extents[letter], rest = divmod(padded := before + size + after, step)
            message = (
                f"the padded {word} of input ({before} + {size} + {after} = {padded}) "
                f"is not a multiple of the block's {word} ({step})"
            )
            field = _shape_field(image, letter)
            rules.require(not rest, f"{word}_divisible", field, message, f"a multiple of {step}", padded)
        return params.replace(padding=padding), {"output": image.resized(**extents)}

    def reference(self, node: Node[SpaceToBatchParams], inputs: Arrays) -> Arrays:
        block = node.params.block_shape
        x = _as_nhwc(inputs["input"], node.input)
        zero, bits = constant(node.input.zero_point, node.input.dtype), f"u{x.itemsize}"
        x = np.pad(x.view(bits), [(0, 0), *node.params.padding, (0, 0)], constant_values=zero.view(bits)).view(x.dtype)
        height, width = node.output.extent("H"), node.output.extent("W")
        x = x.reshape(x.shape[0], height, block.height, width, block.width, x.shape[3])
        return _from_nhwc(x.transpose(2, 4, 0, 1, 3, 5), node.output)

    def alternatives(self, node: Node[SpaceToBatchParams]) -> Iterator[Alternative]:
        yield from _block_faults(node, "padding", "the padding")
        if node.input.zero_point and any(map(any, node.params.padding)):
            yield filled_padding(node, CauseKind.QUANTIZATION, "the padding held a stored 0, not the zero point", 0)


class _DepthOperator(Operator[DepthParams]):
    params = DepthParams

    def checked_image(self, rules: Rules, params: DepthParams) -> TensorInfo:
        rules.at_least("block_size", params.block_size, 1)
        image = _image(rules, "CHW")
        rules.stop_if_broken()
        return image

    def matters(self, node: Node[DepthParams], parameter: str) -> bool:
        return node.params.block_size > 1 and min(node.input.extent("C"), node.output.extent("C")) > 1

    def alternatives(self, node: Node[DepthParams]) -> Iterator[Alternative]:
        other = DepthMode.CRD if node.params.mode is DepthMode.DCR else DepthMode.DCR
        yield setting(node, "the channels were split in the other order", mode=other)


class DepthToSpace(_DepthOperator):
    """Spreads groups of channels out into square blocks of cells."""

    name = "depth_to_space"
    aliases = ("DepthToSpaceLayer", "pixel_shuffle")
    example = Example({"block_size": 2}, {"input": {"shape": [1, 8, 2, 3], "dtype": "float32"}})

    def infer(self, rules: Rules, params: DepthParams) -> tuple[DepthParams, Infos]:
        image, size = self.checked_image(rules, params), params.block_size
        channels, area = image.extent("C"), size * size
        message = f"the channels of input ({channels}) are not a multiple of the block area ({size} x {size} = {area})"
        field = _shape_field(image, "C")
        rules.require(channels % area == 0, "channels_divisible", field, message, f"a multiple of {area}", channels)
        output = image.resized(C=channels // area, H=image.extent("H") * size, W=image.extent("W") * size)
        return params, {"output": output}

    def reference(self, node: Node[DepthParams], inputs: Arrays) -> Arrays:
        x, size, channels = _as_nhwc(inputs["input"], node.input), node.params.block_size, node.output.extent("C")
        if node.params.mode is DepthMode.DCR:
            return _from_nhwc(x.reshape(*x.shape[:3], size, size, channels).transpose(0, 1, 3, 2, 4, 5), node.output)
        return _from_nhwc(x.reshape(*x.shape[:3], channels, size, size).transpose(0, 1, 4, 2, 5, 3), node.output)

    def acl_refusals(self, node: Node[DepthParams]) -> Iterator[str]:
        yield from super().acl_refusals(node)
        if node.params.block_size == 1 or node.params.mode is DepthMode.CRD:
            yield "depth_to_space with a block of 1, or in mode CRD"


class SpaceToDepth(_DepthOperator):
    """Gathers square blocks of cells into channels. The inverse of depth_to_space."""

    name = "space_to_depth"
    aliases = ("SpaceToDepthLayer", "ReorgLayer", "pixel_unshuffle")
    example = Example({"block_size": 2}, {"input": {"shape": [1, 2, 4, 6], "dtype": "float32"}})

    def infer(self, rules: Rules, params: DepthParams) -> tuple[DepthParams, Infos]:
        image, size = self.checked_image(rules, params), params.block_size
        for letter, word in _SPATIAL:
            extent, field = image.extent(letter), _shape_field(image, letter)
            message = f"the {word} of input ({extent}) is not a multiple of the block size ({size})"
            rules.require(extent % size == 0, f"{word}_divisible", field, message, f"a multiple of {size}", extent)
        output = image.resized(C=image.extent("C") * size**2, H=image.extent("H") // size, W=image.extent("W") // size)
        return params, {"output": output}

    def reference(self, node: Node[DepthParams], inputs: Arrays) -> Arrays:
        x, size = _as_nhwc(inputs["input"], node.input), node.params.block_size
        x = x.reshape(x.shape[0], node.output.extent("H"), size, node.output.extent("W"), size, x.shape[3])
        order = (0, 1, 3, 2, 4, 5) if node.params.mode is DepthMode.DCR else (0, 1, 3, 5, 2, 4)
        return _from_nhwc(x.transpose(order), node.output)


register("blocks", BatchToSpace(), SpaceToBatch(), DepthToSpace(), SpaceToDepth())
