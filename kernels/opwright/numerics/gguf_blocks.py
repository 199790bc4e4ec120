"""The block formats of GGUF files. Each decoder takes one block a row, as bytes, and works in float32."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from opwright.core.dtypes import Array

_NONLINEAR = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], np.int16)
_TWICE_E2M1 = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12], np.int16)


def _fields(packed: Array, bits: int, run: int) -> Array:
    """For each `run` of bytes in turn: the lowest field of all its bytes, then the next field, and so on."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    fields = (packed.reshape(len(packed), -1, 1, run) >> shifts) & (2**bits - 1)
    return np.asarray(fields, np.int16).reshape(len(packed), -1)


def _half(blocks: Array, start: int) -> Array:
    return blocks[:, start : start + 2].copy().view("<f2").astype(np.float32)


def _scaled(steps: Array, scales: Array, offsets: Array | None = None) -> Array:
    """Each scale and offset serves an equal share of its block."""
    values = steps.reshape(*scales.shape, -1) * scales[..., None]
    return np.asarray(values if offsets is None else values + offsets[..., None])


def _five_bits(blocks: Array, start: int) -> Array:
    return np.asarray(_fields(blocks[:, start : start + 4], 1, 1) << 4 | _fields(blocks[:, start + 4 :], 4, 16))


def _q2_k(blocks: Array) -> Array:
    scales, minima = blocks[:, :16] & 15, blocks[:, :16] >> 4
    return _scaled(_fields(blocks[:, 16:80], 2, 32), _half(blocks, 80) * scales, -_half(blocks, 82) * minima)


def _q3_k(blocks: Array) -> Array:
    steps = _fields(blocks[:, :32], 1, 32) << 2 | _fields(blocks[:, 32:96], 2, 32)
    scales = _fields(blocks[:, 104:108], 2, 4) << 4 | _fields(blocks[:, 96:104], 4, 8)
    return _scaled(steps - 4, _half(blocks, 108) * (scales - 32))


def _with_six_bit_scales(blocks: Array, steps: Array) -> Array:
    """Of eight scales and eight minima, the last four of each keep their top bits above the first four."""
    scales, minima, rest = blocks[:, 4:8], blocks[:, 8:12], blocks[:, 12:16]
    scales = np.hstack([scales & 63, scales >> 6 << 4 | rest & 15])
    minima = np.hstack([minima & 63, minima >> 6 << 4 | rest >> 4])
    return _scaled(steps, _half(blocks, 0) * scales, -_half(blocks, 2) * minima)


def _q5_k(blocks: Array) -> Array:
    return _with_six_bit_scales(blocks, _fields(blocks[:, 16:48], 1, 32) << 4 | _fields(blocks[:, 48:], 4, 32))


def _q6_k(blocks: Array) -> Array:
    steps = _fields(blocks[:, 128:192], 2, 32) << 4 | _fields(blocks[:, :128], 4, 64)
    return _scaled(steps - 32, _half(blocks, 208) * blocks[:, 192:208].astype(np.int8))


def _iq4_xs(blocks: Array) -> Array:
    scales = _fields(blocks[:, 2:4], 2, 1) << 4 | _fields(blocks[:, 4:8], 4, 1)
    return _scaled(_NONLINEAR[_fields(blocks[:, 8:], 4, 16)], _half(blocks, 0) * (scales - 32))


def _mxfp4(blocks: Array) -> Array:
    half_scales = np.ldexp(np.float32(1), blocks[:, :1].astype(np.int32) - 128)
    return _scaled(_TWICE_E2M1[_fields(blocks[:, 1:], 4, 16)], half_scales)


class BlockFormat(NamedTuple):
    values: int
    nbytes: int
    decode: Callable[[Array], Array]


BLOCK_FORMATS = {
    "q4_0": BlockFormat(32, 18, lambda it: _scaled(_fields(it[:, 2:], 4, 16) - 8, _half(it, 0))),
    "q4_1": BlockFormat(32, 20, lambda it: _scaled(_fields(it[:, 4:], 4, 16), _half(it, 0), _half(it, 2))),
    "q5_0": BlockFormat(32, 22, lambda it: _scaled(_five_bits(it, 2) - 16, _half(it, 0))),
    "q5_1": BlockFormat(32, 24, lambda it: _scaled(_five_bits(it, 4), _half(it, 0), _half(it, 2))),
    "q8_0": BlockFormat(32, 34, lambda it: _scaled(it[:, 2:].astype(np.int8), _half(it, 0))),
    "q8_1": BlockFormat(32, 36, lambda it: _scaled(it[:, 4:].astype(np.int8), _half(it, 0))),
    "q2_k": BlockFormat(256, 84, _q2_k),
    "q3_k": BlockFormat(256, 110, _q3_k),
    "q4_k": BlockFormat(256, 144, lambda it: _with_six_bit_scales(it, _fields(it[:, 16:], 4, 32))),
    "q5_k": BlockFormat(256, 176, _q5_k),
    "q6_k": BlockFormat(256, 210, _q6_k),
    "q8_k": BlockFormat(256, 292, lambda it: _scaled(it[:, 4:260].astype(np.int8), it[:, :4].copy().view("<f4"))),
    "iq4_nl": BlockFormat(32, 18, lambda it: _scaled(_NONLINEAR[_fields(it[:, 2:], 4, 16)], _half(it, 0))),
    "iq4_xs": BlockFormat(256, 136, _iq4_xs),
    "tq2_0": BlockFormat(256, 66, lambda it: _scaled(_fields(it[:, :64], 2, 32) - 1, _half(it, 64))),
    "mxfp4": BlockFormat(32, 17, _mxfp4),
}
