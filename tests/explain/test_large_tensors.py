"""Large tensors are taken in tiles, with the same answers, and the memory estimate follows the call."""

import numpy as np
import pytest

import opwright
from opwright.explain import tiles
from opwright.explain.memory import working_bytes
from support import arithmetic_kernels as kernels
from support.trials.arithmetic import FAULTS, HONEST, explained


@pytest.mark.parametrize("family", [kernels.conv2d, kernels.attention, kernels.layer_norm])
def test_tiles_give_the_same_verdicts(family, monkeypatch):
    monkeypatch.setattr(tiles, "TILE_VALUES", 1500)
    kernel = family(np.random.default_rng(0), np.float32, 90)
    actual = kernel.run(HONEST["in order"])
    assert explained(kernel, actual)
    actual.flat[-1] += 0.01
    assert explained(kernel, actual, 0).comparisons[0].differing == 1
    rounded = kernel.run(FAULTS["bfloat16 operands"].machine)
    assert explained(kernel, rounded).causes[0].changes == ["operands_rounded"]
    assert bool(explained(kernel, rounded, 0, precision="bfloat16")) is (family is not kernels.layer_norm)


def test_the_steps_of_an_integer_far_into_a_large_output():
    inputs = {
        "input": np.ones((400, 300), np.int8),
        "weights": np.ones((300, 300), np.int8),
        "bias": np.arange(300, dtype=np.int32),
    }
    call = {"backend": "reference", "outputs": {"output": {"dtype": "int32"}}}
    actual = opwright.compute("fully_connected", call, **inputs)
    actual[399, 250] = 0
    first = opwright.explain("fully_connected", call, actual=actual, budget=0, **inputs).comparisons[0].first
    assert [step.value for step in first.steps] == [300, 250, 550]


def test_the_estimate_counts_the_output_that_the_call_makes():
    inputs = {"a": np.zeros((4000, 1), np.float32), "b": np.zeros((1, 4000), np.float32)}
    output_bytes = 4 * 4000**2
    assert 5 * output_bytes < working_bytes("add", None, inputs, 4) < 20 * output_bytes
