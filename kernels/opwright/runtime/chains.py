"""Picks the layers that run together a row at a time, and makes one step of them. The results are the same bits."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

from opwright.backends.cpu.plan import INPUT, NOWHERE, OUTPUT, SCRATCH, Buffer, RowStep, Step
from opwright.core.memory import ALIGNMENT, aligned_size
from opwright.core.settings import settings
from opwright.runtime import step_table
from opwright.runtime.encoding import Place, Stage

# A thread's part of a smaller tensor stays in the second-level cache anyway.
_LEAST_TENSOR_BYTES = 512 << 10
# The rings and the weights share that cache, which is 512 KB on the smallest CPUs that we tune for.
_MOST_CHAIN_BYTES = 448 << 10
_MOST_REPEATED_ROWS = 1 / 8


class Candidate(NamedTuple):
    """A layer that can run by rows."""

    by_rows: RowStep
    output_bytes: int
    weight_bytes: int

    @property
    def row_bytes(self) -> int:
        return self.output_bytes // self.by_rows.step.items


def _ring_bytes(layers: Sequence[Candidate]) -> list[int]:
    """With a spare vector, since a reader may run over."""
    pairs = pairwise(layers)
    return [aligned_size(writer.row_bytes * reader.by_rows.ring_rows + ALIGNMENT) for writer, reader in pairs]


def is_worth_chaining(tensor_bytes: int) -> bool:
    return tensor_bytes >= settings().threads * _LEAST_TENSOR_BYTES


def _is_worth_it(layers: Sequence[Candidate]) -> bool:
    threads, shared_rows = settings().threads, 0
    for writer, reader in reversed(list(pairwise(layers))):
        height = reader.by_rows.height
        shared_rows = max(shared_rows * height.stride + height.span - height.stride, 0)
        if not reader.by_rows.ring_rows or not is_worth_chaining(writer.output_bytes):
            return False
        if shared_rows * (threads - 1) > _MOST_REPEATED_ROWS * writer.by_rows.step.items:
            return False
    fits = sum(_ring_bytes(layers)) + sum(layer.weight_bytes for layer in layers) <= _MOST_CHAIN_BYTES
    return fits and layers[-1].by_rows.step.items >= 2 * threads


def cut_into_chains(layers: Sequence[Candidate]) -> list[range]:
    """Of layers that each feed only the next: the chains that leave the fewest bytes in whole tensors."""
    from opwright.backends.cpu.kernels.chain import MOST_LINKS  # Numba loads only when something has a kernel.

    # For each count of layers: the bytes that they write, and where their last chain starts.
    best = [(0, 0)]
    for stop, layer in enumerate(layers, 1):
        starts = range(max(stop - MOST_LINKS, 0), stop)
        possible = (start for start in starts if start == stop - 1 or _is_worth_it(layers[start:stop]))
        best.append(min((best[start][0] + layer.output_bytes, start) for start in possible))
    chains, stop = [], len(layers)
    while stop:
        chains.append(range(best[stop][1], stop))
        stop = best[stop][1]
    return [chain for chain in reversed(chains) if len(chain) > 1]


def _renamed(value: Any, prefix: str) -> Any:
    if isinstance(value, tuple):
        return type(value)(*(_renamed(part, prefix) for part in value))
    if isinstance(value, Buffer) and value.name not in (SCRATCH.name, NOWHERE.name):
        return replace(value, name=prefix + value.name)
    return value


def _word_count(value: Any) -> int:
    return sum(map(_word_count, value)) if isinstance(value, tuple) else 1


def chained(layers: Sequence[Candidate], stages: Sequence[Stage]) -> Stage:
    """`stages` are the layers' own, with any place for the tensors between them."""
    from opwright.backends.cpu.kernels.chain import LINK_WORDS, ChainArgs, Link, chain

    steps = [layer.by_rows.step for layer in layers]
    places: dict[str, Place] = {}
    rows = steps[-1].items
    arguments: list[Any] = [ChainArgs(len(layers), rows, ranges := min(settings().threads, rows))]
    scratch = aligned_size(max(step.scratch for step in steps))
    for index, (layer, stage, ring_bytes) in enumerate(zip(layers, stages, [*_ring_bytes(layers), 0])):
        own, (step, height, ring_rows), prefix = dict(stage.places), layer.by_rows, f"{index} "
        block: Any = step.arguments
        link = Link(step.code, LINK_WORDS + _word_count(block), height, 0, 0, 0)
        if index:
            own[INPUT.name] = places[f"{index - 1} {OUTPUT.name}"]
            if ring_rows == 1:
                link = link._replace(source_row=layers[index - 1].row_bytes)
            else:
                block = block._replace(row_mask=ring_rows - 1)
        if ring_bytes:
            own[OUTPUT.name], scratch = Place(step_table.SCRATCH, scratch, None), scratch + ring_bytes
            link = link._replace(target_row=layer.row_bytes, target_mask=layers[index + 1].by_rows.ring_rows - 1)
        arguments += [link, _renamed(block, prefix)]
        places |= {prefix + name: place for name, place in own.items()}
    return Stage([Step(chain(), tuple(arguments), ranges, sum(step.cost for step in steps), scratch)], places)
