"""Turns a subgraph of a .tflite file into a Graph."""

from collections import Counter
from functools import partial
from typing import Any

from opwright.core.layouts import Layout
from opwright.core.schema import quote, suggest
from opwright.core.status import OpwrightError, parse, refusal
from opwright.core.tensor import TensorInfo
from opwright.graph.builder import Builder
from opwright.graph.form import Constant, Graph, GraphInput, GraphNode, Tensor
from opwright.graph.trace import Problems, at_node, check_wiring
from opwright.importers.tflite import translators  # noqa: F401 (they fill BUILTINS)
from opwright.importers.tflite.context import Callee, NodeContext
from opwright.importers.tflite.linking import linked_subgraph
from opwright.importers.tflite.reading import File, unsupported
from opwright.importers.tflite.records import FileOperator, FileTensor, Signature, Subgraph
from opwright.importers.tflite.registry import BUILTINS, check_tensors, checked_options
from opwright.importers.tflite.tensors import COMPLEX, PACKED_BITS, constant_of, tensor_info, unpacked

_PICTURE_READERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "AVERAGE_POOL_2D", "MAX_POOL_2D")
_FREE_SIZE = (-1).to_bytes(4, signed=True)
_STATE_WARNING = "LiteRT keeps this model's state from one run to the next; here every run starts afresh"


def import_tflite(data: bytes, signature_name: str | None, problems: Problems) -> Graph:
    """Whatever is added to `problems` is left out of the graph, or marked as broken."""
    file = File(data)
    signature = _chosen_signature(file, signature_name)
    subgraph = linked_subgraph(file, signature.subgraph)
    imported = _ImportedSubgraph(subgraph, problems)
    tensors, names, infos = subgraph.tensors, imported.names, imported.infos
    takes_pictures = any(operator.name in _PICTURE_READERS for operator in subgraph.operators)
    is_resizable = not any(_is_fixed_reshape(subgraph, operator) for operator in subgraph.operators)
    as_input = partial(_input, takes_pictures=takes_pictures, is_resizable=is_resizable)
    return Graph(
        "tflite",
        {names[it]: as_input(tensors[it], infos[it]) for it in subgraph.inputs if it in infos},
        imported.constants,
        imported.nodes,
        [names[index] for index in subgraph.outputs],
        declared={names[index]: infos[index] for index in imported.computed if index in infos},
        numbered=names,
        broken=imported.broken,
        warnings=[_STATE_WARNING] * _has_state(subgraph),
        declared_outputs={names[it]: _declared(tensors[it], infos[it]) for it in subgraph.outputs if it in infos},
        input_aliases=_aliases(signature.inputs, subgraph.inputs, names),
        output_aliases=_aliases(signature.outputs, subgraph.outputs, names),
    )


def _chosen_signature(file: File, name: str | None) -> Signature:
    """Without a name it is the first subgraph, as for LiteRT's interpreter."""
    if name is None:
        return next((it for it in file.signatures.values() if it.subgraph == 0), Signature(0, {}, {}))
    if name not in file.signatures:
        known = list(file.signatures)
        message = f"there is no signature {quote(name)}{suggest(name, known)}; the file has {quote(known or 'none')}"
        raise refusal("unknown_signature", "signature", message, known, name)
    return file.signatures[name]


def _has_state(subgraph: Subgraph) -> bool:
    assigns = any(operator.name == "ASSIGN_VARIABLE" for operator in subgraph.operators)
    return assigns or any(tensor.is_variable for tensor in subgraph.tensors)


def _aliases(named: dict[str, int], allowed: tuple[int, ...], names: list[str]) -> dict[str, str]:
    for alias, index in named.items():
        if index not in allowed:
            message = f"the signature calls tensor {index} {quote(alias)}, but its subgraph does not take or give it"
            raise refusal("tflite_format", "signature", message)
    taken = {names[index] for index in allowed}
    return {alias: names[index] for alias, index in named.items() if alias not in taken}


def _declared(tensor: FileTensor, info: TensorInfo) -> GraphInput:
    sizes = tensor.signature[: info.rank]
    return GraphInput(info, {axis: f"axis_{axis}" if axis else "batch" for axis, size in enumerate(sizes) if size < 0})


def _is_fixed_reshape(subgraph: Subgraph, operator: FileOperator) -> bool:
    """Whether it takes a tensor with a free batch to one constant shape. In LiteRT the batch could then only be 1."""
    source, shape, *_ = (subgraph.tensors[index] if index >= 0 else None for index in (*operator.inputs, -1, -1))
    if operator.name != "RESHAPE" or not source or source.signature[:1] != (-1,):
        return False
    if shape is None:
        return -1 not in operator.options.get("new_shape", ())
    return shape.data is not None and _FREE_SIZE not in shape.data.tobytes()


def _input(tensor: FileTensor, info: TensorInfo, *, takes_pictures: bool, is_resizable: bool) -> GraphInput:
    free = _declared(tensor, info).free
    fixed_batch = info.rank > 1 and info.shape[0] == 1 and not (0 in free and is_resizable)
    if takes_pictures and info.rank == 4 and info.shape[3] <= 4:
        info = info.replace(layout=Layout.NHWC)
    return GraphInput(info, {0: "batch", **free} if fixed_batch else free, fixed_batch=fixed_batch)


class _ImportedSubgraph:
    """A subgraph's tensors and operators in the graph's terms. The names in one that is called have a `prefix`."""

    def __init__(self, subgraph: Subgraph, problems: Problems, prefix: str = "") -> None:
        self._subgraph, self._problems = subgraph, problems
        # In a subgraph that is called more than once, a state would have to last from call to call.
        self._states = set() if prefix else _states(subgraph)
        self.computed = {index for operator in subgraph.operators for index in operator.outputs}
        self.names = [prefix + name for name in _names(subgraph.tensors)]
        self.infos: dict[int, TensorInfo] = {}
        self.constants: dict[str, Constant] = {}
        """Also those of the subgraphs that it calls."""
        used, self._ends = subgraph.used(), {*subgraph.inputs, *subgraph.outputs}
        self._given = self.computed.union(subgraph.inputs)
        for index in sorted(used):
            try:
                self._add_tensor(index)
            except OpwrightError as error:
                problems.add(_at_tensor(error, self.names[index]))
        self.broken = {self.names[index] for index in used - self.computed - self.infos.keys()}
        # A state is no tensor of the graph: the builtin makes its own zeros, for the batch of the run.
        self.names = ["" if index in self._states else name for index, name in enumerate(self.names)]
        self.nodes = [self._node(index, operator, prefix) for index, operator in enumerate(subgraph.operators)]

    def _add_tensor(self, index: int) -> None:
        tensor, field = self._subgraph.tensors[index], f"tensors[{index}]"
        if tensor.is_variable and index not in self._states:
            raise unsupported("it is a variable, which would keep its values from one run to the next", field)
        if index in self._ends and (tensor.type in (COMPLEX, *PACKED_BITS) or tensor.blocks):
            raise unsupported(f"it is {tensor.type}, which is not supported as an input or an output", field)
        info = tensor_info(tensor, field)
        if index not in self._given and (tensor.data is not None or tensor.sparsity or not info.size):
            self.constants[self.names[index]] = constant_of(tensor, info, field)
        self.infos[index] = info

    def _node(self, index: int, operator: FileOperator, prefix: str) -> GraphNode:
        inputs = [self.names[it] if it >= 0 else "" for it in operator.inputs]
        outputs = [self.names[it] for it in operator.outputs]
        name, known = outputs[0] if outputs else f"{prefix}{operator.name}_{index}", len(self._problems.violations)
        called = [_ImportedSubgraph(it, self._problems, f"{name}/{at}/") for at, it in enumerate(operator.callees)]
        constants = {constant: values for it in called for constant, values in it.constants.items()}
        self.constants |= constants
        callees, translate = [it.as_callee() for it in called], None
        try:
            options = checked_options(operator)
            check_tensors(operator, self._subgraph.tensors)
            is_whole = all(it in self.infos for it in (*operator.outputs, *operator.intermediates))
            if is_whole and known == len(self._problems.violations):
                translate = partial(self._translate, operator, options, callees, list(constants))
        except OpwrightError as error:
            self._problems.add(at_node(error, index, name, operator.name))
        return GraphNode(name, operator.name, [*inputs, *constants], outputs, translate)

    def as_callee(self) -> Callee:
        inputs, outputs = ([self.names[it] for it in ends] for ends in (self._subgraph.inputs, self._subgraph.outputs))
        graph = Graph("tflite", {}, self.constants, self.nodes, outputs, broken={*inputs, *self.broken})
        check_wiring(graph, self._problems)
        return Callee(self.nodes, inputs, outputs)

    def _translate(
        self,
        operator: FileOperator,
        options: dict[str, Any],
        callees: list[Callee],
        constants: list[str],
        builder: Builder,
        given: list[Tensor | None],
    ) -> list[Tensor]:
        tensors = [self._subgraph.tensors[index] if index >= 0 else None for index in operator.inputs]
        inputs, packed = [it and it.tagged(layout=None) for it in given[: len(tensors)]], {}
        for at, (tensor, data) in enumerate(zip(tensors, given)):
            if tensor and data and tensor.type in PACKED_BITS:
                packed[at] = data
                inputs[at] = unpacked(builder, data, PACKED_BITS[tensor.type], self.infos[operator.inputs[at]])
        node = NodeContext(
            builder,
            inputs,
            options,
            declared_inputs=[self.infos.get(index) for index in operator.inputs],
            declared=[self.infos[index] for index in operator.outputs],
            intermediates=[self.infos[index] for index in operator.intermediates],
            file_inputs=tensors,
            packed_inputs=packed,
            callees=callees,
            callee_constants=dict(zip(constants, given[len(tensors) :])),
        )
        results = BUILTINS[operator.name].translate(node)
        results = [results] if isinstance(results, Tensor) else results
        if len(results) < len(node.declared):
            raise refusal("output_count", "outputs", f"it has {len(node.declared)} outputs, but gives {len(results)}")
        return list(map(_as_declared, results, node.declared))


def _states(subgraph: Subgraph) -> set[int]:
    """The variables that nothing uses but one recurrent builtin, for its state."""
    uses = Counter(index for operator in subgraph.operators for index in (*operator.inputs, *operator.outputs))
    uses.update((*subgraph.inputs, *subgraph.outputs))
    return {
        index
        for operator in subgraph.operators
        for position, index in enumerate(operator.inputs)
        if operator.name in BUILTINS and position in BUILTINS[operator.name].states
        if index >= 0 and uses[index] == 1 and subgraph.tensors[index].is_variable
    }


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


def _as_declared(tensor: Tensor, declared: TensorInfo) -> Tensor:
    """The file has the last word on scales: LiteRT moves stored values without looking at them."""
    if tensor.dtype is not declared.dtype:
        raise unsupported(f"its output is {declared.dtype} in the file, but would be {tensor.dtype}", "outputs")
    quantization = declared.quantization
    if quantization and quantization.per_channel:
        parse(TensorInfo, {"shape": tensor.shape, "dtype": tensor.dtype, "quantization": quantization}, "outputs")
    return tensor.tagged(quantization=quantization)
