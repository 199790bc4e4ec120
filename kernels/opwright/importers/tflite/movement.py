"""Builtins that move, pick or make elements. They copy stored values, whatever the scales."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from opwright.core.call import Convention
from opwright.core.dtypes import DType
from opwright.core.status import refusal
from opwright.graph.form import Tensor
from opwright.importers.tflite.layers import activated
from opwright.importers.tflite.site import Site, builtin
from opwright.ops.elementwise.base import broadcast_shape

_MASKS = "begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask"


def _move(site: Site, operator: str, **params: Any) -> Tensor:
    return site.inner(operator, params, input=site.stored(0))


def _several(site: Site, operator: str, source: Tensor, **params: Any) -> list[Tensor]:
    return list(site.builder.emit(operator, params, {"input": source}, None, Convention.TFLITE).values())


@builtin("RESHAPE", "ReshapeOptions", "new_shape")
def _reshape(site: Site) -> Tensor:
    source, given, planned = site[0], site.optional(1), site.declared_inputs[0]
    shape = site.ints(1) if given and given.rank == 1 else list(site.options["new_shape"] or site.declared[0].shape)
    # Converters write the batch size into the shape, which must follow when a run brings another.
    rebatched = planned and planned.size and planned.shape != source.shape and planned.shape[1:] == source.shape[1:]
    if planned and rebatched and shape and -1 not in shape and math.prod(shape) == planned.size:
        shape[0] = -1 if source.info.size else 0
    return _move(site, "reshape", shape=shape)


@builtin("SQUEEZE", "SqueezeOptions", "squeeze_dims")
def _squeeze(site: Site) -> Tensor:
    planned = site.declared_inputs[0] or site[0].info
    ones = [axis for axis, size in enumerate(planned.shape) if size == 1]
    return _move(site, "squeeze", axes=list(site.options["squeeze_dims"]) or ones)


@builtin("EXPAND_DIMS")
def _expand_dims(site: Site) -> Tensor:
    return _move(site, "unsqueeze", axes=site.ints(1, 1))


@builtin("TRANSPOSE")
def _transpose(site: Site) -> Tensor:
    return _move(site, "permute", order=site.ints(1))


def _joined(site: Site, operator: str, tensors: Sequence[Tensor]) -> Tensor:
    members = {f"input_{index}": tensor for index, tensor in enumerate(tensors)}
    return site.op(operator, {"axis": site.options["axis"]}, **members)


@builtin("CONCATENATION", "ConcatenationOptions", "axis fused_activation_function")
def _concatenation(site: Site) -> Tensor:
    return activated(site, _joined(site, "concat", [site[index] for index in range(len(site.inputs))]))


@builtin("PACK", "PackOptions", "axis values_count")
def _pack(site: Site) -> Tensor:
    quantization = site.declared[0].quantization
    return _joined(site, "stack", [site[index].tagged(quantization=quantization) for index in range(len(site.inputs))])


@builtin("UNPACK", "UnpackOptions", "axis num")
def _unpack(site: Site) -> list[Tensor]:
    parts = _several(site, "unstack", site.stored(0), axis=site.options["axis"])
    if len(parts) != len(site.declared):
        raise refusal("output_count", "outputs", f"its axis has {len(parts)} indices for {len(site.declared)} outputs")
    return parts


@builtin("SPLIT", "SplitOptions", "num_splits")
def _split(site: Site) -> list[Tensor]:
    return _several(site, "split", site.stored(1), axis=site.ints(0, 1)[0], count=site.options["num_splits"])


@builtin("SPLIT_V", "SplitVOptions", "num_splits")
def _split_v(site: Site) -> list[Tensor]:
    return _several(site, "split", site.stored(0), axis=site.ints(2, 1)[0], sizes=site.ints(1))


@builtin("PAD")
@builtin("PADV2")
def _pad(site: Site) -> Tensor:
    value = site.number(2) if site.optional(2) else site.declared[0].zero_point
    return _move(site, "pad", padding=site.pairs(1, site[0].rank), value=value)


@builtin("MIRROR_PAD", "MirrorPadOptions", "mode")
def _mirror_pad(site: Site) -> Tensor:
    mode = "symmetric" if site.options["mode"] else "reflect"
    return _move(site, "pad", padding=site.pairs(1, site[0].rank), mode=mode)


@builtin("SLICE")
def _slice(site: Site) -> Tensor:
    return _move(site, "slice", starts=site.ints(1), sizes=site.ints(2))


@builtin("STRIDED_SLICE", "StridedSliceOptions", f"{_MASKS} offset")
def _strided_slice(site: Site) -> Tensor:
    begin, end = site.ints(1), site.ints(2)
    if site.options["offset"]:
        end = [start + length for start, length in zip(begin, end)]
    masks = {mask: site.options[mask] for mask in _MASKS.split()}
    return _move(site, "strided_slice", begin=begin, end=end, strides=site.ints(3), **masks)


def _with_list(operator: str, parameter: str, site: Site) -> Tensor:
    return _move(site, operator, **{parameter: site.ints(1)})


builtin("REVERSE_V2")(partial(_with_list, "reverse", "axes"))
builtin("TILE")(partial(_with_list, "tile", "multiples"))
builtin("BROADCAST_TO")(partial(_with_list, "expand", "shape"))


@builtin("GATHER", "GatherOptions", "axis batch_dims")
def _gather(site: Site) -> Tensor:
    return site.inner("gather", site.options, input=site.stored(0), indices=site[1])


@builtin("GATHER_ND")
def _gather_nd(site: Site) -> Tensor:
    return site.inner("gather_nd", input=site.stored(0), indices=site[1])


@builtin("EMBEDDING_LOOKUP")
def _embedding_lookup(site: Site) -> Tensor:
    hybrid = site.declared[0].dtype.is_float and not site[1].dtype.is_float
    table = site.op("dequantize", input=site[1]) if hybrid else site.stored(1)
    return site.inner("gather", {"axis": 0}, input=table, indices=site[0])


def _depth(operator: str, site: Site) -> Tensor:
    return site.inner(operator, site.options, input=site.image())


builtin("DEPTH_TO_SPACE", "DepthToSpaceOptions", "block_size")(partial(_depth, "depth_to_space"))
builtin("SPACE_TO_DEPTH", "SpaceToDepthOptions", "block_size")(partial(_depth, "space_to_depth"))


def _batch(operator: str, border: str, site: Site) -> Tensor:
    image, spatial = site.image(), 1 if site[0].rank == 3 else 2
    block, pairs = site.ints(1, spatial), site.pairs(2, spatial)
    if spatial == 2:
        return site.inner(operator, {"block_shape": block, border: pairs}, input=image)
    image = site.inner("unsqueeze", {"axes": [2]}, input=site[0])
    moved = site.inner(operator, {"block_shape": [*block, 1], border: [*pairs, [0, 0]]}, input=image)
    return site.inner("squeeze", {"axes": [2]}, input=moved)


builtin("BATCH_TO_SPACE_ND")(partial(_batch, "batch_to_space", "crops"))
builtin("SPACE_TO_BATCH_ND")(partial(_batch, "space_to_batch", "padding"))


@builtin("SHAPE", "ShapeOptions", "out_type")
def _shape(site: Site) -> Tensor:
    return site.op("cast", input=site.builder.constant(site[0].shape, DType.INT64))


@builtin("RANK")
def _rank(site: Site) -> Tensor:
    return site.op("cast", input=site.builder.constant(site[0].rank))


@builtin("FILL")
def _fill(site: Site) -> Tensor:
    return site.inner("expand", {"shape": site.ints(0)}, input=site.stored(1))


@builtin("ZEROS_LIKE")
def _zeros_like(site: Site) -> Tensor:
    return site.inner("expand", {"shape": site[0].shape}, input=site.builder.constant(0, site[0].dtype))


@builtin("RANGE")
def _range(site: Site) -> Tensor:
    return site.op("range", {name: site.number(index) for index, name in enumerate(("start", "end", "step"))})


@builtin("ONE_HOT", "OneHotOptions", "axis")
def _one_hot(site: Site) -> Tensor:
    params = {"depth": site.ints(1, 1)[0], "on_value": site.number(2), "off_value": site.number(3)}
    return site.op("one_hot", {**site.options, **params}, indices=site[0])


@builtin("SCATTER_ND")
def _scatter_nd(site: Site) -> Tensor:
    zeros = site.inner("expand", {"shape": site.ints(2)}, input=site.builder.constant(0, site[1].dtype))
    return site.inner("scatter", {"reduction": "add"}, input=zeros, indices=site[0], updates=site.stored(1))


@builtin("TOPK_V2")
def _top_k(site: Site) -> list[Tensor]:
    return _several(site, "top_k", site.stored(0), k=site.ints(1, 1)[0], index_dtype=site.declared[-1].dtype)


@builtin("BROADCAST_ARGS")
def _broadcast_args(site: Site) -> Tensor:
    if (shape := broadcast_shape(tuple(site.ints(0)), tuple(site.ints(1)))) is None:
        raise refusal("broadcast", "inputs", f"the shapes {site.ints(0)} and {site.ints(1)} do not broadcast")
    return site.op("cast", input=site.builder.constant(shape, DType.INT64))
