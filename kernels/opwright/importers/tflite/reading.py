"""A .tflite file as plain values. Every offset and length in it is distrusted."""

import re
import struct
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import tflite
from flatbuffers import flexbuffers

from opwright.core.dtypes import Array
from opwright.core.settings import settings
from opwright.core.status import Code, refusal
from opwright.graph.trace import check_size

_TENSORS_A_NODE = 5
_DAMAGE = (struct.error, LookupError, ValueError, TypeError, OverflowError, AttributeError)
# A table without fields, whose accessors give the schema's defaults.
_EMPTY_TABLE = struct.pack("<HHi", 4, 4, 4)
_CUSTOM = 32
_MOST_CUSTOM_OPTIONS = 64


@dataclass(frozen=True)
class FileTensor:
    name: str
    type: str
    shape: tuple[int, ...]
    signature: tuple[int, ...]
    """The shape again with -1 for free axes, or empty."""
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int
    data: Array | None
    is_variable: bool
    oddity: str
    """What kind of tensor it is, if not an ordinary dense one."""


@dataclass(frozen=True)
class FileOperator:
    name: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    intermediates: tuple[int, ...]
    options_type: str
    options: dict[str, Any]


@dataclass(frozen=True)
class File:
    """The first subgraph."""

    tensors: list[FileTensor]
    operators: list[FileOperator]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    def used(self) -> set[int]:
        """The tensors that anything refers to."""
        read = {index for operator in self.operators for index in operator.inputs} - {-1}
        written = (index for operator in self.operators for index in (*operator.outputs, *operator.intermediates))
        return read.union(self.inputs, self.outputs, written)


@cache
def enum_names(enum: str) -> dict[int, str]:
    return {value: name for name, value in vars(getattr(tflite, enum)).items() if not name.startswith("_")}


def _options(kind: str, data: bytes, position: int, reader: "_Reader") -> dict[str, Any]:
    table, options = getattr(tflite, kind)(), {}
    table.Init(data, position)
    members = vars(type(table))
    for name in members:
        if not name.startswith(("_", "Init", "GetRootAs", kind)) and not name.endswith(("Length", "IsNone", "AsNumpy")):
            value = reader.numbers(table, name) if f"{name}AsNumpy" in members else getattr(table, name)()
            options[re.sub("(?<=.)([A-Z])", r"_\1", name).lower()] = value
    return options


@cache
def default_options(kind: str) -> dict[str, Any]:
    return _options(kind, _EMPTY_TABLE, 4, _Reader(b"")) if kind else {}


def _custom_options(data: bytes) -> dict[str, Any]:
    entries = flexbuffers.GetRoot(data).AsMap
    if len(entries) > _MOST_CUSTOM_OPTIONS:
        raise ValueError(f"an operator has {len(entries)} custom options")
    pairs = ((entries.Keys[index].AsKey, entries.Values[index]) for index in range(len(entries)))
    return {key: value.Value if value.IsNumeric or value.IsBool else "no number" for key, value in pairs}


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data = data
        # Many tables may point at one vector, so a small file could otherwise take unbounded time and memory.
        self._budget = 4 * len(data) + 4096
        self._buffers: dict[int, Array | None] = {}

    def _spend(self, nbytes: int) -> None:
        self._budget -= nbytes
        if self._budget < 0:
            raise ValueError("its vectors are longer than the file")

    def numbers(self, table: Any, field: str) -> tuple[Any, ...]:
        if table is None or not getattr(table, f"{field}Length")():
            return ()
        array = getattr(table, f"{field}AsNumpy")()
        self._spend(array.nbytes)
        return tuple(array.tolist())

    def _text(self, value: bytes | None) -> str:
        self._spend(len(value or b""))
        return (value or b"").decode(errors="replace")

    def _buffer(self, model: Any, index: int) -> Array | None:
        if index and index not in self._buffers:
            if index >= model.BuffersLength():
                raise ValueError(f"there is no buffer {index}")
            buffer, data = model.Buffers(index), None
            if buffer.Offset() > 1:
                data = np.frombuffer(self._data, np.uint8, buffer.Size(), buffer.Offset())
            elif buffer.DataLength():
                data = buffer.DataAsNumpy()
            self._spend(0 if data is None else data.size)
            self._buffers[index] = data
        return self._buffers.get(index)

    def _tensor(self, model: Any, tensor: Any) -> FileTensor:
        quantization = tensor.Quantization()
        oddities = {
            "sparse": tensor.Sparsity() is not None,
            "quantised in a custom way": quantization is not None and quantization.DetailsType(),
        }
        return FileTensor(
            self._text(tensor.Name()),
            enum_names("TensorType").get(tensor.Type(), f"type {tensor.Type()}").lower(),
            self.numbers(tensor, "Shape"),
            self.numbers(tensor, "ShapeSignature"),
            self.numbers(quantization, "Scale"),
            self.numbers(quantization, "ZeroPoint"),
            quantization.QuantizedDimension() if quantization else 0,
            self._buffer(model, tensor.Buffer()),
            tensor.IsVariable(),
            next((what for what, holds in oddities.items() if holds), ""),
        )

    def _operator(self, model: Any, operator: Any) -> FileOperator:
        if operator.OpcodeIndex() >= model.OperatorCodesLength():
            raise ValueError(f"there is no operator code {operator.OpcodeIndex()}")
        code = model.OperatorCodes(operator.OpcodeIndex())
        number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        name = enum_names("BuiltinOperator").get(number, f"builtin {number}")
        if number == _CUSTOM:
            name = f"custom {self._text(code.CustomCode())[:80]}"
        kind, table = enum_names("BuiltinOptions").get(operator.BuiltinOptionsType(), "?"), operator.BuiltinOptions()
        if kind == "NONE" or table is None:
            kind = ""
        options = _options(kind, self._data, table.Pos, self) if hasattr(tflite, kind) else {}
        if name == "custom TFLite_Detection_PostProcess":
            kind, options = "", _custom_options(bytes(self.numbers(operator, "CustomOptions")))
        inputs, outputs, inner = (self.numbers(operator, field) for field in ("Inputs", "Outputs", "Intermediates"))
        return FileOperator(name, inputs, outputs, inner, kind, options)

    def file(self) -> File:
        model = tflite.Model.GetRootAs(self._data, 0)
        if not model.SubgraphsLength():
            raise ValueError("it has no graph")
        graph = model.Subgraphs(0)
        self._spend(4 * (graph.TensorsLength() + graph.OperatorsLength()))
        check_size(graph.OperatorsLength())
        if graph.TensorsLength() > (limit := _TENSORS_A_NODE * settings().max_graph_nodes):
            message = f"the graph has {graph.TensorsLength()} tensors, above the limit of {limit}"
            message += f" ({_TENSORS_A_NODE} x OPWRIGHT_MAX_GRAPH_NODES)"
            raise refusal("graph_size", "model", message, code=Code.LIMIT_EXCEEDED)
        tensors = [self._tensor(model, graph.Tensors(index)) for index in range(graph.TensorsLength())]
        operators = [self._operator(model, graph.Operators(index)) for index in range(graph.OperatorsLength())]
        file = File(tensors, operators, self.numbers(graph, "Inputs"), self.numbers(graph, "Outputs"))
        for index in file.used():
            if not 0 <= index < len(tensors):
                raise ValueError(f"it refers to tensor {index}, but has {len(tensors)}")
        return file


def read_file(data: bytes) -> File:
    try:
        return _Reader(data).file()
    except _DAMAGE as error:
        message = f"the .tflite file ({len(data)} bytes) is damaged or cut short: {str(error)[:200]}"
        raise refusal("tflite_format", "model", message) from None
