"""Builtins that move or make elements. They copy stored values, whatever the scales."""

import math
from functools import partial
from typing import Any

from opwright.core.dtypes import EIGHT_BIT, DType
from opwright.core.status import refusal
from opwright.graph.form import Tensor
from opwright.importers.tflite.context import NodeContext
from opwright.importers.tflite.registry import builtin
from opwright.importers.tflite.tensors import COMPLEX
from opwright.importers.tflite.translators.layers import activated
from opwright.ops.elementwise.base import broadcast_shape

_MASKS = "begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask"


def _move(node: NodeContext, operator: str, **params: Any) -> Tensor:
    return node.inner(operator, params, input=node.stored(0))


@builtin("RESHAPE", "ReshapeOptions", "new_shape", takes=(COMPLEX,))
def _reshape(node: NodeContext) -> Tensor:
    source, given, planned = node[0], node.optional(1), node.declared_inputs[0]
    if given and given.rank == 1:
        shape = node.ints(1) + [2] * node.is_complex(0)
    elif stated := list(node.options["new_shape"]):
        shape = stated + [2] * node.is_complex(0)
    else:
        shape = list(node.declared[0].shape)
    if shape == [0] and source.info.size == 1:
        shape = []  # This is how old converters wrote a scalar.
    # Converters write the batch size into the shape, which must follow when a run brings another.
    rebatched = planned and planned.size and planned.shape != source.shape and planned.shape[1:] == source.shape[1:]
    if planned and rebatched and shape and -1 not in shape and math.prod(shape) == planned.size:
        shape[0] = -1 if source.info.size else 0
    return _move(node, "reshape", shape=shape)


@builtin("SQUEEZE", "SqueezeOptions", "squeeze_dims", takes=(COMPLEX,))
def _squeeze(node: NodeContext) -> Tensor:
    planned = node.declared_inputs[0] or node[0].info
    ones = [axis for axis, size in enumerate(planned.shape) if size == 1]
    rank = planned.rank - node.is_complex(0)
    named = {axis + rank if -rank <= axis < 0 else axis for axis in node.options["squeeze_dims"]}
    axes = sorted(named) or ones
    return _move(node, "squeeze", axes=axes) if axes else node[0]


@builtin("EXPAND_DIMS", takes=(COMPLEX,))
def _expand_dims(node: NodeContext) -> Tensor:
    [axis] = node.ints(1, 1)
    return node.unsqueezed(node.stored(0), axis - (axis < 0 and node.is_complex(0)))


@builtin("TRANSPOSE")
def _transpose(node: NodeContext) -> Tensor:
    return _move(node, "permute", order=node.ints(1))


def _joined(node: NodeContext, operator: str, rescales: bool) -> Tensor:
    tags = {} if rescales else {"quantization": node.declared[0].quantization}
    members = {f"input_{index}": node[index].tagged(**tags) for index in range(len(node.inputs))}
    return node.op(operator, {"axis": node.options["axis"]}, **members)


@builtin("CONCATENATION", "ConcatenationOptions", "axis fused_activation_function")
def _concatenation(node: NodeContext) -> Tensor:
    return activated(node, _joined(node, "concat", rescales=node[0].dtype in EIGHT_BIT))


@builtin("PACK", "PackOptions", "axis values_count")
def _pack(node: NodeContext) -> Tensor:
    return _joined(node, "stack", rescales=False)


@builtin("UNPACK", "UnpackOptions", "axis num")
def _unpack(node: NodeContext) -> list[Tensor]:
    parts = node.several("unstack", {"axis": node.options["axis"]}, input=node.stored(0))
    if len(parts) != len(node.declared):
        raise refusal("output_count", "outputs", f"its axis has {len(parts)} indices for {len(node.declared)} outputs")
    return parts


@builtin("SPLIT", "SplitOptions", "num_splits")
def _split(node: NodeContext) -> list[Tensor]:
    return node.several(
        "split", {"axis": node.ints(0, 1)[0], "count": node.options["num_splits"]}, input=node.stored(1)
    )


@builtin("SPLIT_V", "SplitVOptions", "num_splits")
def _split_v(node: NodeContext) -> list[Tensor]:
    return node.several("split", {"axis": node.ints(2, 1)[0], "sizes": node.ints(1)}, input=node.stored(0))


@builtin("PAD")
@builtin("PADV2")
def _pad(node: NodeContext) -> Tensor:
    value = node.number(2) if node.optional(2) else node.declared[0].zero_point
    return _move(node, "pad", padding=node.pairs(1, node[0].rank), value=value)


@builtin("MIRROR_PAD", "MirrorPadOptions", "mode")
def _mirror_pad(node: NodeContext) -> Tensor:
    mode = node.choice("mode", {"REFLECT": "reflect", "SYMMETRIC": "symmetric"})
    return _move(node, "pad", padding=node.pairs(1, node[0].rank), mode=mode)


@builtin("SLICE")
def _slice(node: NodeContext) -> Tensor:
    return _move(node, "slice", starts=node.ints(1), sizes=node.ints(2))


@builtin("STRIDED_SLICE", "StridedSliceOptions", f"{_MASKS} offset")
def _strided_slice(node: NodeContext) -> Tensor:
    begin, end = node.ints(1), node.ints(2)
    if node.options["offset"]:
        end = [start + length for start, length in zip(begin, end)]
    masks = {mask: node.options[mask] for mask in _MASKS.split()}
    return _move(node, "strided_slice", begin=begin, end=end, strides=node.ints(3), **masks)


def _with_list(operator: str, parameter: str, node: NodeContext) -> Tensor:
    return _move(node, operator, **{parameter: node.ints(1)})


builtin("REVERSE_V2")(partial(_with_list, "reverse", "axes"))
builtin("TILE")(partial(_with_list, "tile", "multiples"))
builtin("BROADCAST_TO")(partial(_with_list, "expand", "shape"))


def _depth(operator: str, node: NodeContext) -> Tensor:
    return node.inner(operator, node.options, input=node.image())


builtin("DEPTH_TO_SPACE", "DepthToSpaceOptions", "block_size")(partial(_depth, "depth_to_space"))
builtin("SPACE_TO_DEPTH", "SpaceToDepthOptions", "block_size")(partial(_depth, "space_to_depth"))


def _batch(operator: str, border: str, node: NodeContext) -> Tensor:
    image, spatial = node.image(), 1 if node[0].rank == 3 else 2
    block, pairs = node.ints(1, spatial), node.pairs(2, spatial)
    if spatial == 2:
        return node.inner(operator, {"block_shape": block, border: pairs}, input=image)
    image = node.inner("unsqueeze", {"axes": [2]}, input=node[0])
    moved = node.inner(operator, {"block_shape": [*block, 1], border: [*pairs, [0, 0]]}, input=image)
    return node.inner("squeeze", {"axes": [2]}, input=moved)


builtin("BATCH_TO_SPACE_ND")(partial(_batch, "batch_to_space", "crops"))
builtin("SPACE_TO_BATCH_ND")(partial(_batch, "space_to_batch", "padding"))


@builtin("SHAPE", "ShapeOptions", "out_type")
def _shape(node: NodeContext) -> Tensor:
    return node.op("cast", input=node.builder.constant(node[0].shape, DType.INT64))


@builtin("RANK")
def _rank(node: NodeContext) -> Tensor:
    return node.op("cast", input=node.builder.constant(node[0].rank))


@builtin("FILL")
def _fill(node: NodeContext) -> Tensor:
    return node.inner("expand", {"shape": node.ints(0)}, input=node.stored(1))


@builtin("ZEROS_LIKE")
def _zeros_like(node: NodeContext) -> Tensor:
    return node.full(node[0].shape, 0, node[0].dtype)


@builtin("RANGE")
def _range(node: NodeContext) -> Tensor:
    return node.op("range", {name: node.number(index) for index, name in enumerate(("start", "end", "step"))})


@builtin("TOPK_V2")
def _top_k(node: NodeContext) -> list[Tensor]:
    params = {"k": node.ints(1, 1)[0], "index_dtype": node.declared[-1].dtype}
    return node.several("top_k", params, input=node.stored(0))


@builtin("BROADCAST_ARGS")
def _broadcast_args(node: NodeContext) -> Tensor:
    if (shape := broadcast_shape(tuple(node.ints(0)), tuple(node.ints(1)))) is None:
        raise refusal("broadcast", "inputs", f"the shapes {node.ints(0)} and {node.ints(1)} do not broadcast")
    return node.op("cast", input=node.builder.constant(shape, DType.INT64))
