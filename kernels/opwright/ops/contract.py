"""What an operator is. Routes, OpenAPI, the command line and graph nodes all derive from these declarations."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np
from pydantic import Field

from opwright.core.call import Convention
from opwright.core.dtypes import Array
from opwright.core.schema import Schema
from opwright.core.tensor import TensorInfo

if TYPE_CHECKING:
    from opwright.ops.alternatives import Alternative
    from opwright.ops.bounds import Bands
    from opwright.ops.parts import Part
    from opwright.ops.rules import Rules

RESERVED_PORTS = frozenset({"call", "actual", "constants", "out"})
CONVENTIONS_KEY = "x-conventions"


class Params(Schema):
    """An operator's parameters."""


P = TypeVar("P", bound=Params)
V = TypeVar("V")
Infos = dict[str, TensorInfo]
Arrays = dict[str, Array]
Steps = list[tuple[str, int | float]]


def by_convention(acl: object, *, onnx: object = None, pytorch: object = None, tflite: object = None) -> Any:
    """Declares a parameter on which frameworks differ. One that is not named here agrees with ACL.

    The schema shows no default, since generated clients would send it and so override the convention.
    """
    named = {Convention.ACL: acl, Convention.ONNX: onnx, Convention.PYTORCH: pytorch, Convention.TFLITE: tflite}
    values: Any = {convention.value: acl if value is None else value for convention, value in named.items()}
    return Field(default_factory=lambda: acl, json_schema_extra={CONVENTIONS_KEY: values})


def convention_defaults(params: type[Params]) -> dict[str, dict[str, Any]]:
    """For each parameter declared `by_convention`, its value under each convention."""
    extras: dict[str, Any] = {name: field.json_schema_extra or {} for name, field in params.model_fields.items()}
    return {name: extra[CONVENTIONS_KEY] for name, extra in extras.items() if CONVENTIONS_KEY in extra}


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


class Operator(Generic[P]):
    """Subclass this, and `register` an instance. The docstring is the operator's description."""

    name: str
    family: str
    """Given by `register`."""
    params: type[P]
    inputs: tuple[Port, ...] = (INPUT,)
    outputs: tuple[Port, ...] = (OUTPUT,)
    example: Example
    is_view = False
    """Whether `output` is the bytes of `input` under another shape, so that nothing needs to run."""
    bounded_outputs = False
    """Whether the data decides the outputs' shapes, so that `infer` gives only upper bounds."""
    derived: tuple[str, ...] = ()
    """Parameters that `infer` works out from the tensors when they are left out, all together."""
    settled: tuple[str, ...] = ()
    """Parameters whose other values explain does not try by itself."""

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

    def work(self, node: Node[P]) -> int:
        """Roughly how many elementary operations the node takes, for the limit on work."""
        return sum(info.size for info in (*node.inputs.values(), *node.outputs.values()))

    def needs_reference(self, node: Node[P]) -> bool:
        """Whether the parameters ask for somebody's quirk that no kernel has, so that every kernel declines."""
        return False

    def error_bound(self, node: Node[P], inputs: Arrays) -> Bands:
        """The room that float32 arithmetic leaves in each float output. One that is left out must be met exactly."""
        return {}

    def alternatives(self, node: Node[P]) -> Iterator[Alternative]:
        """The usual slips, likeliest first. explain adds the other values of each switch, choice and axis."""
        return iter(())

    def can_change(self, node: Node[P], parameter: str) -> bool:
        """False if no other value of this parameter can change the node's outputs, which spares explain trying."""
        return True

    def part(self, node: Node[P], index: tuple[int, ...]) -> Part | None:
        """A cheap piece of the work that gives the values round this index of the only output."""
        return None

    def integer_steps(self, node: Node[P], inputs: Arrays, index: tuple[int, ...]) -> Steps:
        """How one element of an integer `output` comes about."""
        return []

    @property
    def description(self) -> str:
        return self.__doc__ or ""
