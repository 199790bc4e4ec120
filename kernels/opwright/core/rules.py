"""What a shape rule works with: the tensors of a call, and a list of the rules that it breaks."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeVar

from opwright.core.call import Convention, TensorSpec
from opwright.core.dtypes import DType
from opwright.core.layouts import Layout
from opwright.core.status import Code, OpwrightError, Violation
from opwright.core.tensor import Quantization, TensorInfo

V = TypeVar("V")
_UNSTATED = TensorSpec.model_construct()


def channels_last_by_default(convention: Convention) -> bool:
    return convention is Convention.TFLITE


class Rules:
    """Checks record a violation and go on, so that all are listed; `stop_if_broken` ends the rule early."""

    def __init__(
        self, operator: str, convention: Convention, inputs: dict[str, TensorInfo], outputs: Mapping[str, TensorSpec]
    ) -> None:
        self.operator = operator
        self.convention = convention
        self.inputs = inputs
        """Dense descriptions. What a rule writes back, such as a layout or a scale's axis, reaches the Node."""
        self.stated_outputs = outputs
        self.stated_params: Collection[str] = ()
        """The parameters that were not left out."""
        self.bound: set[str] = set()
        """The parameters that were given as tensors."""
        self.violations: list[Violation] = []
        self.warnings: list[str] = []
        self._codes: list[Code] = []

    def require(
        self,
        holds: object,
        rule: str,
        field: str,
        message: str,
        expected: Any = None,
        actual: Any = None,
        *,
        code: Code = Code.INVALID_ARGUMENT,
    ) -> bool:
        """Records a violation unless `holds`, and returns whether it held."""
        if not holds:
            self.violations.append(Violation(rule=rule, field=field, message=message, expected=expected, actual=actual))
            self._codes.append(code)
        return bool(holds)

    def stop_if_broken(self) -> None:
        if self.violations:
            code = Code.INVALID_ARGUMENT if Code.INVALID_ARGUMENT in self._codes else self._codes[0]
            raise OpwrightError.of(self.violations, code, self.operator)

    def stated(self, output: str = "output") -> TensorSpec:
        """What the caller said of an output. Whatever the rule does not adopt from it is checked afterwards."""
        return self.stated_outputs.get(output, _UNSTATED)

    def dtype(self, port: str, allowed: Collection[DType]) -> bool:
        dtype, names = self.inputs[port].dtype, ", ".join(allowed)
        message = f"{port} is {dtype}, but must be one of {names}"
        field = f"inputs.{port}.dtype"
        return self.require(dtype in allowed, "dtype_supported", field, message, names, dtype, code=Code.UNSUPPORTED)

    def same_dtype(self, port: str, other: str) -> bool:
        dtype, wanted = self.inputs[port].dtype, self.inputs[other].dtype
        message = f"{port} is {dtype}, but {other} is {wanted}"
        return self.require(dtype is wanted, "same_dtype", f"inputs.{port}.dtype", message, wanted, dtype)

    def rank(self, port: str, least: int, most: int | None = None) -> bool:
        shape, most = self.inputs[port].shape, least if most is None else most
        wanted = f"rank {least}" if least == most else f"rank {least} to {most}"
        message = f"{port} must have {wanted}, but its shape {list(shape)} has rank {len(shape)}"
        return self.require(least <= len(shape) <= most, "rank", f"inputs.{port}.shape", message, wanted, len(shape))

    def whole_tensor_quantization(self, quantization: Quantization | None, field: str) -> bool:
        count = len(quantization.scale) if quantization else 1
        message = f"{field} must have one scale for the whole tensor, not {count}"
        field = f"{field}.quantization"
        return self.require(count == 1, "one_scale", field, message, 1, count, code=Code.UNSUPPORTED)

    def image(self, port: str = "input", spatial_rank: int = 2) -> TensorInfo:
        """An input with a batch, channels and spatial axes, its layout filled in. Stops the rule if it is none.

        The batch axis may be missing, except under ONNX, where one axis fewer means one spatial axis fewer.
        """
        info = self.inputs[port]
        layout = info.layout or Layout.of(spatial_rank, channels_last=channels_last_by_default(self.convention))
        wanted = " or ".join(Layout.of(spatial_rank, channels_last=last) for last in (False, True))
        message = f"the layout of {port} must be {wanted}, not {layout}"
        field = f"inputs.{port}.layout"
        fits = self.require(len(layout.spatial) == spatial_rank, "layout", field, message, wanted, layout)
        batch_required = self.convention is Convention.ONNX and not info.layout
        if not (self.rank(port, spatial_rank + 1 + batch_required, spatial_rank + 2) and fits):
            self.stop_if_broken()
        self.inputs[port] = info.replace(layout=layout)
        return self.inputs[port]

    def per_axis(self, parameter: str, values: Sequence[V], count: int, least: int | None = None) -> tuple[V, ...]:
        """One value for each of `count` axes, from one or from that many; every number is at least `least`."""
        field = f"params.{parameter}"
        message = f"{parameter} has {len(values)} entries, but needs one, or one for each of {count} axes"
        if not self.require(len(values) in (1, count), "axis_count", field, message, count, len(values)):
            self.stop_if_broken()
        if least is not None:
            for index, value in enumerate(values):
                for number in value if isinstance(value, tuple) else (value,):
                    self.at_least(f"{parameter}[{index}]", number, least)
        return tuple(values) * (count if len(values) == 1 else 1)

    def at_least(self, parameter: str, value: Any, least: float) -> bool:
        message = f"{parameter} must be at least {least}, not {value}"
        return self.require(value >= least, "at_least", f"params.{parameter}", message, f"at least {least}", value)

    def axis(self, parameter: str, axis: int, rank: int) -> int:
        """An axis counted from 0. Stops the rule if it is outside the rank."""
        wanted = f"{-rank} to {rank - 1}" if rank else "a tensor with axes"
        message = f"{parameter} is {axis}, which a tensor of rank {rank} does not have"
        if not self.require(-rank <= axis < rank, "axis_in_rank", f"params.{parameter}", message, wanted, axis):
            self.stop_if_broken()
        return axis % rank
