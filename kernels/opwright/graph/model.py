"""A graph with its weights, checked and ready to run on inputs of any shape that it takes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from opwright.backends.interface import VIEW
from opwright.core.arrays import SupportsDLPack, TensorLike, as_arrays
from opwright.core.call import Backend
from opwright.core.collector import collector_paused
from opwright.core.deadline import time_limit
from opwright.core.dtypes import Array
from opwright.core.forking import cached_property
from opwright.core.lru import Lru
from opwright.core.schema import quote, suggest
from opwright.core.settings import settings
from opwright.core.status import Code, OpwrightError, refusal
from opwright.files.archive import Bytes
from opwright.files.labels import fitted_labels
from opwright.graph import pictures
from opwright.graph.batcher import BATCHES, Batcher
from opwright.graph.batching import ItemByItem, fixed_batch_inputs, keeps_items_apart, with_batch
from opwright.graph.builder import Operation
from opwright.graph.checking import checked_trace, required_inputs
from opwright.graph.decoding import Decoder
from opwright.graph.description import (
    FreeDimension,
    ModelDescription,
    NodeTime,
    named_shapes,
    node_descriptions,
    node_times,
)
from opwright.graph.executor import Execution, Executor
from opwright.graph.form import Graph
from opwright.graph.free_axes import free_axes
from opwright.graph.inputs import input_name, match_inputs
from opwright.graph.labels import Score, class_count, top_scores
from opwright.graph.lowering import plan_operations
from opwright.graph.options import ModelOptions
from opwright.graph.passes import PASSES, optimise, passes_for
from opwright.graph.passes.rewriter import Rewriter, Rule
from opwright.graph.rounding import check_used
from opwright.graph.selection import select
from opwright.graph.state import KernelRun, ModelState, RunRecord
from opwright.graph.trace import input_key
from opwright.ops.contract.operator import Arrays, Infos
from opwright.runtime.call_plan import signature
from opwright.runtime.copying import contiguous
from opwright.runtime.plan_cache import PlanCache
from opwright.runtime.program import Shortcut

_MOST_PLANS = 32
_WARMING_SECONDS = 5
_WARMING_SIZE = 16

Inputs = Mapping[str, TensorLike] | Array | SupportsDLPack
Selection = str | Sequence[str] | None


class _Plan(NamedTuple):
    inputs: dict[str, tuple[str, Callable[[Array], Array]]]
    """The key and the conversion of each input, by the caller's name for it."""
    execution: Execution | ItemByItem
    shortcut: Shortcut | None = None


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
        self._state = ModelState(self.options.backend, passes_for(self.options.backend, passes), self.options.precision)
        self._plans: PlanCache[_Plan] = PlanCache(_MOST_PLANS, self._state.planning)
        self._shortcut: Shortcut | None = None
        self._executor = Executor(graph, self._state)
        on_host = self.options.backend in (Backend.AUTO, Backend.CPU)
        self._decoder = Decoder(graph, self._state) if graph.kv_cache and on_host else None
        self.trace = checked_trace(graph, self._state.folded)
        """Every node's own operations, unfused, at the shapes of `inputs`."""
        known = {name: it.info for name, it in graph.declared_outputs.items()} | dict(graph.declared)
        known |= {name: tensor.info for name, tensor in self.trace.tensors.items()}
        self.inputs: Infos = {name: known[name] for name in required_inputs(graph)}
        """A free axis shows a size that works, if a trial found one. `describe` tells which are free."""
        self.outputs: Infos = {name: known[name] for name in graph.outputs if name in known}
        """For inputs of those shapes. One is missing if only a run can tell its shape and the file is silent."""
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
            self._kernel_runs()
        counts = [class_count(info) for info in self.outputs.values()]
        classifier = len(counts) == 1 and max(next(iter(self.outputs.values())).shape, default=1) == counts[0]
        # An output that no trial reached may show a size in place of a free one.
        classifier = classifier and all(name in self.trace.tensors or not self._is_free(name) for name in self.outputs)
        if classifier:
            self.labels = fitted_labels(self.labels, counts[0])
        if self.labels and classifier and len(self.labels) != counts[0]:
            message = f"there are {len(self.labels)} labels, but the model gives {counts[0]} scores"
            if abs(len(self.labels) - counts[0]) == 1:
                message += "; one of them may start with a background class that the other lacks"
            message += f" (the first label is {quote(self.labels[0])})"
            raise refusal("label_count", "labels", message, counts[0], len(self.labels))
        if (options.mean or options.std or options.resize) and len(self.inputs) == 1:
            [(name, info)] = self.inputs.items()
            pictures.check_preprocessing(self.graph.inputs[name], pictures.picture_info(name, info, options), options)

    def _is_free(self, output: str) -> bool:
        declared = self.graph.declared_outputs.get(output)
        return bool(declared and (declared.any_rank or any(declared.free)))

    def run(self, inputs: Inputs, outputs: Selection = None, out: Arrays | None = None) -> Arrays:
        """The outputs by name. `outputs` picks other tensors: by name, by `#index`, or all with `*`.

        `out` holds arrays to write some of them into. Only a decoder's cache may be both an input and in `out`.
        A model with one input also takes a bare array. A decoder's caches may come back as read-only views.
        """
        if self._decoder and outputs is None and not out and isinstance(inputs, Mapping):
            return self._decoder.run(as_arrays(inputs), self._run)
        if (shortcut := self._shortcut) and outputs is None and not out:
            named = {self._only_input(): inputs} if type(inputs) is np.ndarray else inputs
            if type(named) is dict and (results := shortcut(named)):
                return results
        return self._run(inputs, outputs, out)

    def _run(self, inputs: Inputs, outputs: Selection = None, out: Arrays | None = None) -> Arrays:
        execution, arrays = self._prepare(inputs, outputs)
        return execution.run(arrays, out)

    def compute(
        self, inputs: Inputs, outputs: Selection = None, out: Arrays | None = None, profile: bool = False
    ) -> Result:
        """`run`, with the outputs' descriptions, the kernels, and optionally each node's time."""
        if self._batcher and not (outputs or out or profile) and isinstance(inputs, Mapping):
            arrays = as_arrays(inputs)
            key = tuple((name, it.shape, it.dtype) for name, it in arrays.items())
            if self._batchable.get(key, lambda: self._can_batch(arrays)):
                return self._batcher.submit(arrays, self._compute_batch)
        return self._compute(inputs, outputs, out, profile)

    def _can_batch(self, arrays: Arrays) -> bool:
        """Whether these are one item, and every batch of such items is known to keep them apart."""
        if not all(it.shape[:1] == (1,) and it.flags.c_contiguous for it in arrays.values()):
            return False
        infos = {it.name: it.info for it in match_inputs(self.graph, arrays).values()}
        as_given = all(info.shape == array.shape for info, array in zip(infos.values(), arrays.values()))
        are_free = all(self.graph.inputs[name].any_rank or 0 in self.graph.inputs[name].free for name in infos)
        return as_given and are_free and keeps_items_apart(self.graph, self._state, infos, self.graph.outputs, BATCHES)

    def _compute_batch(self, arrays: Arrays) -> Callable[[int], Result]:
        whole = self._compute(arrays, None, None, False)
        infos = {name: info.replace(shape=(1, *info.shape[1:])) for name, info in whole.infos.items()}
        return lambda index: Result(
            {name: array[index : index + 1].copy() for name, array in whole.arrays.items()}, infos, whole.kernels, []
        )

    def _compute(self, inputs: Inputs, outputs: Selection, out: Arrays | None, profile: bool) -> Result:
        execution, arrays = self._prepare(inputs, outputs)
        record = RunRecord([] if profile else None)
        results = execution.run(arrays, out, record)
        kernels = list(dict.fromkeys(it.kernel for it in record.kernel_runs if it.kernel != VIEW)) or [VIEW]
        times = node_times(self.graph, record.kernel_runs, record.seconds) if profile else []
        return Result(results, record.infos, kernels, times)

    def _prepare(self, inputs: Inputs, outputs: Selection) -> tuple[Execution | ItemByItem, Arrays]:
        (conversions, execution, shortcut), arrays = self._planned(inputs, outputs)
        if outputs is None:
            self._shortcut = shortcut
        converted = {}
        for name, array in arrays.items():
            key, convert = conversions[name]
            converted[key] = convert(array)
        return execution, converted

    def _planned(self, inputs: Inputs, outputs: Selection) -> tuple[_Plan, Arrays]:
        # Asking for a dict first spares the slow test for an abstract class.
        if not isinstance(inputs, (dict, Mapping)):
            inputs = {self._only_input(): inputs}
        arrays = as_arrays(inputs)
        selection = outputs if outputs is None or isinstance(outputs, str) else tuple(outputs)
        key = (selection, signature((), arrays))
        return self._plans.peek(key) or self._plans.get(key, partial(self._plan, arrays, selection)), arrays

    def _plan(self, arrays: Arrays, selection: Selection) -> _Plan:
        graph = self.graph
        wanted, matched = select(graph, selection), match_inputs(graph, arrays)
        conversions = {name: (input_key(it.name), it.convert) for name, it in matched.items()}
        infos = {it.name: it.info for it in matched.values()}
        batched, batch = fixed_batch_inputs(graph, infos)
        is_whole = len(batched) == len(infos)
        if not batched or (is_whole and keeps_items_apart(graph, self._state, infos, wanted.values(), [batch])):
            execution = Execution(self._executor, infos, wanted)
            if not all(it.convert is contiguous for it in matched.values()):
                return _Plan(conversions, execution)
            names = {key: name for name, (key, _) in conversions.items()}
            return _Plan(conversions, execution, execution.first.shortcut(names, arrays))
        item = Execution(self._executor, with_batch(infos, batched, 1), wanted)
        tensors = self.trace.tensors
        constant = [
            key
            for key, name in wanted.items()
            if name not in graph.outputs and name in tensors and tensors[name].is_constant
        ]
        return _Plan(conversions, ItemByItem(item, batched, batch, constant))

    def _only_input(self) -> str:
        if len(self.inputs) != 1:
            message = f"the model has {len(self.inputs)} inputs, so each needs its name: {quote(list(self.inputs))}"
            raise refusal("input_name", "inputs", message)
        return next(iter(self.inputs))

    def warm(self) -> None:
        """Plans, compiles and packs what runs need: at the shapes of `inputs`, and at longer free axes."""
        shown = {name: info.shape for name, info in self.inputs.items()}
        free = {name: self.graph.inputs[name].free for name in shown}
        longer = {
            name: tuple(
                max(size, _WARMING_SIZE) if axis and axis in free[name] else size for axis, size in enumerate(shape)
            )
            for name, shape in shown.items()
        }
        self._warm_at(shown, must_run=len(self.trace.operations) == len(self.graph.nodes))
        if longer != shown:
            self._warm_at(longer, must_run=False)

    def _warm_at(self, shapes: Mapping[str, tuple[int, ...]], must_run: bool) -> None:
        infos = {name: self.inputs[name].replace(shape=shape) for name, shape in shapes.items()}
        if sum(info.nbytes for info in infos.values()) > 1 << 30:
            return
        try:
            with time_limit(None if len(self.trace.operations) == len(self.graph.nodes) else _WARMING_SECONDS):
                self.run({name: np.zeros(info.shape, info.dtype.numpy) for name, info in infos.items()})
        except OpwrightError as error:
            # Sizes need not work, zeros need not be valid where values decide shapes, and a loop need not end.
            if must_run or error.status.code not in (Code.INVALID_ARGUMENT, Code.LIMIT_EXCEEDED):
                raise

    def memory(self, inputs: Inputs) -> tuple[int, int]:
        """The bytes of the arena for these inputs, and of the largest set of tensors that is alive at once."""
        execution = self._planned(inputs, None)[0].execution
        program = (execution.item if isinstance(execution, ItemByItem) else execution).first.program
        return program.arena_bytes, program.peak_live_bytes

    def working_bytes(self, inputs: Inputs, outputs: Selection = None) -> int:
        """The arena and the outputs of a run, up to the first value that decides shapes."""
        execution = self._planned(inputs, outputs)[0].execution
        if isinstance(execution, ItemByItem):
            return execution.item.first.program.arena_bytes + 2 * execution.batch * execution.item.output_bytes
        return execution.first.program.arena_bytes + execution.output_bytes

    def operations(self) -> list[Operation]:
        """What runs at the shapes of `inputs`, after the passes."""
        return self._optimised().operations

    def _optimised(self) -> Rewriter:
        undecided = [node for index, node in enumerate(self.graph.nodes) if index not in self.trace.operations]
        names = [*self.graph.outputs, *(name for node in undecided for name in node.inputs)]
        targets = [self.trace.tensors[name] for name in names if name in self.trace.tensors]
        return optimise(self.trace.builder, targets, (), self._state.passes)

    def _kernel_runs(self) -> list[KernelRun]:
        moved_bytes = sum(info.nbytes for info in (self.inputs | self.outputs).values())
        planned = plan_operations(self.graph, self._optimised(), self._state, moved_bytes)
        return [KernelRun(operation.sources, plan.kernel) for operation, plan in planned.items()]

    def describe(self) -> ModelDescription:
        return self._description

    @cached_property
    @collector_paused()
    def _description(self) -> ModelDescription:
        free = free_axes(self.trace, self._state.folded)
        return ModelDescription(
            format=self.graph.format,
            inputs=self.inputs,
            outputs=self.outputs,
            free_dimensions=[FreeDimension(tensor=name, axis=axis, name=label) for (name, axis), label in free.items()],
            shapes=named_shapes(self.trace, self.inputs | self.outputs, free),
            labels=len(self.labels),
            weight_bytes=sum(constant.info.nbytes for constant in self.graph.constants.values()),
            nodes=node_descriptions(self.trace, self._kernel_runs()),
            input_aliases=dict(self.graph.input_aliases),
            output_aliases=dict(self.graph.output_aliases),
            warnings=list(self.graph.warnings),
        )

    def top(self, result: Result, count: int = 5) -> list[list[Score]]:
        """For each batch item, the best classes of the result's first output."""
        name = next(iter(result.arrays))
        return top_scores(name, result.arrays[name], result.infos[name], count, self.labels)

    def picture(self, data: Bytes, name: str | None = None) -> Array:
        """A picture file as a batch of one for an input, with the model's preprocessing."""
        name = self._only_input() if name is None else input_name(self.graph, name)
        if name not in self.inputs:
            message = f"there is no input {quote(name)}{suggest(name, self.inputs)}"
            raise refusal("unknown_input", f"inputs.{name[:200]}", message)
        declared, info = self.graph.inputs[name], pictures.picture_info(name, self.inputs[name], self.options)
        pictures.check_preprocessing(declared, info, self.options)
        return pictures.preprocess(data, name, declared, info, self.options)
