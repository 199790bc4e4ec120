"""Where nodes become checked operators. Whatever follows from constants alone is folded."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.backends.reference import run_reference
from opwright.core.call import Convention, TensorSpec
from opwright.core.dtypes import Array, DType
from opwright.core.params import Params
from opwright.core.settings import settings
from opwright.core.status import Code, parse, refusal
from opwright.core.symbols import always_equal, is_symbol, pinned
from opwright.core.tensor import TensorInfo
from opwright.graph import size_tensors
from opwright.graph.constants import Constants, Recipe, digest
from opwright.graph.tensor import Tensor
from opwright.ops.contract.operator import Infos, Node, Operator
from opwright.ops.registry import find_operator
from opwright.ops.resolve import Resolution, bound_ports, resolve
from opwright.runtime.signatures import has_symbols, signature

_OPERATIONS_A_NODE = 10
_MOST_NEEDED_VALUES = 65536
_UNKNOWN = TensorInfo.model_construct(shape=(), dtype=DType.UINT8)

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
        self.sizes: dict[str, list[Any]] = {}
        """The flat values of the tensors that hold symbolic sizes. Those are neither constants nor computed."""
        self.values: dict[str, list[Any]] = {}
        """The flat values of computed tensors, as the run that is being planned gave them."""
        self.infos: Infos | None = {}
        """Likewise, the outputs whose shape the data decides. With None, their upper bounds stand in."""
        self.sources: tuple[int, ...] = ()
        self.emitted: list[Operation] = []
        self.overrides: Callable[[Operator[Any]], Mapping[str, Any]] = lambda operator: {}
        """Parameters that replace those of the node that is being translated."""
        self._resolved: dict[Hashable, Resolution] = {}

    def fork(self) -> "Builder":
        other = Builder(self.constants.fork())
        other.producers, other.emitted, other._resolved = dict(self.producers), list(self.emitted), dict(self._resolved)
        other.sizes, other.values = dict(self.sizes), dict(self.values)
        other.infos = None if self.infos is None else dict(self.infos)
        return other

    def forget_resolutions(self) -> None:
        """For when the assumptions under which some calls were checked are taken back."""
        self._resolved.clear()

    def constant(self, values: ArrayLike, dtype: DType | None = None) -> Tensor:
        """A small constant, named after its bytes. Derive large ones from the graph's own with `op`.

        One size, or a flat list of them, may be symbolic. The tensor is then not `is_constant`.
        """
        flat = values if isinstance(values, list | tuple) else [values]
        if any(map(is_symbol, flat)) and (dtype or DType.INT64) in size_tensors.SIZE_TYPES:
            shape = (len(flat),) if flat is values else ()
            return self._holding(list(flat), TensorInfo(shape=shape, dtype=dtype or DType.INT64))
        array = np.array(values, dtype.numpy if dtype else None, order="C")
        info = TensorInfo.of(array)
        key = digest(info.shape, info.dtype, array.tobytes())
        self.constants.add(key, array)
        return Tensor(key, info, True)

    def _holding(self, values: list[Any], info: TensorInfo) -> Tensor:
        if not any(map(is_symbol, values)):
            return Tensor(self.constant(np.reshape(values, info.shape), info.dtype).key, info, True)
        self.sizes[key := digest(info.shape, info.dtype, values)] = values
        return Tensor(key, info)

    def derived(self, label: str, info: TensorInfo, function: Callable[..., Array], *inputs: Tensor) -> Tensor:
        """A constant computed from others, when first needed. `label` holds all else that decides its values."""
        key = digest(label, info.shape, info.dtype, *(tensor.key for tensor in inputs))
        self.constants.add_recipe([key], Recipe([it.key for it in inputs], lambda arrays: [function(*arrays)]))
        return Tensor(key, info, True)

    def value(self, tensor: Tensor) -> Array:
        """A tensor's values; do not write to them. What follows is planned anew for each value that comes up."""
        if tensor.is_constant:
            return self.constants.value(tensor.key)
        return np.array([*map(pinned, self.numbers(tensor))], tensor.dtype.numpy).reshape(tensor.shape)

    def numbers(self, tensor: Tensor) -> list[Any]:
        """The flat values of a tensor that decides shapes. Integers may be symbolic, so that one plan serves many.

        If they depend on an input's values, the graph is cut here, and planning goes on once they are computed.
        """
        if tensor.is_constant:
            return list(self.constants.value(tensor.key).reshape(-1).tolist())
        if (known := self.sizes.get(tensor.key, self.values.get(tensor.key))) is not None:
            return list(known if tensor.dtype.is_integer else map(pinned, known))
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
        return tensor if always_equal(shape, tensor.shape) else self.op("reshape", {"shape": shape}, input=tensor)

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
        resolution = self._resolve(declared, {**(params or {}), **self.overrides(declared)}, given, outputs, convention)
        node = resolution.node
        used = {port: Tensor(given[port].key, info, given[port].is_constant) for port, info in node.inputs.items()}
        is_known = all(it.is_constant or it.key in self.sizes for it in used.values()) and not has_symbols(node)
        folded = is_known and all(tensor.is_constant for tensor in used.values())
        if is_known and not folded and size_tensors.is_small(node):
            values = size_tensors.evaluate(node, {port: self._known_values(it) for port, it in used.items()})
            return {port: self._holding(values[port], info) for port, info in node.outputs.items()}
        stem = self._fold(node, used) if folded else f"t{len(self.emitted)}"
        results = {port: Tensor(f"{stem}.{port}", info, folded) for port, info in node.outputs.items()}
        return self._add(Operation(node, used, results, self.sources, resolution.warnings))

    def emit_control_flow(
        self, operator: Operator[Any], inputs: Mapping[str, Tensor], outputs: Sequence[str]
    ) -> list[Tensor]:
        """Adds an operation of whose outputs nothing is known before it has run."""
        results = {port: Tensor(f"t{len(self.emitted)}.{port}", _UNKNOWN) for port in outputs}
        infos = {port: tensor.info for port, tensor in inputs.items()}
        node = Node(operator, Params(), infos, dict.fromkeys(outputs, _UNKNOWN))
        operation = Operation(node, inputs, results, self.sources)
        if self.infos is None or not all(tensor.key in self.infos for tensor in results.values()):
            raise Undecided(operation)
        found = {port: self.infos[tensor.key] for port, tensor in results.items()}
        results = {port: Tensor(tensor.key, found[port]) for port, tensor in results.items()}
        return list(self._add(Operation(replace(node, outputs=found), inputs, results, self.sources)).values())

    def _resolve(
        self,
        operator: Operator[Any],
        params: dict[str, Any],
        inputs: Mapping[str, Tensor],
        outputs: Mapping[str, Stated] | None,
        convention: Convention,
    ) -> Resolution:
        """Models repeat their layers, so equal calls are checked once, and share their node."""
        values = {port: self._bound_value(inputs[port]) for port in bound_ports(operator) if port in inputs}
        infos = {port: tensor.info for port, tensor in inputs.items()}
        listed = {port: array.tolist() for port, array in values.items()}
        key = (operator, convention, signature((params, infos, dict(outputs or {}), listed)))
        if key not in self._resolved:
            stated = {port: parse(TensorSpec, it, f"outputs.{port}") for port, it in (outputs or {}).items()}
            self._resolved[key] = resolve(operator, params, infos, stated, convention, values)
        return self._resolved[key]

    def _bound_value(self, tensor: Tensor) -> Array:
        if tensor.is_constant:
            return self.value(tensor)
        numbers = self.numbers(tensor)
        array = np.empty(len(numbers), object)
        for index, number in enumerate(numbers):
            array[index] = number
        return array.reshape(tensor.shape)

    def _known_values(self, tensor: Tensor) -> list[Any]:
        return self.numbers(tensor) if tensor.is_constant else self.sizes[tensor.key]

    def _add(self, operation: Operation) -> dict[str, Tensor]:
        results = dict(operation.outputs)
        if operation.node.operator.bounded_outputs:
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
        elif self.infos is None:
            return tensor
        elif tensor.key in self.infos:
            shape = self.infos[tensor.key].shape
        else:
            raise Undecided(operation)
        return Tensor(tensor.key, tensor.info.replace(shape=shape), tensor.is_constant)


def _evaluate(node: Node[Any], arrays: list[Array]) -> list[Array]:
    return list(run_reference(node, dict(zip(node.inputs, arrays))).values())
