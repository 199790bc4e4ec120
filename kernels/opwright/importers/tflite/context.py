"""What the translation of one builtin works with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from opwright.core.call import Convention
from opwright.core.dtypes import DType
from opwright.core.layouts import Layout
from opwright.core.schema import quote
from opwright.core.status import refusal
from opwright.core.tensor import TensorInfo
from opwright.graph.builder import Builder
from opwright.graph.form import GraphNode, Tensor
from opwright.importers.tflite.reading import unsupported
from opwright.importers.tflite.records import FileTensor
from opwright.importers.tflite.tensors import COMPLEX

_MOST_INTEGERS = 4096


class Callee(NamedTuple):
    """A subgraph that an operator calls."""

    nodes: Sequence[GraphNode]
    inputs: Sequence[str]
    outputs: Sequence[str]


@dataclass(frozen=True)
class NodeContext:
    builder: Builder
    inputs: Sequence[Tensor | None]
    options: Mapping[str, Any]
    declared_inputs: Sequence[TensorInfo | None]
    declared: Sequence[TensorInfo]
    """The outputs as the file describes them, for its own batch size."""
    intermediates: Sequence[TensorInfo]
    file_inputs: Sequence[FileTensor | None]
    packed_inputs: Mapping[int, Tensor]
    """The bytes of the inputs whose values are narrower than a byte, by position."""
    callees: Sequence[Callee]
    callee_constants: Mapping[str, Tensor | None]

    def optional(self, index: int) -> Tensor | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def __getitem__(self, index: int) -> Tensor:
        if (tensor := self.optional(index)) is None:
            raise refusal("missing_input", f"inputs[{index}]", f"input {index} is missing")
        return tensor

    def stored(self, index: int) -> Tensor:
        return self[index].tagged(quantization=None)

    def is_complex(self, index: int) -> bool:
        tensor = self.file_inputs[index] if self.optional(index) else None
        return tensor is not None and tensor.type == COMPLEX

    def number(self, index: int) -> Any:
        """The value of an input that stands for one number."""
        if self[index].info.size != 1:
            message = f"input {index} must hold one number, not {list(self[index].shape)}"
            raise refusal("value_form", f"inputs[{index}]", message)
        return self.builder.numbers(self[index])[0]

    def image(self, index: int = 0) -> Tensor:
        return self[index].tagged(layout=Layout.NDHWC if self[index].rank == 5 else Layout.NHWC)

    def ints(self, index: int, count: int | None = None) -> list[int]:
        """The values of an input that stands for a parameter."""
        info = self[index].info
        if not info.dtype.is_integer or info.size > _MOST_INTEGERS or count not in (None, info.size):
            message = f"input {index} must hold {count or 'a few'} integers, not {info.dtype} {list(info.shape)}"
            raise refusal("value_form", f"inputs[{index}]", message)
        return self.builder.numbers(self[index])

    def pairs(self, index: int, count: int) -> list[list[int]]:
        flat = self.ints(index, 2 * count)
        return [flat[start : start + 2] for start in range(0, len(flat), 2)]

    def stated(self, index: int = 0) -> dict[str, Any]:
        return {"dtype": self.declared[index].dtype, "quantization": self.declared[index].quantization}

    def choice(self, option: str, names: Mapping[str, str]) -> str:
        """Our name for the value of an enum."""
        if (value := self.options[option]) not in names:
            raise unsupported(f"the option {option} = {quote(value)} is not supported", f"options.{option}")
        return names[value]

    def ranked(self, index: int, rank: int) -> tuple[int, ...]:
        """The shape of an input that must have this rank."""
        if len(shape := self[index].shape) != rank:
            raise refusal("rank", f"inputs[{index}]", f"input {index} must have rank {rank}, but is {list(shape)}")
        return shape

    def op(self, operator: str, params: Mapping[str, Any] | None = None, /, **inputs: Tensor | None) -> Tensor:
        """An operator whose output has the type and quantisation of the node's."""
        return self.builder.op(operator, params, convention=Convention.TFLITE, output=self.stated(), **inputs)

    def inner(self, operator: str, params: Mapping[str, Any] | None = None, /, **inputs: Tensor | None) -> Tensor:
        """An operator whose output is as its shape rule says."""
        return self.builder.op(operator, params, convention=Convention.TFLITE, output=None, **inputs)

    def cast(self, tensor: Tensor, dtype: DType) -> Tensor:
        return tensor if tensor.dtype is dtype else self.inner("cast", {"dtype": dtype}, input=tensor)

    def full(self, shape: Sequence[int], value: float, dtype: DType) -> Tensor:
        return self.inner("expand", {"shape": tuple(shape)}, input=self.builder.constant(value, dtype))

    def unsqueezed(self, tensor: Tensor, axis: int) -> Tensor:
        return self.inner("unsqueeze", {"axes": [axis]}, input=tensor)

    def selected(self, condition: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
        return self.inner("select", {"vector_picks_rows": False}, condition=condition, x=chosen, y=other)

    def several(self, operator: str, params: Mapping[str, Any] | None, /, **inputs: Tensor | None) -> list[Tensor]:
        """`inner` for an operator with several outputs."""
        return list(self.builder.emit(operator, params, inputs, None, Convention.TFLITE).values())
