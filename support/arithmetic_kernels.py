"""Float kernels in plain NumPy that share no code with Opwright, and whose arithmetic can be made faulty."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Array = NDArray[Any]
Random = np.random.Generator
BFLOAT16 = ml_dtypes.bfloat16


def _same(values: Array) -> Array:
    return values


def _pairwise(terms: Array) -> Array:
    return np.asarray(np.ascontiguousarray(terms).sum(-1, np.float32))


@dataclass(frozen=True)
class Machine:
    """Each step takes and gives float32. Sums run along the last axis."""

    operand: Callable[[Array], Array] = _same
    total: Callable[[Array], Array] = _pairwise
    result: Callable[[Array], Array] = _same


class Kernel(NamedTuple):
    operator: str
    call: dict[str, Any]
    inputs: dict[str, Array]
    formula: Callable[..., Array]
    """From a Machine and the inputs."""

    def run(self, machine: Machine) -> Array:
        wide = {port: it.astype(np.float32) for port, it in self.inputs.items()}
        with np.errstate(all="ignore"):
            return machine.result(self.formula(machine, **wide)).astype(next(iter(self.inputs.values())).dtype)


def cut_to(bits: int, *, nearest: bool) -> Callable[[Array], Array]:
    """Keeps this many significant bits of a float32."""
    spare = 24 - bits

    def cut(values: Array) -> Array:
        words = np.ascontiguousarray(values, np.float32).view(np.uint32)
        half = ((1 << spare - 1) - 1 + (words >> spare & 1)) * np.uint32(nearest)
        return np.asarray((words + half) >> spare << spare).view(np.float32)

    return cut


def running_sum(narrow: Callable[[Array], Array], block: int = 1) -> Callable[[Array], Array]:
    def total(terms: Array) -> Array:
        sums = np.zeros(terms.shape[:-1], np.float32)
        for start in range(0, terms.shape[-1], block):
            sums = narrow(sums + terms[..., start : start + block].sum(-1, np.float64)).astype(np.float32)
        return sums

    return total


def to_float16(values: Array) -> Array:
    return values.astype(np.float16)


def truncated_to_float32(values: Array) -> Array:
    return np.asarray(values.view(np.int64) >> 29 << 29).view(np.float64)


def _draw(random: Random, dtype: Any, **shapes: tuple[int, ...]) -> dict[str, Array]:
    mean = random.choice([0, 0, 1])
    return {port: random.normal(mean, 1, shape).astype(dtype) for port, shape in shapes.items()}


def _call(**params: Any) -> dict[str, Any]:
    return {"convention": "pytorch", "params": params}


def _products(machine: Machine, first: Array, second: Array) -> Array:
    return machine.total(machine.operand(first) * machine.operand(second))


def matmul(random: Random, dtype: Any, terms: int) -> Kernel:
    inputs = _draw(random, dtype, a=(2, 12, terms), b=(terms, 14))
    return Kernel("matmul", {}, inputs, lambda machine, a, b: _products(machine, a[..., None, :], b.T))


def fully_connected(random: Random, dtype: Any, terms: int) -> Kernel:
    def formula(machine: Machine, input: Array, weights: Array, bias: Array) -> Array:
        return np.asarray(np.maximum(_products(machine, input[:, None], weights) + bias, 0))

    inputs = _draw(random, dtype, input=(16, terms), weights=(32, terms), bias=(32,))
    return Kernel("fully_connected", _call(activation="relu"), inputs, formula)


def _patches(image: Array, padding: int, window: int = 3) -> Array:
    """[N, C, H, W, window, window]."""
    return sliding_window_view(np.pad(image, [(0, 0), (0, 0), (padding,) * 2, (padding,) * 2]), (window,) * 2, (2, 3))


def _convolved(machine: Machine, image: Array, weights: Array, padding: int) -> Array:
    rows = _patches(image, padding).transpose(0, 2, 3, 4, 5, 1)
    filters = weights.transpose(0, 2, 3, 1).reshape(len(weights), 1, 1, -1)
    return _products(machine, rows.reshape(len(image), 1, *rows.shape[1:3], -1), filters)


def conv2d(random: Random, dtype: Any, terms: int) -> Kernel:
    def formula(machine: Machine, input: Array, weights: Array, bias: Array) -> Array:
        return np.asarray(_convolved(machine, input, weights, 1) + bias[:, None, None])

    channels = max(terms // 9, 2)
    inputs = _draw(random, dtype, input=(1, channels, 7, 8), weights=(6, channels, 3, 3), bias=(6,))
    return Kernel("conv2d", _call(padding=1), inputs, formula)


def conv_transpose2d(random: Random, dtype: Any, terms: int) -> Kernel:
    def formula(machine: Machine, input: Array, weights: Array) -> Array:
        spread = np.pad(input, [(0, 0), (0, 0), (2, 2), (2, 2)])
        cells = _patches(spread, 0)[..., ::-1, ::-1].transpose(0, 2, 3, 4, 5, 1)
        filters = weights.transpose(1, 2, 3, 0).reshape(weights.shape[1], 1, 1, -1)
        return _products(machine, cells.reshape(1, 1, *cells.shape[1:3], -1), filters)

    channels = max(terms // 9, 2)
    return Kernel(
        "conv_transpose2d",
        _call(),
        _draw(random, dtype, input=(1, channels, 6, 6), weights=(channels, 5, 3, 3)),
        formula,
    )


def reduce(random: Random, dtype: Any, terms: int) -> Kernel:
    def formula(machine: Machine, input: Array) -> Array:
        return machine.total(machine.operand(input).swapaxes(1, 2)) / np.float32(terms)

    return Kernel("reduce", _call(kind="mean", axes=[1]), _draw(random, dtype, input=(16, terms, 20)), formula)


def pool2d(random: Random, dtype: Any, terms: int) -> Kernel:
    window = max(round(terms**0.5), 3)

    def formula(machine: Machine, input: Array) -> Array:
        cells = _patches(machine.operand(input), 0, window)
        return machine.total(cells.reshape(*cells.shape[:4], -1)) / np.float32(window**2)

    inputs = _draw(random, dtype, input=(2, 40, window + 1, window + 1))
    return Kernel("pool2d", _call(kind="avg", window=window, strides=1), inputs, formula)


def softmax(random: Random, dtype: Any, terms: int) -> Kernel:
    def formula(machine: Machine, input: Array) -> Array:
        powers = np.exp(machine.operand(input) - input.max(-1, keepdims=True))
        return np.asarray(powers / machine.total(powers)[..., None])

    return Kernel("softmax", _call(axis=-1), _draw(random, dtype, input=(24, terms)), formula)


def layer_norm(random: Random, dtype: Any, terms: int) -> Kernel:
    def formula(machine: Machine, input: Array, gamma: Array, beta: Array) -> Array:
        values = machine.operand(input)
        centred = values - machine.total(values)[..., None] / terms
        return np.asarray(centred / np.sqrt(machine.total(centred**2)[..., None] / terms + 1e-5) * gamma + beta)

    return Kernel(
        "layer_norm", _call(), _draw(random, dtype, input=(24, terms), gamma=(terms,), beta=(terms,)), formula
    )


def rms_norm(random: Random, dtype: Any, terms: int) -> Kernel:
    def formula(machine: Machine, input: Array) -> Array:
        values = machine.operand(input)
        return np.asarray(values / np.sqrt(machine.total(values**2)[..., None] / terms + 1e-6))

    return Kernel("rms_norm", _call(epsilon=1e-6), _draw(random, dtype, input=(24, terms)), formula)


def attention(random: Random, dtype: Any, terms: int) -> Kernel:
    def formula(machine: Machine, query: Array, key: Array, value: Array) -> Array:
        scores = machine.operand(query) @ machine.operand(key).repeat(2, 1).swapaxes(2, 3) / np.float32(4)
        powers = np.exp(scores - scores.max(-1, keepdims=True))
        weights = powers / powers.sum(-1, keepdims=True)
        return _products(machine, weights[..., None, :], value.repeat(2, 1).swapaxes(2, 3)[:, :, None])

    inputs = _draw(random, dtype, query=(1, 4, 9, 16), key=(1, 2, terms, 16), value=(1, 2, terms, 16))
    return Kernel("attention", _call(), inputs, formula)


PRODUCTS = (matmul, fully_connected, conv2d, conv_transpose2d, attention)
FAMILIES = (*PRODUCTS, reduce, pool2d, softmax, layer_norm, rms_norm)
