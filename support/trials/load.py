"""Many clients send requests of mixed sizes, and every answer is checked."""

from typing import NamedTuple

import numpy as np

import opwright
from opwright.files.npy import npy_bytes

CALL = {"convention": "tflite", "params": {"kind": "max", "window": 3, "strides": 2, "padding": "same_upper"}}

SHARES = {(1, 8, 8, 16): 80, (1, 40, 40, 16): 14, (1, 56, 56, 48): 5, (1, 112, 112, 64): 0.8, (8, 112, 112, 64): 0.2}
"""4 KB, 100 KB, 600 KB, 3.2 MB and 25.7 MB, in per cent of the requests."""

QUOTA = 2 * 10**9

_INPUTS_A_SHAPE = 3


class Case(NamedTuple):
    body: bytes
    answer: bytes
    share: float


def make_cases(shares: dict[tuple[int, ...], float]) -> list[Case]:
    """Several inputs for each shape, so that an answer sent to the wrong client shows."""
    rng, cases = np.random.default_rng(0), []
    for shape, share in shares.items():
        for _ in range(_INPUTS_A_SHAPE):
            x = rng.standard_normal(shape, np.float32)
            y = np.concatenate(
                [opwright.compute("pool2d", {**CALL, "backend": "reference"}, input=it[None]) for it in x]
            )
            cases.append(Case(npy_bytes(x), npy_bytes(y), share))
    return cases
