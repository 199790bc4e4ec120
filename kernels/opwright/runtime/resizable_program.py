"""A program whose tasks have symbolic sizes. For other sizes it only writes its table and its arena's offsets again.

Tasks with the same node, as in the layers of a transformer, form a group that is planned once. A group keeps a few
templates, each for the sizes that pass its guards, and calls its planner only for sizes that pass none.
"""

import copy
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import prod
from typing import Any, Self

import numpy as np

from opwright.backends.interface import VIEW
from opwright.core.dtypes import Array
from opwright.core.recording import Affine, Recording, Term, active_recording
from opwright.core.symbols import Symbol, affine, factors_of, free_size, pinned, value_at
from opwright.ops.contract.operator import Arrays, Node
from opwright.runtime.arena import Lifetime, Regions
from opwright.runtime.chains import is_worth_chaining
from opwright.runtime.encoding import STAGE, STEP_WORDS, EncodedSteps, Place, PlacedHostStep
from opwright.runtime.plan_template import TEMPORARIES, PlacedTemplate, PlanTemplate
from opwright.runtime.program import PackedWeights, Program, Task
from opwright.runtime.schedule import Schedule
from opwright.runtime.scheduled_program import ScheduledProgram, as_steps
from opwright.runtime.selection import make_program, plan_node
from opwright.runtime.signatures import info_at, infos_at, signature, with_sizes
from opwright.runtime.step_table import ARENA

_MOST_TEMPLATES = 16
_SYMBOLIC_TRIES = 4
# Planning for one shape alone finds chains, but takes as long as a few runs.
_RUNS_BEFORE_CHAINS = 6


@dataclass
class _Group:
    node: Node[Any]
    terms: Sequence[Term]
    """The program's terms on which the node depends. They are the free sizes of its templates."""
    tasks: list[int] = field(default_factory=list)
    templates: list[PlacedTemplate] = field(default_factory=list)
    """The last used comes first."""
    tries_left: int = _SYMBOLIC_TRIES
    """When too many templates in a row were tied to one size, it is planned on plain sizes, which is faster."""


class ResizableProgram(ScheduledProgram):
    """It is made inside the recording of its sizes. Only what `resized` gives can run."""

    def __init__(
        self,
        tasks: Sequence[Task],
        inputs: Sequence[str],
        outputs: Sequence[str],
        constants: Mapping[str, Array],
        packed: PackedWeights,
    ) -> None:
        views = [VIEW if task.node.operator.is_view else "" for task in tasks]
        super().__init__(tasks, inputs, outputs, constants, packed, views)
        self._tasks = tasks
        self._groups = self._grouped()
        self._terms: Sequence[int] = active_recording.get().values
        lifetimes = self._lifetimes()
        forms: dict[Affine, int] = {}
        self._size_of_buffer = np.array(
            [forms.setdefault(affine(it.nbytes), len(forms)) for it in lifetimes.values()], np.int64
        )
        self._sizes = list(forms)
        now = {key: life._replace(nbytes=value_at(life.nbytes, self._terms)) for key, life in lifetimes.items()}
        self._regions = Regions(now)
        position = {key: at for at, key in enumerate(lifetimes)}
        self._temporaries_at = [[position[index, TEMPORARIES] for index in group.tasks] for group in self._groups]
        self._by_rows: Sequence[int] = ()
        """The tasks that could be part of a chain."""
        self._runs = 0
        self._chained: Program | None = None

    def _grouped(self) -> list[_Group]:
        groups: dict[Hashable, _Group] = {}
        for index, task in enumerate(self._tasks):
            if not task.node.operator.is_view:
                constant = [port for port, name in task.inputs.items() if self._is_constant(name)]
                terms: dict[Term, int] = {}
                key = signature((task.node, constant), partial(_renumbered, terms))
                groups.setdefault((key, *terms), _Group(task.node, list(terms))).tasks.append(index)
        return list(groups.values())

    def _lifetimes(self) -> dict[Hashable, Lifetime]:
        lifetimes: dict[Hashable, Lifetime] = {}
        for index, task in enumerate(self._tasks):
            for root in filter(lifetimes.__contains__, map(self._root, task.inputs.values())):
                lifetimes[root] = lifetimes[root]._replace(last=index)
            if not task.node.operator.is_view:
                for name in task.outputs.values():
                    if name not in self._slots:
                        lifetimes[name] = Lifetime(self._infos[name].nbytes, index, index)
                lifetimes[index, TEMPORARIES] = Lifetime(0, index, index)
        return lifetimes

    def resized(self, terms: Sequence[int]) -> Self:
        """The program for these values of the recording's terms. One thread at a time may call this."""
        chosen = [self._template(group, [0, *[terms[it.index] for it in group.terms]]) for group in self._groups]
        sizes = np.array([terms[term] * scale + offset for term, scale, offset in self._sizes], np.int64)
        sizes, kernels = sizes[self._size_of_buffer], list(self.kernels)
        for group, temporaries_at, (placed, values) in zip(self._groups, self._temporaries_at, chosen):
            term, scale, offset = placed.template.temporary_bytes
            if nbytes := values[term] * scale + offset:
                sizes[temporaries_at] = nbytes
            for index in group.tasks:
                kernels[index] = placed.template.kernel
        offsets = self._regions.offsets(sizes)

        program = copy.copy(self)
        program.kernels, program._terms = kernels, terms
        program.arena_bytes = program.peak_live_bytes = int(offsets[-1])
        program._schedule = Schedule(self._encoded(chosen, offsets), program.arena_bytes, len(self._slots))
        program._by_rows = [group.tasks[0] for group, (it, _) in zip(self._groups, chosen) if it.template.runs_by_rows]
        program._allocate_outputs_as(infos_at({name: self._infos[name] for name in self._outputs}, terms))
        return program

    def _encoded(self, chosen: Sequence[tuple[PlacedTemplate, list[int]]], offsets: Array) -> EncodedSteps:
        written = [placed.native_steps(values, offsets) for placed, values in chosen]
        native = np.concatenate([np.empty((0, STEP_WORDS), np.int64), *[steps for steps, _ in written]])
        with_host = [(placed, values) for placed, values in chosen if placed.template.host_steps]

        def host(every: bool) -> list[PlacedHostStep]:
            steps = (step for placed, values in with_host for step in placed.host_steps(values, offsets, every))
            return sorted(steps, key=lambda step: step.stage)

        can_fault = any(step.on_fault for placed, _ in with_host for _, step in placed.template.host_steps)
        memory = [words for _, words in written], [placed for placed, _ in chosen]
        in_order = native[np.argsort(native[:, STAGE], kind="stable")]
        return EncodedSteps(in_order, host, can_fault, len(self._tasks), memory)

    def _template(self, group: _Group, given: list[int]) -> tuple[PlacedTemplate, list[int]]:
        """One that serves these values of the group's terms, and the values of its own terms."""
        for position, placed in enumerate(group.templates):
            if values := placed.template.formula.evaluate(given):
                group.templates.insert(0, group.templates.pop(position))
                group.tries_left = _SYMBOLIC_TRIES if group.tries_left > 0 else 0
                return placed, values
        try:
            placed, values = self._new_template(group, given, group.tries_left > 0)
        except Exception:
            # A planner may do what symbols cannot. If the fault is a real one, it comes again with plain sizes.
            placed, values = self._new_template(group, given, False)
            group.tries_left = 0
        group.templates[:] = placed, *group.templates[: _MOST_TEMPLATES - 1]
        return placed, values

    def _new_template(self, group: _Group, given: list[int], is_symbolic: bool) -> tuple[PlacedTemplate, list[int]]:
        with (recording := Recording()).active():
            sizes = dict(zip(group.terms, map(free_size, given[1:])))
            if not is_symbolic:
                sizes = {term: pinned(size) for term, size in sizes.items()}
            node = with_sizes(
                group.node, lambda it: prod(map(sizes.__getitem__, factors_of(it.term))) * it.scale + it.offset
            )
            plan, tasks = as_steps(plan_node(node)), [self._tasks[index] for index in group.tasks]
            packings = {name: it for name, it in plan.packings.items() if self._packs_constants(tasks[0], it)}
            tables = {name: Place.fixed(table) for name, table in plan.tables.items()} if packings else {}
            fixed: list[dict[str, Place]] = []
            for task in tasks:
                constant = [port for port, name in task.inputs.items() if self._is_constant(name)]
                places = {port: self._constant_place(task.inputs[port], node.inputs[port]) for port in constant}
                for name, packing in packings.items():
                    places[name] = Place.fixed(self._packed_weights(task, name, packing, places | tables)[1])
                fixed.append(places)
            template = PlanTemplate(node, plan, packings)
        if is_symbolic and group.terms and not all(step.any_size for _, step in template.host_steps):
            raise TypeError("a step in NumPy runs after the recording has ended")
        group.tries_left -= recording.pins > 0
        own = [self._places(template, index, constants) for index, constants in zip(group.tasks, fixed)]
        return PlacedTemplate(template, group.tasks, own), recording.values

    def _places(self, template: PlanTemplate, index: int, fixed: Mapping[str, Place]) -> list[Place]:
        task = self._tasks[index]
        roots = {port: self._root(name) for port, name in (*task.inputs.items(), *task.outputs.items())}

        def place(buffer: str) -> Place:
            if buffer in fixed:
                return fixed[buffer]
            if roots.get(buffer) in self._slots:
                return Place(self._slots[roots[buffer]], 0, None)
            return Place(ARENA, self._regions.index[roots.get(buffer, (index, TEMPORARIES))], None)

        return [*map(place, template.buffers)]

    def run(self, inputs: Arrays, out: Arrays | None = None, seconds: list[float] | None = None) -> Arrays:
        self._runs += 1
        if self._runs == _RUNS_BEFORE_CHAINS:
            outputs = (info_at(self._tasks[index].node.output, self._terms) for index in self._by_rows)
            self._chained = self._for_one_shape() if any(is_worth_chaining(it.nbytes) for it in outputs) else None
        return self._chained.run(inputs, out, seconds) if self._chained else super().run(inputs, out, seconds)

    def _for_one_shape(self) -> Program:
        tasks = [
            replace(task, node=with_sizes(task.node, partial(value_at, terms=self._terms))) for task in self._tasks
        ]
        plans = [plan_node(task.node) for task in tasks]
        return make_program(tasks, self._inputs, self._outputs, self._constants, self._packed, plans)


def _renumbered(terms: dict[Term, int], symbol: Symbol) -> Hashable:
    return symbol.scale, symbol.offset, *[terms.setdefault(factor, len(terms)) for factor in factors_of(symbol.term)]
