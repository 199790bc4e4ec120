"""A node's plan, made once on symbolic sizes and written out again for other sizes without its planner."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from opwright.backends.cpu.plan import HostStep, Plan
from opwright.core.dtypes import Array
from opwright.core.memory import address_of, aligned_copy, aligned_size
from opwright.core.recording import active_recording
from opwright.core.symbols import affine, value_at
from opwright.ops.contract.operator import Node
from opwright.runtime.encoding import STAGE, STEP_WORDS, WORDS_AT, Place, PlacedHostStep, argument_words, describe
from opwright.runtime.signatures import info_at
from opwright.runtime.step_table import ABSOLUTE, ARENA, FIRST_EXTERNAL

TEMPORARIES = "<temporaries>"
"""The one buffer in which all of a plan's temporaries lie."""
_OWN_WORDS = -1
"""In place of a slot: the template's own words."""


class PlanTemplate:
    """Its words are the tables of sizes, the argument blocks, and then the description of each native step.

    They name buffers by number, so that the template serves every task that has the same node.
    """

    def __init__(self, node: Node[Any], plan: Plan, packed: Collection[str]) -> None:
        """It belongs to the active recording. `packed` names the packings that are made once, from constants."""
        self.kernel, self.runs_by_rows = plan.kernel, plan.by_rows is not None
        repacked = {name: it for name, it in plan.packings.items() if name not in packed}
        infos = node.inputs | node.outputs | {name: plan.packings[name].info for name in packed}
        self.buffers = [TEMPORARIES, *infos]
        """The buffer that each slot from FIRST_EXTERNAL on stands for."""
        self.places = {name: Place(FIRST_EXTERNAL + at, 0, infos.get(name)) for at, name in enumerate(self.buffers)}
        self.places |= {name: Place.fixed(aligned_copy(table)) for name, table in plan.tables.items()}
        temporary_bytes = 0
        for_packing = {own: info for name, it in repacked.items() for own, info in it.buffers(name).items()}
        for name, info in (plan.temporaries | for_packing).items():
            self.places[name] = Place(FIRST_EXTERNAL, temporary_bytes, info)
            temporary_bytes += aligned_size(info.nbytes)
        self.temporary_bytes = affine(temporary_bytes)

        words: list[int] = []
        for name, table in plan.size_tables.items():
            self.places[name] = Place(_OWN_WORDS, 8 * len(words), None)
            words += table
        blocks_at, described = len(words), list[int]()
        self.host_steps: list[tuple[int, HostStep]] = []
        for step in (*(step for packing in repacked.values() for step in packing.steps), *plan.steps):
            if isinstance(step, HostStep):
                self.host_steps.append((len(described) // STEP_WORDS, step))
            else:
                block = argument_words(step.arguments, self.places)
                described += describe(step, 0, block, 8 * len(words))
                words += block
        self.slots_at, self.steps_at = np.arange(blocks_at, len(words), 2), len(words)

        forms = [(0, 0, word) if type(word) is int else affine(word) for word in (*words, *described)]
        self.fixed = np.array([0 if term else offset for term, _, offset in forms], np.int64)
        self.varying = [form for form in forms if form[0]]
        self.varying_at = np.flatnonzero([term for term, _, _ in forms])
        self.formula = active_recording.get().formula()


class PlacedTemplate:
    """A template for some tasks: a row of words for each, complete but for the sizes and the arena's offsets."""

    def __init__(self, template: PlanTemplate, tasks: Sequence[int], places: Sequence[Sequence[Place]]) -> None:
        """Each task has a place for each of the template's buffers. In the arena, its offset is a region's index."""
        self.template, self._tasks, self._places = template, tasks, places
        self._words = words = np.tile(template.fixed, (len(tasks), 1))
        words[:, template.steps_at + STAGE :: STEP_WORDS] = np.array(tasks)[:, None]

        slots = template.fixed[template.slots_at]
        at, buffers = template.slots_at[slots >= FIRST_EXTERNAL], slots[slots >= FIRST_EXTERNAL] - FIRST_EXTERNAL
        actual = np.array([[place[:2] for place in own] for own in places], np.int64)[:, buffers]
        actual_slots, offsets = actual[..., 0], actual[..., 1]
        words[:, at] = actual_slots
        words[:, at + 1] += np.where(actual_slots == ARENA, 0, offsets)
        starts = np.arange(len(tasks))[:, None] * words.shape[1]
        self._in_arena, self._regions = (starts + at + 1)[actual_slots == ARENA], offsets[actual_slots == ARENA]

        own = template.slots_at[slots == _OWN_WORDS]
        pointers = np.concatenate([own + 1, np.arange(template.steps_at + WORDS_AT, words.shape[1], STEP_WORDS)])
        words[:, own] = ABSOLUTE
        words[:, pointers] += 8 * starts
        self._pointers = (starts + pointers).ravel()
        self._last: tuple[object, tuple[Array, Array]] | None = None

    def native_steps(self, terms: Sequence[int], offsets: Array) -> tuple[Array, Array]:
        """The steps' descriptions, and the words that they point into. From token to token, most stay the same."""
        key = (*terms, offsets.tobytes())
        if self._last is None or self._last[0] != key:
            self._last = key, self._written(terms, offsets)
        return self._last[1]

    def _written(self, terms: Sequence[int], offsets: Array) -> tuple[Array, Array]:
        template, words = self.template, self._words.copy()
        if template.varying:
            words[:, template.varying_at] += [terms[term] * scale + offset for term, scale, offset in template.varying]
        flat = words.ravel()
        flat[self._in_arena] += offsets[self._regions]
        flat[self._pointers] += address_of(words)
        return words[:, template.steps_at :].reshape(-1, STEP_WORDS), words

    def host_steps(self, terms: Sequence[int], offsets: Array, every: bool) -> list[PlacedHostStep]:
        return [
            PlacedHostStep(task, position, step, self._host_places(places, terms, offsets))
            for position, step in self.template.host_steps
            if every or not step.on_fault
            for task, places in zip(self._tasks, self._places)
        ]

    def _host_places(self, actual: Sequence[Place], terms: Sequence[int], offsets: Array) -> dict[str, Place]:
        places = dict(self.template.places)
        for name, (slot, offset, info, _) in self.template.places.items():
            if slot >= FIRST_EXTERNAL:
                place = actual[slot - FIRST_EXTERNAL]
                start = int(offsets[place.offset]) if place.slot == ARENA else place.offset
                plain = info and info_at(info, terms)
                places[name] = Place(place.slot, start + value_at(offset, terms), plain, place.array)
        return places
