"""TensorFlow Lite (LiteRT) files."""

from collections import Counter
from functools import partial

import numpy as np

from opwright.core.dtypes import DType
from opwright.core.layouts import Layout
from opwright.core.schema import quote
from opwright.core.status import OpwrightError, parse, refusal
from opwright.core.tensor import TensorInfo
from opwright.files.npy import native
from opwright.graph.builder import Builder
from opwright.graph.form import Constant, Graph, GraphInput, GraphNode, Tensor
from opwright.graph.trace import Problems, at_node
from opwright.importers.tflite import arithmetic, layers, movement  # noqa: F401 (they fill BUILTINS)
from opwright.importers.tflite.reading import File, FileOperator, FileTensor, default_options, read_file
from opwright.importers.tflite.recurrent import STATEFUL
from opwright.importers.tflite.site import BUILTINS, Site, unsupported

_PICTURE_READERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "AVERAGE_POOL_2D", "MAX_POOL_2D")


def import_tflite(data: bytes, problems: Problems) -> Graph:
    """Whatever is added to `problems` is left out of the graph, or marked as broken."""
    file = read_file(data)
    names = _names(file.tensors)
    used, states = file.used(), _states(file)
    made = {index for operator in file.operators for index in operator.outputs}
    infos: dict[int, TensorInfo] = {}
    constants: dict[str, Constant] = {}
    for index in sorted(used):
        tensor, field = file.tensors[index], f"tensors[{index}]"
        try:
            if tensor.is_variable and index not in states:
                raise unsupported("it is a variable, which would keep its values from one run to the next", field)
            info = _info(tensor, field)
            if index not in made and index not in file.inputs and (tensor.data is not None or not info.size):
                constants[names[index]] = _constant(tensor, info, field)
            infos[index] = info
        except OpwrightError as error:
            problems.add(_at_tensor(error, names[index]))
    # A state is no tensor of the graph: the builtin makes its own zeros, for the batch of the run.
    names = ["" if index in states else name for index, name in enumerate(names)]
    nodes = [_node(index, operator, names, infos, problems) for index, operator in enumerate(file.operators)]
    return Graph(
        "tflite",
        {names[index]: _input(file, index, infos[index]) for index in file.inputs if index in infos},
        constants,
        nodes,
        [names[index] for index in file.outputs],
        declared={names[index]: infos[index] for index in made if index in infos},
        numbered=names,
        broken={names[index] for index in used - made if index not in infos},
    )


def _states(file: File) -> set[int]:
    """The variables that nothing uses but one recurrent builtin, for its state."""
    reads = Counter(index for operator in file.operators for index in (*operator.inputs, *operator.outputs))
    held = (op.inputs[at] for op in file.operators for at in STATEFUL.get(op.name, ()) if at < len(op.inputs))
    private = {index for index in held if index >= 0 and reads[index] == 1} - {*file.inputs, *file.outputs}
    return {index for index in private if file.tensors[index].is_variable}


def _names(tensors: list[FileTensor]) -> list[str]:
    """A tensor without a name of its own goes by its number."""
    counts = Counter(tensor.name for tensor in tensors)
    return [
        tensor.name if tensor.name and counts[tensor.name] == 1 else f"{tensor.name}#{index}"
        for index, tensor in enumerate(tensors)
    ]


def _at_tensor(error: OpwrightError, name: str) -> OpwrightError:
    violations = error.status.violations
    named = [it.model_copy(update={"message": f"tensor {quote(name)}: {it.message}"}) for it in violations]
    return OpwrightError.of(named, error.status.code)


def _info(tensor: FileTensor, field: str) -> TensorInfo:
    if tensor.oddity or tensor.type not in tuple(DType):
        raise unsupported(f"it is {tensor.oddity or tensor.type}, which is not supported", field)
    fields: dict[str, object] = {"shape": tensor.shape, "dtype": tensor.type}
    if DType(tensor.type).is_integer and any(tensor.scales):
        points = tensor.zero_points if len(set(tensor.zero_points)) > 1 else tensor.zero_points[:1] or (0,)
        # Older converters give a depthwise bias the axis of its weights.
        axis = None if len(tensor.scales) == 1 else tensor.axis if len(tensor.shape) > 1 else 0
        fields["quantization"] = {"scale": tensor.scales, "zero_point": points, "axis": axis}
    return parse(TensorInfo, fields, field)


def _constant(tensor: FileTensor, info: TensorInfo, field: str) -> Constant:
    data = np.empty(0, np.uint8) if tensor.data is None else tensor.data
    if data.size != info.nbytes:
        message = f"it has {data.size} bytes, but {info.dtype} {list(info.shape)} takes {info.nbytes}"
        raise refusal("weight_shape", field, message, info.nbytes, data.size)
    return Constant(info, native(data.view(info.dtype.numpy)).reshape(info.shape))


def _input(file: File, index: int, info: TensorInfo) -> GraphInput:
    signature = file.tensors[index].signature[: info.rank]
    free = {axis: f"axis_{axis}" if axis else "batch" for axis, size in enumerate(signature) if size == -1}
    if info.rank > 1 and info.shape[0] == 1:
        free = {0: "batch"} | free
    is_picture = info.rank == 4 and any(operator.name in _PICTURE_READERS for operator in file.operators)
    return GraphInput(info.replace(layout=Layout.NHWC) if is_picture and info.shape[3] <= 4 else info, free)


def _node(
    index: int, operator: FileOperator, names: list[str], infos: dict[int, TensorInfo], problems: Problems
) -> GraphNode:
    outputs = [names[it] for it in operator.outputs]
    name = outputs[0] if outputs else f"{operator.name}_{index}"
    mistakes = _mistakes(operator)
    for mistake in mistakes:
        problems.add(at_node(mistake, index, name, operator.name))
    usable = not mistakes and all(it in infos for it in (*operator.outputs, *operator.intermediates))
    translate = partial(_translate, operator, infos) if usable else None
    return GraphNode(name, operator.name, [names[it] if it >= 0 else "" for it in operator.inputs], outputs, translate)


def _mistakes(operator: FileOperator) -> list[OpwrightError]:
    if operator.name not in BUILTINS:
        return [unsupported("this operator is not supported", "operator")]
    builtin = BUILTINS[operator.name]
    if not operator.outputs:
        return [refusal("required", "outputs", "it has no outputs")]
    if operator.options and operator.options_type != builtin.options_type:
        return [refusal("tflite_format", "options", f"it cannot have options of type {operator.options_type}")]
    defaults = default_options(builtin.options_type)
    return [
        unsupported(f"the option {option} = {quote(value)} is not supported", f"options.{option}")
        for option, value in operator.options.items()
        if option not in builtin.handled and value != defaults.get(option)
    ]


def _translate(
    operator: FileOperator, infos: dict[int, TensorInfo], builder: Builder, inputs: list[Tensor | None]
) -> list[Tensor | None]:
    builtin, declared = BUILTINS[operator.name], [infos[index] for index in operator.outputs]
    options = default_options(builtin.options_type) | operator.options
    plain = [tensor and tensor.tagged(layout=None) for tensor in inputs]
    read, intermediates = [infos.get(it) for it in operator.inputs], [infos[it] for it in operator.intermediates]
    given = builtin.translate(Site(builder, plain, options, read, declared, intermediates))
    results: list[Tensor | None] = []
    for tensor, info in zip([given] if isinstance(given, Tensor) else given, declared):
        if tensor.dtype is not info.dtype:
            raise unsupported(f"its output is {info.dtype} in the file, but would be {tensor.dtype}", "outputs")
        # The file has the last word on scales: LiteRT moves stored values without looking at them.
        results.append(tensor.tagged(quantization=_fitting(info, tensor)))
    return results


def _fitting(declared: TensorInfo, tensor: Tensor) -> object:
    quantization = declared.quantization
    if quantization and quantization.per_channel:
        parse(TensorInfo, {"shape": tensor.shape, "dtype": tensor.dtype, "quantization": quantization}, "outputs")
    return quantization
