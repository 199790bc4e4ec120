"""Max unpooling."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from pydantic import Tag

from opwright.core.dtypes import ACL_LAYER_TYPES, EIGHT_BIT, FLOATS, DType
from opwright.core.params import Params, by_convention
from opwright.core.rules import Rules
from opwright.core.schema import BY_FORM, KEYWORD, NUMBERS, Ints, Pairs
from opwright.core.status import Code
from opwright.ops.contract.operator import INPUT, Arrays, Example, Infos, Node, Operator, Port
from opwright.ops.convolution.reference import from_channels_last, to_channels_last
from opwright.ops.pooling.params import IndexScope, WindowStrides
from opwright.ops.registry import register


class UnpoolParams(Params):
    window: Ints = (2,)
    """As in the pooling that is undone, and so are strides and padding."""
    strides: Annotated[Annotated[Ints, Tag(NUMBERS)] | Annotated[WindowStrides, Tag(KEYWORD)], BY_FORM] = by_convention(
        (1,), pytorch=WindowStrides.WINDOW
    )
    padding: Pairs = ((0, 0),)
    output_size: Ints | None = None
    """Height and width. Left out: (in - 1) * stride + window - before - after."""
    index_scope: IndexScope = by_convention(IndexScope.ITEM, onnx=IndexScope.TENSOR, pytorch=IndexScope.PLANE)
    """Indices are flat positions within this part of the output, in its own layout."""


class MaxUnpool2d(Operator[UnpoolParams]):
    """Writes each value into real zeros at its index. The last of equal indices wins; one out of range is skipped."""

    name = "max_unpool2d"
    acl_dtypes = ACL_LAYER_TYPES
    aliases = ("MaxUnpoolingLayer", "MaxUnpool")
    params = UnpoolParams
    inputs = (INPUT, Port("indices", "From pool2d; shaped like input."))
    example = Example(
        {"window": 2, "strides": 2},
        {"input": {"shape": [1, 2, 2, 3], "dtype": "float32"}, "indices": {"shape": [1, 2, 2, 3], "dtype": "uint32"}},
    )

    def infer(self, rules: Rules, params: UnpoolParams) -> tuple[UnpoolParams, Infos]:
        rules.dtype("input", FLOATS + EIGHT_BIT)
        rules.dtype("indices", (DType.UINT32, DType.INT32, DType.UINT64, DType.INT64))
        image, shape = rules.image(), rules.inputs["indices"].shape
        rules.whole_tensor_quantization(image.quantization, "inputs.input")
        message = f"indices must have the shape of input, {list(image.shape)}, not {list(shape)}"
        rules.require(shape == image.shape, "same_shape", "inputs.indices.shape", message)
        message = "indices within a window cannot be unpooled; pool with the scope plane, item or tensor"
        fits = params.index_scope is not IndexScope.WINDOW
        rules.require(fits, "index_scope", "params.index_scope", message, code=Code.UNSUPPORTED)
        window = rules.per_axis("window", params.window, 2, least=1)
        strides = rules.per_axis("strides", window if isinstance(params.strides, str) else params.strides, 2, least=1)
        padding = rules.per_axis("padding", params.padding, 2, least=0)
        usual = [(image.extent(x) - 1) * strides[i] + window[i] - sum(padding[i]) for i, x in enumerate("HW")]
        height, width = rules.per_axis("output_size", params.output_size or usual, 2, least=1)
        explicit = params.replace(window=window, strides=strides, padding=padding, output_size=(height, width))
        return explicit, {"output": image.resized(H=height, W=width)}

    def reference(self, node: Node[UnpoolParams], inputs: Arrays) -> Arrays:
        output, scope = node.output, node.params.index_scope
        result = np.full(output.shape, output.zero_point, output.dtype.numpy)
        values, indices = inputs["input"], inputs["indices"].astype(np.int64)
        parts = output.extent("N") if scope is IndexScope.ITEM else 1
        if scope is IndexScope.PLANE:
            values, indices = (np.moveaxis(to_channels_last(x, node.input), -1, 1) for x in (values, indices))
            parts = output.extent("N") * output.extent("C")
        flat, indices = result.reshape(parts, -1), indices.reshape(parts, -1)
        inside = (indices >= 0) & (indices < flat.shape[1])
        flat[np.nonzero(inside)[0], indices[inside]] = values.reshape(parts, -1)[inside]
        if scope is IndexScope.PLANE:
            result = from_channels_last(np.moveaxis(flat.reshape([output.extent(x) for x in "NCHW"]), 1, -1), output)
        return {"output": result}

    def acl_refusals(self, node: Node[UnpoolParams]) -> Iterator[str]:
        yield from super().acl_refusals(node)
        if node.params.window != (2, 2):
            yield "unpooling with any window but 2 x 2"


register("unpooling", MaxUnpool2d())
