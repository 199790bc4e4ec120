"""grid_sample."""

import math

import numpy as np

from opwright.core.dtypes import FLOATS, NUMERIC, Array, DType
from opwright.core.params import Params
from opwright.core.rules import Rules
from opwright.core.schema import Choice
from opwright.core.status import Code
from opwright.numerics.bounds import Bands
from opwright.numerics.conversion import converted
from opwright.numerics.sampling import Taps, cubic_taps, finite_positions, linear_taps, sampled
from opwright.ops.contract.bounds import estimated
from opwright.ops.contract.operator import Arrays, Example, Infos, Node, Operator, Port
from opwright.ops.registry import register


class GridInterpolation(Choice):
    """nearest rounds a tie to the even cell. cubic has the coefficient -0.75."""

    LINEAR = "linear"
    NEAREST = "nearest"
    CUBIC = "cubic"


class GridPadding(Choice):
    """What a cell outside the input holds."""

    ZEROS = "zeros"
    BORDER = "border"
    REFLECTION = "reflection"


class GridSampleParams(Params):
    mode: GridInterpolation = GridInterpolation.LINEAR
    padding_mode: GridPadding = GridPadding.ZEROS
    align_corners: bool = False
    """Whether -1 and 1 are the centres of the outermost cells, rather than their outer edges."""


def _padded(positions: Array, size: int, params: GridSampleParams) -> Array:
    if params.padding_mode is GridPadding.ZEROS:
        return positions
    low, span = (0.0, size - 1) if params.align_corners else (-0.5, size)
    if params.padding_mode is GridPadding.REFLECTION and span:
        positions = low + span - np.abs((positions - low) % (2 * span) - span)
    return np.asarray(np.clip(positions, 0, size - 1))


def _taps(coordinates: Array, size: int, params: GridSampleParams) -> Taps:
    positions = (coordinates + 1) / 2 * (size - 1) if params.align_corners else ((coordinates + 1) * size - 1) / 2
    positions = finite_positions(positions.astype(np.float64))
    if params.mode is GridInterpolation.NEAREST:
        return [(np.rint(_padded(positions, size, params)), np.ones(positions.shape))]
    taps = linear_taps(positions) if params.mode is GridInterpolation.LINEAR else cubic_taps(positions)
    return [(_padded(cells, size, params), weights) for cells, weights in taps]


def _channel_axis(node: Node[GridSampleParams]) -> int:
    return node.input.axes.get("C", 1)


class GridSample(Operator[GridSampleParams]):
    """Interpolates the input at the positions that a grid gives. Plain integers are truncated."""

    name = "grid_sample"
    params = GridSampleParams
    inputs = (
        Port("input", "[N, C, *sizes], with one to three spatial axes; or with a layout whose channels are last."),
        Port("grid", "[N, *output sizes, axes]: positions from -1 to 1, with the innermost axis (x) first."),
    )
    example = Example(
        {},
        {"input": {"shape": [1, 3, 6, 7], "dtype": "float32"}, "grid": {"shape": [1, 4, 5, 2], "dtype": "float32"}},
    )

    def infer(self, rules: Rules, params: GridSampleParams) -> tuple[GridSampleParams, Infos]:
        source, grid = rules.inputs["input"], rules.inputs["grid"]
        rules.dtype("input", NUMERIC)
        rules.dtype("grid", FLOATS)
        message = "input must not be quantised; dequantise it first"
        rules.require(not source.quantization, "plain", "inputs.input.quantization", message, code=Code.UNSUPPORTED)
        if not (rules.rank("input", len(source.layout or "NCW"), 5) and rules.rank("grid", source.rank)):
            rules.stop_if_broken()
        wanted = [source.shape[0], *grid.shape[1:-1], source.rank - 2]
        message = f"grid must be {wanted}, with a position on each spatial axis, not {list(grid.shape)}"
        rules.require(list(grid.shape) == wanted, "grid_shape", "inputs.grid.shape", message, wanted, list(grid.shape))
        shape, channel_axis = list(grid.shape[:-1]), source.axes.get("C", 1)
        shape.insert(channel_axis, source.shape[channel_axis])
        return params, {"output": source.replace(shape=tuple(shape))}

    def reference(self, node: Node[GridSampleParams], inputs: Arrays) -> Arrays:
        images, grid = np.moveaxis(inputs["input"], _channel_axis(node), -1), inputs["grid"]
        # Which cell is nearest depends on the rounding of the position, which frameworks work out in float32.
        narrow = node.params.mode is GridInterpolation.NEAREST and node.inputs["grid"].dtype is not DType.FLOAT64
        points = grid.astype(np.float32 if narrow else np.float64)
        points = points.reshape(len(grid), math.prod(grid.shape[1:-1]), grid.shape[-1])[..., ::-1]
        taps = [_taps(points[..., axis], size, node.params) for axis, size in enumerate(images.shape[1:-1])]
        values = sampled(images, taps).reshape(*grid.shape[:-1], images.shape[-1])
        return {"output": converted(np.moveaxis(values, -1, _channel_axis(node)), node.output.dtype)}

    def work(self, node: Node[GridSampleParams]) -> int:
        taps = {GridInterpolation.NEAREST: 1, GridInterpolation.LINEAR: 2, GridInterpolation.CUBIC: 4}[node.params.mode]
        return node.input.size + (node.output.size + node.inputs["grid"].size) * int(taps ** (node.input.rank - 2))

    def error_bound(self, node: Node[GridSampleParams], inputs: Arrays) -> Bands:
        return {} if node.params.mode is GridInterpolation.NEAREST else estimated(node, inputs, 64)


register("resize", GridSample())
