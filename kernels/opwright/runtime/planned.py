"""One call, checked and planned for payloads of given shapes and types."""

from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from opwright.core.call import Backend, Call, Convention, TensorSpec
from opwright.core.dtypes import Array, DType
from opwright.core.memory import aligned_copy
from opwright.core.rules import channels_last_by_default
from opwright.core.status import OpwrightError, Violation, refusal
from opwright.core.tensor import TensorInfo
from opwright.files import storage
from opwright.files.values import array_from_data
from opwright.ops.contract.operator import Arrays, Infos, Operator
from opwright.ops.resolve import Resolution, bound_ports, resolve
from opwright.runtime.copying import check_out, contiguous, copy_into
from opwright.runtime.offload import DEVICE_COPY, AnyProgram, gathered_on_device, make_program, plan_nodes
from opwright.runtime.program import PackedWeights, Task
from opwright.runtime.selection import REFERENCE, VIEW, check_backend, run_reference

_UNSTATED = TensorSpec.model_construct()


def inline_payloads(operator: Operator[Any], call: Call) -> Arrays:
    """The inputs that the call itself carries as `data`."""
    payloads = {}
    for name, spec in call.inputs.items():
        if spec.data is not None:
            whole = name in bound_ports(operator) and all(isinstance(x, int) for x in np.array(spec.data, object).flat)
            payloads[name] = array_from_data(spec, f"inputs.{name}", DType.INT64 if whole else DType.FLOAT32)
    return payloads


def signature(bound: Mapping[str, str], payloads: Arrays) -> Hashable:
    """All that a plan depends on in the payloads."""
    return tuple(
        (name, array.shape, array.dtype, array.flags.fnc, array.tobytes() if name in bound else None)
        for name, array in payloads.items()
    )


class CheckedCall:
    """A call that breaks no rule. Inputs without a payload must be described in full."""

    def __init__(self, operator: Operator[Any], call: Call, payloads: Arrays) -> None:
        convention = call.convention or Convention.ACL
        self._reversed: set[str] = set()
        infos: Infos = {}
        values: Arrays = {}
        violations: list[Violation] = []
        for name in {**call.inputs, **payloads}:
            spec, field = call.inputs.get(name, _UNSTATED), f"inputs.{name}"
            try:
                if name not in payloads:
                    infos[name] = storage.complete(spec.stated(), channels_last_by_default(convention), field)
                    continue
                infos[name] = storage.describe_payload(
                    spec, payloads[name], channels_last_by_default(convention), field
                )
                if convention is Convention.ACL and storage.fits_only_reversed(payloads[name], infos[name]):
                    self._reversed.add(name)
                values[name] = self.tensor(name, payloads[name], infos[name])
            except OpwrightError as error:
                violations += error.status.violations
        if violations:
            raise OpwrightError.of(violations, subject=operator.name)
        self.resolution: Resolution = resolve(operator, call.params, infos, call.outputs, call.convention, values)
        check_backend(self.resolution.node, call.backend)
        self.warnings = self.resolution.warnings + [
            f"{name} is in Fortran order and fits its stated shape only with its axes reversed, so it was read as "
            "ACL's loader reads it: as the transpose of what NumPy sees."
            for name in sorted(self._reversed)
        ]

    def tensor(self, name: str, payload: Array, info: TensorInfo) -> Array:
        return storage.tensor_in(payload.T if name in self._reversed else payload, info, f"inputs.{name}")


class PlannedCall(CheckedCall):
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

    @cached_property
    def _program(self) -> AnyProgram:
        node = self._node
        task = Task(node, {port: port for port in node.inputs}, {port: port for port in node.outputs})
        return make_program([task], list(self._inputs), list(node.outputs), self._constants, self._packed, [self._plan])

    def run(self, payloads: Arrays, out: Arrays | None = None) -> Arrays:
        """Each output's payload: the tensor itself, unless the call describes another buffer or axis order."""
        tensors = {
            name: payloads[name] if info is None else self.tensor(name, payloads[name], info)
            for name, info in self._inputs.items()
        }
        if out:
            self._check_out(out, payloads)
        if self._plan.kernel == VIEW:
            source = (self._constants | tensors)["input"]
            source = gathered_on_device(source) if self.kernel == DEVICE_COPY else source
            if out and not self._rearranged:
                copy_into(out["output"].reshape(source.shape), source)
                results = dict(out)
            else:
                source = aligned_copy(source) if self._constants and not tensors else contiguous(source)
                results = {"output": source.reshape(self._node.output.shape)}
        elif self._plan.kernel == REFERENCE:
            tensors |= self._constants
            results = {name: _owned(array, tensors) for name, array in run_reference(self._node, tensors).items()}
        else:
            direct = {name: array for name, array in out.items() if name not in self._rearranged} if out else None
            results = self._program.run({name: contiguous(array) for name, array in tensors.items()}, direct)
        self.has_run = True
        if out or self._rearranged:
            return {name: self._payload(name, array, (out or {}).get(name)) for name, array in results.items()}
        return results

    def shortcut(self, payloads: Arrays) -> Callable[..., Array] | None:
        """If nothing stands between these payloads and a kernel with one output: a function of just them, in order."""
        plain = all(info is None for info in self._inputs.values()) and list(self._inputs) == list(payloads)
        readable = all(array.flags.c_contiguous and array.flags.aligned for array in payloads.values())
        single = len(self.outputs) == 1 and not self._rearranged and self._plan.kernel not in (VIEW, REFERENCE)
        return self._program.as_function() if plain and readable and single else None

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
