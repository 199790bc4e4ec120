"""Operators that only move data, in any type."""

import math
from typing import Any

from opwright.backends.opencl.plan import Kernel, Plan, Traits, always
from opwright.backends.opencl.planners.elementwise import add_lookup
from opwright.backends.opencl.planners.strided import Axis, Copy, add_copy
from opwright.core.tensor import TensorInfo, dense_strides
from opwright.numerics.conversion import constant, every_stored_value
from opwright.ops.contract.operator import Node
from opwright.ops.movement.blocks import DepthMode, DepthParams
from opwright.ops.movement.concatenation import same_quantization
from opwright.ops.movement.expansion import PadMode
from opwright.ops.movement.reshaping import layout_order
from opwright.ops.movement.slicing import Slicing


def image_strides(info: TensorInfo) -> dict[str, int]:
    """In elements, for each letter of the layout."""
    assert info.layout
    return dict(zip(info.layout, dense_strides(tuple(map(info.extent, info.layout)))))


def _bits(value: Any) -> int:
    return int.from_bytes(value.tobytes(), "little")


def add_gather(node: Node[Any], plan: Plan, shape: tuple[int, ...], strides: list[int], start: int = 0) -> None:
    """The output is the dense form of a strided view on the input."""
    axes = list(zip(shape, strides, dense_strides(shape)))
    add_copy(plan, Copy("input", "output", node.input.dtype.itemsize, axes, start))


def _plan_permute(node: Node[Any], plan: Plan) -> None:
    order = node.params.order if node.operator.name == "permute" else layout_order(node.input, node.params.layout)
    shape, strides = node.input.shape, dense_strides(node.input.shape)
    add_gather(node, plan, tuple(shape[axis] for axis in order), [strides[axis] for axis in order])


def _plan_slice(node: Node[Any], plan: Plan) -> None:
    assert isinstance(node.operator, Slicing)
    runs = list(zip(node.operator.ranges(node), dense_strides(node.input.shape)))
    start = sum(run.start * stride for run, stride in runs)
    add_gather(node, plan, tuple(run.size for run, _ in runs), [run.step * stride for run, stride in runs], start)


def _plan_expand(node: Node[Any], plan: Plan) -> None:
    shape = (1,) * (node.output.rank - node.input.rank) + node.input.shape
    strides = [stride * (size > 1) for size, stride in zip(shape, dense_strides(shape))]
    add_gather(node, plan, node.output.shape, strides)


def _supports_pad(node: Node[Any], traits: Traits) -> bool:
    return node.params.mode is PadMode.CONSTANT and all(min(pair) >= 0 for pair in node.params.padding)


def _plan_pad(node: Node[Any], plan: Plan) -> None:
    itemsize, strides = node.input.dtype.itemsize, dense_strides(node.output.shape)
    fill = _bits(constant(node.params.value or 0, node.output.dtype))
    add_copy(plan, Copy("input", "output", itemsize, [(node.output.size, 1, 1)], picture=(0, 0, 0, 0), fill=fill))
    start = sum(before * stride for (before, _), stride in zip(node.params.padding, strides))
    axes = list(zip(node.input.shape, dense_strides(node.input.shape), strides))
    add_copy(plan, Copy("input", "output", itemsize, axes, 0, start))


def _swapped(axes: list[Axis]) -> list[Axis]:
    return [(size, target, source, *rest) for size, source, target, *rest in axes]


def _plan_depth(node: Node[DepthParams], plan: Plan) -> None:
    size, to_space = node.params.block_size, node.operator.name == "depth_to_space"
    deep, wide = (node.input, node.output) if to_space else (node.output, node.input)
    d, w, channels = image_strides(deep), image_strides(wide), wide.extent("C")
    phase, channel = (channels * d["C"], d["C"]) if node.params.mode is DepthMode.DCR else (d["C"], size**2 * d["C"])
    axes: list[Axis] = [(deep.extent("N"), d["N"], w["N"]), (channels, channel, w["C"])]
    axes += [(deep.extent("H"), d["H"], size * w["H"]), (size, size * phase, w["H"])]
    axes += [(deep.extent("W"), d["W"], size * w["W"]), (size, phase, w["W"])]
    add_copy(plan, Copy("input", "output", node.input.dtype.itemsize, axes if to_space else _swapped(axes)))


def _plan_batch(node: Node[Any], plan: Plan) -> None:
    """Walks the batched tensor. Its cells outside the picture are cropped, or are padding."""
    block, to_space = node.params.block_shape, node.operator.name == "batch_to_space"
    batched, picture = (node.input, node.output) if to_space else (node.output, node.input)
    (top, _), (left, _) = node.params.crops if to_space else node.params.padding
    b, p, items = image_strides(batched), image_strides(picture), picture.extent("N")
    axes: list[Axis] = [(items, b["N"], p["N"], 0, 0), (picture.extent("C"), b["C"], p["C"], 0, 0)]
    axes += [(batched.extent("H"), b["H"], block.height * p["H"], block.height, 0)]
    axes += [(batched.extent("W"), b["W"], block.width * p["W"], 0, block.width)]
    axes += [(block.height, block.width * items * b["N"], p["H"], 1, 0), (block.width, items * b["N"], p["W"], 0, 1)]
    start, itemsize = -top * p["H"] - left * p["W"], node.input.dtype.itemsize
    window = (top, left, picture.extent("H"), picture.extent("W"))
    if to_space:
        add_copy(plan, Copy("input", "output", itemsize, axes, 0, start, window))
    else:
        zero = _bits(constant(node.input.zero_point, node.input.dtype))
        add_copy(plan, Copy("input", "output", itemsize, _swapped(axes), start, 0, window, zero))


def _supports_join(node: Node[Any], traits: Traits) -> bool:
    return node.output.dtype.itemsize == 1 or all(same_quantization(it, node.output) for it in node.inputs.values())


def _requantized(node: Node[Any], plan: Plan, port: str) -> str:
    info = node.inputs[port]
    if same_quantization(info, node.output):
        return port
    parts = {"input_0": info.replace(shape=(256,), layout=None)}
    joined = {"output": node.output.replace(shape=(256,), layout=None)}
    alone = Node(node.operator, node.params.replace(axis=0), parts, joined)
    table = node.operator.reference(alone, {"input_0": every_stored_value(info.dtype)})["output"]
    add_lookup(plan, port, converted := plan.temporary(info.nbytes), info.size, table)
    return converted


def _plan_parts(node: Node[Any], plan: Plan) -> None:
    joins = node.operator.name in ("concat", "stack")
    whole, parts, side = (node.output, node.inputs, "input") if joins else (node.input, node.outputs, "output")
    outer, start = math.prod(whole.shape[: node.params.axis]), 0
    for port in (f"{side}_{index}" for index in range(len(parts))):
        run = parts[port].size // outer
        axes: list[Axis] = [(outer, run, whole.size // outer), (run, 1, 1)]
        if joins:
            add_copy(plan, Copy(_requantized(node, plan, port), "output", whole.dtype.itemsize, axes, 0, start))
        else:
            add_copy(plan, Copy("input", port, whole.dtype.itemsize, _swapped(axes), start))
        start += run


KERNELS = [
    Kernel("opencl_permute", ("permute", "convert_layout"), always, _plan_permute),
    Kernel("opencl_blocks", ("depth_to_space", "space_to_depth"), always, _plan_depth),
    Kernel("opencl_blocks", ("batch_to_space", "space_to_batch"), always, _plan_batch),
    Kernel("opencl_copy", ("concat", "stack"), _supports_join, _plan_parts),
    Kernel("opencl_copy", ("split", "unstack"), always, _plan_parts),
    Kernel("opencl_copy", ("slice", "strided_slice", "reverse"), always, _plan_slice),
    Kernel("opencl_copy", ("expand",), always, _plan_expand),
    Kernel("opencl_copy", ("pad",), _supports_pad, _plan_pad),
]
