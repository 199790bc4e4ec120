"""What an operator is. Routes, OpenAPI, the command line and graph nodes all derive from these declarations."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from opwright.core.dtypes import Array, DType
from opwright.core.params import Params
from opwright.core.rules import Rules
from opwright.core.schema import Choice
from opwright.core.tensor import TensorInfo
from opwright.numerics.bounds import Bands
from opwright.numerics.float_formats import FloatFormat
from opwright.numerics.formula import Formula
from opwright.numerics.rounding import Rounding

RESERVED_PORTS = frozenset({"call", "actual", "constants", "out"})


P = TypeVar("P", bound=Params)
V = TypeVar("V")
Infos = dict[str, TensorInfo]
Arrays = dict[str, Array]
Steps = list[tuple[str, int | float]]


class Arity(Enum):
    REQUIRED = "required"
    OPTIONAL = "optional"
    VARIADIC = "variadic"
    """Named `name_0`, `name_1`, ... without gaps."""


@dataclass(frozen=True)
class Port:
    """An input or an output."""

    name: str
    description: str
    arity: Arity = Arity.REQUIRED
    binds: str | None = None
    """The parameter that this small tensor stands for. Its value is bound when planning; no Node has the port."""

    def matches(self, name: str) -> bool:
        if self.arity is Arity.VARIADIC:
            return re.fullmatch(rf"{self.name}_(0|[1-9][0-9]{{0,8}})", name) is not None
        return name == self.name


def value_port(parameter: str) -> Port:
    return Port(parameter, f"The parameter {parameter}, as a tensor.", Arity.OPTIONAL, binds=parameter)


def variadic(tensors: Mapping[str, V], name: str = "input") -> list[V]:
    """The members of a variadic port, in order."""
    members: list[V] = []
    while (member := f"{name}_{len(members)}") in tensors:
        members.append(tensors[member])
    return members


INPUT = Port("input", "The tensor to work on.")
OUTPUT = Port("output", "The result.")


@dataclass(frozen=True)
class Example:
    """A small valid call under `acl`: its parameters, and a TensorInfo, as JSON, for each input."""

    params: dict[str, Any]
    inputs: dict[str, dict[str, Any]]
    outputs: dict[str, dict[str, Any]] | None = None

    def call(self) -> dict[str, Any]:
        """The Call. An input's `data` stays in it, for those whose values cannot be arbitrary."""
        return {"params": self.params, "inputs": self.inputs, **({"outputs": self.outputs} if self.outputs else {})}

    def arrays(self) -> Arrays:
        """Seeded values for the inputs that have no `data`."""
        random = np.random.default_rng(0)
        infos = {name: TensorInfo(**fields) for name, fields in self.inputs.items() if "data" not in fields}
        return {
            name: random.uniform(0.1, 1 if info.dtype.is_float else 100, info.shape).astype(info.dtype.numpy)
            for name, info in infos.items()
        }


@dataclass(frozen=True)
class Node(Generic[P]):
    """A checked use of an operator: explicit parameters, dense tensors, and no convention."""

    operator: Operator[P]
    params: P
    inputs: Infos
    outputs: Infos

    @property
    def input(self) -> TensorInfo:
        return self.inputs["input"]

    @property
    def output(self) -> TensorInfo:
        return self.outputs["output"]


class CauseKind(Choice):
    PARAMETER = "parameter"
    ACCUMULATOR = "accumulator"
    ROUNDING = "rounding"
    OVERFLOW = "overflow"
    QUANTIZATION = "quantization"
    WEIGHTS = "weights"
    BIAS = "bias"
    ACTIVATION = "activation"
    LAYOUT = "layout"
    BYTE_ORDER = "byte_order"
    DTYPE = "dtype"
    CHANNEL_ORDER = "channel_order"


Fields = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Alternative:
    """One change. It need not be valid for the node: those that break a rule are passed over."""

    kind: CauseKind
    name: str
    """Free of this call's numbers. Two changes of one name are never tried together."""
    description: str
    params: Mapping[str, Any] = field(default_factory=dict)
    inputs: Fields = field(default_factory=dict)
    """For each port, the fields of its TensorInfo that change."""
    outputs: Fields = field(default_factory=dict)
    edits: Mapping[str, Callable[[Array], Array]] = field(default_factory=dict)
    """For each port, from the values that were given to those that were used."""
    read_with: Fields = field(default_factory=dict)
    """The fields with which a Call says an edit, if it can."""
    reference: Callable[[Node[Any], Arrays], Arrays] | None = None
    """Arithmetic that no parameter names. It must be met exactly."""
    bound: Callable[[Node[Any], Arrays], Bands] | None = None
    """In place of the operator's error bound."""
    pointwise: bool = False
    """Whether the edits treat each value by itself, so that they can be made to a part of a tensor."""
    slow: bool = False
    """Whether it is costly and changes little, so that it is paired only with a change that comes close."""
    rare: bool = False
    """Whether it is seldom seen, so that a pair with it is tried last unless the dump speaks for it."""
    conventional: bool = False
    """Whether it is some framework's default, and so likelier than a fault."""


Region = tuple[slice, ...]
"""Some indices of each axis of an output."""
Cut = Any
"""A slice for each axis, and an ellipsis, so that a scalar stays an array."""


class Part(NamedTuple):
    node: Node[Any]
    inputs: dict[str, Cut]
    """What it reads of each input that it does not read whole."""
    output: Cut


class Operator(Generic[P]):
    """Subclass this, and `register` an instance. The docstring is the operator's description."""

    name: str
    family: str
    """Given by `register`."""
    aliases: tuple[str, ...] = ()
    """What ACL, ONNX, PyTorch and TFLite call it, where that differs from `name` by more than case and underscores."""
    params: type[P]
    inputs: tuple[Port, ...] = (INPUT,)
    outputs: tuple[Port, ...] = (OUTPUT,)
    example: Example
    is_view = False
    """Whether `output` is the bytes of `input` under another shape, so that nothing needs to run."""
    bounded_outputs = False
    """Whether the data decides the outputs' shapes, so that `infer` gives only upper bounds."""
    reads_bits = False
    """Whether it takes its input as bits, and not as numbers."""
    derived: tuple[str, ...] = ()
    """Parameters that `infer` works out from the tensors when they are left out, all together."""
    settled: tuple[str, ...] = ()
    """Parameters whose other values explain does not try by itself."""
    fitted: tuple[str, ...] = ("epsilon",)
    """Real parameters whose value explain works out from a dump, where the operator has them."""
    multiplied: tuple[str, ...] = ()
    """The inputs that go into sums of products, and so may be rounded to a call's `precision`."""
    acl_dtypes: tuple[DType, ...] = ()
    """The types that ACL takes for the first input, if it does not take all that we do."""
    acl_rank: int | None = None
    """The most axes that ACL takes for the first input, apart from outer ones of size 1, if it has such a limit."""

    def known_as(self, *aliases: str) -> Self:
        """Gives `aliases` to an operator that shares its class with others."""
        self.aliases = aliases
        return self

    def infer(self, rules: Rules, params: P) -> tuple[P, Infos]:
        """The shape rule: reports every broken rule, then gives the explicit parameters and the outputs.

        Resolving its own answer again, under any convention, must give the same answer.
        """
        raise NotImplementedError

    def reference(self, node: Node[P], inputs: Arrays) -> Arrays:
        """The right answer, in plain NumPy and wide precision. It must not write to its inputs."""
        raise NotImplementedError

    def matters(self, node: Node[P], parameter: str) -> bool:
        """Whether this `by_convention` parameter can change the values or shapes of this very node's outputs."""
        return True

    def acl_refusals(self, node: Node[P]) -> Iterator[str]:
        """What ACL itself would refuse in this valid node. Each phrase follows the words "ACL refuses"."""
        if first := node.inputs.get(self.inputs[0].name if self.inputs else "") or node.inputs.get("input_0"):
            if self.acl_dtypes and first.dtype not in self.acl_dtypes:
                yield f"{first.dtype} for {self.name}"
            if self.acl_rank and math.prod(first.shape[: -self.acl_rank]) > 1:
                yield f"more than {self.acl_rank} axes for {self.name}"

    def work(self, node: Node[P]) -> int:
        """Roughly how many elementary operations the node takes, for the limit on work."""
        return sum(info.size for info in (*node.inputs.values(), *node.outputs.values()))

    def needs_reference(self, node: Node[P]) -> bool:
        """Whether the parameters ask for somebody's quirk that no kernel has, so that every kernel declines."""
        return False

    def error_bound(self, node: Node[P], inputs: Arrays) -> Bands:
        """The room that float32 arithmetic leaves in each float output. One that is left out must be met exactly."""
        return {}

    def bound_with_rounded_operands(
        self, node: Node[P], inputs: Arrays, form: FloatFormat, rounding: Rounding = Rounding.HALF_EVEN
    ) -> Bands:
        """For a kernel that rounds its operands to `form`, as `inputs` are already. It may round others on the way."""
        return self.error_bound(node, inputs)

    def unrounded(self, node: Node[P], inputs: Arrays) -> Array | None:
        """In float64, the stored values of an `output` that has no error bound, before they are rounded or limited."""
        return None

    def alternatives(self, node: Node[P]) -> Iterator[Alternative]:
        """The usual faults, likeliest first. explain adds the other values of each switch, choice and axis."""
        return iter(())

    def can_change(self, node: Node[P], parameter: str) -> bool:
        """False if no other value of this parameter can change the node's outputs, which spares explain trying."""
        return True

    def part(self, node: Node[P], region: Region) -> Part | None:
        """A piece of the work that gives at least this region of the only output."""
        return None

    def formula(self, node: Node[P], inputs: Arrays) -> Formula | None:
        """How `output` is worked out, for an operator in whose arithmetic kernels go wrong."""
        return None

    def integer_steps(self, node: Node[P], inputs: Arrays, index: tuple[int, ...]) -> Steps:
        """How one element of an integer `output` comes about."""
        return []

    @property
    def description(self) -> str:
        return self.__doc__ or ""
