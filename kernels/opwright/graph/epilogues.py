"""Fuses a scale and an addition into the output stage of the CPU's convolutions and matrix products.

The passes speak only of the registry's operators, so their graph suits every back end. These fusions come after the
back end is chosen. Like a pass, they leave alone a tensor that is asked for.
"""

from dataclasses import replace

from opwright.backends.cpu.backend import choose_kernel
from opwright.backends.cpu.plan import ADDEND, Layer, allows_bfloat16
from opwright.core.call import Precision
from opwright.graph.builder import Operation
from opwright.graph.passes.rewriter import Rewriter, is_plain
from opwright.graph.tensor import Tensor

_LAYERS = ("conv2d", "conv3d", "fully_connected", "matmul")


def _as_layer(rewriter: Rewriter, operation: Operation, precision: Precision | None, scale: float = 1.0) -> Operation:
    node, constants = operation.node, [port for port, tensor in operation.inputs.items() if tensor.is_constant]
    is_inner = node.operator.multiplied[1] in constants and all(
        it.key != operation.output.key for it in rewriter.targets
    )
    in_bfloat16 = allows_bfloat16(node, precision, constants, is_inner)
    layer = Layer(node.operator, node.params, node.inputs, node.outputs, is_inner, scale, in_bfloat16)
    return replace(operation, node=layer)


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
    rewriter: Rewriter, addition: Operation, precision: Precision | None
) -> tuple[Operation, list[Operation]] | None:
    """A residual connection, or attention's scale and mask: the fused operation, and those that it replaces."""
    if addition.name != "add" or len({it.dtype for it in (*addition.inputs.values(), addition.output)}) > 1:
        return None
    for ours, other in (addition.inputs.values(), reversed(list(addition.inputs.values()))):
        if ours.shape != addition.output.shape or not (found := _layer_before(rewriter, ours)):
            continue
        (layer, *_), scale = found
        if not choose_kernel(layer.node):
            continue
        node = replace(
            layer.node,
            params=layer.params.replace(activation=addition.params.activation),
            inputs={**layer.node.inputs, ADDEND.name: other.info},
        )
        sources = tuple(dict.fromkeys(index for it in (*found[0], addition) for index in it.sources))
        inputs = {**layer.inputs, ADDEND.name: other}
        joined = _as_layer(rewriter, Operation(node, inputs, addition.outputs, sources), precision, scale)
        kernel = choose_kernel(joined.node)
        if kernel and kernel.takes_addend(joined.node):
            return joined, found[0]
    return None


def fuse_epilogues(rewriter: Rewriter, precision: Precision | None = None) -> list[Operation]:
    """The rewriter's operations as the CPU runs them."""
    operations: dict[Operation, Operation] = {}
    for operation in rewriter.operations:
        if found := _fuse_addition(rewriter, operation, precision):
            operations[operation], replaced = found
            for each in replaced:
                del operations[each]
        elif operation.name in _LAYERS and choose_kernel(operation.node):
            operations[operation] = _as_layer(rewriter, operation, precision)
        else:
            operations[operation] = operation
    return list(operations.values())
