"""ONNX models. Nodes are checked when the file is read, and become registry operators for each input shape."""

from collections.abc import Callable

from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import ModelProto

from opwright.core.status import refusal
from opwright.files.archive import Bytes, byte_view
from opwright.graph.form import Graph
from opwright.importers.onnx.importer import read_graph


def import_onnx(data: Bytes, read: Callable[[str], Bytes] | None = None) -> Graph:
    """`read` gives a file beside the model, for external data."""
    model = ModelProto()
    try:
        model.ParseFromString(byte_view(data))
    except DecodeError:
        raise refusal(
            "onnx_format", "model", "the file is not a whole ONNX model: it is cut short or damaged"
        ) from None
    return import_proto(model, read)


def import_proto(model: ModelProto, read: Callable[[str], Bytes] | None = None) -> Graph:
    if not model.graph.output or not all(value.name for value in model.graph.output):
        raise refusal("onnx_format", "model", "the file is not a whole ONNX model: it has no graph with named outputs")
    return read_graph(model, lambda path: byte_view(read(path)) if read else None)
