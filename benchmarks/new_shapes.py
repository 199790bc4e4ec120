"""What new input shapes and large graphs cost: `python -m benchmarks.new_shapes [--only REGEX] [--threads N]`.

A model and ONNX Runtime first run one shape. Then both run each further shape once, in turn, and the totals are
compared. The memory that the model holds is read after the shapes and again after as many others.
Large graphs are timed from their bytes to the first answer. `benchmarks.published` times loading published models.
"""

import gc
import re
import time
import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np
from onnx import TensorProto, helper

import opwright
from benchmarks import measuring
from benchmarks.measuring import Arrays, print_row
from benchmarks.published import onnx_runtime
from support import published_models

RNG = np.random.default_rng(0)
NODE_COUNTS = (2_000, 20_000)


def _text(length: int) -> Arrays:
    ones = np.ones((1, length), np.int64)
    return {"input_ids": RNG.integers(1000, 30000, (1, length)), "attention_mask": ones, "token_type_ids": 0 * ones}


def _line(width: int) -> Arrays:
    return {"x": RNG.uniform(-1, 1, (1, 3, 48, width)).astype(np.float32)}


SWEEPS: dict[str, tuple[Callable[[int], Arrays], range]] = {
    "minilm": (_text, range(8, 128, 2)),
    "ppocr-v4-rec": (_line, range(100, 580, 16)),
}


def _sweep_row(name: str, threads: int) -> list[object]:
    inputs_of, sizes = SWEEPS[name]
    path, shuffled = published_models.model_path(name), RNG.permutation(sizes).tolist()
    # Another copy of the model compiles whatever kernels these shapes need.
    compiling = opwright.load_model(path)
    for size in shuffled:
        compiling.working_bytes(inputs_of(size))
    del compiling
    runs = {"ours": opwright.load_model(path).run, "peer": onnx_runtime(path, threads)}
    for run in runs.values():
        run(inputs_of(sizes.stop))
    totals = dict.fromkeys(runs, 0.0)
    for inputs in map(inputs_of, shuffled):
        results = {}
        for side, run in runs.items():
            began = time.perf_counter()
            results[side] = run(inputs)
            totals[side] += time.perf_counter() - began
        if problem := published_models.disagreement(name, results["ours"], results["peer"]):
            return [name, problem]
    held = [_held_after(runs["ours"], [inputs_of(size + shift) for size in shuffled]) for shift in (1, 0, 1)][1:]
    tracemalloc.stop()
    ratio = totals["ours"] / totals["peer"]
    return [name, len(sizes), totals["ours"] * 1e3, totals["peer"] * 1e3, ratio, (held[1] - held[0]) / 1e6]


def _held_after(run: Callable[[Arrays], Arrays], input_sets: list[Arrays]) -> int:
    tracemalloc.start()
    while input_sets:
        run(input_sets.pop())
    gc.collect()
    return tracemalloc.get_traced_memory()[0]


def _graph(count: int, node_at: Callable[[int, int], tuple[str, list[int]]]) -> bytes:
    """Node i gives tensor i + 1. `node_at` gives its operator and the tensors that it reads."""
    nodes = []
    for index in range(count):
        operator, reads = node_at(count, index)
        attributes = {"axis": 1} if operator == "Concat" else {}
        nodes.append(helper.make_node(operator, map(str, reads), [str(index + 1)], **attributes))
    source, result = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
        for name, shape in (("0", [3, 4]), (str(count), None))
    )
    graph = helper.make_graph(nodes, "large", [source], [result])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()


GRAPHS: dict[str, Callable[[int, int], tuple[str, list[int]]]] = {
    "chain": lambda count, at: ("Tanh", [at]),
    "fan": lambda count, at: ("Tanh", [at]) if at < count - 1 else ("Concat", list(range(count))),
    "skips": lambda count, at: ("Tanh", [at]) if at < count // 2 else ("Add", [at, count - at]),
}


def _first_answer_seconds(model: bytes) -> float:
    gc.collect()
    began = time.perf_counter()
    opwright.load_model(model).run(np.ones((3, 4), np.float32))
    return time.perf_counter() - began


def measure(threads: int, only: str) -> None:
    chosen = partial(filter, re.compile(only).search)
    print_row(["model", "shapes", "total ms", "ONNX Runtime's", "ratio", "MB more after as many other shapes"], True)
    for name in chosen(SWEEPS):
        print_row(_sweep_row(name, threads))
    print()
    print_row(["graph", *(f"{count} nodes, s" for count in NODE_COUNTS), "ratio"], True)
    for name in chosen(GRAPHS):
        _, small, large = (_first_answer_seconds(_graph(count, GRAPHS[name])) for count in (10, *NODE_COUNTS))
        print_row([name, small, large, large / small])


if __name__ == "__main__":
    measuring.for_each_thread_count("benchmarks.new_shapes", measure)
