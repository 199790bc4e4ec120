"""A node's plan, made once on symbolic sizes and written out again for other sizes without its planner."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from opwright.backends.cpu.plan import HostStep, Plan, Step
from opwright.core.dtypes import Array
from opwright.core.memory import address_of, aligned_copy, aligned_size
from opwright.core.recording import active_recording
from opwright.core.symbols import affine
from opwright.ops.contract.operator import Node
from opwright.runtime.schedule import Place, argument_words
from opwright.runtime.step_table import ABSOLUTE, FIRST_EXTERNAL, MOST_WORDS

TEMPORARIES = "<temporaries>"
"""The one buffer in which all of a plan's temporaries lie."""
_OWN_WORDS = -1
"""In place of a slot: the words themselves, at whose end lie the tables of sizes."""


class StepWords(NamedTuple):
    """Where a step's argument block lies among the plan's words."""

    code: int
    start: int
    word_count: int


class PlanTemplate:
    """Its argument blocks name buffers by number, so that it serves every task that has the same node."""

    def __init__(self, node: Node[Any], plan: Plan, packed: Collection[str]) -> None:
        """It belongs to the active recording. `packed` names the packings that are made once, from constants."""
        self.kernel, self.runs_by_rows = plan.kernel, plan.by_rows is not None
        repacked = {name: it for name, it in plan.packings.items() if name not in packed}
        steps = [*(step for packing in repacked.values() for step in packing.steps), *plan.steps]

        infos = node.inputs | node.outputs | {name: plan.packings[name].info for name in packed}
        self.buffers = [TEMPORARIES, *infos]
        """The buffer that each slot from FIRST_EXTERNAL on stands for."""
        self.places = {name: Place(FIRST_EXTERNAL + at, 0, infos.get(name)) for at, name in enumerate(self.buffers)}
        self.tables = {name: Place.fixed(aligned_copy(table)) for name, table in plan.tables.items()}
        self.places |= self.tables
        temporary_bytes = 0
        for name, info in (plan.temporaries | {name: it.info for name, it in repacked.items()}).items():
            self.places[name] = Place(FIRST_EXTERNAL, temporary_bytes, info)
            temporary_bytes += aligned_size(info.nbytes)
        tables: list[int] = []
        for name, table in plan.size_tables.items():
            self.places[name] = Place(_OWN_WORDS, 8 * len(tables), None)
            tables += table

        self.steps: list[StepWords | HostStep] = []
        blocks: list[int] = []
        counts = [temporary_bytes]
        for step in steps:
            if isinstance(step, Step):
                words = argument_words(step.arguments, self.places)
                assert len(words) <= 2 * MOST_WORDS
                self.steps.append(StepWords(step.code.address, len(blocks), len(words) // 2))
                blocks += words
                counts += (step.items, step.cost, step.scratch)
            else:
                self.steps.append(step)
        self.has_host_steps = any(isinstance(step, HostStep) for step in steps)
        self.any_size = all(step.any_size for step in steps if isinstance(step, HostStep))
        self.slots = np.array(blocks[::2], np.int64)
        self._compile(blocks, tables, counts)

    def _compile(self, blocks: Sequence[int], tables: Sequence[int], counts: Sequence[int]) -> None:
        forms = [(0, 0, word) if type(word) is int else affine(word) for word in (*blocks, *tables)]
        # `words` appends their own address to the terms, so it is term -1.
        for at in np.flatnonzero(self.slots == _OWN_WORDS).tolist():
            forms[2 * at : 2 * at + 2] = (0, 0, ABSOLUTE), (-1, 1, 8 * len(blocks) + blocks[2 * at + 1])
        self._fixed = np.array([0 if term else offset for term, _, offset in forms], np.int64)
        self._varying_at = np.flatnonzero([term for term, _, _ in forms])
        self._varying = [form for form in forms if form[0]]
        self._counts = [*map(affine, counts)]
        self._has_tables, self._block_words = bool(tables), len(blocks)
        self.formula = active_recording.get().formula()

    def words(self, terms: list[int]) -> Array:
        """The argument blocks for these values of the formula's terms. Their base holds the tables of sizes."""
        words = self._fixed.copy()
        if self._has_tables:
            terms = [*terms, address_of(words)]
        words[self._varying_at] = [terms[term] * scale + offset for term, scale, offset in self._varying]
        return words[: self._block_words]

    def counts(self, terms: list[int]) -> list[int]:
        """The bytes of the temporaries, and then the items, cost and scratch of each native step."""
        return [int(terms[term] * scale + offset) for term, scale, offset in self._counts]
