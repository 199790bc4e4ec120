"""An infer request and its answer: a JSON object, then the bytes of the tensors that are not in it."""

import math
import zlib
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from opwright.core.call import TensorSpec
from opwright.core.dtypes import Array, DType
from opwright.core.schema import quote, suggest
from opwright.core.status import Code, parse, refusal
from opwright.files.archive import Chunks, byte_view
from opwright.files.documents import read_json
from opwright.files.npy import native
from opwright.files.values import array_from_data
from opwright_service.settings import ServiceSettings
from opwright_service.web.uploads import WINDOW_BITS

HEADER_LENGTH = "Inference-Header-Content-Length"
DATATYPES = {dtype: dtype.value.upper().replace("BFLOAT", "BF").replace("FLOAT", "FP") for dtype in DType}
_DTYPES = {name: dtype for dtype, name in DATATYPES.items()}
# Triton's client refuses an answer that inflates beyond this.
_LARGEST_COMPRESSED = 32 << 20

Size = Annotated[int, Field(ge=0, lt=2**63)]


class _Document(BaseModel):
    """Clients send parameters that are meant for other servers, so unknown fields are ignored."""

    model_config = ConfigDict(defer_build=True)


class Parameters(_Document):
    binary_data_size: Size | None = None
    binary_data: bool | None = None
    binary_data_output: bool = False
    classification: Size = 0
    shared_memory_region: str | None = None


class RequestedOutput(_Document):
    name: str
    parameters: Parameters | None = None


class Input(RequestedOutput):
    datatype: str
    shape: Annotated[list[Size], Field(max_length=8)]
    data: Any = None


class InferRequest(_Document):
    id: str | None = None
    parameters: Parameters | None = None
    inputs: list[Input]
    outputs: list[RequestedOutput] | None = None


class Unframed(NamedTuple):
    request: InferRequest
    arrays: dict[str, Array]


def deflate(chunks: Chunks, accepted: str) -> tuple[Chunks, str | None]:
    """Only for a client that names one coding. Libraries offer a list unasked, and tensors compress badly."""
    if (coding := accepted.lower()) not in WINDOW_BITS or sum(map(len, chunks)) > _LARGEST_COMPRESSED:
        return chunks, None
    stream = zlib.compressobj(1, wbits=WINDOW_BITS[coding])
    return [*(stream.compress(chunk) for chunk in chunks), stream.flush()], coding


def json_length(header: str | None, body: memoryview) -> int:
    if header is None:
        return len(body)
    if not (header.isdecimal() and len(header) < 20 and int(header) <= len(body)):
        message = f"{HEADER_LENGTH} is {quote(header)}, but the body has {len(body)} bytes"
        raise refusal("header_length", HEADER_LENGTH, message)
    return int(header)


def unframe(body: memoryview, length: int, settings: ServiceSettings) -> Unframed:
    settings.require_within("max_json_bytes", length, "body", "the request's JSON has {} bytes")
    request, rest = parse(InferRequest, read_json(body[:length], "the request")), body[length:]
    for tensor in (*request.inputs, *(request.outputs or ())):
        if tensor.parameters and tensor.parameters.shared_memory_region is not None:
            raise refusal("shared_memory", "parameters", "shared memory is not supported", code=Code.UNSUPPORTED)
    arrays: dict[str, Array] = {}
    for given in request.inputs:
        field, size = f"inputs.{given.name[:200]}", given.parameters and given.parameters.binary_data_size
        if given.name in arrays:
            raise refusal("repeated_input", field, f"the input {quote(given.name)} was given twice")
        if (size is None) == (given.data is None):
            raise refusal("input_data", field, f"{field} needs either data or parameters.binary_data_size")
        dtype = _dtype(given.datatype, field)
        if math.prod(max(extent, 1) for extent in given.shape) * dtype.itemsize >= 2**62:
            raise refusal("shape_size", f"{field}.shape", f"no tensor can have the shape {given.shape}")
        if not isinstance(size, int):
            arrays[given.name] = _from_json(given, dtype, field)
            continue
        if size > len(rest):
            message = f"the body is truncated: {field} has binary_data_size {size}, but {len(rest)} bytes are left"
            raise refusal("binary_data_size", field, message, size, len(rest))
        arrays[given.name], rest = from_bytes(rest[:size], dtype, given.shape, field), rest[size:]
    if rest:
        raise refusal("binary_data_size", "body", f"{len(rest)} bytes of the body belong to no input")
    return Unframed(request, arrays)


def _dtype(datatype: str, field: str) -> DType:
    if dtype := _DTYPES.get(datatype.upper()):
        return dtype
    message = f"{field} has the datatype {quote(datatype)}, which no model takes{suggest(datatype, _DTYPES)}"
    raise refusal("datatype", f"{field}.datatype", message)


def _from_json(given: Input, dtype: DType, field: str) -> Array:
    array = array_from_data(parse(TensorSpec, {"dtype": dtype, "data": given.data}, field), field)
    if array.size != math.prod(given.shape) or (array.ndim > 1 and array.size and list(array.shape) != given.shape):
        message = f"{field}.data has {array.size} values, as {list(array.shape)}, but the shape is {given.shape}"
        raise refusal("data_count", f"{field}.data", message, math.prod(given.shape), array.size)
    return array.reshape(given.shape)


def from_bytes(data: memoryview, dtype: DType, shape: list[int], field: str) -> Array:
    if (wanted := math.prod(shape) * dtype.itemsize) != len(data):
        message = f"{field} is {DATATYPES[dtype]} {shape}, which takes {wanted} bytes, but {len(data)} came"
        raise refusal("binary_data_size", field, message, wanted, len(data))
    array = np.frombuffer(data, np.uint8) != 0 if dtype is DType.BOOL else np.frombuffer(data, dtype.numpy)
    return native(array).reshape(shape)


def to_bytes(array: Array) -> memoryview:
    return byte_view(native(array).reshape(-1).view(np.uint8).data)


def texts_to_bytes(texts: list[str]) -> bytes:
    return b"".join(len(item).to_bytes(4, "little") + item for item in map(str.encode, texts))
