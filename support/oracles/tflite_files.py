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
    is_variable: bool = False

    @property
    def is_fed(self):
        return self.data is None and not self.is_variable


def const(values, dtype="int32", **quantization):
    array = np.asarray(values, dtype)
    return T(array.shape, dtype, data=array, **quantization)


def _tensor(model, index, tensor):
    made = schema.TensorT()
    made.name, made.shape, made.type = f"t{index}", list(tensor.shape), getattr(schema.TensorType, tensor.dtype.upper())
    made.isVariable = tensor.is_variable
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


def _operator(model, name, reads, writes, options):
    code, operator = schema.OperatorCodeT(), schema.OperatorT()
    code.builtinCode = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
    code.deprecatedBuiltinCode, code.customCode = min(code.builtinCode, 127), None if name.isupper() else name
    code.version = 2 if name == "BROADCAST_TO" else 1
    operator.opcodeIndex, operator.inputs, operator.outputs = len(model.operatorCodes), reads, writes
    model.operatorCodes.append(code)
    if isinstance(options, bytes):
        operator.customOptions = list(options)
    elif options:
        kind = f"{options[0]}Options"
        table = getattr(schema, f"{kind}T")()
        for field, value in options[1].items():
            assert hasattr(table, field), field
            setattr(table, field, value)
        if hasattr(schema.BuiltinOptions, kind):
            operator.builtinOptionsType, operator.builtinOptions = getattr(schema.BuiltinOptions, kind), table
        else:
            operator.builtinOptions2Type, operator.builtinOptions2 = getattr(schema.BuiltinOptions2, kind), table
    return operator


def _subgraph(model, tensors, operators, outputs):
    graph, made = schema.SubGraphT(), {index for operator in operators for index in operator[2]}
    graph.tensors = [_tensor(model, index, tensor) for index, tensor in enumerate(tensors)]
    graph.inputs = [index for index, tensor in enumerate(tensors) if tensor.is_fed and index not in made]
    graph.outputs, graph.operators = outputs, [_operator(model, *operator) for operator in operators]
    return graph


def model_of(*subgraphs):
    """A model that may still be edited. Each subgraph is the arguments of `build`."""
    model = schema.ModelT()
    model.version, model.buffers, model.operatorCodes = 3, [schema.BufferT()], []
    model.subgraphs = [_subgraph(model, *subgraph) for subgraph in subgraphs]
    return model


def signature(key, subgraph, inputs, outputs):
    """`inputs` and `outputs` give each name's tensor."""
    maps = ([schema.TensorMapT(name=name, tensorIndex=at) for name, at in it.items()] for it in (inputs, outputs))
    return schema.SignatureDefT(*maps, signatureKey=key, subgraphIndex=subgraph)


def packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def build(tensors, operators, outputs):
    """Each operator is (builtin, inputs, outputs, options); options is (type, fields), custom bytes or None."""
    return packed(model_of((tensors, operators, outputs)))


def single(name, inputs, outputs, options=None):
    """A model of one operator. An input may be None."""
    given = [tensor for tensor in inputs if tensor]
    numbers = iter(range(len(given)))
    written = list(range(len(given), len(given) + len(outputs)))
    reads = [next(numbers) if tensor else -1 for tensor in inputs]
    return build([*given, *outputs], [(name, reads, written, options)], written)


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
