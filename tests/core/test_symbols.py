"""Symbolic sizes: whatever a recording computed holds for every size that passes its guards."""

import functools
import operator
import random

import numpy as np
import pytest

from opwright.core.recording import Recording
from opwright.core.symbols import affine, always_equal, free_size, is_symbol, larger, smaller, total, upper_bound

OPERATIONS = [
    *(operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod) * 2,
    *(min, max, smaller, larger),
    lambda a, b: a if a == b else b + 1,
    lambda a, b: a - 1 if a <= b else abs(b),
    lambda a, b: -(-a // b),
    lambda a, b: divmod(a, b)[1] if a else total([a, b, a]),
]


def program(seed, first, second):
    rng, values = random.Random(seed), [first, second]
    for _ in range(6):
        operands = [rng.choice(values) if rng.random() < 0.7 else rng.randint(-6, 12) for _ in range(2)]
        values.append(rng.choice(OPERATIONS)(*operands))
    return values


def recorded(function, *sizes):
    with (recording := Recording()).active():
        forms = [affine(value) for value in function(*map(free_size, sizes))]
    formula = recording.formula()

    def replay(*others):
        terms = formula.evaluate([0, *others])
        return terms and [terms[term] * scale + offset for term, scale, offset in forms]

    return replay


def test_random_arithmetic_is_repeated_exactly_or_not_at_all():
    rng, repeated = random.Random(0), 0
    for seed in range(1500):
        sizes = rng.randint(0, 14), rng.randint(0, 14)
        try:
            wanted = program(seed, *sizes)
        except ZeroDivisionError:
            continue
        replay = recorded(functools.partial(program, seed), *sizes)
        assert replay(*sizes) == wanted
        for _ in range(12):
            others = rng.randint(0, 14), rng.randint(0, 14)
            if (found := replay(*others)) is not None:
                repeated += others != sizes
                assert found == program(seed, *others)
    assert repeated > 5000


@pytest.mark.parametrize(
    "use",
    [
        int,
        float,
        hash,
        range,
        np.arange,
        np.sqrt,
        lambda n: n / 2,
        lambda n: [0] * n,
        lambda n: n.bit_length(),
        lambda n: np.array([n, 1]),
        lambda n: np.ones(2, np.float32) * n,
        lambda n: 1 << n,
        lambda n: n in {3, 4},
    ],
)
def test_any_other_use_gives_the_plain_answer_and_holds_for_that_size_alone(use):
    def using(size):
        assert repr(use(size)) == repr(use(7))
        return [size]

    replay = recorded(using, 7)
    assert replay(7) == [7] and replay(8) is None


def test_equal_sizes_are_one_symbol_however_they_were_computed():
    def check(batch, width):
        assert always_equal([batch * width * 384 // (12 * batch * 32)], [width])
        assert always_equal([(width + 2 - 3) // 2 + 1], [-(-width // 2)])
        assert not always_equal([batch], [width]) and is_symbol(width % 4) and not is_symbol(8 * width % 4)
        return [upper_bound(width), f"{width:,}" and width]

    assert recorded(check, 5, 5)(3, 4000) == [4096, 4000]


def test_a_cache_that_kept_a_symbol_still_serves_plain_sizes():
    doubled = functools.cache(lambda size, factor: size * factor)
    recorded(lambda size: [doubled(size, 2)], 7)
    assert doubled(7, 2) == 14 and doubled.cache_info().hits == 1
