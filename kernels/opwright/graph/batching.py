"""A batch of items that were meant to run one at a time.

It runs as one where every operation is known to keep the items apart, and otherwise item by item.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from opwright.backends.cpu.backend import choose_kernel
from opwright.core.deadline import check_deadline
from opwright.core.dtypes import Array
from opwright.core.schema import quote
from opwright.core.status import OpwrightError, refusal
from opwright.core.tensor import TensorInfo
from opwright.graph.builder import Operation
from opwright.graph.epilogues import fuse_epilogues
from opwright.graph.executor import Execution
from opwright.graph.form import Graph
from opwright.graph.lowering import within_limit
from opwright.graph.partition import check_outs
from opwright.graph.passes import optimise
from opwright.graph.passes.rewriter import Rewriter
from opwright.graph.state import ModelState, RunRecord
from opwright.graph.trace import Trace, input_key
from opwright.ops.contract.operator import Arrays, Infos
from opwright.runtime.batch_axis import node_keeps_items_apart

_SUMMING = ("conv2d", "depthwise_conv2d", "conv3d", "fully_connected", "matmul")


def _keeps_items_apart(operation: Operation, batch: int) -> bool:
    varying = [port for port, tensor in operation.inputs.items() if not tensor.is_constant]
    return node_keeps_items_apart(operation.node, varying, batch)


def _meaning(rewriter: Rewriter) -> list[Any]:
    """All that the operations do to one item. A computed tensor is named by the place where it is made."""
    places = {it.key: (at, port) for at, each in enumerate(rewriter.operations) for port, it in each.outputs.items()}
    meaning: list[Any] = [places.get(tensor.key, tensor.key) for tensor in rewriter.targets]
    for operation in rewriter.operations:
        node = operation.node
        reads = {port: places.get(tensor.key, tensor.key) for port, tensor in operation.inputs.items()}
        gives = [(info.shape[1:], info.dtype, info.quantization) for info in node.outputs.values()]
        meaning.append((node.operator, node.operator.is_view or node.params, reads, gives))
    # Floats round otherwise in another kernel, which a larger batch might get.
    kernels = (
        choose_kernel(it.node) for it in fuse_epilogues(rewriter) if it.name in _SUMMING and it.output.dtype.is_float
    )
    return [*meaning, *(kernel and kernel.name for kernel in kernels)]


def with_batch(inputs: Infos, batched: Collection[str], batch: int) -> Infos:
    return {name: it.replace(shape=(batch, *it.shape[1:])) if name in batched else it for name, it in inputs.items()}


def keeps_items_apart(
    graph: Graph, state: ModelState, inputs: Infos, wanted: Collection[str], batches: Collection[int]
) -> bool:
    """Whether a batch of each of these sizes, along axis 0 of every input, gives each item what it would get alone."""

    def meaning(batch: int) -> list[Any] | None:
        trace = Trace(graph, with_batch(inputs, inputs, batch), state.folded, wanted)
        if trace.advance():
            return None
        targets = [trace.output(name) for name in wanted]
        if any(tensor.is_constant or tensor.shape[:1] != (batch,) for tensor in targets):
            return None
        rewriter = optimise(trace.builder, targets, frozenset(map(input_key, inputs)), state.passes)
        return _meaning(rewriter) if all(_keeps_items_apart(it, batch) for it in rewriter.operations) else None

    try:
        alone = meaning(1)
        return alone is not None and all(meaning(batch) == alone for batch in batches)
    except OpwrightError:
        return False


def fixed_batch_inputs(graph: Graph, inputs: Infos) -> tuple[list[str], int]:
    """The inputs that bring several items where the file has a batch of 1, and how many items."""
    sizes = {name: it.shape[0] for name, it in inputs.items() if graph.inputs[name].fixed_batch and it.shape[0] > 1}
    if len(set(sizes.values())) > 1:
        listed = ", ".join(f"{size} for {quote(name)}" for name, size in sizes.items())
        raise refusal("batch_matches", "inputs", f"the inputs must have the same batch size, or 1, not {listed}")
    return list(sizes), max(sizes.values(), default=1)


class ItemByItem:
    """Runs each item alone, and joins the outputs along axis 0. Inputs without a batch serve every item."""

    def __init__(self, item: Execution, batched: Collection[str], batch: int, constant: Collection[str]) -> None:
        """`constant` names the outputs that are the graph's constants, of which there is one for all items."""
        self.item, self.batch = item, batch
        self._keys, self._constant = frozenset(map(input_key, batched)), constant
        within_limit(batch * item.output_bytes, "max_output_bytes", "the outputs would take {} bytes")

    def run(self, arrays: Arrays, out: Arrays | None = None, record: RunRecord | None = None) -> Arrays:
        items = []
        for at in range(self.batch):
            check_deadline()
            own = {key: array[at : at + 1] if key in self._keys else array for key, array in arrays.items()}
            items.append(self.item.run(own, None, record))
        results = {
            name: first if name in self._constant else _joined(name, [item[name] for item in items])
            for name, first in items[0].items()
        }
        known: Mapping[str, Any] = record.infos if record else {}
        infos = {
            name: known[name].replace(shape=it.shape) if known else TensorInfo.of(it) for name, it in results.items()
        }
        if record:
            record.infos = infos
        if out:
            check_outs(out, infos, list(arrays.values()))
            for name, array in out.items():
                array[...] = results[name]
        return results | (out or {})


def _joined(name: str, parts: Sequence[Array]) -> Array:
    if len({part.shape[1:] for part in parts}) > 1:
        message = f"the items of the batch give {quote(name)} shapes that cannot be joined, so send them one at a time"
        raise refusal("batch_outputs", "inputs", message)
    return np.concatenate([np.atleast_1d(part) for part in parts])
