"""Narrow floats on the CPU: `python -m benchmarks.precision`.

The first table has precision bfloat16 beside OpenVINO's default, which is bfloat16 where the CPU has it. Each error is
the largest difference from our float32 result, over that result's largest value. The second has one model in each type.
"""

import re
from functools import partial
from typing import Any

import numpy as np

import opwright
from benchmarks import measuring, models
from benchmarks.measuring import print_row

NAMES = ("MobileNet v1 0.75/160", "MobileNet v1 1.0/224", "MiniLM, 128 tokens")
DTYPES = ("float32", "float16", "bfloat16")


def first_output(model: opwright.Model, inputs: Any) -> Any:
    return next(iter(model.run(inputs).values()))


def beside_openvino(name: str, threads: int) -> None:
    (model, inputs), path = models.load(name), models.path_of(name)
    calls = {
        "float32": partial(first_output, model, inputs),
        "bfloat16": partial(first_output, opwright.load_model(path, precision="bfloat16"), inputs),
        "OpenVINO": measuring.openvino(path.read_bytes(), threads, inputs, precision=None),
    }
    exact, *rounded = (np.array(call()) for call in calls.values())
    errors = [float(np.abs(result - exact).max() / np.abs(exact).max()) for result in rounded]
    print_row([name, *(seconds * 1e3 for seconds in measuring.median_seconds(calls).values()), *errors])


def in_each_type() -> None:
    calls = {}
    for dtype in DTYPES:
        model = opwright.load_model(models.DATA / "models" / "mobilenet_v1_075_160_model.zip", dtype=dtype)
        picture = np.load(models.DATA / "models" / "cat_160_nchw.npy").astype(model.inputs["input"].dtype.numpy)
        calls[dtype] = partial(first_output, model, picture)
    assert len({int(call().astype(np.float32).argmax()) for call in calls.values()}) == 1
    print_row(["model; ms", *DTYPES], header=True)
    print_row([NAMES[0], *(seconds * 1e3 for seconds in measuring.median_seconds(calls).values())])


def measure(threads: int, only: str) -> None:
    print_row(["model; ms", "float32", "precision bfloat16", "OpenVINO", "our error", "OpenVINO's error"], header=True)
    for name in NAMES:
        if re.search(only, name):
            beside_openvino(name, threads)
    print()
    in_each_type()


if __name__ == "__main__":
    measuring.for_each_thread_count("benchmarks.precision", measure)
