"""Gives each operator the subgraphs that it calls, and turns resource variables into plain tensors.

Every run starts afresh, so reading a variable gives the tensor that was last assigned to it. A subgraph takes the
variables as further inputs, and gives them back as further outputs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from opwright.core.schema import quote
from opwright.core.status import Code, refusal
from opwright.graph.trace import check_size
from opwright.importers.tflite.reading import File, unsupported
from opwright.importers.tflite.records import FileOperator, FileTensor, Subgraph

_MOST_DEPTH = 16
_CALLED = {
    "CALL_ONCE": ("init_subgraph_index",),
    "IF": ("then_subgraph_index", "else_subgraph_index"),
    "WHILE": ("cond_subgraph_index", "body_subgraph_index"),
    "STABLEHLO_COMPOSITE": ("decomposition_subgraph_index",),
}
"""The options that name each builtin's subgraphs."""

Variable = tuple[str | None, str | None]
"""Its container and its shared name."""


def linked_subgraph(file: File, index: int) -> Subgraph:
    return _Scope(_Calls(file), index, 0, {}, {}).subgraph(())


class _Calls:
    """Bounds the work, since a small file can call one subgraph many times."""

    def __init__(self, file: File) -> None:
        self._file, self._size = file, 0

    def enter(self, index: int, depth: int) -> Subgraph:
        if depth > _MOST_DEPTH:
            message = f"subgraphs call one another more than {_MOST_DEPTH} deep"
            raise refusal("graph_depth", "model", message, code=Code.LIMIT_EXCEEDED)
        subgraph = self._file.subgraph(index)
        self.count(max(len(subgraph.operators), len(subgraph.tensors) // 5))
        return subgraph

    def count(self, nodes: int) -> None:
        self._size += nodes
        check_size(self._size)


class _Scope:
    """One call of a subgraph. `handles` has the variable that each of its inputs stands for, by position."""

    def __init__(
        self,
        calls: _Calls,
        index: int,
        depth: int,
        handles: Mapping[int, Variable],
        variables: Mapping[Variable, FileTensor],
    ) -> None:
        self._calls, self._depth, self._source = calls, depth, calls.enter(index, depth)
        calls.count(len(variables))
        self.tensors = list(self._source.tensors)
        self._handles = {tensor: handles[at] for at, tensor in enumerate(self._source.inputs) if at in handles}
        self.values: dict[Variable, int] = {}
        """The tensor that each variable holds by now."""
        self._inputs = (*self._plain(self._source.inputs), *(self._assign(*it) for it in variables.items()))
        self._operators = [self._linked(operator) for operator in self._source.operators]

    def subgraph(self, returned: Sequence[Variable]) -> Subgraph:
        outputs = (*self._plain(self._source.outputs), *(self.values[variable] for variable in returned))
        return Subgraph(self.tensors, self._operators, self._inputs, outputs)

    def _plain(self, indices: Sequence[int]) -> tuple[int, ...]:
        return tuple(index for index in indices if index not in self._handles)

    def _assign(self, variable: Variable, like: FileTensor) -> int:
        self.tensors.append(replace(like, name=variable[1] or "", data=None, sparsity=None))
        self.values[variable] = len(self.tensors) - 1
        return self.values[variable]

    def _variable(self, operator: FileOperator) -> Variable:
        if not operator.inputs or operator.inputs[0] not in self._handles:
            raise unsupported(f"a {operator.name} has a handle that does not come from VAR_HANDLE", "model")
        return self._handles[operator.inputs[0]]

    def _linked(self, operator: FileOperator) -> FileOperator:
        if operator.name == "VAR_HANDLE":
            variable = (operator.options.get("container") or None, operator.options.get("shared_name") or None)
            self._handles |= dict.fromkeys(operator.outputs, variable)
            return replace(operator, outputs=())
        if operator.name == "ASSIGN_VARIABLE" and len(operator.inputs) == 2:
            variable, value = self._variable(operator), operator.inputs[1]
            return replace(operator, inputs=(value,), outputs=(self._assign(variable, self.tensors[value]),))
        if operator.name == "READ_VARIABLE":
            if (variable := self._variable(operator)) not in self.values:
                message = (
                    f"the variable {quote(variable[1])} is read before it has a value, and every run starts afresh"
                )
                raise unsupported(message, "model")
            return replace(operator, inputs=(self.values[variable],))
        if operator.name in _CALLED and all(option in operator.options for option in _CALLED[operator.name]):
            return self._call(operator)
        return operator

    def _call(self, operator: FileOperator) -> FileOperator:
        arguments = operator.inputs[operator.name == "IF" :]
        handles = {at: self._handles[index] for at, index in enumerate(arguments) if index in self._handles}
        given = {variable: self.tensors[index] for variable, index in self.values.items()}
        inputs = (*self._plain(operator.inputs), *self.values.values())
        numbers = [operator.options[option] for option in _CALLED[operator.name]]
        scopes = [_Scope(self._calls, number, self._depth + 1, handles, given) for number in numbers]
        # What only some paths would assign for the first time is not kept.
        returned = [variable for variable in scopes[-1].values if all(variable in it.values for it in scopes)]
        callees = [scope.subgraph(returned) for scope in scopes]
        if operator.name == "WHILE":
            returned, callees = list(given), [scopes[0].subgraph(()), scopes[1].subgraph(list(given))]
        last = scopes[-1]
        for index, inner in zip(operator.outputs, last._source.outputs):
            if inner in last._handles:
                self._handles[index] = last._handles[inner]
        assigned = [self._assign(variable, last.tensors[last.values[variable]]) for variable in returned]
        outputs = (*self._plain(operator.outputs), *assigned)
        return replace(operator, inputs=inputs, outputs=outputs, callees=tuple(callees))
