"""Writes steps as the words that native code reads."""

import struct
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from opwright.backends.cpu.plan import FAULT, NOWHERE, SCRATCH, Buffer, HostStep, Step
from opwright.core.dtypes import Array
from opwright.core.memory import address_of
from opwright.core.symbols import is_symbol
from opwright.core.tensor import TensorInfo
from opwright.runtime import step_table
from opwright.runtime.step_table import ABSOLUTE, ARENA, MOST_WORDS

FAULT_OFFSET = -8
"""FAULT is the word before the arena."""

# The columns of a native step's description.
STAGE, CODE, ITEMS, COST, SCRATCH_BYTES, WORD_COUNT, WORDS_AT, STEP_WORDS = range(8)


class Place(NamedTuple):
    """Where a buffer lies: an offset from one of a run's base addresses."""

    slot: int
    offset: int
    info: TensorInfo | None
    array: Array | None = None
    """The memory of an ABSOLUTE place, kept alive."""

    @classmethod
    def fixed(cls, array: Array, info: TensorInfo | None = None) -> "Place":
        return cls(ABSOLUTE, address_of(array), info, array)


class Stage(NamedTuple):
    steps: Sequence[Step | HostStep]
    places: Mapping[str, Place]


class PlacedHostStep(NamedTuple):
    stage: int
    position: int
    """How many of its stage's native steps come before it."""
    step: HostStep
    places: Mapping[str, Place]


class EncodedSteps(NamedTuple):
    native: Array
    """A row of STEP_WORDS for each, in order."""
    host: Callable[[bool], Sequence[PlacedHostStep]]
    """In order, with or without those that run only on a fault."""
    can_fault: bool
    stage_count: int
    memory: object
    """All that the steps point into, kept alive."""


def describe(step: Step, stage: int, block: Sequence[int], words_at: int) -> list[int]:
    assert len(block) <= 2 * MOST_WORDS
    return [stage, step.code.address, step.items, step.cost, step.scratch, len(block) // 2, words_at]


def encode(stages: Sequence[Stage]) -> EncodedSteps:
    described: list[int] = []
    blocks: list[int] = []
    host = []
    for index, (steps, places) in enumerate(stages):
        first = len(described)
        for step in steps:
            if isinstance(step, HostStep):
                host.append(PlacedHostStep(index, (len(described) - first) // STEP_WORDS, step, places))
            else:
                block = argument_words(step.arguments, places)
                described += describe(step, index, block, 8 * len(blocks))
                blocks += block
    native, words = np.array(described, np.int64).reshape(-1, STEP_WORDS), np.array(blocks, np.int64)
    native[:, WORDS_AT] += address_of(words)
    always = [it for it in host if not it.step.on_fault]
    return EncodedSteps(
        native, lambda every: host if every else always, len(always) < len(host), len(stages), (words, stages)
    )


@cache
def _float_fields(record: type) -> frozenset[int]:
    return frozenset(at for at, kind in enumerate(getattr(record, "__annotations__", {}).values()) if kind is float)


def argument_words(arguments: tuple[Any, ...], places: Mapping[str, Place]) -> list[int]:
    """The argument block, as a slot and a value for each word. A kernel sees the value plus the slot's base address."""
    words: list[int] = []
    floats = _float_fields(type(arguments))
    for at, value in enumerate(arguments):
        if at in floats:
            words += (ABSOLUTE, *struct.unpack("q", struct.pack("d", value)))
        elif type(value) is int or is_symbol(value):
            words += (ABSOLUTE, value)
        elif isinstance(value, tuple):
            words += argument_words(value, places)
        elif not isinstance(value, Buffer):
            words += (ABSOLUTE, value.address if hasattr(value, "address") else int(value))
        elif value.name == FAULT.name:
            words += (ARENA, FAULT_OFFSET)
        elif value.name in (SCRATCH.name, NOWHERE.name):
            words += (step_table.SCRATCH if value.name == SCRATCH.name else ABSOLUTE, value.offset)
        else:
            words += (places[value.name].slot, places[value.name].offset + value.offset)
    return words
