"""One call, planned for payloads of given shapes and types."""

from collections.abc import Callable, Container, Hashable
from typing import Any

import numpy as np

from opwright.backends.cpu.plan import Layer, allows_bfloat16
from opwright.backends.interface import REFERENCE, VIEW
from opwright.core.call import Backend, Call
from opwright.core.deadline import check_deadline
from opwright.core.dtypes import Array
from opwright.core.forking import cached_property
from opwright.core.memory import aligned_copy
from opwright.core.status import refusal
from opwright.core.tensor import TensorInfo
from opwright.files import storage
from opwright.ops.contract.operator import Arrays, Infos, Operator
from opwright.runtime.checked_call import CheckedCall
from opwright.runtime.copying import check_out, contiguous, copy_into, is_dense
from opwright.runtime.device_copy import DEVICE_COPY, gathered_on_device
from opwright.runtime.node_function import node_function
from opwright.runtime.program import PackedWeights, Program, Shortcut, Task
from opwright.runtime.selection import make_program, plan_nodes

# NumPy's flags C_CONTIGUOUS, F_CONTIGUOUS and ALIGNED.
_ORDER_AND_ALIGNMENT = 0x1 | 0x2 | 0x100
# A reference widens to 64 bits, and holds a few such arrays at once.
_REFERENCE_BYTES_A_VALUE = 24


def signature(bound: Container[str], payloads: Arrays) -> Hashable:
    """All that a plan depends on in the payloads. `bound` names the inputs whose values stand for parameters."""
    parts: list[Hashable] = []
    for name, array in payloads.items():
        parts += (name, array.shape, array.dtype, array.flags.num & _ORDER_AND_ALIGNMENT)
        if name in bound:
            parts.append(array.tobytes())
    return tuple(parts)


class CallPlan(CheckedCall):
    """Runs on any payloads with the signature that it was planned for. It keeps none of them, but its constants."""

    def __init__(
        self,
        operator: Operator[Any],
        call: Call,
        payloads: Arrays,
        constants: Arrays | None = None,
        packed: PackedWeights | None = None,
    ) -> None:
        constants = constants or {}
        super().__init__(operator, call, constants | payloads)
        self._node = node = self.resolution.node
        stored = self.resolution.inputs
        if missing := [name for name in node.inputs if name not in payloads and name not in constants]:
            message = f"{operator.name}: no data came for the input {missing[0]!r}"
            raise refusal("missing_input", f"inputs.{missing[0]}", message)
        moved = [*(info for name, info in node.inputs.items() if name not in constants), *node.outputs.values()]
        if allows_bfloat16(node, call.precision, constants, is_inner=False):
            node = Layer(node.operator, node.params, node.inputs, node.outputs, is_inner=False, in_bfloat16=True)
        [self._plan] = plan_nodes([node], call.backend, sum(info.nbytes for info in moved))
        self._packed = packed
        self._constants = {
            name: contiguous(self.tensor(name, constants[name], stored[name]))
            for name in node.inputs
            if name in constants
        }
        # None marks a payload that already is the tensor.
        self._inputs = {
            name: None if _is_tensor(payloads[name], stored[name]) else stored[name]
            for name in node.inputs
            if name not in constants
        }
        self.outputs: Infos = self.resolution.outputs
        """As they are returned. For an operator with `bounded_outputs` the shapes are upper bounds."""
        self._rearranged = {
            name: info
            for name, info in self.outputs.items()
            if not storage.is_plain(info) or info.shape != node.outputs[name].shape
        }
        copies = not all(map(storage.is_plain, (*stored.values(), *self.outputs.values())))
        self.kernel = "strided_copy" if self._plan.kernel == VIEW and copies else self._plan.kernel
        if self._plan.kernel == VIEW and call.backend is Backend.OPENCL:
            self.kernel = DEVICE_COPY
        self.work: int = operator.work(node) + sum(info.size for info in node.inputs.values())
        self.has_run = False
        """Once it has, running again compiles nothing."""
        readable = all(info is None and is_dense(payloads[name]) for name, info in self._inputs.items())
        self._needs_copies = not readable or bool(self._rearranged)
        self._has_program = self._plan.kernel not in (VIEW, REFERENCE) and not operator.bounded_outputs

    @cached_property
    def working_bytes(self) -> int:
        """An estimate of a run's memory: the outputs, and a packed or converted copy of each input."""
        tensors = [*self.resolution.inputs.values(), *self.outputs.values()]
        widened = _REFERENCE_BYTES_A_VALUE * sum(info.size for info in tensors) if self.kernel == REFERENCE else 0
        return sum(info.total_size for info in tensors) + widened

    @cached_property
    def _program(self) -> Program:
        task, outputs = Task.alone(self._node), list(self._node.outputs)
        return make_program([task], list(self._inputs), outputs, self._constants, self._packed, [self._plan])

    @cached_property
    def _function(self) -> Callable[[Arrays], Arrays]:
        return node_function(self._node, self._plan)

    def run(self, payloads: Arrays, out: Arrays | None = None) -> Arrays:
        """Each output's payload: the tensor itself, unless the call describes another buffer or axis order."""
        if out:
            self._check_out(out, payloads)
        if self._has_program and not self._needs_copies:
            results = self._program.run(payloads, out)
        else:
            computed = self._compute(self._tensors(payloads), out or {})
            results = {name: self._payload(name, array, (out or {}).get(name)) for name, array in computed.items()}
        self.has_run = True
        return results

    def shortcut(self, payloads: Arrays) -> Shortcut | None:
        if not self._has_program or self._needs_copies:
            return None
        return self._program.shortcut({name: name for name in self._inputs}, payloads)

    def _tensors(self, payloads: Arrays) -> Arrays:
        return {
            name: payloads[name] if info is None else self.tensor(name, payloads[name], info)
            for name, info in self._inputs.items()
        }

    def _compute(self, tensors: Arrays, out: Arrays) -> Arrays:
        direct = {name: array for name, array in out.items() if name not in self._rearranged}
        if self._has_program:
            return self._program.run({name: contiguous(array) for name, array in tensors.items()}, direct)
        if self._plan.kernel == VIEW:
            return {"output": self._view(tensors, direct.get("output"))}
        check_deadline()
        tensors |= self._constants
        return {name: _owned(array, tensors) for name, array in self._function(tensors).items()}

    def _view(self, tensors: Arrays, out: Array | None) -> Array:
        source = (self._constants | tensors)["input"]
        source = gathered_on_device(source) if self.kernel == DEVICE_COPY else source
        if out is not None:
            copy_into(out.reshape(source.shape), source)
            return out
        source = aligned_copy(source) if self._constants and not tensors else contiguous(source)
        return source.reshape(self._node.output.shape)

    def _check_out(self, out: Arrays, payloads: Arrays) -> None:
        others = list(payloads.values())
        for name, array in out.items():
            if name not in self.outputs or self._node.operator.bounded_outputs:
                raise refusal(
                    "unknown_output", "out", f"out cannot hold {name!r}: there is no such output of fixed size"
                )
            check_out(
                name, array, storage.payload_shape(self.outputs[name]), storage.payload_type(self.outputs[name]), others
            )
            others.append(array)

    def _payload(self, name: str, tensor: Array, out: Array | None) -> Array:
        info = self.outputs[name]
        if tensor is out or (out is None and name not in self._rearranged):
            return tensor
        if self._node.operator.bounded_outputs:
            info = info.replace(shape=tensor.shape)
        if out is None and storage.is_plain(info):
            return tensor.reshape(info.shape)
        return storage.payload_of(tensor, info, out, copy_into)


def _is_tensor(payload: Array, info: TensorInfo) -> bool:
    plain = storage.is_plain(info) and not info.is_bytes
    return plain and payload.shape == info.shape and payload.dtype == info.dtype.numpy


def _owned(array: Array, inputs: Arrays) -> Array:
    """References may return views, but an array that a call returns belongs to the caller."""
    shared = any(np.may_share_memory(array, tensor) for tensor in inputs.values())
    return array if array.flags.carray and not shared else aligned_copy(array)
