"""What a kernel under test can take, where a Call cannot say it."""

from typing import Annotated, Any, Self

from pydantic import Field, FiniteFloat, model_validator

from opwright.core.schema import Int, Schema, broken, quote, suggest
from opwright.core.status import refusal
from opwright.ops.contract.operator import Operator

_Positive = Annotated[Int, Field(ge=1, le=1 << 20)]
Range = tuple[FiniteFloat, FiniteFloat]


class Limits(Schema):
    """Bounds on what is drawn. What the partial Call states is never changed."""

    max_window: _Positive | None = None
    """The largest window or block. Left out: 7, with a long global window now and then."""
    max_stride: _Positive = 4
    max_dilation: _Positive | None = None
    """Left out: 3, but pooling is dilated only as max pooling under onnx and pytorch."""
    max_padding: Annotated[Int, Field(ge=0, le=4096)] = 3
    """The most padding or cropping on one side."""
    max_batch: _Positive = 3
    max_size: _Positive | None = None
    """The largest height, width or other axis that holds no channels. Left out: about 20."""
    max_channels: _Positive = 129
    channel_multiple: _Positive = 1
    """Every channel count is a multiple of this."""
    value_range: Range | dict[str, Range] | None = None
    """The lowest and highest stored value: of every input, or of some by name. It also rules out NaN and infinity."""
    special_values: bool = True
    """Whether some inputs hold NaN and infinities."""
    holes: bool = True
    """Whether some first inputs lie in a buffer with holes."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        ranges = self.value_range.values() if isinstance(self.value_range, dict) else filter(None, [self.value_range])
        if any(low > high for low, high in ranges):
            raise broken("value_range", "the lowest value must come first", field="value_range")
        if self.channel_multiple > self.max_channels and "max_channels" in self.model_fields_set:
            message = f"no multiple of {self.channel_multiple} is within max_channels, {self.max_channels}"
            raise broken("channel_multiple", message, field="channel_multiple")
        return self

    def range_of(self, port: str) -> Range | None:
        return self.value_range.get(port) if isinstance(self.value_range, dict) else self.value_range

    def check_ports(self, operator: Operator[Any]) -> None:
        for name in self.value_range if isinstance(self.value_range, dict) else ():
            if not any(port.matches(name) for port in operator.inputs):
                hint = suggest(name, [port.name for port in operator.inputs])
                raise refusal(
                    "unknown_input", "limits.value_range", f"{operator.name} has no input {quote(name)}{hint}"
                )
