"""One attempt at a case: a partial Call, and the choices that complete it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any, TypeVar

import numpy as np

from opwright.core.call import Call, Convention, TensorSpec
from opwright.core.dtypes import EIGHT_BIT, DType
from opwright.core.layouts import Layout
from opwright.core.params import convention_defaults
from opwright.core.settings import settings
from opwright.core.status import Code, parse, refusal
from opwright.core.tensor import Quantization, TensorInfo
from opwright.ops.contract.operator import Arrays, Infos, Node, Operator
from opwright.testing.recipes.limits import Limits

V = TypeVar("V")
UNSTATED = TensorSpec.model_construct()
# One below, at and one above each vector width.
_ROUND_VECTORS: tuple[int, ...] = (1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 63, 64, 65, 127, 128, 129)
_ROUND_VECTORS += (255, 256, 257, 384, 511, 512, 513, 768, 1023, 1024, 1025, 2048, 4095, 4096, 4097, 8192, 11008, 14336)
HALF_AND_SINGLE = (DType.FLOAT32, DType.FLOAT32, DType.FLOAT16, DType.BFLOAT16)


class Unsuitable(Exception):
    """The choices so far make a poor case, so that another attempt is better."""


@dataclass
class Draft:
    """Every method gives what the call states, if it does, and draws only otherwise."""

    operator: Operator[Any]
    call: Call
    given: dict[str, Any]
    """The stated parameters, parsed."""
    limits: Limits
    random: Random
    growth: float
    """From near 0 for the first case to 1."""
    boldness: float
    """From 1 for the first attempt to 0 for the last ones, which only try to be valid."""
    params: dict[str, Any] = field(default_factory=dict)
    inputs: Infos = field(default_factory=dict)
    outputs: dict[str, dict[str, Any]] = field(default_factory=dict)
    arrays: Arrays = field(default_factory=dict)
    aims: list[str] = field(default_factory=list)
    """What is special about the values, as words that follow "when"."""

    def __post_init__(self) -> None:
        self.numbers = np.random.default_rng(self.random.getrandbits(64))

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def pick(self, *options: V) -> V:
        return self.random.choice(options)

    def between(self, least: int, most: int) -> int:
        return self.random.randint(least, max(least, most))

    def prefer(self, holds: object) -> None:
        if not holds and self.boldness:
            raise Unsuitable

    def stated(self, port: str = "input") -> TensorSpec:
        return self.call.inputs.get(port, UNSTATED)

    @property
    def stated_output(self) -> TensorSpec:
        return self.call.outputs.get("output", UNSTATED)

    def param(self, name: str, drawn: Any) -> Any:
        """A stated convention settles the parameters on which conventions differ, but not a window's strides."""
        if name in self.given:
            return self.given[name]
        if self.call.convention and name != "strides" and name in (known := convention_defaults(self.operator.params)):
            return known[name][self.call.convention]
        self.params[name] = drawn
        return drawn

    def per_axis(self, name: str, count: int, draw: Callable[[], Any]) -> Any:
        """A value for each axis, often the same one; or the keyword that the call states."""
        values = self.param(name, (draw(),) * count if self.chance(0.35) else tuple(draw() for _ in range(count)))
        return (values * count)[:count] if isinstance(values, tuple) and values else values

    def batch(self) -> int:
        return 1 if self.chance(0.6) else self.between(1, self.limits.max_batch)

    def size(self, most: int = 20) -> int:
        most = self.limits.max_size or most
        return 1 if self.chance(0.12) else self.between(1, min(most, 3 + round(most * self.growth)))

    def channels(self, share: int = 1) -> int:
        """`share` is by how much the count will be multiplied."""
        multiple, limit = self.limits.channel_multiple, self.limits.max_channels // share
        most = max(min(limit, 4 + round(limit * self.growth)), 1)
        count = self.pick(*(it for it in _ROUND_VECTORS if it <= most)) if self.chance(0.8) else self.between(1, most)
        return multiple * max(min(-(-count // multiple), limit // multiple), 1)

    def window(self) -> int:
        most = self.limits.max_window or 7
        return min(self.pick(1, 2, 2, 3, 3, self.between(1, 3 + round(most * self.growth))), most)

    def dtype(self, port: str = "input", options: Sequence[DType] = ()) -> DType:
        usual: Sequence[DType] = (DType.FLOAT32, DType.FLOAT32, DType.FLOAT16, *EIGHT_BIT)
        if self.call.convention is Convention.TFLITE:
            usual = (DType.FLOAT32, DType.INT8, *EIGHT_BIT)
        return self.stated(port).dtype or self.pick(*(options or usual))

    def layout(self, spatial_rank: int = 2) -> Layout:
        """A stated shape or convention means the convention's own layout."""
        settled = self.call.convention or self.stated().shape is not None or self.stated_output.shape is not None
        last = self.call.convention is Convention.TFLITE if settled else self.chance(0.6)
        return self.stated().layout or self.stated_output.layout or Layout.of(spatial_rank, channels_last=last)

    def scale(self, *, exact: bool = False) -> float:
        """An exact scale is a power of two, under which ties in rounding really are ties."""
        return 2.0 ** self.between(-7, -1) if exact else float(np.float32(2 ** self.random.uniform(-8, -1)))

    def quantization(self, dtype: DType, scale: float | None = None) -> Quantization | None:
        if dtype not in (*EIGHT_BIT, DType.INT16):
            return None
        low, high = dtype.limits
        middle = (low + high + 1) // 2
        point = self.pick(low, high, middle, self.between(low, high), middle + self.between(-20, 20))
        return Quantization(scale=(scale or self.scale(),), zero_point=(0 if dtype is DType.INT16 else point,))

    def tensor(self, port: str, shape: Sequence[int], dtype: DType, **drawn: Any) -> TensorInfo:
        stated = self.stated(port).stated()
        meaning = {name: stated[name] for name in ("shape", "dtype", "layout", "quantization") if name in stated}
        info = parse(TensorInfo, {"shape": shape, "dtype": dtype, **drawn, **meaning}, f"inputs.{port}")
        # Values are drawn as float64.
        if 8 * info.size > (limit := settings().max_output_bytes):
            message = f"drawing {port} would take {8 * info.size} bytes, above {limit} (OPWRIGHT_MAX_OUTPUT_BYTES)"
            raise refusal("max_output_bytes", f"inputs.{port}.shape", message, code=Code.LIMIT_EXCEEDED)
        self.inputs[port] = info
        return info

    def image(self, layout: Layout, extents: dict[str, int], dtype: DType, scale: float | None = None) -> TensorInfo:
        shape = [extents[letter] for letter in layout]
        self.prefer(self.stated().shape is not None or math.prod(shape) <= self.most_elements)
        return self.tensor("input", shape, dtype, layout=layout, quantization=self.quantization(dtype, scale))

    @property
    def most_elements(self) -> int:
        """Keeps cases quick, unless the limits ask for large ones."""
        asked = {"max_size", "max_channels", "max_window"} & self.limits.model_fields_set
        return (1 << 22) if asked else 20_000 * self.limits.channel_multiple


def extents_of(spec: TensorSpec, letters: str) -> dict[str, int]:
    """The size of each dimension of a stated shape; empty if there is none."""
    if spec.shape is None:
        return {}
    return dict.fromkeys(letters, 1) | dict(zip(reversed(letters), reversed(spec.shape)))


Recipe = Callable[[Draft], None]
RECIPES: dict[str, Recipe] = {}


def recipe(*operators: str) -> Callable[[Recipe], Recipe]:
    """Declares how the cases of these operators are drawn."""

    def declare(function: Recipe) -> Recipe:
        RECIPES.update(dict.fromkeys(operators, function))
        return function

    return declare


Constraint = Callable[[Node[Any]], bool]
CONSTRAINTS: dict[str, Constraint] = {}


def constraint(*operators: str) -> Callable[[Constraint], Constraint]:
    """Declares something that is true of drawn cases though no rule demands it, and that shrinking must keep."""

    def declare(function: Constraint) -> Constraint:
        CONSTRAINTS.update(dict.fromkeys(operators, function))
        return function

    return declare
