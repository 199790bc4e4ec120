"""How a model file is read, and how pictures are made into its input."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, field_validator

from opwright.core.call import Backend, Precision
from opwright.core.dtypes import DType
from opwright.core.layouts import Layout
from opwright.core.schema import Choice, Floats, Int, Ints, Schema, broken
from opwright.files.labels import read_labels

_LONGEST_SIDE = 8192


class Architecture(Choice):
    MOBILENET_V1 = "mobilenet_v1"


class Resample(Choice):
    """`bilinear` has half-pixel centres and no antialiasing, as in TensorFlow. The others are Pillow's filters."""

    BILINEAR = "bilinear"
    ANTIALIASED = "antialiased"
    BICUBIC = "bicubic"
    NEAREST = "nearest"


class ChannelOrder(Choice):
    RGB = "RGB"
    BGR = "BGR"


def _lines(value: Any) -> Any:
    return read_labels(value) if isinstance(value, str) else value


def _pairs(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    pairs = (item.replace("=", ":").partition(":") for item in value.split(",") if item.strip())
    return {operator.strip(): mode.strip() for operator, _, mode in pairs}


class ModelOptions(Schema):
    architecture: Architecture | None = None
    """The network that a folder of ACL's npy files holds. Left out, the files' names tell."""
    resolution: Annotated[Int, Field(ge=1, le=_LONGEST_SIDE)] | None = None
    """The height and width of an npy model's input. Left out, it is 160 for width 0.75 and otherwise 224."""
    layout: Layout | None = None
    """The layout of an npy model's input (NCHW if left out), or of a picture input whose file does not say."""
    dtype: DType | None = None
    """The type in which an npy model runs: float32 (if left out), float16 or bfloat16."""
    signature: str | None = None
    """The signature of a TFLite model that is run. Left out, it is the first subgraph."""
    backend: Backend = Backend.AUTO
    precision: Precision | None = None
    """A type to which products may round their wider operands, and each layer its output."""
    rounding: Annotated[dict[str, str], BeforeValidator(_pairs)] | None = None
    """Another rounding for some operators, by the file's name for them or ours, as in CONV_2D:float32,add:exact.
    A value is one of that operator's requantization, result_rounding or arithmetic."""
    labels: Annotated[tuple[str, ...], BeforeValidator(_lines)] | None = None
    """The name of each class."""
    resize: Ints | None = None
    """The height and width to which a picture is resized; its centre is then cut out. Left out, the input's own."""
    keep_aspect: bool = False
    """Whether a picture keeps its proportions and covers `resize`, rather than being stretched to it."""
    resample: Resample = Resample.BILINEAR
    channel_order: ChannelOrder | None = None
    """The order of the colours in the input, and in `mean` and `std`: RGB (if left out), or BGR as in OpenCV."""
    mean: Floats | None = None
    """Subtracted from the pixels: one number, or one for each channel. See `std` for the scale."""
    std: Floats | None = None
    """Divides the result. Pixels run from 0 to 255, or from 0 to 1 if every std is below 1 and no mean above 1."""

    @field_validator("resize")
    @classmethod
    def _check_resize(cls, sizes: tuple[int, ...]) -> tuple[int, ...]:
        if len(sizes) not in (1, 2) or not all(1 <= size <= _LONGEST_SIDE for size in sizes):
            raise broken("resize_size", f"it must be one or two sizes from 1 to {_LONGEST_SIDE}")
        return sizes

    @field_validator("mean", "std")
    @classmethod
    def _check_numbers(cls, numbers: tuple[float, ...]) -> tuple[float, ...]:
        if not 1 <= len(numbers) <= 4 or not all(abs(number) < 1e30 for number in numbers):
            raise broken("channel_numbers", "it must be one finite number, or one for each channel")
        return numbers

    @field_validator("std")
    @classmethod
    def _check_std(cls, numbers: tuple[float, ...]) -> tuple[float, ...]:
        if min(numbers) <= 0:
            raise broken("std_positive", f"a standard deviation must be above 0, not {min(numbers)}")
        return numbers
