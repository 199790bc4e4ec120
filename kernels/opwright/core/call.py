"""The one document that validate and compute take."""

from typing import Any

from pydantic import field_validator, model_validator

from opwright.core.schema import Choice, Schema, broken
from opwright.core.tensor import Encoding, TensorFields, TensorInfo


class Convention(Choice):
    """Whose defaults fill in what the call leaves out."""

    ACL = "acl"
    ONNX = "onnx"
    PYTORCH = "pytorch"
    TFLITE = "tflite"


class Backend(Choice):
    """Who computes. One that is named and cannot serve is an error."""

    AUTO = "auto"
    CPU = "cpu"
    OPENCL = "opencl"
    REFERENCE = "reference"


class Precision(Choice):
    """A type to which products may round their wider operands, as ACL's fast math does."""

    TF32 = "tf32"
    BFLOAT16 = "bfloat16"
    FLOAT16 = "float16"


class TensorSpec(TensorFields):
    """What a call says of a tensor. Anything left out is read from the payload or inferred."""

    data: Any = None
    """The values themselves: numbers, nested or flat in C order, with "NaN", "Infinity" and "-Infinity" as strings."""
    npy: str | None = None
    """The payload, in base64."""

    @model_validator(mode="before")
    @classmethod
    def _from_info(cls, given: Any) -> Any:
        return given.stated() if isinstance(given, TensorInfo) else given


class Tolerance(Schema):
    """How far another implementation's output may be from ours and still match."""

    abs: float | None = None
    rel: float | None = None
    ulp: float | None = None


class Call(Schema):
    """One use of an operator."""

    convention: Convention | None = None
    """Left out, it is acl, with a warning wherever another convention would give another result."""
    backend: Backend = Backend.AUTO
    params: dict[str, Any] = {}
    inputs: dict[str, TensorSpec] = {}
    outputs: dict[str, TensorSpec] = {}
    """An output that is left out is inferred; one that is given is checked, and describes the bytes returned."""
    tolerance: Tolerance | None = None
    precision: Precision | None = None
    """Left out, operands are multiplied as they are. explain and check accept the noise of this type, and no more."""

    @field_validator("outputs")
    @classmethod
    def _check_encodings(cls, outputs: dict[str, TensorSpec]) -> dict[str, TensorSpec]:
        if any(spec.encoding is Encoding.IMAGE for spec in outputs.values()):
            raise broken("picture", "only an input may have the encoding image")
        return outputs
