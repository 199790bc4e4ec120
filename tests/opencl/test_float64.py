"""float64 arithmetic in integers gives NumPy's bits."""

import numpy as np
import pytest

from opwright.backends.opencl import source
from opwright.backends.opencl.plan import Launch
from opwright.numerics.rounding import Rounding, round_to_integer
from tests.opencl.harness import rng

COUNT = 1 << 16
KERNEL = """
KERNEL evaluate(global const ulong *first, global const ulong *second, global ulong *target, Sizes given) {
    ulong a = first[get_global_id(0)], b = second[get_global_id(0)];
    switch (given.formula) { CASES }
}"""
FORMULAS = {
    "add": "f64_add(a, b)",
    "multiply": "f64_mul(a, b)",
    "divide": "f64_div(a, b)",
    "sqrt": "f64_sqrt(a)",
    "log1p": "f64_log1p(a)",
    "from_long": "f64_from_long(a)",
    "whole": "whole(a, b)",
    "quotient": "f64_from_float(exact_quotient(as_float((uint)a), as_float((uint)b)))",
}


@pytest.fixture
def evaluate(device, without_float64, monkeypatch):
    text = source._kernels("integers") + source.with_offsets(KERNEL)
    cases = " ".join(f"case {at}: target[get_global_id(0)] = {it}; break;" for at, it in enumerate(FORMULAS.values()))
    monkeypatch.setattr(source, "_kernels", lambda file: text)

    def run(name, a, b=None):
        launch = Launch("", "evaluate", {"CASES": cases}, (), {"formula": list(FORMULAS).index(name)}, COUNT // 256)
        result = np.empty(COUNT)
        with device.held():
            memories = [device.holding(it) for it in (a, a if b is None else b, result)]
            device.enqueue([device.bind(launch, memories)])
            device.download(result, memories[2])
        return result

    return run


def numbers(exponents=60):
    """With short significands too, whose sums and products are often exact or ties."""
    significands = rng.integers(1, 2**53, COUNT) >> rng.integers(0, 53, COUNT) | 1
    fractions = np.frexp(significands * rng.choice([-1, 1], COUNT))[0]
    return np.ldexp(fractions, rng.integers(-exponents, exponents, COUNT))


def test_arithmetic(evaluate):
    a, b = numbers(), numbers()
    a[:999], a[999:1099] = -b[:999] * (1 + rng.integers(-9, 9, 999) * 2.0**-52), 0
    for name in ("add", "multiply", "divide"):
        np.testing.assert_array_equal(evaluate(name, a, b), getattr(np, name)(a, b), name)
    np.testing.assert_array_equal(evaluate("sqrt", abs(a)), np.sqrt(abs(a)))
    np.testing.assert_allclose(evaluate("log1p", abs(a)), np.log1p(abs(a)), 1e-15)
    integers = rng.integers(-(2**63), 2**63, COUNT) >> rng.integers(0, 64, COUNT)
    np.testing.assert_array_equal(evaluate("from_long", integers), integers.astype(np.float64))


def test_rounding_to_integers(evaluate):
    a = numbers(12)
    for mode, rounding in enumerate(Rounding):
        found = evaluate("whole", a, np.full(COUNT, mode, np.int64)).view(np.int64)
        np.testing.assert_array_equal(found, round_to_integer(a, rounding))


def test_float32_quotients(evaluate):
    a, b = numbers().astype(np.float32), numbers().astype(np.float32)
    found = evaluate("quotient", *(it.view(np.uint32).astype(np.uint64) for it in (a, b)))
    np.testing.assert_array_equal(found, a / b)
