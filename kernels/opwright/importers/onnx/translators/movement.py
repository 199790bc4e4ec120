"""Operators that join, cut, repeat or index tensors."""

from collections.abc import Sequence

from opwright.graph.form import Tensor
from opwright.importers.onnx.site import Site, axes_of, require
from opwright.importers.onnx.table import ANY, translates
from opwright.ops.contract.operator import variadic

_REDUCTIONS = ("none", "add", "mul", "max", "min", "mean")


def pairs_of(pads: Sequence[int], axes: int) -> list[tuple[int, int]]:
    """ONNX lists every start, then every end."""
    require(len(pads) == 2 * axes, f"pads must have {2 * axes} entries for {axes} axes, not {len(pads)}")
    return list(zip(pads[:axes], pads[axes:]))


@translates("Concat", axis=ANY)
def concat(site: Site) -> Tensor:
    parts = {f"input_{index}": part for index, part in enumerate(site.all())}
    return site.op("concat", {"axis": site.get("axis")}, **parts)


@translates("Split", axis=ANY, split=ANY, num_outputs=ANY)
def split(site: Site) -> list[Tensor]:
    sizes, count = site.ints(1, "split"), len(site.wanted)
    stated = len(sizes) if sizes else site.get("num_outputs", count)
    require(stated == count, f"it has {count} outputs for {stated} parts")
    parts = {"sizes": sizes} if sizes else {"count": count, "uneven": site.opset >= 18}
    return variadic(site.emit("split", {"axis": site.get("axis"), **parts}, {"input": site[0]}), "output")


@translates("Slice", starts=ANY, ends=ANY, axes=ANY)
def slice_(site: Site) -> Tensor:
    params = {name: site.ints(index, name) for index, name in enumerate(("starts", "ends", "axes", "steps"), 1)}
    return site.op("slice", params, input=site[0])


@translates("Pad", mode=("constant", "reflect", "edge", "wrap"), pads=ANY, value=ANY)
def pad(site: Site) -> Tensor:
    source, axes, mode = site[0], site.ints(3), site.get("mode")
    padding = pairs_of(site.ints(1, "pads") or [], source.rank if axes is None else len(axes))
    if not any(map(any, padding)):
        return source
    value = site.number(2, site.get("value")) if mode == "constant" else None
    value = int(value) if isinstance(value, bool) else value
    shape, overcut = list(source.shape), False
    for axis, pair in zip(range(source.rank) if axes is None else axes_of(axes, source.rank), padding):
        overcut |= shape[axis] + min(pair[0], 0) + min(pair[1], 0) < 0
        shape[axis] += sum(pair)
    if overcut and mode == "constant":
        # One side cuts into the other side's padding, so nothing of the input is left.
        return site.op("fill", {"shape": shape, "value": value or 0, "dtype": source.dtype})
    return site.op("pad", {"padding": padding, "axes": axes, "mode": mode, "value": value}, input=source)


@translates("Expand")
def expand(site: Site) -> Tensor:
    return site.op("expand", {"shape": site.ints(1)}, input=site[0])


@translates("Tile")
def tile(site: Site) -> Tensor:
    repeats = site.ints(1) or []
    require(len(repeats) == site[0].rank, f"there are {len(repeats)} repeats for {site[0].rank} axes")
    return site.op("tile", {"multiples": repeats}, input=site[0])


@translates("Trilu", upper=ANY)
def trilu(site: Site) -> Tensor:
    return site.op("triangular", {"upper": bool(site.get("upper")), "diagonal": site.number(1, 0)}, input=site[0])


@translates("DepthToSpace SpaceToDepth", blocksize=ANY, mode=("DCR", "CRD"))
def depth(site: Site) -> Tensor:
    operator = "depth_to_space" if site.op_type == "DepthToSpace" else "space_to_depth"
    return site.op(operator, {"block_size": site.get("blocksize"), "mode": site.get("mode")}, input=site[0])


@translates("Col2Im", strides=ANY, dilations=ANY, pads=ANY)
def col2im(site: Site) -> Tensor:
    image = site.ints(1) or []
    params = {
        "image_shape": image,
        "block_shape": site.ints(2),
        "strides": site.get("strides"),
        "dilations": site.get("dilations"),
        "padding": pairs_of(site.get("pads", [0] * 2 * len(image)), len(image)),
    }
    return site.op("col2im", params, input=site[0])


@translates("Gather GatherElements", axis=ANY)
def gather(site: Site) -> Tensor:
    operator = "gather" if site.op_type == "Gather" else "gather_elements"
    return site.op(operator, {"axis": site.get("axis")}, input=site[0], indices=site[1])


@translates("GatherND", batch_dims=ANY)
def gather_nd(site: Site) -> Tensor:
    return site.op("gather_nd", {"batch_dims": site.get("batch_dims")}, input=site[0], indices=site[1])


@translates("Scatter ScatterElements ScatterND", axis=ANY, reduction=_REDUCTIONS)
def scatter(site: Site) -> Tensor:
    reduction = site.get("reduction", "none")
    params = {"reduction": "update" if reduction == "none" else reduction}
    if site.op_type != "ScatterND":
        params["axis"] = site.get("axis")
    operator = "scatter" if site.op_type == "ScatterND" else "scatter_elements"
    return site.op(operator, params, input=site[0], indices=site[1], updates=site[2])
