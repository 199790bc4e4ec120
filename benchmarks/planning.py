"""How laying out a program grows with its nodes: `python -m benchmarks.planning`.

Ten times the nodes should take about ten times as long, for chains, fans and long skips alike. The nodes are planned
beforehand, so this times only the runtime: lifetimes, the arena and the table of steps.
"""

import gc
import time
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from benchmarks.measuring import print_row
from opwright.core.tensor import TensorInfo
from opwright.ops.registry import find_operator
from opwright.ops.resolve import resolve
from opwright.runtime.program import Task
from opwright.runtime.selection import make_program, plan_node

COUNTS = (200, 2_000, 20_000)
ROW = TensorInfo(shape=(1, 64), dtype="float32")


@cache
def _node(operator: str, ports: tuple[str, ...]):
    params = {"activation": {"function": "tanh"}, "concat": {"axis": 0}}.get(operator, {})
    return resolve(find_operator(operator), params, dict.fromkeys(ports, ROW), {}, None).node


def _task(operator: str, output: object, **inputs: object) -> Task:
    return Task(_node(operator, tuple(inputs)), {port: str(it) for port, it in inputs.items()}, {"output": str(output)})


def chain(count: int) -> list[Task]:
    return [_task("activation", index + 1, input=index) for index in range(count)]


def fan(count: int) -> list[Task]:
    """Every tensor of a chain lives until the end, where they are joined."""
    groups = [range(start, min(start + 500, count)) for start in range(0, count, 500)]
    parts = [{f"input_{at}": index + 1 for at, index in enumerate(group)} for group in groups]
    return chain(count) + [_task("concat", f"joined {index}", **part) for index, part in enumerate(parts)]


def skips(count: int, source: Callable[[int], int]) -> list[Task]:
    added = range(count // 2, count)
    return chain(count // 2) + [_task("add", index + 1, a=index, b=source(index)) for index in added]


GRAPHS: dict[str, Callable[[int], list[Task]]] = {
    "chain": chain,
    "fan": fan,
    "nested skips": lambda count: skips(count, lambda index: count - 1 - index),
    "random skips": lambda count: skips(count, partial(np.random.default_rng(0).integers, 0)),
}


def seconds_and_waste(tasks: list[Task]) -> tuple[float, float]:
    plans = {id(task.node): plan_node(task.node) for task in {id(it.node): it for it in tasks}.values()}
    build = partial(make_program, tasks, ["0"], [tasks[-1].outputs["output"]], {}, None)
    times = []
    for _ in range(3):
        gc.collect()
        began = time.process_time()
        program = build([plans[id(task.node)] for task in tasks])
        times.append(time.process_time() - began)
    return min(times), program.arena_bytes / program.peak_live_bytes


if __name__ == "__main__":
    print_row(["graph", *(f"{count} nodes, ms" for count in COUNTS), "the last step's growth", "arena / least"], True)
    for name, graph in GRAPHS.items():
        seconds, waste = zip(*(seconds_and_waste(graph(count)) for count in COUNTS))
        print_row([name, *(1e3 * it for it in seconds), seconds[-1] / seconds[-2], max(waste)])
