"""Convolutions with few filters, between unreadable pages."""

import itertools

import numpy as np
import pytest

import opwright
from opwright.backends.cpu.target import LANES
from tests.cpu.harness import run_guarded
from tests.support import random_array

PADDINGS = ([[0, 0], [0, 0]], [[1, 0], [0, 2]], [[0, 2], [1, 0]])


@pytest.mark.parametrize(
    ("dtype", "layout", "activation"),
    [("float32", "NHWC", "relu"), ("float32", "NCHW", "relu"), ("float16", "NHWC", "tanh")],
)
def test_the_kernel_is_within_the_bound(dtype, layout, activation):
    rng = np.random.default_rng(0)
    windows = [(1, 1, 70, 1), (1, 3, 3, 33), (1, 1, 1, 64)] + [(2, 5, 5, 8)] * (LANES > 4)
    for (filters, high, wide, channels), padding, stride, more in itertools.product(
        windows, PADDINGS, (1, 2), (2, 140)
    ):
        shape = {"N": 2, "H": 2 * high + 1, "W": wide + more, "C": channels}
        arrays = {
            "input": random_array(rng, [shape[letter] for letter in layout], dtype),
            "weights": random_array(rng, (filters, channels, high, wide), dtype),
            "bias": random_array(rng, (filters,), dtype),
        }
        params = {
            "padding": padding,
            "strides": [3 - stride, stride],
            "dilations": [stride, 1],
            "weights_layout": "OIHW",
        }
        call = {"params": params | {"activation": {"function": activation}}, "inputs": {"input": {"layout": layout}}}
        actual = run_guarded("conv2d", call, "convolution_dots", **arrays)
        assert opwright.explain("conv2d", call, actual=actual, **arrays).verdict == "match"
