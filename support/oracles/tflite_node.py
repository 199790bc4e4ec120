"""Builds a TFLite model of one builtin, and runs it on LiteRT's reference kernels."""

from dataclasses import dataclass

import flatbuffers
import numpy as np

from support.prerequisites import oracle


@dataclass
class Tensor:
    """For an output, `array` gives only the shape and type."""

    array: np.ndarray
    quantization: dict | None = None
    """As in a TensorInfo."""
    constant: bool = False
    variable: bool = False


def _describe(schema, name, tensor, buffers):
    described = schema.TensorT()
    described.name, described.shape, described.isVariable = name, list(tensor.array.shape), tensor.variable
    described.type = getattr(schema.TensorType, tensor.array.dtype.name.upper())
    if tensor.constant:
        described.buffer = len(buffers)
        buffers.append(schema.BufferT())
        buffers[-1].data = np.frombuffer(tensor.array.tobytes(), np.uint8)
    if given := tensor.quantization:
        described.quantization = quantization = schema.QuantizationParametersT()
        quantization.scale = list(given["scale"])
        quantization.zeroPoint = np.broadcast_to(given.get("zero_point", 0), len(given["scale"])).tolist()
        quantization.quantizedDimension = given.get("axis") or 0
    return described


def tflite_model(builtin, inputs, outputs, options=None, *, version=1, intermediates=(), **fields):
    """The file's bytes. `inputs` may hold None; `options` is a table such as "Conv2DOptions", which `fields` fill."""
    schema = oracle("ai_edge_litert.schema_py_generated")
    model, graph, operator, code = schema.ModelT(), schema.SubGraphT(), schema.OperatorT(), schema.OperatorCodeT()
    model.version, model.buffers, graph.tensors = 3, [schema.BufferT()], []

    def add(prefix, tensors):
        indices = []
        for position, tensor in enumerate(tensors):
            indices.append(-1 if tensor is None else len(graph.tensors))
            if tensor is not None:
                graph.tensors.append(_describe(schema, f"{prefix}_{position}", tensor, model.buffers))
        return indices

    operator.inputs, operator.outputs = add("input", inputs), add("output", outputs)
    operator.intermediates = add("intermediate", intermediates)
    graph.inputs = [index for index, tensor in zip(operator.inputs, inputs) if _is_fed(tensor)]
    graph.outputs, graph.operators = operator.outputs, [operator]
    if options:
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, options)
        operator.builtinOptions = getattr(schema, f"{options}T")()
        for name, value in fields.items():
            assert hasattr(operator.builtinOptions, name), name
            setattr(operator.builtinOptions, name, value)
    code.builtinCode, code.version = getattr(schema.BuiltinOperator, builtin), version
    code.deprecatedBuiltinCode = min(code.builtinCode, 127)
    model.operatorCodes, model.subgraphs = [code], [graph]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def _is_fed(tensor):
    return tensor is not None and not (tensor.constant or tensor.variable)


def run_tflite(builtin, inputs, outputs, options=None, **fields):
    """The output, or a list of several. A variable's `array` is its first value, and is overwritten with its last."""
    litert = oracle("ai_edge_litert.interpreter")
    interpreter = litert.Interpreter(
        model_content=tflite_model(builtin, inputs, outputs, options, **fields),
        experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF,
        num_threads=1,
    )
    interpreter.allocate_tensors()
    present = list(enumerate(tensor for tensor in inputs if tensor is not None))
    for index, tensor in present:
        if not tensor.constant:
            interpreter.set_tensor(index, tensor.array)
    interpreter.invoke()
    for index, tensor in present:
        if tensor.variable:
            tensor.array[...] = interpreter.get_tensor(index)
    results = [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]
    return results[0] if len(results) == 1 else results
