"""Which back end plans a node, and which kind of program runs the plans."""

from collections.abc import Mapping, Sequence
from typing import Any

from opwright.backends.cpu.backend import CpuBackend
from opwright.backends.interface import REFERENCE, VIEW, Backend, NodePlan
from opwright.backends.opencl import plan as opencl
from opwright.backends.opencl.backend import OpenClBackend
from opwright.backends.opencl.device import chosen_device
from opwright.backends.reference import ReferenceBackend
from opwright.core.call import Backend as BackendName
from opwright.core.dtypes import Array
from opwright.core.forking import delay_fork
from opwright.core.status import Code, refusal
from opwright.ops.contract.operator import Node
from opwright.ops.registry import find_operator
from opwright.runtime.cpu_program import CpuProgram
from opwright.runtime.device_pipeline import pipelined_program
from opwright.runtime.device_program import DeviceProgram
from opwright.runtime.placement import plans_pay_off, promising_device
from opwright.runtime.program import PackedWeights, Program, Task

_CPU, _REFERENCE = CpuBackend(), ReferenceBackend()


def _in_preference(name: BackendName) -> list[Backend]:
    """The named back end, and then those that take the nodes which it declines."""
    if name is BackendName.OPENCL:
        return [OpenClBackend(chosen_device().traits), _CPU, _REFERENCE]
    return [_REFERENCE] if name is BackendName.REFERENCE else [_CPU, _REFERENCE]


def kernel_names(operator: str) -> list[str]:
    """What may run an operator on this machine's processor, in order of preference."""
    if find_operator(operator).is_view:
        return [VIEW, REFERENCE]
    return [name for backend in _in_preference(BackendName.CPU) for name in backend.kernel_names(operator)]


def check_backend(node: Node[Any], name: BackendName) -> None:
    """Refuses a back end that is named and cannot serve."""
    if name is not BackendName.AUTO and not _in_preference(name)[0].supports(node):
        instead = "the CPU" if name is BackendName.OPENCL else "the reference"
        message = f"{node.operator.name}: no {name} kernel serves this call; with backend auto it runs on {instead}"
        raise refusal("backend_supports", "backend", message, actual=name, code=Code.UNSUPPORTED)


def _first_plan(node: Node[Any], backends: Sequence[Backend]) -> NodePlan:
    return next(plan for backend in backends if (plan := backend.plan(node)))


def plan_node(node: Node[Any], name: BackendName = BackendName.AUTO) -> NodePlan:
    """The best plan for one node. Under `auto` it is never a device's, since that choice needs the whole program."""
    return _first_plan(node, _in_preference(name))


def device_plans(nodes: Sequence[Node[Any]], name: BackendName, moved_bytes: int) -> list[NodePlan] | None:
    """The plans of one program, if it uses a device. Its inputs and outputs, constants aside, have `moved_bytes`."""
    device = promising_device(nodes, moved_bytes) if name is BackendName.AUTO else None
    if not device and name is not BackendName.OPENCL:
        return None
    backends = _in_preference(BackendName.OPENCL)
    plans = [_first_plan(node, backends) for node in nodes]
    return plans if not device or plans_pay_off(device, nodes, plans, moved_bytes) else None


def plan_nodes(nodes: Sequence[Node[Any]], name: BackendName, moved_bytes: int) -> list[NodePlan]:
    """The plans of one program, on a device or not."""
    return device_plans(nodes, name, moved_bytes) or [plan_node(node, name) for node in nodes]


def uses_device(plans: Sequence[NodePlan]) -> bool:
    return any(isinstance(plan, opencl.Plan) for plan in plans)


@delay_fork()
def make_program(
    tasks: Sequence[Task],
    inputs: Sequence[str],
    outputs: Sequence[str],
    constants: Mapping[str, Array],
    packed: PackedWeights | None,
    plans: Sequence[NodePlan],
) -> Program:
    """Compiles or loads the plans' kernels, packs their weights and lays out their memory."""
    arguments = (tasks, inputs, outputs, constants, packed, plans)
    if uses_device(plans):
        return pipelined_program(*arguments) or DeviceProgram(*arguments)
    return CpuProgram(*arguments)
