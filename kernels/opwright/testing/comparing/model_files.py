"""A model's own file, edited for an engine: with inner tensors as outputs, or cut down to some nodes."""

import importlib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import flatbuffers
import numpy as np
import onnx
from onnx import helper, numpy_helper

from opwright.ops.contract.operator import Arrays


class FileNode(NamedTuple):
    operator: str
    inputs: list[str]
    outputs: list[str]


class OnnxFile:
    suffix = ".onnx"

    def __init__(self, source: Path | bytes) -> None:
        self._model = onnx.load(source) if isinstance(source, Path) else onnx.load_from_string(source)
        self.content = self._model.SerializeToString()
        self.nodes = [FileNode(it.op_type, list(_names_read(it)), list(it.output)) for it in self._model.graph.node]
        self.constants = {it.name for it in self._model.graph.initializer}

    def exposing(self, tensors: Arrays) -> bytes:
        model = onnx.load_from_string(self.content)
        present = {it.name for it in model.graph.output}
        made = [name for node in self.nodes for name in node.outputs if name in tensors and name not in present]
        model.graph.output.extend(_described(name, tensors[name], with_shape=False) for name in made)
        return bytes(model.SerializeToString())

    def cut(self, kept: Sequence[int], inputs: Arrays, constants: Arrays, outputs: Arrays) -> bytes:
        whole, read = self._model.graph, {name for index in kept for name in self.nodes[index].inputs}
        initializers = [it for it in whole.initializer if it.name in read and it.name not in inputs]
        initializers += [numpy_helper.from_array(array, name) for name, array in constants.items()]
        sources, results = ([_described(name, array) for name, array in side.items()] for side in (inputs, outputs))
        graph = helper.make_graph(
            [whole.node[index] for index in kept], whole.name or "reduced", sources, results, initializers
        )
        model = helper.make_model(graph, opset_imports=self._model.opset_import, functions=self._model.functions)
        # Below version 4, every initializer would have to be an input too.
        model.ir_version = max(self._model.ir_version, 4)
        return bytes(model.SerializeToString())


def _names_read(node: Any) -> Iterator[str]:
    """A subgraph reads outer tensors without listing them."""
    yield from node.input
    for attribute in node.attribute:
        for graph in (attribute.g, *attribute.graphs):
            yield from (name for inner in graph.node for name in _names_read(inner))


def _described(name: str, array: Any, with_shape: bool = True) -> Any:
    element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, element_type, array.shape if with_shape else None)


class TfliteFile:
    suffix = ".tflite"

    def __init__(self, source: Path | bytes) -> None:
        self.content = source.read_bytes() if isinstance(source, Path) else source
        self._schema = importlib.import_module("ai_edge_litert.schema_py_generated")
        model = self._parsed()
        graph, builtins = (
            model.subgraphs[0],
            {code: name for name, code in vars(self._schema.BuiltinOperator).items() if name.isupper()},
        )
        self._names = [(tensor.name or b"").decode() for tensor in graph.tensors]
        codes = [builtins[max(it.builtinCode, it.deprecatedBuiltinCode)] for it in model.operatorCodes]
        self.nodes = [
            FileNode(codes[it.opcodeIndex], self._named(it.inputs), self._named(it.outputs)) for it in graph.operators
        ]
        stored = [it.isVariable or model.buffers[it.buffer].data is not None for it in graph.tensors]
        self.constants = {name for name, is_stored in zip(self._names, stored) if is_stored}

    def _parsed(self) -> Any:
        return self._schema.ModelT.InitFromPackedBuf(self.content)

    def _named(self, indices: Collection[int] | None) -> list[str]:
        return [self._names[index] for index in (() if indices is None else indices) if index >= 0]

    def _packed(self, model: Any) -> bytes:
        model.signatureDefs = None
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def exposing(self, tensors: Arrays) -> bytes:
        model, made = self._parsed(), {name for node in self.nodes for name in node.outputs}
        model.subgraphs[0].outputs = [
            index for index, name in enumerate(self._names) if name in made and name in tensors
        ]
        return self._packed(model)

    def cut(self, kept: Sequence[int], inputs: Arrays, constants: Arrays, outputs: Arrays) -> bytes:
        model = self._parsed()
        graph, used = model.subgraphs[0], {name for index in kept for name in self.nodes[index].inputs}
        graph.operators = [graph.operators[index] for index in kept]
        graph.inputs, graph.outputs = (list(map(self._names.index, side)) for side in (inputs, outputs))
        for name, tensor in zip(self._names, graph.tensors):
            if name in constants:
                tensor.buffer = len(model.buffers)
                model.buffers.append(self._schema.BufferT())
                model.buffers[-1].data = np.frombuffer(constants[name].tobytes(), np.uint8)
            elif name in inputs:
                tensor.shape, tensor.shapeSignature = list(inputs[name].shape), None
            elif name not in used:
                tensor.buffer, tensor.sparsity = 0, None
        needed = {tensor.buffer for subgraph in model.subgraphs for tensor in subgraph.tensors}
        model.buffers = [it if index in needed else self._schema.BufferT() for index, it in enumerate(model.buffers)]
        model.metadata = None
        return self._packed(model)


ModelFile = OnnxFile | TfliteFile
