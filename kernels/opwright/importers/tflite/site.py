"""What the translation of one builtin works with, and the table of builtins."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from opwright.core.call import Convention
from opwright.core.layouts import Layout
from opwright.core.status import Code, OpwrightError, refusal
from opwright.core.tensor import TensorInfo
from opwright.graph.builder import Builder
from opwright.graph.form import Tensor

_MOST_INTEGERS = 4096


def unsupported(message: str, field: str = "") -> OpwrightError:
    return refusal("tflite_supported", field, message, code=Code.UNSUPPORTED)


@dataclass(frozen=True)
class Site:
    builder: Builder
    inputs: Sequence[Tensor | None]
    options: Mapping[str, Any]
    declared_inputs: Sequence[TensorInfo | None]
    declared: Sequence[TensorInfo]
    """The outputs as the file describes them, for its own batch size."""
    intermediates: Sequence[TensorInfo]

    def optional(self, index: int) -> Tensor | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def __getitem__(self, index: int) -> Tensor:
        if (tensor := self.optional(index)) is None:
            raise refusal("missing_input", f"inputs[{index}]", f"input {index} is missing")
        return tensor

    def stored(self, index: int) -> Tensor:
        return self[index].tagged(quantization=None)

    def number(self, index: int) -> Any:
        """The value of an input that stands for one number."""
        if self[index].info.size != 1:
            message = f"input {index} must hold one number, not {list(self[index].shape)}"
            raise refusal("value_form", f"inputs[{index}]", message)
        return self.builder.value(self[index]).item()

    def image(self, index: int = 0) -> Tensor:
        return self[index].tagged(layout=Layout.NDHWC if self[index].rank == 5 else Layout.NHWC)

    def ints(self, index: int, count: int | None = None) -> list[int]:
        """The values of an input that stands for a parameter."""
        info = self[index].info
        if not info.dtype.is_integer or info.size > _MOST_INTEGERS or count not in (None, info.size):
            message = f"input {index} must hold {count or 'a few'} integers, not {info.dtype} {list(info.shape)}"
            raise refusal("value_form", f"inputs[{index}]", message)
        return [int(value) for value in self.builder.value(self[index]).flat]

    def pairs(self, index: int, count: int) -> list[list[int]]:
        flat = self.ints(index, 2 * count)
        return [flat[start : start + 2] for start in range(0, len(flat), 2)]

    def stated(self, index: int = 0) -> dict[str, Any]:
        return {"dtype": self.declared[index].dtype, "quantization": self.declared[index].quantization}

    def op(self, operator: str, params: Mapping[str, Any] | None = None, /, **inputs: Tensor | None) -> Tensor:
        """An operator whose output has the type and quantisation of the node's."""
        return self.builder.op(operator, params, convention=Convention.TFLITE, output=self.stated(), **inputs)

    def inner(self, operator: str, params: Mapping[str, Any] | None = None, /, **inputs: Tensor | None) -> Tensor:
        """An operator whose output is as its shape rule says."""
        return self.builder.op(operator, params, convention=Convention.TFLITE, output=None, **inputs)


Translation = Callable[[Site], Tensor | Sequence[Tensor]]


class Builtin(NamedTuple):
    translate: Translation
    options_type: str
    handled: frozenset[str]
    """The options that it reads, or that cannot change the result. Any other must have its default."""


BUILTINS: dict[str, Builtin] = {}


def builtin(name: str, options_type: str = "", handled: str = "") -> Callable[[Translation], Translation]:
    def register(translate: Translation) -> Translation:
        BUILTINS[name] = Builtin(translate, options_type, frozenset(handled.split()))
        return translate

    return register
