"""Loops and branches inside inline functions."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from opwright.backends.cpu.vector.values import I64, Pointer, Value, as_value, builder
from opwright.core.dtypes import DType


def keep_as_written(back_edge: Any) -> None:
    """Stops LLVM from unrolling or vectorising a loop. Ours are vectorised already, and many run two or three times."""
    module = back_edge.module
    hints = [
        module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.disable")]),
        module.add_metadata([ir.MetaDataString(module, "llvm.loop.isvectorized"), ir.IntType(32)(1)]),
    ]
    # A loop's node must be unique and name itself first.
    node = ir.MDValue(module, [], name=str(len(module.metadata)))
    node.operands = (node, *hints)
    back_edge.set_metadata("llvm.loop", node)


def _flat(state: Any) -> list[Any]:
    if isinstance(state, tuple):
        return [native for part in state for native in _flat(part)]
    return [] if state is None else [state.ir]


def _rebuilt(state: Any, natives: list[Any]) -> Any:
    if isinstance(state, tuple):
        return type(state)(_rebuilt(part, natives) for part in state)
    if isinstance(state, Pointer):
        return Pointer(state.dtype, natives.pop(0))
    return None if state is None else state.holding(natives.pop(0))


def _merged(arrivals: list[tuple[Any, Any]]) -> tuple[Any, list[Any]]:
    """The state after control arrives from one of several (state, block) pairs, and its phi nodes."""
    phis = [builder().phi(native.type) for native in _flat(arrivals[0][0])]
    for state, block in arrivals:
        for phi, native in zip(phis, _flat(state)):
            phi.add_incoming(native, block)
    return _rebuilt(arrivals[0][0], list(phis)), phis


def fold(count: Any, state: Any, step: Callable[[Value, Any], Any]) -> Any:
    """`for index in range(count): state = step(index, state)`. The state is a value, a tuple of them, or None."""
    emit, count = builder(), as_value(count)
    before, body, after = emit.block, emit.append_basic_block("fold"), emit.append_basic_block("folded")
    emit.cbranch((count > 0).ir, body, after)
    emit.position_at_end(body)
    (index, current), phis = _merged([((Value(DType.INT64, None, I64(0)), state), before)])
    updated = (index + 1, step(index, current))
    for phi, native in zip(phis, _flat(updated)):
        phi.add_incoming(native, emit.block)
    last = emit.block
    keep_as_written(emit.cbranch((updated[0] < count).ir, body, after))
    emit.position_at_end(after)
    return _merged([(state, before), (updated[1], last)])[0]


def choose(condition: Any, usually: Callable[[], Any], otherwise: Callable[[], Any], *, rare: bool = False) -> Any:
    """`usually() if condition else otherwise()`, as a real branch. With `rare`, the second is kept out of the way."""
    if isinstance(condition, bool):
        return usually() if condition else otherwise()
    emit = builder()
    blocks = [emit.append_basic_block(name) for name in ("usually", "otherwise", "chosen")]
    branch = emit.cbranch(condition.ir, *blocks[:2])
    if rare:
        branch.set_weights([1000, 1])
    arrivals = []
    for block, arm in zip(blocks, (usually, otherwise)):
        emit.position_at_end(block)
        arrivals.append((arm(), emit.block))
        emit.branch(blocks[2])
    emit.position_at_end(blocks[2])
    return _merged(arrivals)[0]
