"""A graph with its weights, checked and ready to run on inputs of any shape that it takes."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from opwright.backends.interface import VIEW
from opwright.core.arrays import SupportsDLPack, TensorLike, as_array
from opwright.core.call import Backend
from opwright.core.dtypes import Array
from opwright.core.forking import cached_property
from opwright.core.lru import Lru
from opwright.core.schema import quote, suggest
from opwright.core.settings import settings
from opwright.core.status import Code, OpwrightError, refusal
from opwright.files.archive import Bytes
from opwright.files.labels import fitted_labels
from opwright.graph import pictures
from opwright.graph.batching import BATCHES, Batcher, is_batch_of
from opwright.graph.builder import Operation
from opwright.graph.checking import checked_trace, free_dimensions, required_inputs
from opwright.graph.description import UNDECIDED, ModelDescription, NodeDescription, NodeTime, node_times
from opwright.graph.form import Graph
from opwright.graph.inputs import match_inputs
from opwright.graph.labels import Score, class_count, top_scores
from opwright.graph.options import ModelOptions
from opwright.graph.partition import KernelRun, ModelState, Partition, RunRecord, plan_operations
from opwright.graph.passes import PASSES, optimise, passes_for
from opwright.graph.passes.rewriter import Rewriter, Rule
from opwright.graph.rounding import check_used
from opwright.graph.selection import numbered_tensors, select
from opwright.graph.trace import Trace, input_key
from opwright.ops.contract.operator import Arrays, Infos
from opwright.runtime.plan_cache import PlanCache

_MOST_PLANS = 32

Inputs = Mapping[str, TensorLike] | Array | SupportsDLPack
Selection = str | Sequence[str] | None


class _Plan(NamedTuple):
    feeds: list[tuple[str, Any]]
    """The key and the conversion of each input, in the caller's order."""
    partition: Partition


@dataclass(frozen=True)
class Result:
    arrays: Arrays
    infos: Infos
    kernels: list[str]
    """Each kernel that ran, once."""
    profile: list[NodeTime]
    """Empty unless it was asked for."""


class Model:
    """Any number of threads may run a model at once; they share its weights."""

    source: Path | bytes | None = None
    """The file that `load_model` was given, which `compare` hands to an engine."""

    def __init__(self, graph: Graph, options: ModelOptions | None = None, passes: Sequence[Rule] = PASSES) -> None:
        self.options = options or ModelOptions()
        rounding = {operator.lower(): mode for operator, mode in (self.options.rounding or {}).items()}
        self.graph = graph = replace(graph, rounding=rounding)
        self.labels: tuple[str, ...] = self.options.labels or ()
        self._shared = ModelState(self.options.backend, passes_for(self.options.backend, passes))
        self._plans: PlanCache[_Plan] = PlanCache(_MOST_PLANS, self._shared.planning)
        self.trace = checked_trace(graph, self._shared.folded)
        """Every node's own operations, unfused, at the shapes of `inputs`."""
        known = {**graph.declared, **{name: tensor.info for name, tensor in self.trace.tensors.items()}}
        self.inputs: Infos = {name: known[name] for name in required_inputs(graph)}
        """A free axis is shown at a size that works, which for a batch is 1."""
        self.outputs: Infos = {name: known[name] for name in graph.outputs if name in known}
        """For inputs of those shapes. One is missing if an input's values decide its shape and the file is silent."""
        self._check_options()
        window = settings().batch_window_ms if self.options.backend is Backend.OPENCL else None
        self._batcher = None if window is None else Batcher[Result](window / 1000)
        self._batchable: Lru[bool] = Lru(_MOST_PLANS)

    def _check_options(self) -> None:
        options, nodes = self.options, self.graph.nodes
        if options.rounding and len(self.trace.operations) == len(nodes):
            used = {(nodes[it.sources[0]].operator, it.name): it.node.operator for it in self.trace.builder.emitted}
            check_used(self.graph.rounding, used)
        if options.backend not in (Backend.AUTO, Backend.REFERENCE):
            self._works()
        counts = [class_count(info) for info in self.outputs.values()]
        classifier = len(counts) == 1 and max(next(iter(self.outputs.values())).shape, default=1) == counts[0]
        if classifier:
            self.labels = fitted_labels(self.labels, counts[0])
        if self.labels and classifier and len(self.labels) != counts[0]:
            message = f"there are {len(self.labels)} labels, but the model gives {counts[0]} scores"
            if abs(len(self.labels) - counts[0]) == 1:
                message += "; one of them may start with a background class that the other lacks"
            raise refusal("label_count", "labels", message, counts[0], len(self.labels))
        if (options.mean or options.std or options.resize) and len(self.inputs) == 1:
            [(name, info)] = self.inputs.items()
            pictures.check_preprocessing(self.graph.inputs[name], pictures.picture_info(name, info, options), options)

    def run(self, inputs: Inputs, outputs: Selection = None, out: Arrays | None = None) -> Arrays:
        """The outputs by name. `outputs` picks other tensors: by name, by `#index`, or all with `*`.

        `out` holds arrays to write some of them into. A model with one input also takes a bare array.
        """
        partition, arrays = self._prepare(inputs, outputs)
        return partition.run(arrays, out)

    def compute(
        self, inputs: Inputs, outputs: Selection = None, out: Arrays | None = None, profile: bool = False
    ) -> Result:
        """`run`, with the outputs' descriptions, the kernels, and optionally each node's time."""
        if self._batcher and not (outputs or out or profile) and isinstance(inputs, Mapping):
            arrays = _arrays(inputs)
            key = tuple((name, it.shape, it.dtype) for name, it in arrays.items())
            if self._batchable.get(key, lambda: self._can_batch(arrays)):
                return self._batcher.submit(arrays, self._compute_batch)
        return self._compute(inputs, outputs, out, profile)

    def _can_batch(self, arrays: Arrays) -> bool:
        """Whether these are one item, and every batch of such items is known to keep them apart."""

        def operations(batch: int) -> list[Operation] | None:
            items = {name: np.broadcast_to(it, (batch, *it.shape[1:])) for name, it in arrays.items()}
            infos = {name: feed.info for name, feed in match_inputs(self.graph, items).items()}
            trace = Trace(self.graph, infos, self._shared.folded, self.graph.outputs)
            if trace.advance() or any(trace.tensors[name].is_constant for name in self.graph.outputs):
                return None
            targets = [trace.tensors[name] for name in self.graph.outputs]
            rewriter = optimise(trace.builder, targets, frozenset(map(input_key, infos)), self._shared.passes)
            return rewriter.operations if all(it.shape[:1] == (batch,) for it in targets) else None

        if not all(it.shape[:1] == (1,) and it.flags.c_contiguous for it in arrays.values()):
            return False
        try:
            alone = operations(1)
            return bool(alone) and all(is_batch_of(operations(size) or (), size, alone or ()) for size in BATCHES)
        except OpwrightError:
            return False

    def _compute_batch(self, arrays: Arrays) -> Callable[[int], Result]:
        whole = self._compute(arrays, None, None, False)
        infos = {name: info.replace(shape=(1, *info.shape[1:])) for name, info in whole.infos.items()}
        return lambda index: Result(
            {name: array[index : index + 1].copy() for name, array in whole.arrays.items()}, infos, whole.kernels, []
        )

    def _compute(self, inputs: Inputs, outputs: Selection, out: Arrays | None, profile: bool) -> Result:
        partition, arrays = self._prepare(inputs, outputs)
        record = RunRecord([] if profile else None)
        results = partition.run(arrays, out, record)
        kernels = list(dict.fromkeys(work.kernel for work in record.works if work.kernel != VIEW)) or [VIEW]
        times = node_times(self.graph, record.works, record.seconds) if profile else []
        return Result(results, record.infos, kernels, times)

    def _prepare(self, inputs: Inputs, outputs: Selection) -> tuple[Partition, Arrays]:
        (feeds, partition), arrays = self._planned(inputs, outputs)
        return partition, {name: convert(array) for (name, convert), array in zip(feeds, arrays.values())}

    def _planned(self, inputs: Inputs, outputs: Selection) -> tuple[_Plan, Arrays]:
        if not isinstance(inputs, Mapping):
            inputs = {self._only_input(): inputs}
        arrays = _arrays(inputs)
        selection = outputs if outputs is None or isinstance(outputs, str) else tuple(outputs)
        key: Hashable = (selection, *[(name, it.shape, it.dtype, it.flags.fnc) for name, it in arrays.items()])
        return self._plans.get(key, lambda: self._plan(arrays, selection)), arrays

    def _plan(self, arrays: Arrays, selection: Selection) -> _Plan:
        wanted, feeds = select(self.graph, selection), match_inputs(self.graph, arrays)
        infos = {name: feed.info for name, feed in feeds.items()}
        trace = Trace(self.graph, infos, self._shared.folded, wanted.values())
        partition = Partition(self._shared, trace, frozenset(map(input_key, feeds)), wanted)
        return _Plan([(input_key(name), feed.convert) for name, feed in feeds.items()], partition)

    def _only_input(self) -> str:
        if len(self.inputs) != 1:
            message = f"the model has {len(self.inputs)} inputs, so each needs its name: {quote(list(self.inputs))}"
            raise refusal("input_name", "inputs", message)
        return next(iter(self.inputs))

    def warm(self) -> None:
        """Plans, compiles and packs all that a run at the shapes of `inputs` needs."""
        if sum(info.nbytes for info in self.inputs.values()) > 1 << 30:
            return
        try:
            self.run({name: np.zeros(info.shape, info.dtype.numpy) for name, info in self.inputs.items()})
        except OpwrightError as error:
            # Zeros need not be valid where values decide shapes.
            if len(self.trace.operations) == len(self.graph.nodes) or error.status.code is not Code.INVALID_ARGUMENT:
                raise

    def memory(self, inputs: Inputs) -> tuple[int, int]:
        """The bytes of the arena for these inputs, and of the largest set of tensors that is alive at once."""
        program = self._prepare(inputs, None)[0].program
        return program.arena_bytes, program.peak_live_bytes

    def working_bytes(self, inputs: Inputs, outputs: Selection = None) -> int:
        """The arena and the outputs of a run, up to the first value that decides shapes."""
        partition = self._planned(inputs, outputs)[0].partition
        return partition.program.arena_bytes + sum(info.nbytes for info in partition.infos.values())

    def operations(self) -> list[Operation]:
        """What runs at the shapes of `inputs`, after the passes."""
        return self._optimised().operations

    def _optimised(self) -> Rewriter:
        undecided = [node for index, node in enumerate(self.graph.nodes) if index not in self.trace.operations]
        names = [*self.graph.outputs, *(name for node in undecided for name in node.inputs)]
        targets = [self.trace.tensors[name] for name in names if name in self.trace.tensors]
        return optimise(self.trace.builder, targets, (), self._shared.passes)

    def _works(self) -> list[KernelRun]:
        planned = plan_operations(self.graph, self._optimised(), self._shared, self.inputs | self.outputs)
        return [KernelRun(operation.sources, plan.kernel) for operation, plan in planned.items()]

    def describe(self) -> ModelDescription:
        return self._description

    @cached_property
    def _description(self) -> ModelDescription:
        tensors = self.trace.tensors
        numbers = {name: number for number, name in enumerate(numbered_tensors(self.graph))}
        nodes = [
            NodeDescription(
                **row.model_dump(exclude={"seconds", "kernel"}),
                kernel=row.kernel if row.index in self.trace.operations else UNDECIDED,
                output_number=next((numbers.get(name) for name in node.outputs if name), None),
                inputs=list(node.inputs),
                outputs={name: tensors[name].info for name in node.outputs if name in tensors},
            )
            for node, row in zip(self.graph.nodes, node_times(self.graph, self._works()))
        ]
        return ModelDescription(
            format=self.graph.format,
            inputs=self.inputs,
            outputs=self.outputs,
            free_dimensions=free_dimensions(self.trace, self._shared.folded),
            labels=len(self.labels),
            weight_bytes=sum(constant.info.nbytes for constant in self.graph.constants.values()),
            nodes=nodes,
            warnings=list(self.graph.warnings),
        )

    def top(self, result: Result, count: int = 5) -> list[list[Score]]:
        """For each batch item, the best classes of the result's first output."""
        name = next(iter(result.arrays))
        return top_scores(name, result.arrays[name], result.infos[name], count, self.labels)

    def picture(self, data: Bytes, name: str | None = None) -> Array:
        """A picture file as a batch of one for an input, with the model's preprocessing."""
        name = self._only_input() if name is None else name
        if name not in self.inputs:
            message = f"there is no input {quote(name)}{suggest(name, self.inputs)}"
            raise refusal("unknown_input", f"inputs.{name[:200]}", message)
        declared, info = self.graph.inputs[name], pictures.picture_info(name, self.inputs[name], self.options)
        pictures.check_preprocessing(declared, info, self.options)
        return pictures.preprocess(data, name, declared, info, self.options)


def _arrays(inputs: Mapping[str, TensorLike]) -> Arrays:
    return {name: it if type(it) is np.ndarray else as_array(it, f"inputs.{name}") for name, it in inputs.items()}
