"""From a ModelProto to a Graph."""

from onnx import ModelProto, TypeProto, ValueInfoProto

from opwright.core.dtypes import Array
from opwright.core.schema import quote
from opwright.core.status import parse
from opwright.core.tensor import MAX_RANK, TensorInfo
from opwright.graph.form import Constant, Graph, GraphInput
from opwright.importers.onnx.ordering import in_order
from opwright.importers.onnx.protos import opsets_of, text
from opwright.importers.onnx.reader import NodeReader
from opwright.importers.onnx.scopes import Scope
from opwright.importers.onnx.tensors import DTYPES, ReadExternal, type_name

_FIRST_IR_WITH_DEFAULTS = 4
"""Before it every initializer had to be listed as an input, so being listed meant nothing."""


def read_graph(model: ModelProto, read_external: ReadExternal) -> Graph:
    """Raises one error that lists all that cannot run."""
    proto, scope = model.graph, Scope(opsets_of(model.opset_import))
    reader = NodeReader(read_external, model.functions)
    reader.read_initializers(proto, scope)
    inputs = {}
    for value in proto.input:
        name = text(value.name)
        if kind := _unsupported_type(value):
            reader.refuse(f"the input {quote(name)} is {kind}, which is not supported")
        elif name not in reader.constants or model.ir_version >= _FIRST_IR_WITH_DEFAULTS:
            inputs[name] = _graph_input(value, reader.constants.get(name))
    nodes = reader.nodes(proto.node, scope)
    for value in proto.output:
        kind = reader.unsupported_types.get(text(value.name)) or (value.type.HasField("sequence_type") and "a sequence")
        if kind:
            reader.refuse(f"the output {quote(text(value.name))} is {kind}, which is not supported")
    reader.stop_if_broken()
    outputs = list(dict.fromkeys(text(value.name) for value in proto.output))
    nodes = in_order(nodes, {*inputs, *reader.constants}, outputs)
    return Graph("onnx", inputs, {name: Constant.of(it) for name, it in reader.constants.items()}, nodes, outputs)


def _present_type(value: ValueInfoProto) -> TypeProto:
    """An input that is declared optional is taken as required."""
    return value.type.optional_type.elem_type if value.type.HasField("optional_type") else value.type


def _unsupported_type(value: ValueInfoProto) -> str:
    kind = _present_type(value).WhichOneof("value")
    if kind != "tensor_type":
        return f"a {kind.removesuffix('_type').replace('_', ' ')}" if kind else "of no type"
    tensor = _present_type(value).tensor_type
    if len(tensor.shape.dim) > MAX_RANK:
        return f"of rank {len(tensor.shape.dim)}"
    return "" if tensor.elem_type in DTYPES else f"of type {type_name(tensor.elem_type)}"


def _graph_input(value: ValueInfoProto, default: Array | None) -> GraphInput:
    tensor, name = _present_type(value).tensor_type, text(value.name)
    dims = tensor.shape.dim
    free = {
        axis: text(dim.dim_param) or f"{name}[{axis}]"
        for axis, dim in enumerate(dims)
        if not dim.HasField("dim_value") or dim.dim_value < 0
    }
    shape = [1 if axis in free else dim.dim_value for axis, dim in enumerate(dims)]
    described = {"shape": shape if default is None else default.shape, "dtype": DTYPES[tensor.elem_type]}
    return GraphInput(parse(TensorInfo, described, f"inputs.{name}"), free, not tensor.HasField("shape"))
