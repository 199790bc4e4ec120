"""Operators that join, cut or repeat tensors."""

from collections.abc import Sequence

from opwright.graph.form import Tensor
from opwright.importers.onnx.context import NodeContext, axes_of, require
from opwright.importers.onnx.registry import ANY, FLAG, translates
from opwright.ops.contract.operator import variadic


def pairs_of(pads: Sequence[int], axes: int) -> list[tuple[int, int]]:
    """ONNX lists every start, then every end."""
    require(len(pads) == 2 * axes, f"pads must have {2 * axes} entries for {axes} axes, not {len(pads)}")
    return list(zip(pads[:axes], pads[axes:]))


@translates("Concat", axis=ANY)
def concat(node: NodeContext) -> Tensor:
    return node.concat(node.all(), node.get("axis"))


@translates("Split", axis=ANY, split=ANY, num_outputs=ANY)
def split(node: NodeContext) -> list[Tensor]:
    sizes, count = node.ints(1, "split"), len(node.wanted)
    stated = len(sizes) if sizes else node.get("num_outputs", count)
    require(stated == count, f"it has {count} outputs for {stated} parts")
    parts = {"sizes": sizes} if sizes else {"count": count, "uneven": node.opset >= 18}
    return variadic(node.emit("split", {"axis": node.get("axis"), **parts}, {"input": node[0]}), "output")


@translates("Slice", starts=ANY, ends=ANY, axes=ANY)
def slice_(node: NodeContext) -> Tensor:
    params = {name: node.ints(index, name) for index, name in enumerate(("starts", "ends", "axes", "steps"), 1)}
    return node.op("slice", params, input=node[0])


@translates("Pad", mode=("constant", "reflect", "edge", "wrap"), pads=ANY, value=ANY)
def pad(node: NodeContext) -> Tensor:
    source, axes, mode = node[0], node.ints(3), node.get("mode")
    padding = pairs_of(node.ints(1, "pads") or [], source.rank if axes is None else len(axes))
    if not any(map(any, padding)):
        return source
    value = node.number(2, node.get("value")) if mode == "constant" else None
    value = int(value) if isinstance(value, bool) else value
    shape, overcut = list(source.shape), False
    for axis, pair in zip(range(source.rank) if axes is None else axes_of(axes, source.rank), padding):
        overcut |= shape[axis] + min(pair[0], 0) + min(pair[1], 0) < 0
        shape[axis] += sum(pair)
    if overcut and mode == "constant":
        # One side cuts into the other side's padding, so nothing of the input is left.
        return node.op("fill", {"shape": shape, "value": value or 0, "dtype": source.dtype})
    return node.op("pad", {"padding": padding, "axes": axes, "mode": mode, "value": value}, input=source)


@translates("Expand")
def expand(node: NodeContext) -> Tensor:
    return node.op("expand", {"shape": node.ints(1)}, input=node[0])


@translates("Tile")
def tile(node: NodeContext) -> Tensor:
    repeats = node.ints(1) or []
    require(len(repeats) == node[0].rank, f"there are {len(repeats)} repeats for {node[0].rank} axes")
    return node.op("tile", {"multiples": repeats}, input=node[0])


@translates("Trilu", upper=FLAG)
def trilu(node: NodeContext) -> Tensor:
    return node.op("triangular", {"upper": node.flag("upper"), "diagonal": node.number(1, 0)}, input=node[0])


@translates("DepthToSpace SpaceToDepth", blocksize=ANY, mode=("DCR", "CRD"))
def depth(node: NodeContext) -> Tensor:
    operator = "depth_to_space" if node.op_type == "DepthToSpace" else "space_to_depth"
    return node.op(operator, {"block_size": node.get("blocksize"), "mode": node.get("mode")}, input=node[0])


@translates("Col2Im", strides=ANY, dilations=ANY, pads=ANY)
def col2im(node: NodeContext) -> Tensor:
    image = node.ints(1) or []
    params = {
        "image_shape": image,
        "block_shape": node.ints(2),
        "strides": node.get("strides"),
        "dilations": node.get("dilations"),
        "padding": pairs_of(node.get("pads", [0] * 2 * len(image)), len(image)),
    }
    return node.op("col2im", params, input=node[0])
