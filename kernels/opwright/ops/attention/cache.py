"""The cache of keys or values that a decoder keeps between tokens."""

import numpy as np

from opwright.core.dtypes import DType
from opwright.core.params import Params
from opwright.core.rules import Rules
from opwright.core.schema import Int
from opwright.ops.contract.operator import Arrays, Example, Infos, Node, Operator, Port
from opwright.ops.registry import register

START_TYPES = (DType.INT32, DType.INT64)


class UpdateCacheParams(Params):
    length: Int | None = None
    """The tokens that the output has room for. Left out, as many as the cache has."""


class UpdateCache(Operator[UpdateCacheParams]):
    """Keeps each batch item's tokens before its start, puts the new ones there, and fills the rest with zeros.

    New tokens that fall outside the output are dropped.
    """

    name = "update_cache"
    params = UpdateCacheParams
    inputs = (
        Port("cache", "Keys or values, as [batch, heads, tokens, depth]."),
        Port("update", "[batch, heads, new tokens, depth], of the cache's type."),
        Port("starts", "int32 or int64 [batch]: where each item's first new token goes."),
    )
    derived = ("length",)
    example = Example(
        {},
        {
            "cache": {"shape": [2, 1, 4, 3], "dtype": "float32"},
            "update": {"shape": [2, 1, 1, 3], "dtype": "float32"},
            "starts": {"shape": [2], "dtype": "int64", "data": [3, 1]},
        },
    )

    def infer(self, rules: Rules, params: UpdateCacheParams) -> tuple[UpdateCacheParams, Infos]:
        rules.rank("cache", 4)
        rules.rank("update", 4)
        rules.same_dtype("update", "cache")
        rules.dtype("starts", START_TYPES)
        for port, info in rules.inputs.items():
            message = f"{port} takes no quantization"
            rules.require(not info.quantization, "not_quantized", f"inputs.{port}.quantization", message)
        rules.stop_if_broken()
        batch, heads, cached, depth = rules.inputs["cache"].shape
        for port, wanted in {
            "update": (batch, heads, rules.inputs["update"].shape[2], depth),
            "starts": (batch,),
        }.items():
            if (shape := rules.inputs[port].shape) != wanted:
                message = f"beside this cache, {port} must have the shape {list(wanted)}, not {list(shape)}"
                rules.require(False, "same_shape", f"inputs.{port}.shape", message, list(wanted), list(shape))
        length = cached if params.length is None else params.length
        rules.at_least("length", length, 0)
        rules.stop_if_broken()
        output = rules.inputs["cache"].replace(shape=(batch, heads, length, depth), layout=None)
        return params.replace(length=length), {"output": output}

    def reference(self, node: Node[UpdateCacheParams], inputs: Arrays) -> Arrays:
        cache, update, length = inputs["cache"], inputs["update"], node.output.shape[2]
        output = np.zeros(node.output.shape, cache.dtype)
        for item, start in enumerate(inputs["starts"].tolist()):
            first, stop = (min(max(it, 0), length) for it in (start, start + update.shape[2]))
            kept = min(first, cache.shape[2])
            output[item, :, :kept] = cache[item, :, :kept]
            if first < stop:
                output[item, :, first:stop] = update[item, :, first - start : stop - start]
        return {"output": output}


register("attention", UpdateCache())
