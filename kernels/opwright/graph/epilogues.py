"""Lets the CPU's convolutions and products take on what no call can ask of them.

The passes speak only of the registry's operators, so their graph suits every back end. These joins come after the
back end is chosen. Like a pass, they leave alone a tensor that is asked for.
"""

from dataclasses import replace

from opwright.backends.cpu.backend import choose_kernel
from opwright.backends.cpu.plan import ADDEND, Layer
from opwright.backends.interface import EMPTY, REFERENCE, NodePlan
from opwright.graph.builder import Operation
from opwright.graph.passes.rewriter import Rewriter, is_plain
from opwright.graph.tensor import Tensor
from opwright.runtime.selection import plan_node

_LAYERS = ("conv2d", "conv3d", "fully_connected", "matmul")


def _as_layer(rewriter: Rewriter, operation: Operation, **changes: float) -> Operation:
    node, weights = operation.node, operation.inputs.get("weights")
    is_inner = bool(weights and weights.is_constant) and all(it.key != operation.output.key for it in rewriter.targets)
    return replace(operation, node=Layer(node.operator, node.params, node.inputs, node.outputs, is_inner, **changes))


def _layer_before(rewriter: Rewriter, tensor: Tensor) -> tuple[list[Operation], float] | None:
    """The layer that gives a tensor, then any scaling between them; and that scale."""
    between, scale = [], 1.0
    if (scaling := rewriter.sole_producer(tensor, "mul", "div")) and is_plain(scaling):
        number = rewriter.scalar(scaling.inputs["b"])
        if number is None or not 2**-20 < abs(number) < 2**20 or scaling.inputs["a"].shape != tensor.shape:
            return None
        between, tensor, scale = [scaling], scaling.inputs["a"], number if scaling.name == "mul" else 1 / number
    layer = rewriter.sole_producer(tensor, *_LAYERS)
    return ([layer, *between], scale) if layer and is_plain(layer) else None


def _fuse_addition(
    rewriter: Rewriter, addition: Operation, planned: dict[Operation, NodePlan]
) -> tuple[Operation, list[Operation]] | None:
    """A residual connection, or attention's scale and mask: the joined operation, and those that it replaces."""
    if addition.name != "add" or len({it.dtype for it in (*addition.inputs.values(), addition.output)}) > 1:
        return None
    for ours, other in (addition.inputs.values(), reversed(list(addition.inputs.values()))):
        if ours.shape != addition.output.shape or not (found := _layer_before(rewriter, ours)):
            continue
        (layer, *_), scale = found
        if planned[layer].kernel in (REFERENCE, EMPTY):
            continue
        node = replace(
            layer.node,
            params=layer.params.replace(activation=addition.params.activation),
            inputs={**layer.node.inputs, ADDEND.name: other.info},
        )
        sources = tuple(dict.fromkeys(index for it in (*found[0], addition) for index in it.sources))
        inputs = {**layer.inputs, ADDEND.name: other}
        joined = _as_layer(rewriter, Operation(node, inputs, addition.outputs, sources), scale=scale)
        kernel = choose_kernel(joined.node)
        if kernel and kernel.takes_addend(joined.node):
            return joined, found[0]
    return None


def fuse_epilogues(rewriter: Rewriter, plans: list[NodePlan]) -> dict[Operation, NodePlan]:
    """`plans` are those of the rewriter's operations, all on the CPU."""
    planned: dict[Operation, NodePlan] = {}
    for operation, plan in zip(rewriter.operations, plans):
        if found := _fuse_addition(rewriter, operation, planned):
            joined, replaced = found
            for each in replaced:
                del planned[each]
            planned[joined] = plan_node(joined.node)
        elif operation.name == "conv2d" and plan.kernel not in (REFERENCE, EMPTY):
            layer = _as_layer(rewriter, operation).node
            kernel = choose_kernel(layer)
            planned[operation] = plan_node(layer) if kernel and kernel.name != plan.kernel else plan
        else:
            planned[operation] = plan
    return planned
