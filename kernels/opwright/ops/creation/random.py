"""Seeded random numbers, drawn as ONNX Runtime draws them: C++'s minstd_rand0 under the GNU library's distributions."""

import numpy as np

from opwright.core.dtypes import FLOATS, Array, DType
from opwright.core.params import Params
from opwright.core.rules import Rules
from opwright.core.schema import Choice, Int, Ints
from opwright.core.tensor import TensorInfo
from opwright.numerics.bounds import Bands
from opwright.numerics.rounding import round_to_float
from opwright.ops.contract.bounds import estimated
from opwright.ops.contract.operator import Arity, Arrays, Example, Infos, Node, Operator, Port, value_port
from opwright.ops.movement.base import check_sizes
from opwright.ops.registry import register

_MULTIPLIER, _MODULUS = 16807, 2**31 - 1


class Distribution(Choice):
    """uniform is from 0 up to but excluding 1. normal has a mean of 0 and a standard deviation of 1."""

    UNIFORM = "uniform"
    NORMAL = "normal"


class RandomParams(Params):
    distribution: Distribution = Distribution.UNIFORM
    seed: Int = 0
    """Its lowest 32 bits count."""
    scale: float = 1.0
    """Multiplies each draw."""
    offset: float = 0.0
    """Is added after the scale."""
    shape: Ints | None = None
    """Left out, it is the input's."""
    dtype: DType | None = None
    """A float type. Left out, it is the input's, or else float32."""


def _states(seed: int, count: int) -> Array:
    """Each round doubles the states that are known, by jumping that far ahead."""
    states = np.array([(seed % 2**32 % _MODULUS or 1) * _MULTIPLIER % _MODULUS], np.int64)
    while len(states) < count:
        states = np.concatenate(
            [states, states[: count - len(states)] * pow(_MULTIPLIER, len(states), _MODULUS) % _MODULUS]
        )
    return states[:count]


def _uniform(seed: int, count: int, dtype: type[np.floating]) -> Array:
    span = _MODULUS - 1
    if dtype is np.float32:
        draws = (_states(seed, count) - 1).astype(dtype) / dtype(span)
    else:
        low, high = (_states(seed, 2 * count) - 1).astype(dtype).reshape(count, 2).T
        draws = (low + high * span) / span**2
    return np.asarray(np.minimum(draws, np.nextafter(dtype(1), dtype(0))))


def _normal(seed: int, count: int, dtype: type[np.floating]) -> Array:
    """Marsaglia's polar method, which keeps the pairs that fall inside the unit circle."""
    pairs = 0
    while True:
        pairs = 2 * pairs or count * 2 // 3 + 16
        points = 2 * _uniform(seed, 2 * pairs, dtype).reshape(pairs, 2) - 1
        squares = (points * points).sum(1)
        kept = (squares > 0) & (squares <= 1)
        if 2 * kept.sum() >= count:
            factors = np.sqrt(-2 * np.log(squares[kept].astype(np.float64)) / squares[kept])
            return np.asarray(points[kept, ::-1] * factors[:, None]).reshape(-1)[:count]


class Random(Operator[RandomParams]):
    """Pseudo-random numbers. The seed decides them; they are those of ONNX Runtime's first run on Linux."""

    name = "random"
    aliases = ("RandomNormal", "RandomUniform", "rand", "randn")
    params = RandomParams
    inputs = (
        Port("input", "A tensor whose shape and type the output takes. Its values are not read.", Arity.OPTIONAL),
        value_port("shape"),
    )
    example = Example({"seed": 7}, {"input": {"shape": [2, 3], "dtype": "float32"}})

    def infer(self, rules: Rules, params: RandomParams) -> tuple[RandomParams, Infos]:
        like = rules.inputs.get("input")
        shape = like.shape if like and params.shape is None else params.shape
        rules.require(shape is not None, "required", "params.shape", "give params.shape, or an input")
        check_sizes(rules, "shape", shape or ())
        dtype = params.dtype or (like.dtype if like else DType.FLOAT32)
        message = f"the output must be one of {', '.join(FLOATS)}, not {dtype}"
        rules.require(dtype in FLOATS, "output_dtype", "params.dtype", message, ", ".join(FLOATS), dtype)
        output = TensorInfo.model_construct(shape=shape or (), dtype=dtype)
        return params.replace(shape=shape, dtype=dtype), {"output": output}

    def reference(self, node: Node[RandomParams], inputs: Arrays) -> Arrays:
        params, draw = node.params, _uniform if node.params.distribution is Distribution.UNIFORM else _normal
        draws = draw(params.seed, node.output.size, np.float64 if params.dtype is DType.FLOAT64 else np.float32)
        values = draws.astype(np.float64).reshape(node.output.shape) * params.scale + params.offset
        return {"output": round_to_float(np.asarray(values), node.output.dtype)}

    def work(self, node: Node[RandomParams]) -> int:
        return 16 * node.output.size

    def error_bound(self, node: Node[RandomParams], inputs: Arrays) -> Bands:
        return estimated(node, inputs, 16)


register("generating", Random())
