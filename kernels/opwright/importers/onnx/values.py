"""What a file declares of a graph's inputs and outputs."""

from onnx import ValueInfoProto

from opwright.core.dtypes import Array, DType
from opwright.core.status import parse
from opwright.core.tensor import MAX_RANK, TensorInfo
from opwright.graph.form import GraphInput
from opwright.importers.onnx.protos import text
from opwright.importers.onnx.tensors import DTYPES, type_name


def unsupported_type(value: ValueInfoProto) -> str:
    """Words for a type that is no tensor of ours; otherwise empty."""
    kind = value.type.WhichOneof("value")
    if kind != "tensor_type":
        return f"of {kind or 'no type'}"
    tensor = value.type.tensor_type
    if len(tensor.shape.dim) > MAX_RANK:
        return f"of rank {len(tensor.shape.dim)}"
    return "" if tensor.elem_type in DTYPES else f"of type {type_name(tensor.elem_type)}"


def declared_tensor(value: ValueInfoProto, default: Array | None = None) -> GraphInput:
    tensor, name = value.type.tensor_type, text(value.name)
    dims = tensor.shape.dim
    free = {
        axis: text(dim.dim_param) or f"{name}[{axis}]"
        for axis, dim in enumerate(dims)
        if not dim.HasField("dim_value") or dim.dim_value < 0
    }
    shape = [1 if axis in free else dim.dim_value for axis, dim in enumerate(dims)]
    described = {"shape": shape if default is None else default.shape, "dtype": DTYPES[tensor.elem_type]}
    return GraphInput(parse(TensorInfo, described, f"inputs.{name}"), free, not tensor.HasField("shape"))


def declared_or_empty(value: ValueInfoProto) -> TensorInfo:
    """For a subgraph's output that is never computed. As in ONNX Runtime, a size that is not stated is 0."""
    if unsupported_type(value):
        return TensorInfo(shape=(), dtype=DType.FLOAT32)
    declared = declared_tensor(value)
    return declared.info.replace(
        shape=tuple(0 if at in declared.free else it for at, it in enumerate(declared.info.shape))
    )
