"""Where nodes become checked operators for fixed shapes. Whatever follows from constants alone is folded."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.backends.reference import run_reference
from opwright.core.call import Convention, TensorSpec
from opwright.core.dtypes import Array, DType
from opwright.core.settings import settings
from opwright.core.status import Code, parse, refusal
from opwright.core.tensor import TensorInfo
from opwright.graph.constants import Constants, Recipe, digest
from opwright.graph.tensor import Tensor
from opwright.ops.contract.operator import Arrays, Node, Operator
from opwright.ops.registry import find_operator
from opwright.ops.resolve import bound_ports, resolve

_OPERATIONS_A_NODE = 10
_MOST_NEEDED_VALUES = 65536

Stated = Mapping[str, Any] | TensorSpec


@dataclass(frozen=True, eq=False)
class Operation:
    """One use of a registry operator, with the tensor at each port."""

    node: Node[Any]
    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Tensor]
    sources: tuple[int, ...]
    """The indices of the graph's nodes whose work it does, the main one first."""
    warnings: Sequence[str] = ()

    @property
    def name(self) -> str:
        return self.node.operator.name

    @property
    def params(self) -> Any:
        return self.node.params

    @property
    def output(self) -> Tensor:
        return self.outputs["output"]


class Undecided(Exception):
    """Planning cannot go on before part of the graph has run: it needs a value, or an operation's output shapes."""

    def __init__(self, needed: Tensor | Operation) -> None:
        self.needed = needed


class Builder:
    def __init__(self, constants: Constants) -> None:
        self.constants = constants
        self.producers: dict[str, Operation] = {}
        self.values: Arrays = {}
        """Of computed tensors, as the run that is being planned gave them."""
        self.shapes: dict[str, tuple[int, ...]] | None = {}
        """Likewise, of outputs whose shape the data decides. With None, their upper bounds stand in."""
        self.sources: tuple[int, ...] = ()
        self.emitted: list[Operation] = []
        self.overrides: Callable[[Operator[Any]], Mapping[str, Any]] = lambda operator: {}
        """Parameters that replace those of the node that is being translated."""

    def fork(self) -> "Builder":
        other = Builder(self.constants.fork())
        other.producers, other.values, other.emitted = dict(self.producers), dict(self.values), list(self.emitted)
        other.shapes = None if self.shapes is None else dict(self.shapes)
        return other

    def constant(self, values: ArrayLike, dtype: DType | None = None) -> Tensor:
        """A small constant, named after its bytes. Derive large ones from the graph's own with `op`."""
        array = np.array(values, dtype.numpy if dtype else None, order="C")
        info = TensorInfo.of(array)
        key = digest(info.shape, info.dtype, array.tobytes())
        self.constants.add(key, array)
        return Tensor(key, info, True)

    def derived(self, label: str, info: TensorInfo, function: Callable[..., Array], *inputs: Tensor) -> Tensor:
        """A constant computed from others, when first needed. `label` holds all else that decides its values."""
        key = digest(label, info.shape, info.dtype, *(tensor.key for tensor in inputs))
        self.constants.add_recipe([key], Recipe([it.key for it in inputs], lambda arrays: [function(*arrays)]))
        return Tensor(key, info, True)

    def value(self, tensor: Tensor) -> Array:
        """A tensor's values; do not write to them.

        Unless it `is_constant`, the graph is cut here, and what follows is planned anew for each value.
        """
        if tensor.is_constant:
            return self.constants.value(tensor.key)
        if tensor.key in self.values:
            return self.values[tensor.key]
        if tensor.info.size > _MOST_NEEDED_VALUES:
            message = f"a tensor that decides shapes may have {_MOST_NEEDED_VALUES} values, not {tensor.info.size}"
            raise refusal("value_size", "inputs", message, code=Code.LIMIT_EXCEEDED)
        raise Undecided(tensor)

    def producer(self, tensor: Tensor) -> Operation | None:
        """The operation that gives a tensor, also one that was folded."""
        return self.producers.get(tensor.key)

    def op(
        self,
        operator: str,
        params: Mapping[str, Any] | None = None,
        /,
        *,
        convention: Convention = Convention.ACL,
        output: Stated | None = None,
        **inputs: Tensor | None,
    ) -> Tensor:
        """`emit` for an operator with one output. `output` is what is stated of it, such as its quantization."""
        return self.emit(operator, params, inputs, {"output": output} if output else None, convention)["output"]

    def reshape(self, tensor: Tensor, shape: Iterable[int]) -> Tensor:
        shape = tuple(shape)
        return tensor if shape == tensor.shape else self.op("reshape", {"shape": shape}, input=tensor)

    def permute(self, tensor: Tensor, order: Sequence[int]) -> Tensor:
        unmoved = list(order) == list(range(tensor.rank))
        return tensor if unmoved else self.op("permute", {"order": tuple(order)}, input=tensor)

    def emit(
        self,
        operator: str,
        params: Mapping[str, Any] | None,
        inputs: Mapping[str, Tensor | None],
        outputs: Mapping[str, Stated] | None = None,
        convention: Convention = Convention.ACL,
    ) -> dict[str, Tensor]:
        """Checks a call as `validate` does, adds it to the graph, and gives its outputs by port."""
        if len(self.emitted) >= (limit := _OPERATIONS_A_NODE * settings().max_graph_nodes):
            message = f"the graph takes more than {limit} operations ({_OPERATIONS_A_NODE} x OPWRIGHT_MAX_GRAPH_NODES)"
            raise refusal("graph_size", "nodes", message, code=Code.LIMIT_EXCEEDED)
        declared = find_operator(operator)
        given = {port: tensor for port, tensor in inputs.items() if tensor is not None}
        values = {port: self.value(given[port]) for port in bound_ports(declared) if port in given}
        stated = {port: parse(TensorSpec, it, f"outputs.{port}") for port, it in (outputs or {}).items()}
        infos = {port: tensor.info for port, tensor in given.items()}
        resolution = resolve(
            declared, {**(params or {}), **self.overrides(declared)}, infos, stated, convention, values
        )
        node = resolution.node
        used = {port: Tensor(given[port].key, info, given[port].is_constant) for port, info in node.inputs.items()}
        folded = all(tensor.is_constant for tensor in used.values())
        stem = self._fold(node, used) if folded else f"t{len(self.emitted)}"
        results = {port: Tensor(f"{stem}.{port}", info, folded) for port, info in node.outputs.items()}
        operation = Operation(node, used, results, self.sources, resolution.warnings)
        if declared.bounded_outputs:
            results = {port: self._with_real_shape(tensor, operation) for port, tensor in results.items()}
            operation = replace(operation, outputs=results)
        self.emitted.append(operation)
        self.producers |= {tensor.key: operation for tensor in results.values()}
        return results

    def _fold(self, node: Node[Any], inputs: Mapping[str, Tensor]) -> str:
        keys = [tensor.key for tensor in inputs.values()]
        # Layout tags and scales decide values too. JSON writes thousands of scales far faster than repr does.
        described = [info.model_dump_json() for info in (*node.inputs.values(), *node.outputs.values())]
        stem = digest(node.operator.name, repr(node.params), *inputs, *keys, *described)
        recipe = Recipe(keys, partial(_evaluate, node), node.operator.work(node))
        self.constants.add_recipe([f"{stem}.{port}" for port in node.outputs], recipe)
        return stem

    def _with_real_shape(self, tensor: Tensor, operation: Operation) -> Tensor:
        if tensor.is_constant:
            shape = self.value(tensor).shape
        elif self.shapes is None:
            return tensor
        elif tensor.key in self.shapes:
            shape = self.shapes[tensor.key]
        else:
            raise Undecided(operation)
        return Tensor(tensor.key, tensor.info.replace(shape=shape), tensor.is_constant)


def _evaluate(node: Node[Any], arrays: list[Array]) -> list[Array]:
    return list(run_reference(node, dict(zip(node.inputs, arrays))).values())
