"""Reads a .tflite file into records. Every offset and length in it is distrusted."""

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import tflite

from opwright.core.dtypes import Array
from opwright.core.settings import settings
from opwright.core.status import Code, OpwrightError, refusal
from opwright.core.tensor import MAX_RANK
from opwright.graph.trace import check_size
from opwright.importers.tflite.records import (
    Blocks,
    FileOperator,
    FileTensor,
    Signature,
    SparseLevel,
    Sparsity,
    Subgraph,
)
from opwright.importers.tflite.schema import accessors, enum_names, filled_slots, scalar, table_at, unknown_fields

ENUM_OPTIONS = {
    "padding": "Padding",
    "fused_activation_function": "ActivationFunctionType",
    "mode": "MirrorPadMode",
    "weights_format": "FullyConnectedOptionsWeightsFormat",
    "kernel_type": "LSTMKernelType",
    "composite_attributes_format": "CustomOptionsFormat",
    **dict.fromkeys(
        ("quantized_bias_type", "output_type", "out_type", "in_data_type", "out_data_type", "idx_out_type"),
        "TensorType",
    ),
}
"""The enum of each option that has one."""

_SCHEMA_VERSION = 3
_TENSORS_A_NODE = 5
_BUILTIN_CODE_SLOT = 3
_BLOCK_FIELDS = 3
_DAMAGE = (struct.error, LookupError, ValueError, TypeError, OverflowError, AttributeError)


def unsupported(message: str, field: str = "") -> OpwrightError:
    return refusal("tflite_supported", field, message, code=Code.UNSUPPORTED)


@contextmanager
def refusing_damage(what: str, field: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise refusal("tflite_format", field, f"{what} is damaged or cut short: {str(error)[:200]}") from None


def _vector(table: Any, method: str) -> Array:
    present = table is not None and getattr(table, f"{method}Length")()
    return getattr(table, f"{method}AsNumpy")() if present else np.empty(0, np.uint8)


def _option_values(table: Any) -> Iterator[tuple[str, Any]]:
    for name, method in accessors(type(table).__name__).items():
        value = _vector(table, method) if hasattr(table, f"{method}AsNumpy") else getattr(table, method)()
        if name in ENUM_OPTIONS and isinstance(value, int):
            value = enum_names(ENUM_OPTIONS[name]).get(value, value)
        yield name, value


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return tuple(value.tolist())
    return value.decode(errors="replace") if isinstance(value, bytes) else value


@cache
def default_options(kind: str) -> dict[str, Any]:
    return {name: _plain(value) for name, value in _option_values(table_at(kind))} if kind else {}


def _refuse_unknown(table: Any) -> None:
    if names := unknown_fields(table):
        raise unsupported(f"the file's field {', '.join(names)} is not supported", "model")


class File:
    """A subgraph is read when it is first asked for, so those of other signatures cost nothing."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        # Many tables may point at one vector, so a small file could otherwise take unbounded time and memory.
        self._budget = 4 * len(data) + 4096
        self._sparse_values = 0
        self._buffers: dict[int, Any] = {}
        self._subgraphs: dict[int, Subgraph] = {}
        with self._reading():
            self._model = model = tflite.Model.GetRootAs(data, 0)
            if not model.SubgraphsLength():
                raise ValueError("it has no graph")
            if model.Version() > _SCHEMA_VERSION:
                raise unsupported(f"the schema version {model.Version()} is not supported", "model")
            _refuse_unknown(model)
            self.signatures = dict(map(self._signature, self._tables(model, "SignatureDefs")))

    def _reading(self) -> Any:
        return refusing_damage(f"the .tflite file ({len(self._data)} bytes)", "model")

    def subgraph(self, index: int) -> Subgraph:
        if index not in self._subgraphs:
            with self._reading():
                self._subgraphs[index] = self._subgraph(self._member("Subgraphs", index, "subgraph"))
        return self._subgraphs[index]

    def _spend(self, nbytes: int) -> None:
        self._budget -= nbytes
        if self._budget < 0:
            raise ValueError("its vectors are longer than the file")

    def _value(self, value: Any) -> Any:
        self._spend(memoryview(value).nbytes if isinstance(value, np.ndarray | bytes) else 0)  # type: ignore[arg-type]
        return _plain(value)

    def _numbers(self, table: Any, method: str) -> Any:
        return self._value(_vector(table, method))

    def _text(self, value: bytes | None) -> str:
        return str(self._value(value or b""))

    def _tables(self, table: Any, method: str) -> Iterator[Any]:
        count = getattr(table, f"{method}Length")()
        self._spend(4 * count)
        return map(getattr(table, method), range(count))

    def _member(self, method: str, index: int, what: str) -> Any:
        if not 0 <= index < getattr(self._model, f"{method}Length")():
            raise ValueError(f"there is no {what} {index}")
        return getattr(self._model, method)(index)

    def _bytes_at(self, offset: int, size: int) -> Array:
        """Data that lies after the flatbuffer, as in files above 2 GB."""
        return np.frombuffer(self._data, np.uint8, size, offset)

    def _signature(self, table: Any) -> tuple[str, Signature]:
        def names(method: str) -> dict[str, int]:
            return {self._text(it.Name()): it.TensorIndex() for it in self._tables(table, method)}

        _refuse_unknown(table)
        return self._text(table.SignatureKey()), Signature(table.SubgraphIndex(), names("Inputs"), names("Outputs"))

    def _buffer(self, index: int) -> Array | None:
        if index and index not in self._buffers:
            _refuse_unknown(buffer := self._member("Buffers", index, "buffer"))
            data = self._bytes_at(buffer.Offset(), buffer.Size()) if buffer.Offset() > 1 else _vector(buffer, "Data")
            self._spend(data.size)
            self._buffers[index] = data if data.size else None
        return self._buffers.get(index)

    def _sparse_level(self, table: Any) -> SparseLevel:
        def vector(kind: int, union: Any) -> Array:
            values = _vector(table_at(enum_names("SparseIndexVector")[kind], self._data, union.Pos), "Values")
            self._spend(values.nbytes)
            return values

        _refuse_unknown(table)
        if enum_names("DimensionType")[table.Format()] == "DENSE":
            return SparseLevel(table.DenseSize(), None, None)
        segments = vector(table.ArraySegmentsType(), table.ArraySegments())
        return SparseLevel(0, segments, vector(table.ArrayIndicesType(), table.ArrayIndices()))

    def _sparsity(self, table: Any) -> Sparsity:
        _refuse_unknown(table)
        levels = tuple(map(self._sparse_level, self._tables(table, "DimMetadata")))
        return Sparsity(self._numbers(table, "TraversalOrder"), self._numbers(table, "BlockMap"), levels)

    def _blocks(self, graph: Any, details: Any) -> Blocks | None:
        """None for what is not read: zero points, a block shape, or scales that are not stored floats."""
        scales, zero_points, size = (scalar(details, slot) for slot in range(_BLOCK_FIELDS))
        if not 0 <= scales < graph.TensorsLength():
            raise ValueError(f"there is no tensor {scales}")
        kind, data = (
            enum_names("TensorType").get(graph.Tensors(scales).Type()),
            self._buffer(graph.Tensors(scales).Buffer()),
        )
        if (
            zero_points >= 0
            or kind not in ("FLOAT16", "FLOAT32")
            or data is None
            or any(filled_slots(details, _BLOCK_FIELDS))
        ):
            return None
        return Blocks(data.view(kind.lower()), size)

    def _tensor(self, graph: Any, tensor: Any) -> FileTensor:
        quantization, sparsity, unread = tensor.Quantization(), tensor.Sparsity(), unknown_fields(tensor)
        if tensor.VariantTensorsLength():
            unread.append("variant_tensors")
        blocks = None
        if quantization:
            unread += unknown_fields(quantization)
            details = enum_names("QuantizationDetails").get(quantization.DetailsType(), quantization.DetailsType())
            if details == "BlockwiseQuantization":
                blocks = self._blocks(graph, quantization.Details())
            if details != "NONE" and not blocks:
                unread.append(f"details ({details})")
        return FileTensor(
            self._text(tensor.Name()),
            enum_names("TensorType").get(tensor.Type(), f"type {tensor.Type()}").lower(),
            self._numbers(tensor, "Shape"),
            self._numbers(tensor, "ShapeSignature"),
            self._numbers(quantization, "Scale"),
            self._numbers(quantization, "ZeroPoint"),
            quantization.QuantizedDimension() if quantization else 0,
            self._buffer(tensor.Buffer()),
            tensor.IsVariable(),
            sparsity and self._sparsity(sparsity),
            blocks,
            tuple(unread),
        )

    def _operator_name(self, code: Any) -> str:
        # The package's own accessor gives the deprecated code for all below 127, which newer writers leave at 0.
        number = max(scalar(code._tab, _BUILTIN_CODE_SLOT), code.DeprecatedBuiltinCode())
        name = enum_names("BuiltinOperator").get(number, f"builtin {number}")
        return f"custom {self._text(code.CustomCode())[:80]}" if name == "CUSTOM" else name

    def _options(self, operator: Any, unread: list[str]) -> tuple[str, dict[str, Any]]:
        """The options' type and values. The schema has two unions of them, of which an operator uses one."""
        kind, options = "", {}
        for union, field in (("BuiltinOptions", "builtin_options"), ("BuiltinOptions2", "builtin_options_2")):
            number, found = getattr(operator, f"{union}Type")(), getattr(operator, union)()
            if not number or found is None:
                continue
            if kind or number not in enum_names(union):
                unread.append(f"{field} (type {number})")
                continue
            table = table_at(kind := enum_names(union)[number], self._data, found.Pos)
            options = {name: self._value(value) for name, value in _option_values(table)}
            unread += unknown_fields(table)
        return kind, options

    def _operator(self, operator: Any) -> FileOperator:
        code = self._member("OperatorCodes", operator.OpcodeIndex(), "operator code")
        unread = unknown_fields(operator) + unknown_fields(code)
        if operator.CustomOptionsFormat():
            unread.append("custom_options_format")
        custom = _vector(operator, "CustomOptions")
        if operator.LargeCustomOptionsOffset() > 1:
            custom = self._bytes_at(operator.LargeCustomOptionsOffset(), operator.LargeCustomOptionsSize())
        self._spend(custom.size)
        inputs, outputs, inner = (self._numbers(operator, it) for it in ("Inputs", "Outputs", "Intermediates"))
        kind, options = self._options(operator, unread)
        name = self._operator_name(code)
        return FileOperator(name, inputs, outputs, inner, kind, options, custom.tobytes(), tuple(unread))

    def _count_sparse(self, tensors: list[FileTensor]) -> None:
        self._sparse_values += sum(abs(math.prod(tensor.shape[:MAX_RANK])) for tensor in tensors if tensor.sparsity)
        if 4 * self._sparse_values > (limit := settings().max_inflated_bytes):
            message = f"the sparse tensors have {self._sparse_values} values, which would take more than {limit} bytes"
            message += " (OPWRIGHT_MAX_INFLATED_BYTES)"
            raise refusal("max_inflated_bytes", "model", message, code=Code.LIMIT_EXCEEDED)

    def _subgraph(self, graph: Any) -> Subgraph:
        _refuse_unknown(graph)
        tensors, operators = self._tables(graph, "Tensors"), self._tables(graph, "Operators")
        check_size(graph.OperatorsLength())
        if graph.TensorsLength() > (limit := _TENSORS_A_NODE * settings().max_graph_nodes):
            message = f"the graph has {graph.TensorsLength()} tensors, above the limit of {limit}"
            message += f" ({_TENSORS_A_NODE} x OPWRIGHT_MAX_GRAPH_NODES)"
            raise refusal("graph_size", "model", message, code=Code.LIMIT_EXCEEDED)
        ends = (self._numbers(graph, "Inputs"), self._numbers(graph, "Outputs"))
        subgraph = Subgraph([self._tensor(graph, it) for it in tensors], [*map(self._operator, operators)], *ends)
        self._count_sparse(subgraph.tensors)
        for index in subgraph.used():
            if not 0 <= index < len(subgraph.tensors):
                raise ValueError(f"it refers to tensor {index}, but has {len(subgraph.tensors)}")
        return subgraph
