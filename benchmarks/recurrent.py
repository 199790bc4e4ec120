"""One float32 recurrent layer beside ONNX Runtime, in microseconds: `python -m benchmarks.recurrent`."""

import re
from functools import partial

import numpy as np
from onnx import numpy_helper

import opwright
from benchmarks import measuring
from benchmarks.measuring import print_row
from support.oracles.onnx_node import onnx_model

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
# Steps, batch, inputs, units and directions: a streaming detector, small and large sequence models, and a batch.
SHAPES = [(1, 1, 128, 128, 1), (28, 1, 28, 20, 1), (100, 1, 80, 128, 1), (30, 1, 512, 512, 2), (50, 16, 256, 256, 1)]


def _layer(kind: str, x: np.ndarray, units: int, directions: int) -> bytes:
    rng, rows = np.random.default_rng(0), GATES[kind] * units
    shapes = [(directions, rows, x.shape[2]), (directions, rows, units), (directions, 2 * rows)]
    weights = [rng.standard_normal(shape, np.float32) / shape[-1] ** 0.5 for shape in shapes]
    model = onnx_model(kind, [x, *weights], hidden_size=units, direction=("forward", "bidirectional")[directions - 1])
    model.graph.initializer.extend(map(numpy_helper.from_array, weights, [it.name for it in model.graph.input[1:]]))
    del model.graph.input[1:]
    return model.SerializeToString()


def measure(threads: int, only: str) -> None:
    print_row(["layer, steps x batch x inputs x units x directions", "Opwright", "ONNX Runtime", "ratio"], header=True)
    for kind in GATES:
        for shape in SHAPES:
            if not re.search(only, name := f"{kind} {' x '.join(map(str, shape))}"):
                continue
            inputs = {"input_0": np.random.default_rng(1).standard_normal(shape[:3], np.float32)}
            data = _layer(kind, inputs["input_0"], *shape[3:])
            ours, theirs = partial(opwright.load_model(data).run, inputs), measuring.onnx_runtime(data, threads, inputs)
            np.testing.assert_allclose(ours()["output_0"], theirs(), atol=1e-4)
            own, peer = measuring.median_seconds({"ours": ours, "theirs": theirs}).values()
            print_row([name, round(own * 1e6), round(peer * 1e6), own / peer])


if __name__ == "__main__":
    measuring.for_each_thread_count("benchmarks.recurrent", measure)
