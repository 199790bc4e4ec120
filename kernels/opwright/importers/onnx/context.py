"""What a translator works with: one ONNX node, at the shapes that are being planned."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from opwright.core.call import Convention
from opwright.core.dtypes import DType
from opwright.core.status import Code, OpwrightError, refusal
from opwright.core.tensor import TensorInfo
from opwright.graph.builder import Builder, Stated
from opwright.graph.control_flow import inline
from opwright.graph.form import GraphNode, Tensor
from opwright.graph.sequences import TensorSequence


class CheckedNode(NamedTuple):
    """A node's checked attributes, with the defaults of its opset filled in."""

    name: str
    op_type: str
    opset: int
    attributes: Mapping[str, Any]
    wanted: tuple[bool, ...]
    """For each output, whether it has a name."""
    captured: tuple[str, ...] = ()
    """The outer tensors that its subgraphs read."""


class Subgraph(NamedTuple):
    """Nodes that one node stands for: a branch, the body of a loop, or a function."""

    inputs: Sequence[str]
    nodes: Sequence[GraphNode]
    outputs: Sequence[str]
    captured: tuple[str, ...]
    """The outer tensors that it reads."""
    declared: Sequence[TensorInfo] = ()
    """Its outputs, as far as the file describes them."""

    def translate(self, builder: Builder, outer: Mapping[str, Any], arguments: Sequence[Any] = ()) -> list[Any]:
        require(len(arguments) == len(self.inputs), f"its subgraph has {len(self.inputs)} inputs, not {len(arguments)}")
        return inline(builder, self.nodes, {**outer, **dict(zip(self.inputs, arguments))}, self.outputs)


class NodeContext:
    def __init__(
        self,
        checked: CheckedNode,
        builder: Builder,
        inputs: Sequence[Tensor | None],
        outer: Mapping[str, Any] | None = None,
    ) -> None:
        self.name, self.op_type, self.opset, self.attributes, self.wanted, _ = checked
        self.builder = builder
        self.inputs = inputs
        self.outer = outer or {}
        """The tensors that the node's subgraphs read, by name."""

    def __getitem__(self, index: int) -> Tensor:
        tensor = self.optional(index)
        if tensor is None:
            raise invalid(f"its input {index} is missing")
        return tensor

    def optional(self, index: int) -> Tensor | None:
        value = self.inputs[index] if index < len(self.inputs) else None
        require(not isinstance(value, TensorSequence), f"its input {index} must be a tensor, not a sequence")
        return value

    def value(self, index: int) -> Tensor:
        """An input that may be a sequence."""
        value = self.inputs[index] if index < len(self.inputs) else None
        return value or self[index]

    def all(self) -> list[Tensor]:
        return [self[index] for index in range(len(self.inputs))]

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.attributes.get(attribute, default)

    def flag(self, attribute: str) -> bool:
        return bool(self.attributes.get(attribute))

    def wants(self, output: int) -> bool:
        return output < len(self.wanted) and self.wanted[output]

    def numbers(self, index: int) -> list[Any] | None:
        """The values of an input that decides shapes. They become part of the plan."""
        tensor = self.optional(index)
        return None if tensor is None else self.builder.numbers(tensor)

    def ints(self, index: int, attribute: str = "") -> list[int] | None:
        """Likewise for integers, which earlier opsets may hold in an attribute."""
        if attribute in self.attributes:
            return list(self.attributes[attribute])
        if (tensor := self.optional(index)) is not None:
            require(tensor.dtype.is_integer, f"its input {index} must hold integers, not {tensor.dtype}")
        return self.numbers(index)

    def number(self, index: int, default: Any = None) -> Any:
        values = self.numbers(index)
        if values is None:
            return default
        require(len(values) == 1, f"its input {index} must hold one value, not {len(values)}")
        return values[0]

    def op(self, operator: str, params: Mapping[str, Any] | None = None, /, **inputs: Tensor | None) -> Tensor:
        return self.emit(operator, params, inputs)["output"]

    def emit(
        self,
        operator: str,
        params: Mapping[str, Any] | None,
        inputs: Mapping[str, Tensor | None],
        output: Stated | None = None,
    ) -> dict[str, Tensor]:
        return self.builder.emit(operator, params, inputs, {"output": output} if output else None, Convention.ONNX)

    def substitute(
        self, op_type: str, inputs: Sequence[Tensor | None], opset: int = 0, **attributes: Any
    ) -> "NodeContext":
        """Another node in this one's place, for a translator that is written in terms of another."""
        checked = CheckedNode(self.name, op_type, opset or self.opset, {**self.attributes, **attributes}, (True,))
        return NodeContext(checked, self.builder, inputs)

    def cast(self, tensor: Tensor, dtype: DType) -> Tensor:
        return tensor if tensor.dtype is dtype else self.op("cast", {"dtype": dtype}, input=tensor)

    def reshape(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        return self.builder.reshape(tensor, shape)

    def permute(self, tensor: Tensor, order: Sequence[int]) -> Tensor:
        return self.builder.permute(tensor, order)

    def constant(self, values: Any, dtype: DType) -> Tensor:
        return self.builder.constant(values, dtype)

    def slice(self, tensor: Tensor, axis: int, start: int, end: int) -> Tensor:
        if start == 0 and end == tensor.shape[axis]:
            return tensor
        return self.op("slice", {"starts": [start], "ends": [end], "axes": [axis]}, input=tensor)

    def concat(self, tensors: Sequence[Tensor], axis: int) -> Tensor:
        return self.op("concat", {"axis": axis}, **{f"input_{index}": it for index, it in enumerate(tensors)})

    def stack(self, tensors: Sequence[Tensor], axis: int) -> Tensor:
        return self.op("stack", {"axis": axis}, **{f"input_{index}": it for index, it in enumerate(tensors)})

    def sum(self, tensor: Tensor, axis: int) -> Tensor:
        return self.op("reduce", {"kind": "sum", "axes": [axis], "keep_dims": False}, input=tensor)

    def positions(self, count: int, axis: int = 0, rank: int = 1, step: int = 1) -> Tensor:
        """0, step, 2 * step and so on in int64, shaped to broadcast along one axis of a tensor of this rank."""
        counted = self.op("range", {"start": 0, "end": count * step, "step": step, "dtype": DType.INT64})
        return self.reshape(counted, (count, *[1] * (rank - 1 - axis)))

    def along(self, tensor: Tensor, axis: int, rank: int) -> Tensor:
        """A scalar or a vector, shaped to broadcast along one axis of a tensor of this rank."""
        size = tensor.info.size
        return self.reshape(tensor, () if size == 1 else (size, *[1] * (rank - 1 - axis_of(axis, rank))))


def invalid(message: str) -> OpwrightError:
    return refusal("onnx_node", "", message)


def unsupported(message: str) -> OpwrightError:
    return refusal("onnx_supported", "", message, code=Code.UNSUPPORTED)


def require(holds: object, message: str) -> None:
    if not holds:
        raise invalid(message)


def require_rank(tensor: Tensor, what: str, least: int, most: int | None = None) -> None:
    wanted = f"at least {least}" if most is None else str(least) if least == most else f"{least} to {most}"
    fits = least <= tensor.rank and (most is None or tensor.rank <= most)
    require(fits, f"{what} must have {wanted} axes, but its shape is {list(tensor.shape)}")


def axis_of(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} is outside a tensor of rank {rank}")
    return axis % rank


def axes_of(axes: Sequence[int], rank: int) -> list[int]:
    counted = [axis_of(axis, rank) for axis in axes]
    require(len(set(counted)) == len(counted), f"the axes {list(axes)[:16]} name one axis twice")
    return counted
