"""A program whose tasks have symbolic sizes. For other sizes it only writes its table and its arena's offsets again.

Tasks with the same node, as in the layers of a transformer, form a group that is planned once. A group keeps a few
templates, each for the sizes that pass its guards, and calls its planner only for sizes that pass none.
"""

import copy
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np

from opwright.backends.cpu.plan import HostStep
from opwright.backends.interface import VIEW
from opwright.core.dtypes import Array
from opwright.core.memory import address_of
from opwright.core.recording import Recording, Term, active_recording
from opwright.core.symbols import Symbol, affine, factors_of, free_size, pinned, value_at
from opwright.ops.contract.operator import Arrays, Node
from opwright.runtime.arena import Lifetime, Regions
from opwright.runtime.chains import is_worth_chaining
from opwright.runtime.plan_template import TEMPORARIES, PlanTemplate
from opwright.runtime.program import PackedWeights, Program, Task
from opwright.runtime.schedule import EncodedStep, Place, Schedule, Stage
from opwright.runtime.scheduled_program import ScheduledProgram, as_steps
from opwright.runtime.selection import make_program, plan_node
from opwright.runtime.signatures import signature, with_sizes
from opwright.runtime.step_table import ABSOLUTE, ARENA, FIRST_EXTERNAL

_MOST_TEMPLATES = 16
_SYMBOLIC_TRIES = 4
# Planning for one shape alone finds chains, but takes as long as a few runs.
_RUNS_BEFORE_CHAINS = 6


class _Placed(NamedTuple):
    """A template's buffers, as they lie for one task."""

    places: Sequence[Place]
    """For each of the template's buffers. In the arena, the offset is the index of a region."""
    additions: Array
    """What is added to each word, besides the offset of a region."""
    regions: Array
    """The region whose offset is added to each word. Region 0 is empty, and starts at 0."""


class _Choice(NamedTuple):
    """The template that a task gets at some sizes."""

    task: int
    template: PlanTemplate
    placed: _Placed
    terms: list[int]
    counts: list[int]


@dataclass
class _Group:
    node: Node[Any]
    terms: Sequence[Term]
    """The program's terms on which the node depends. They are the free sizes of its templates."""
    tasks: list[int] = field(default_factory=list)
    templates: list[tuple[PlanTemplate, list[_Placed]]] = field(default_factory=list)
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
        self._sizes = [affine(life.nbytes) for life in lifetimes.values()]
        now = {key: life._replace(nbytes=value_at(life.nbytes, self._terms)) for key, life in lifetimes.items()}
        self._regions = Regions(now)
        self._temporaries_at = {key[0]: at for at, key in enumerate(lifetimes) if isinstance(key, tuple)}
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
        sizes = [terms[term] * scale + offset for term, scale, offset in self._sizes]
        chosen: list[_Choice] = []
        blocks: list[Array] = [np.empty(0, np.int64)]
        for group in self._groups:
            template, placements, values = self._template(group, [0, *(terms[it.index] for it in group.terms)])
            counts = template.counts(values)
            blocks += [template.words(values)] * len(placements)
            for index, placed in zip(group.tasks, placements):
                sizes[self._temporaries_at[index]] = counts[0]
                chosen.append(_Choice(index, template, placed, values, counts))
        offsets = self._regions.offsets(sizes)
        words = np.concatenate(blocks)
        if chosen:
            words += np.concatenate([it.placed.additions for it in chosen])
            words += offsets[np.concatenate([it.placed.regions for it in chosen])]

        program = copy.copy(self)
        stages, kernels = [Stage((), {})] * len(self._tasks), list(self.kernels)
        address, memory = (
            address_of(words),
            (words, blocks, [it.template for it in chosen], [it.placed for it in chosen]),
        )
        for (index, template, placed, values, counts), block in zip(chosen, blocks[1:]):
            places = _host_places(template, placed, values, offsets) if template.has_host_steps else {}
            stages[index], kernels[index] = Stage(_steps(template, counts, address, memory), places), template.kernel
            address += block.nbytes
        program.kernels, program._terms = kernels, terms
        program.arena_bytes = program.peak_live_bytes = int(offsets[-1])
        program._schedule = Schedule(stages, program.arena_bytes, len(self._slots))
        program._by_rows = [it.task for it in chosen if it.template.runs_by_rows]
        program._allocate_outputs_as({name: program._plain(self._infos[name]) for name in self._outputs})
        return program

    _by_rows: Sequence[int] = ()
    """The tasks that could be part of a chain."""

    def _plain(self, value: Any) -> Any:
        return with_sizes(value, lambda symbol: value_at(symbol, self._terms))

    def _template(self, group: _Group, given: list[int]) -> tuple[PlanTemplate, list[_Placed], list[int]]:
        for position, (template, placements) in enumerate(group.templates):
            if values := template.formula.evaluate(given):
                group.templates.insert(0, group.templates.pop(position))
                group.tries_left = _SYMBOLIC_TRIES if group.tries_left > 0 else 0
                return template, placements, values
        try:
            template, placements, values = self._new_template(group, given, group.tries_left > 0)
        except Exception:
            # A planner may do what symbols cannot. If the fault is a real one, it comes again with plain sizes.
            template, placements, values = self._new_template(group, given, False)
            group.tries_left = 0
        group.templates[:] = (template, placements), *group.templates[: _MOST_TEMPLATES - 1]
        return template, placements, values

    def _new_template(
        self, group: _Group, given: list[int], is_symbolic: bool
    ) -> tuple[PlanTemplate, list[_Placed], list[int]]:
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
        if not template.any_size and is_symbolic and group.terms:
            raise TypeError("a step in NumPy runs after the recording has ended")
        group.tries_left -= recording.pins > 0
        return template, [self._placed(template, *pair) for pair in zip(group.tasks, fixed)], recording.values

    def _placed(self, template: PlanTemplate, index: int, fixed: Mapping[str, Place]) -> _Placed:
        task = self._tasks[index]
        roots = {port: self._root(name) for port, name in (*task.inputs.items(), *task.outputs.items())}

        def place(buffer: str) -> Place:
            if buffer in fixed:
                return fixed[buffer]
            if roots.get(buffer) in self._slots:
                return Place(self._slots[roots[buffer]], 0, None)
            return Place(ARENA, self._regions.index[roots.get(buffer, (index, TEMPORARIES))], None)

        places = [*map(place, template.buffers)]
        # For each slot of the template: the change to the slot, the change to the value, and the region.
        changes = np.zeros((FIRST_EXTERNAL + len(places), 3), np.int64)
        changes[FIRST_EXTERNAL:] = [
            (it.slot - slot, it.offset * (it.slot == ABSOLUTE), it.offset * (it.slot == ARENA))
            for slot, it in enumerate(places, FIRST_EXTERNAL)
        ]
        by_word = changes[np.maximum(template.slots, ABSOLUTE)]
        return _Placed(places, by_word[:, :2].ravel(), (by_word[:, 2:] * (0, 1)).ravel())

    def run(self, inputs: Arrays, out: Arrays | None = None, seconds: list[float] | None = None) -> Arrays:
        self._runs += 1
        if self._runs == _RUNS_BEFORE_CHAINS:
            outputs = (self._plain(self._tasks[index].node.output) for index in self._by_rows)
            self._chained = self._for_one_shape() if any(is_worth_chaining(it.nbytes) for it in outputs) else None
        return self._chained.run(inputs, out, seconds) if self._chained else super().run(inputs, out, seconds)

    def _for_one_shape(self) -> Program:
        tasks = [replace(task, node=self._plain(task.node)) for task in self._tasks]
        plans = [plan_node(task.node) for task in tasks]
        return make_program(tasks, self._inputs, self._outputs, self._constants, self._packed, plans)


def _renumbered(terms: dict[Term, int], symbol: Symbol) -> Hashable:
    return symbol.scale, symbol.offset, *[terms.setdefault(factor, len(terms)) for factor in factors_of(symbol.term)]


def _steps(template: PlanTemplate, counts: list[int], address: int, memory: object) -> list[EncodedStep | HostStep]:
    steps: list[EncodedStep | HostStep] = []
    at = 1
    for step in template.steps:
        if isinstance(step, HostStep):
            steps.append(step)
        else:
            items, cost, scratch = counts[at : at + 3]
            steps.append(
                EncodedStep(step.code, items, cost, scratch, step.word_count, address + 8 * step.start, memory)
            )
            at += 3
    return steps


def _host_places(template: PlanTemplate, placed: _Placed, terms: list[int], offsets: Array) -> dict[str, Place]:
    places = dict(template.tables)
    for name, (slot, offset, info, _) in template.places.items():
        if slot >= FIRST_EXTERNAL:
            actual = placed.places[slot - FIRST_EXTERNAL]
            start = int(offsets[actual.offset]) if actual.slot == ARENA else actual.offset
            plain = info and info.replace(shape=tuple([value_at(size, terms) for size in info.shape]))
            places[name] = Place(actual.slot, start + value_at(offset, terms), plain, actual.array)
    return places
