"""explain on planted faults, random corruption, right outputs and public reports."""

import json
from collections.abc import Callable, Iterator

import numpy as np

import opwright
from support.faulty_kernels import FAMILIES, Array, Drawn, Random
from support.oracles.right_outputs import PEERS

Outcomes = Iterator[tuple[bool, str]]
"""Whether each case went as it should, and what it was."""


def _explain(drawn: Drawn, actual: Array, budget: float = 5) -> opwright.Diagnosis:
    return opwright.explain(drawn.operator, drawn.call, actual=actual, budget=budget, **drawn.inputs)


def _draws(seed: int, count: int) -> Iterator[tuple[Random, Callable[[Random], Drawn]]]:
    return ((np.random.default_rng([seed, index]), FAMILIES[index % len(FAMILIES)]) for index in range(count))


def _same(first: Array, second: Array) -> bool:
    return first.shape == second.shape and first.tobytes() == second.tobytes()


def injected(seed: int, count: int, faults_each: int, budget: float = 5) -> Outcomes:
    """The right cause must be among those listed, which all have the fewest changes and so are tied."""
    for random, family in _draws(seed + faults_each, count):
        while True:
            drawn = family(random)
            faults = set(random.choice(list(drawn.faults), faults_each, replace=False).tolist())
            with np.errstate(all="ignore"):
                actual = drawn.kernel(faults)
                # A fault that leaves no trace in the output is not there to be found.
                if not any(_same(actual, drawn.kernel(faults - {fault})) for fault in faults):
                    break
        diagnosis, kinds = _explain(drawn, actual, budget), {drawn.faults[fault] for fault in faults}
        right = any(set(cause.kinds) == kinds for cause in diagnosis.causes)
        yield right, f"{family.__name__} with {sorted(faults)}: {diagnosis.summary.splitlines()[0]}"


def corrupted(seed: int, count: int, budget: float = 5) -> Outcomes:
    """One value, a few or all, by a little or by a lot."""
    for random, family in _draws(seed, count):
        drawn = family(random)
        actual = drawn.kernel(set())
        places = random.choice(actual.size, random.choice([1, 3, actual.size // 4, actual.size]), replace=False)
        if actual.dtype.kind == "i":
            actual.flat[places] ^= random.integers(1, random.choice([2, 128]), len(places), np.int8)
        else:
            size = random.choice([0.01, 1]) * np.abs(actual).max()
            actual.flat[places] += size * random.choice([-1, 1], len(places)) * random.uniform(0.5, 1, len(places))
        diagnosis = _explain(drawn, actual, budget)
        yield diagnosis.verdict == "unexplained", f"{family.__name__}: {diagnosis.summary.splitlines()[0]}"


def faultless(seed: int, count: int) -> Outcomes:
    for random, family in _draws(seed, count):
        drawn = family(random)
        diagnosis = _explain(drawn, drawn.kernel(set()), 0)
        yield bool(diagnosis), f"{family.__name__}: {diagnosis.summary}"


def from_peer(peer: str, seed: int, count: int) -> Outcomes:
    for index in range(count):
        operator, call, inputs, output = PEERS[peer](np.random.default_rng([seed, index]), index)
        diagnosis = opwright.explain(operator, call, actual=output, budget=0, **inputs)
        yield bool(diagnosis), f"{peer}'s {operator} {json.dumps(call['params'])}: {diagnosis.summary}"


def reported() -> Outcomes:
    from support.reports import CASES, REPORTS, array_of

    for name, (operator, call, other, ports) in CASES.items():
        given = REPORTS[name]["inputs"]
        inputs = {ours: array_of(given[theirs]) for ours, theirs in (ports or {"input": next(iter(given))}).items()}
        if other:
            causes = opwright.explain(operator, call, actual=array_of(REPORTS[name]["other_answer"]), **inputs).causes
            yield bool(causes and causes[0].call and other.items() <= causes[0].call["params"].items()), name
