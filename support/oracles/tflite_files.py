"""Writes small .tflite files, and runs them on LiteRT's reference kernels."""

from dataclasses import dataclass

import flatbuffers
import numpy as np

from support.prerequisites import oracle

schema = oracle("ai_edge_litert.schema_py_generated")
interpreter = oracle("ai_edge_litert.interpreter")


@dataclass
class T:
    """An input or output of the model, or with `data` a constant."""

    shape: tuple
    dtype: str = "float32"
    scale: object = None
    zero_point: int = 0
    data: object = None
    axis: int = 0


def const(values, dtype="int32", **quantization):
    array = np.asarray(values, dtype)
    return T(array.shape, dtype, data=array, **quantization)


def _tensor(model, index, tensor):
    made = schema.TensorT()
    made.name, made.shape, made.type = f"t{index}", list(tensor.shape), getattr(schema.TensorType, tensor.dtype.upper())
    if tensor.scale is not None:
        made.quantization = schema.QuantizationParametersT()
        made.quantization.scale = np.atleast_1d(tensor.scale).tolist()
        made.quantization.zeroPoint = [tensor.zero_point] * np.size(tensor.scale)
        made.quantization.quantizedDimension = tensor.axis
    if tensor.data is not None:
        made.buffer = len(model.buffers)
        model.buffers.append(schema.BufferT())
        model.buffers[-1].data = np.frombuffer(tensor.data.tobytes(), np.uint8)
    return made


def build(tensors, operators, outputs):
    """Each operator is (builtin, inputs, outputs, options); options is (type, fields), custom bytes or None."""
    model, graph = schema.ModelT(), schema.SubGraphT()
    model.version, model.buffers, model.operatorCodes, model.subgraphs = 3, [schema.BufferT()], [], [graph]
    graph.tensors = [_tensor(model, index, tensor) for index, tensor in enumerate(tensors)]
    made = {index for operator in operators for index in operator[2]}
    graph.inputs = [index for index, tensor in enumerate(tensors) if tensor.data is None and index not in made]
    graph.outputs, graph.operators = outputs, []
    for name, reads, writes, options in operators:
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        code.deprecatedBuiltinCode, code.customCode = min(code.builtinCode, 127), None if name.isupper() else name
        code.version = 2 if name == "BROADCAST_TO" else 1
        operator.opcodeIndex, operator.inputs, operator.outputs = len(model.operatorCodes), reads, writes
        if isinstance(options, bytes):
            operator.customOptions = list(options)
        elif options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options[0]}Options")
            operator.builtinOptions = getattr(schema, f"{options[0]}OptionsT")()
            for field, value in options[1].items():
                assert hasattr(operator.builtinOptions, field), field
                setattr(operator.builtinOptions, field, value)
        model.operatorCodes.append(code)
        graph.operators.append(operator)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def single(name, inputs, outputs, options=None):
    written = list(range(len(inputs), len(inputs) + len(outputs)))
    return build([*inputs, *outputs], [(name, list(range(len(inputs))), written, options)], written)


def litert(data, arrays, kernels="BUILTIN_REF"):
    """The interpreter after a run, with every tensor kept."""
    resolver = getattr(interpreter.OpResolverType, kernels)
    runner = interpreter.Interpreter(
        model_content=data, experimental_op_resolver_type=resolver, experimental_preserve_all_tensors=True
    )
    runner.allocate_tensors()
    for details, array in zip(runner.get_input_details(), arrays):
        runner.set_tensor(details["index"], array)
    runner.invoke()
    return runner
