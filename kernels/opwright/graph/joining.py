"""Lets the CPU's convolutions and products take on what no call can ask of them.

The passes speak only of the registry's operators, so their graph suits every back end. These joins come after the
back end is chosen. Like a pass, they leave alone a tensor that is asked for.
"""

from dataclasses import replace

from opwright.backends.cpu.plan import ADDEND, Layer, Plan
from opwright.graph.builder import Operation
from opwright.graph.form import Tensor
from opwright.graph.passes.flow import Flow, is_plain
from opwright.runtime.selection import EMPTY, REFERENCE, choose_kernel, plan_node

_LAYERS = ("conv2d", "conv3d", "fully_connected", "matmul")


def _as_layer(flow: Flow, operation: Operation, **changes: float) -> Operation:
    node, weights = operation.node, operation.inputs.get("weights")
    is_inner = bool(weights and weights.is_constant) and all(it.key != operation.output.key for it in flow.targets)
    return replace(operation, node=Layer(node.operator, node.params, node.inputs, node.outputs, is_inner, **changes))


def _layer_before(flow: Flow, tensor: Tensor) -> tuple[list[Operation], float] | None:
    """The layer that gives a tensor, then any scaling between them; and that scale."""
    between, scale = [], 1.0
    if (scaling := flow.sole(tensor, "mul", "div")) and is_plain(scaling):
        number = flow.scalar(scaling.inputs["b"])
        if number is None or not 2**-20 < abs(number) < 2**20 or scaling.inputs["a"].shape != tensor.shape:
            return None
        between, tensor, scale = [scaling], scaling.inputs["a"], number if scaling.name == "mul" else 1 / number
    layer = flow.sole(tensor, *_LAYERS)
    return ([layer, *between], scale) if layer and is_plain(layer) else None


def _join_addition(
    flow: Flow, addition: Operation, planned: dict[Operation, Plan]
) -> tuple[Operation, list[Operation]] | None:
    """A residual connection, or attention's scale and mask: the joined operation, and those that it replaces."""
    if addition.name != "add" or len({it.dtype for it in (*addition.inputs.values(), addition.output)}) > 1:
        return None
    for ours, other in (addition.inputs.values(), reversed(list(addition.inputs.values()))):
        if ours.shape != addition.output.shape or not (found := _layer_before(flow, ours)):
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
        joined = _as_layer(flow, Operation(node, inputs, addition.outputs, sources), scale=scale)
        kernel = choose_kernel(joined.node)
        if kernel and kernel.takes_addend(joined.node):
            return joined, found[0]
    return None


def join_layers(flow: Flow, plans: list[Plan]) -> dict[Operation, Plan]:
    """`plans` are those of the flow's operations, all on the CPU."""
    planned: dict[Operation, Plan] = {}
    for operation, plan in zip(flow.operations, plans):
        if found := _join_addition(flow, operation, planned):
            joined, replaced = found
            for each in replaced:
                del planned[each]
            planned[joined] = plan_node(joined.node)
        elif operation.name == "conv2d" and plan.kernel not in (REFERENCE, EMPTY):
            layer = _as_layer(flow, operation).node
            kernel = choose_kernel(layer)
            planned[operation] = plan_node(layer) if kernel and kernel.name != plan.kernel else plan
        else:
            planned[operation] = plan
    return planned
