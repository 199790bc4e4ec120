"""Opwright's own graph format: a JSON document whose nodes are the registry's operators, with weights in npy files."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from opwright.core.call import Convention, TensorSpec
from opwright.core.dtypes import DType
from opwright.core.layouts import Layout
from opwright.core.memory import aligned_copy
from opwright.core.rules import channels_last_by_default
from opwright.core.schema import Int, Schema, quote
from opwright.core.status import Answer, Code, OpwrightError, Status, parse, refusal
from opwright.core.tensor import MAX_RANK, Quantization, TensorInfo
from opwright.files import storage
from opwright.files.npy import read_npy
from opwright.files.values import array_from_data
from opwright.graph.builder import Builder
from opwright.graph.form import Constant, Graph, GraphInput, GraphNode, Tensor
from opwright.graph.trace import Problems, at_node, check_size
from opwright.ops.contract.operator import Arity
from opwright.ops.registry import operators

VERSION = 1
Beside = Callable[[str], memoryview | None]
"""Reads a file by its path from the model's own file, if it is there and inside the model's folder or zip."""
Name = Annotated[str, Field(min_length=1, max_length=1000)]


def _free_size(size: Any) -> Any:
    return "?" if size is None or size == -1 else size


class GraphDocumentInput(Schema):
    shape: Annotated[tuple[Annotated[Int | Name, BeforeValidator(_free_size)], ...], Field(max_length=MAX_RANK)]
    """A name in place of a size, such as "batch", leaves that axis free."""
    dtype: DType
    layout: Layout | None = None
    quantization: Quantization | None = None


class GraphDocumentConstant(TensorSpec):
    file: str | None = None
    """The npy file, relative to the document. Left out with `data`, it is the constant's name with .npy."""


class GraphDocumentOutput(TensorSpec):
    """A node's output: its name, and optionally what a Call would state of it, such as its quantization."""

    name: Name | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given


class GraphDocumentNode(Schema):
    name: Name | None = None
    """Left out, it is the name of the node's first output."""
    operator: str
    convention: Convention | None = None
    """Left out, it is the document's."""
    params: dict[str, Any] = {}
    inputs: dict[str, Name] = {}
    """The tensor at each port."""
    outputs: dict[str, GraphDocumentOutput] = {}
    """By port; a bare name will do. Left out, the port `output` gives a tensor with the node's name."""


class GraphDocument(Schema):
    version: Int = VERSION
    convention: Convention = Convention.ACL
    inputs: dict[Name, GraphDocumentInput]
    constants: dict[Name, GraphDocumentConstant] = {}
    nodes: list[GraphDocumentNode]
    """Each after those that it reads from."""
    outputs: list[Name]


class NodeStatus(Answer):
    name: str
    operator: str
    outputs: dict[str, TensorInfo]
    """By the tensors' names. Without those whose shape depends on the values of an input."""
    params: dict[str, Any]
    """Fully resolved."""


class GraphStatus(Status):
    nodes: list[NodeStatus] = []


def parse_document(document: Any) -> GraphDocument:
    if isinstance(document, dict):
        version = document.get("version")
        if isinstance(version, int) and version != VERSION:
            message = f"the graph has version {quote(version)}, but this release reads only version {VERSION}"
            raise refusal("graph_version", "version", message, VERSION, code=Code.UNSUPPORTED)
        check_size(len(nodes) if isinstance(nodes := document.get("nodes"), list) else 0)
    return parse(GraphDocument, document)


def import_document(document: GraphDocument, files: Beside | None, problems: Problems) -> Graph:
    """Without `files`, constants that name one must state their shape and dtype. What is broken is left out."""
    inputs, constants, broken = {}, {}, set()
    for name, given in document.inputs.items():
        try:
            inputs[name] = _input(name, given)
        except OpwrightError as error:
            problems.add(error)
            broken.add(name)
    for name, spec in document.constants.items():
        try:
            constants[name] = _constant(name, spec, files, document.convention)
        except OpwrightError as error:
            problems.add(error)
            broken.add(name)
    nodes = [_node(index, node, document.convention, problems) for index, node in enumerate(document.nodes)]
    return Graph("graph", inputs, constants, nodes, document.outputs, broken=broken)


def _input(name: str, given: GraphDocumentInput) -> GraphInput:
    free = {axis: size for axis, size in enumerate(given.shape) if isinstance(size, str)}
    shape = [1 if isinstance(size, str) else size for size in given.shape]
    info = parse(TensorInfo, {**dict(given), "shape": shape}, f"inputs.{name}")
    if info.rank > 1 and shape[0] == 1 and not free and info.axes.get("N", None if info.layout else 0) == 0:
        return GraphInput(info, {0: "batch"}, fixed_batch=True)
    return GraphInput(info, free)


def _constant(name: str, spec: GraphDocumentConstant, files: Beside | None, convention: Convention) -> Constant:
    field, channels_last = f"constants.{name}", channels_last_by_default(convention)
    if spec.npy is not None or (spec.data is not None and spec.file is not None):
        raise refusal("constant_source", field, f"{field} must have either data or a file")
    if spec.data is not None:
        payload = array_from_data(spec, field)
    elif files is None:
        return Constant(storage.complete(spec.stated(), channels_last, field).dense(), None)
    else:
        path = spec.file or f"{name}.npy"
        if (content := files(path)) is None:
            raise refusal("missing_weight", f"{field}.file", f"{field}: the file {quote(path)} is missing")
        payload = np.asarray(content) if spec.is_bytes else read_npy(content, path)
    info = storage.describe_payload(spec, payload, channels_last, field)
    if convention is Convention.ACL and storage.fits_only_reversed(payload, info):
        payload = payload.T
    tensor = storage.tensor_in(payload, info, field)
    if info.nbytes > payload.nbytes:
        raise refusal("strides_overlap", field, f"the strides of {field} put several elements in one place")
    return Constant(info.dense(), aligned_copy(tensor))


def _node(index: int, node: GraphDocumentNode, convention: Convention, problems: Problems) -> GraphNode:
    first = next((output.name for output in node.outputs.values() if output.name), None)
    name = node.name or first or f"{node.operator}_{index}"
    outputs = {port: it.name or (name if port == "output" else f"{name}.{port}") for port, it in node.outputs.items()}
    known = node.operator in operators()
    if not known:
        message = f"there is no such operator{problems.hint(node.operator, operators())}"
        mistake = refusal("unknown_operator", "operator", message, code=Code.UNSUPPORTED)
        problems.add(at_node(mistake, index, name, node.operator))
    if not outputs:
        declared = operators()[node.operator].outputs if known else ()
        ports = [port.name for port in declared if port.arity is Arity.REQUIRED] or ["output"]
        outputs = {port: name if len(ports) == 1 else f"{name}.{port}" for port in ports}
    translate = partial(_translate, node, node.convention or convention, list(outputs)) if known else None
    return GraphNode(name, node.operator, list(node.inputs.values()), list(outputs.values()), translate)


def _translate(
    node: GraphDocumentNode, convention: Convention, ports: list[str], builder: Builder, inputs: list[Tensor | None]
) -> list[Tensor | None]:
    stated = {port: output.stated() for port, output in node.outputs.items()}
    for port, fields in stated.items():
        if extra := sorted(fields.keys() - {"shape", "dtype", "layout", "quantization"}):
            message = f"tensors inside a graph are dense, so {port} cannot have {extra[0]}"
            raise refusal("dense_tensor", f"outputs.{port}.{extra[0]}", message)
    results = builder.emit(node.operator, node.params, dict(zip(node.inputs, inputs)), stated, convention)
    return [results.get(port) for port in ports]
